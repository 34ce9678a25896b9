"""Operators that a model defines as functions of its own."""

import numpy as np
import pytest
from onnx import AttributeProto, helper

from tests.compiling import compiled
from tests.onnx_graphs import Model, normal
from tunewell.compiler.errors import Error
from tunewell.compiler.frontend.load import load_graph

X = normal(2, 3)


def function(name, inputs, nodes, opset=20, **options):
    imports = [helper.make_opsetid("", opset), helper.make_opsetid("own", 1)]
    return helper.make_function("own", name, inputs, nodes[-1].output, nodes, imports, **options)


def referring(node, name, to, kind=AttributeProto.FLOAT):
    node.attribute.append(AttributeProto(name=name, ref_attr_name=to, type=kind))
    return node


def results(m, outputs, *functions):
    model = m.build(*outputs)
    model.opset_import.append(helper.make_opsetid("own", 1))
    model.functions.extend(functions)
    return list(compiled(load_graph(model)).run(m.feeds).values())


def leaky(**options):
    node = referring(helper.make_node("LeakyRelu", ["a"], ["b"]), "alpha", "slope")
    return function("Leaky", ["a"], [node], **options)


def test_an_attribute_comes_from_the_call_then_the_function_then_the_operator():
    def slope(function, **attrs):
        m = Model()
        [y] = results(m, [m.Leaky(m.input(np.float32([-1])), domain="own", **attrs)], function)
        return -y.item()

    with_default = leaky(attribute_protos=[helper.make_attribute("slope", 0.25)])
    assert slope(with_default, slope=0.5) == 0.5
    assert slope(with_default) == 0.25
    assert slope(leaky(attributes=["slope"])) == pytest.approx(0.01)


def test_functions_call_each_other_and_keep_their_names_apart():
    inner = referring(helper.make_node("Leaky", ["x0"], ["b"], domain="own"), "slope", "factor")
    outer = function("Outer", ["x0"], [inner, helper.make_node("Add", ["b", "x0"], ["a"])])
    m = Model()
    y = m.Outer(m.Outer(m.input(X), domain="own", factor=2.0), domain="own", factor=3.0)
    [result] = results(m, [y], outer, leaky(attributes=["slope"]))
    np.testing.assert_allclose(result, np.where(X < 0, 12 * X, 4 * X), rtol=1e-6)


def test_an_input_that_the_call_leaves_out_is_left_out_inside():
    body = [helper.make_node("Clip", ["a", "low", "high"], ["b"])]
    m = Model()
    x = m.input(X)
    calls = [m.Bound(x, "", 0.5, domain="own"), m.Bound(x, 0.5, domain="own")]
    below, above = results(m, calls, function("Bound", ["a", "low", "high"], body))
    np.testing.assert_array_equal(below, np.minimum(X, 0.5))
    np.testing.assert_array_equal(above, np.maximum(X, 0.5))


def test_a_function_has_its_own_opset_and_an_overload_picks_it():
    softmax = [helper.make_node("Softmax", ["a"], ["b"], axis=1)]
    versions = [function("Share", ["a"], softmax, n, overload=str(n)) for n in (11, 13)]
    m = Model()
    x = m.input(np.zeros((1, 2, 3), "float32"))
    calls = [m.Share(x, domain="own", overload=each.overload) for each in versions]
    assert [y.flat[0] for y in results(m, calls, *versions)] == pytest.approx([1 / 6, 1 / 2])


@pytest.mark.parametrize(
    ("nodes", "cause"),
    [
        ([helper.make_node("F", ["a"], ["b"], domain="own")], "itself|recursive"),
        ([helper.make_node("ImageDecoder", ["a"], ["b"])], "unsupported operators: ImageDecoder"),
        ([helper.make_node("Relu", ["x0"], ["b"])], "x0"),
    ],
)
def test_a_faulty_function_is_refused(nodes, cause):
    m = Model()
    with pytest.raises(Error, match=cause):
        results(m, [m.F(m.input(X), domain="own")], function("F", ["a"], nodes))
