import re
from pathlib import Path

import numpy as np
import pytest

from tests.onnx_graphs import interpret
from tunewell import graph
from tunewell.compiler.errors import Error
from tunewell.compiler.frontend.load import load_graph

X = graph.placeholder(("n", 2), name="x")


def test_the_example_in_the_docs():
    page = (Path(__file__).parents[2] / "docs/guide/graph.md").read_text()
    [example], [printed] = (
        re.findall(f"```{kind}\n(.*?)```", page, re.S) for kind in ("python", "text")
    )
    scope = {}
    exec(example, scope)
    assert graph.text(scope["model"]) == printed
    expected = np.maximum(scope["data"] @ scope["weights"] + 0.5, 0)
    np.testing.assert_allclose(scope["result"], expected, atol=1e-5)


def test_numbers_take_their_neighbours_type():
    count = graph.placeholder((2,), "int32")
    assert graph.call("subtract", 1, count).type.dtype == "int32"
    assert graph.call("where", graph.call("less", count, 3), 1, 0).type.dtype == "float32"


def test_a_constant_is_a_copy():
    data = np.ones(2, "float32")
    function = graph.function([], {"y": graph.constant(data)})
    data[0] = 5
    assert interpret(function, {})[0].tolist() == [1, 1]


def test_dims_and_shapes_set_its_dimensions():
    function = graph.function([X], {"y": graph.call("relu", X)})
    for dims, shapes in ({"n": 3}, None), (None, {"x": (3, 2)}):
        assert str(load_graph(function, dims, shapes).body.type) == "(float32[3, 2])"
    assert str(load_graph(function).body.type) == "(float32[n, 2])"


@pytest.mark.parametrize(
    "mistake, message",
    [
        (lambda: graph.placeholder((2, -1)), "a shape must be"),
        (lambda: graph.placeholder(3), "a shape must be"),
        (lambda: graph.placeholder((2,), "complex64"), "complex64 is not supported"),
        (lambda: graph.constant([[1], [1, 2]]), "rows differ in length"),
        (lambda: graph.call("Relu", X), "no operator 'Relu'; use one of .*relu"),
        (lambda: graph.call("add", X, np.ones(2)), "one element type"),
        (lambda: graph.call("add", graph.placeholder((2,), "int8"), 0.5), "not a value of type"),
        (lambda: graph.function([], {"y": X}), "'x' is used; add it"),
        (lambda: graph.function([X, X], {"y": X}), "a name of its own"),
        (lambda: graph.function([X], [X]), "a dict from output names"),
    ],
)
def test_mistakes(mistake, message):
    with pytest.raises(Error, match=message):
        mistake()
