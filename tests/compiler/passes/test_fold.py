import numpy as np

from tests.onnx_graphs import interpret, normal, operators
from tunewell import graph
from tunewell.compiler.passes.fold import fold_constants


def folded(node, *inputs):
    return fold_constants(graph.function(inputs, {"y": node}))


def test_a_chain_on_constants_becomes_one():
    x, w = graph.placeholder((3, 2)), normal(2, 3)
    weight = graph.call("multiply", graph.call("transpose", w, order=(1, 0)), 2)
    function = folded(graph.call("add", x, weight), x)
    assert operators(function) == ["add"]
    np.testing.assert_array_equal(interpret(function, {"input": w.T})[0], w.T * 3)


def test_a_large_broadcast_is_not_stored():
    assert operators(folded(graph.call("broadcast_to", 1.0, shape=(8, 8)))) == []
    assert operators(folded(graph.call("broadcast_to", 1.0, shape=(2**16, 2**16))))
    assert operators(folded(graph.call("add", normal(2000, 1), normal(2000)))) == ["add"]


def test_a_heavy_reduction_is_left_to_compiled_code():
    assert operators(folded(graph.call("matmul", normal(9, 9), normal(9, 9)))) == []
    assert operators(folded(graph.call("matmul", normal(500, 500), normal(500, 500)))) == ["matmul"]
