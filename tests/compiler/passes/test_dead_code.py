import pytest

from tests.onnx_graphs import operators
from tunewell import graph
from tunewell.compiler.graph.nodes import If, Projection, Tuple
from tunewell.compiler.passes.dead_code import remove_dead_code

X = graph.placeholder((2,))
EXP, LOG = graph.call("exp", X), graph.call("log", X)


@pytest.mark.parametrize(
    "node, left",
    [
        (Projection(Tuple((EXP, LOG)), 1), ["log"]),
        (If(graph.constant(True), EXP, LOG, X.type), ["exp"]),
        (If(graph.constant(False), EXP, LOG, X.type), ["log"]),
    ],
)
def test_what_is_never_read_goes(node, left):
    assert operators(remove_dead_code(graph.function([X], {"y": node}))) == left
