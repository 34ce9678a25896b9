import pytest

from tests.onnx_graphs import normal
from tunewell import graph
from tunewell.compiler.errors import Error
from tunewell.compiler.graph.nodes import Call, Function
from tunewell.compiler.passes.infer_types import infer_types


def test_dimensions_reach_attributes_and_nested_functions():
    x, inner = graph.placeholder(("n", 3, "h", 8)), graph.placeholder(("n", 3, "h", 8))
    y = Call(
        Function((inner,), graph.call("conv", inner, normal(4, 3, 3, 3), strides=(2, 2))), (x,)
    )
    function = graph.function([x], {"y": graph.call("reshape", y, shape=("n", -1))})
    assert str(infer_types(function, {"n": 2, "h": 9}).body.type) == "(float32[2, 48])"


def test_what_symbols_left_open_is_checked_once_they_are_set():
    a, b = graph.placeholder(("n",), name="a"), graph.placeholder(("m",), name="b")
    function = graph.function([a, b], {"y": graph.call("add", a, b)})
    assert str(infer_types(function, {"n": 1, "m": 3}).body.type) == "(float32[3])"
    with pytest.raises(Error, match="2 and 3 must be equal"):
        infer_types(function, {"n": 2, "m": 3})
