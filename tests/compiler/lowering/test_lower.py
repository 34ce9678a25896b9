import numpy as np
import pytest

from tests.random_graphs import matrices
from tunewell import graph as g
from tunewell.compiler.errors import Error
from tunewell.compiler.graph.nodes import Call, Function, If, Projection, Tuple, Var
from tunewell.compiler.graph.types import TupleType
from tunewell.compiler.lowering.lower import MAX_NAME, anchor, kernel_name, lower_function
from tunewell.compiler.te.lower import lower
from tunewell.compiler.tir.evaluate import evaluate

X, Y = (g.placeholder((4, 4), name=name) for name in "xy")


def test_tuples_are_flattened():
    nested = Var("t", TupleType((TupleType((X.type, X.type)), X.type)))
    pair, last = Projection(nested, 0), Projection(nested, 1)
    body = Tuple((Tuple((g.call("subtract", Projection(pair, 1), last),)), g.call("relu", X)))
    a, b, c, x = matrices(4)
    results = evaluate(lower(lower_function(Function((nested, X), body))), [a, b, c, x])
    np.testing.assert_array_equal(results, [b - c, np.maximum(x, 0)])


def test_a_scalar_is_inlined():
    workload = lower(lower_function(Function((X,), g.call("multiply", X, 3.0))))
    assert (len(workload.inputs), len(workload.blocks)) == (1, 1)
    [x] = matrices(1)
    np.testing.assert_array_equal(evaluate(workload, [x]), [x * 3])


@pytest.mark.parametrize("shape", [(4, 4), (1,)])
def test_a_tensor_constant_is_a_constant_parameter_that_remembers_its_data(shape):
    weight = g.constant(np.full(shape, 2, "float32"))
    param = Var("w", weight.type)
    for lowered in (
        lower_function(Function((X,), g.call("add", X, weight))),
        lower_function(Function((X, param), g.call("add", X, param)), (Y, weight)),
    ):
        assert [tensor.constant for tensor in lowered.inputs] == [False, True]
        assert lowered.inputs[1].data is weight.data


def test_an_output_that_is_an_input_or_is_listed_twice_is_copied():
    active = g.call("relu", X)
    body = Tuple((X, active, active, g.constant(np.float32(7))))
    workload = lower(lower_function(Function((X,), body)))
    assert len(set(workload.params)) == 5
    [x] = matrices(1)
    *copies, seven = evaluate(workload, [x])
    np.testing.assert_array_equal(copies, [x, np.maximum(x, 0), np.maximum(x, 0)])
    assert seven == 7


def test_the_anchor_is_the_operator_of_the_highest_kind_also_in_a_nested_function():
    inner = Function((Y,), g.call("matmul", Y, Y), {"composite": "square"})
    function = Function((X,), g.call("relu", Call(inner, (g.call("transpose", X, order=(1, 0)),))))
    assert anchor(function).name == "matmul"
    assert lower_function(function).name == "fused_transpose_matmul_relu"


def test_a_long_name_is_cut_with_a_stable_hash():
    def name(length):
        node = X
        for _ in range(length):
            node = g.call("sigmoid", node)
        return kernel_name(Function((X,), node))

    assert len(name(20)) == len(name(21)) == MAX_NAME
    assert name(20) == name(20) != name(21)
    assert name(20).startswith("fused_sigmoid_sigmoid_")


def test_a_kernel_holds_no_conditional():
    flag = g.placeholder((), "bool", "flag")
    with pytest.raises(Error, match="cannot hold"):
        lower_function(Function((flag, X, Y), If(flag, X, Y, X.type)))
