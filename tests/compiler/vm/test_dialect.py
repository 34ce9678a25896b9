"""Each operation's type rule and printed form, and what folding leaves."""

from dataclasses import replace
from textwrap import dedent

import numpy as np
import pytest

from tests.compiling import TARGET
from tests.dynamic_models import Dynamic, ints
from tests.onnx_graphs import normal
from tunewell import Error, te
from tunewell import graph as g
from tunewell.compiler.graph.nodes import Call, Constant, Function
from tunewell.compiler.graph.registry import Kind, define
from tunewell.compiler.graph.types import TensorType
from tunewell.compiler.partition.plan import choose, partitioned
from tunewell.compiler.pipeline import prepare
from tunewell.compiler.tir.evaluate import evaluate
from tunewell.compiler.tir.index import Symbol, fresh_size, index
from tunewell.compiler.vm import dialect as vm
from tunewell.compiler.vm.fold import fold
from tunewell.compiler.vm.lower import lower_graph
from tunewell.compiler.vm.placement import Slot, place
from tunewell.compiler.vm.printer import format_procedure
from tunewell.compiler.vm.shapes import Need, shape_function
from tunewell.database import MemoryStore

N = index(Symbol("n"))
X, FIXED = g.placeholder(("n", 4), name="x"), g.placeholder((2, 4), name="fixed")
SIZES = g.placeholder((2,), "int64", "sizes")
RELU = Function((X,), g.call("relu", X))
SHAPE, FLAG, COUNT = vm.Sizes((N, 4)), Constant(np.array(True)), Constant(np.array(3))
STORAGE = vm.AllocStorage(SHAPE, "float32")
TENSOR = vm.AllocTensor(STORAGE, SHAPE, X.type)


def expanded(x, sizes, name="dynamic_expand"):
    return g.call(name, x, sizes, shape=(fresh_size("a"), fresh_size("b")), found=(0, 1))


def lowered(m, result):
    plan = prepare(m.build(result))
    return lower_graph(partitioned(plan, choose(plan, TARGET, MemoryStore()))[0], {})


def kinds(procedure):
    return [type(each) for each in vm.instructions(procedure.body)]


@pytest.mark.parametrize(
    ("operation", "operands", "complaint"),
    [
        (vm.ShapeOf, (STORAGE,), "shape_of: it takes a tensor"),
        (vm.AllocStorage, (X, "float32"), "alloc_storage: a shape must be an int64 vector"),
        (vm.AllocStorage, (COUNT, "float32"), "alloc_storage: a shape must be an int64 vector"),
        (vm.AllocStorage, (SHAPE, "text"), "alloc_storage: there is no element type"),
        (vm.AllocTensor, (X, SHAPE, X.type), "alloc_tensor: .* needs a storage"),
        (vm.AllocTensor, (STORAGE, SHAPE, SIZES.type), r"needs a storage\[int64\]"),
        (vm.AllocTensor, (STORAGE, FIXED, X.type), "alloc_tensor: a shape must be"),
        (vm.AllocTensor, (STORAGE, SHAPE, FIXED.type), "alloc_tensor: this shape is not"),
        (vm.ReshapeTensor, (STORAGE, SHAPE, X.type), "reshape_tensor: it takes a tensor"),
        (vm.ReshapeTensor, (SIZES, SHAPE, X.type), "cannot be seen as"),
        (vm.ReshapeTensor, (FIXED, SIZES, TensorType((3, 3), "float32")), "cannot be seen as"),
        (vm.ReshapeTensor, (FIXED, SIZES, TensorType((8,), "float32")), "this shape is not"),
        (vm.ShapeFunc, (shape_function(RELU), (X,), (SIZES,)), "shape_func: its inputs must"),
        (vm.ShapeFunc, (shape_function(RELU), (SHAPE,), ()), "shape_func: its outputs must"),
        (vm.InvokeOp, (RELU, (FIXED,), (TENSOR,)), "invoke_op: its inputs must"),
        (vm.InvokeOp, (RELU, (X,), (STORAGE,)), "invoke_op: its outputs must"),
        (vm.Bind, ((Symbol("n"),), SHAPE), "bind: its shape must"),
        (vm.Assign, (TENSOR, X), "assign: .* does not go into"),
        (vm.Assign, (vm.Variable(X.type), X, 0), "assign: .* does not go into"),
        (vm.Branch, (COUNT, (), ()), "if: its condition must"),
        (vm.Repeat, (Symbol("t"), COUNT, FLAG, FLAG, ()), "loop: its step, count and condition"),
    ],
)
def test_type_errors(operation, operands, complaint):
    with pytest.raises(Error, match=complaint):
        operation(*operands)


def test_calls_give_nothing_and_are_never_dead_code():
    function = shape_function(Function((FIXED, SIZES), expanded(FIXED, SIZES)))
    room = vm.AllocStorage(two := vm.Sizes((2,)), "int64")
    shape = vm.AllocTensor(room, two, vm.shape_type(2))
    calls = vm.ShapeFunc(function, (SIZES,), (shape,)), vm.InvokeOp(RELU, (X,), (TENSOR,))
    assert {call.type for call in calls} == {vm.NOTHING}
    used = (two, room, shape, SHAPE, STORAGE, TENSOR, *calls)
    unused = vm.AllocStorage(SHAPE, "int8"), vm.ShapeOf(X)
    assert kinds(fold(vm.Procedure((X, SIZES), used + unused, (X,)))) == list(map(type, used))


def test_what_a_shape_function_needs_of_each_parameter():
    def needs(body, *params):
        return shape_function(Function(params, body)).needs

    weights, some = g.placeholder((4, 3), name="w"), g.placeholder(("k",), name="some")
    assert needs(g.call("matmul", X, weights), X, weights) == (Need.SHAPE, Need.NEITHER)
    assert needs(g.call("sum", some, axes=(0,)), some) == (Need.NEITHER,)
    assert needs(expanded(FIXED, SIZES), FIXED, SIZES) == (Need.NEITHER, Need.DATA)
    assert needs(expanded(X, SIZES, "dynamic_tile"), X, SIZES) == (Need.SHAPE, Need.DATA)


def test_a_shape_function_may_need_both_the_shape_and_the_data():
    def count(mask, **_):
        k = te.reduce_axis(mask.shape[0])
        return te.compute((1,), lambda _: te.sum(mask[k].astype("int64"), k))

    rule = define("ones", Kind.OPAQUE, lambda _, *, shape, found: TensorType(shape, "int8"), None)
    operator = replace(rule, shape_needs=(0,), shape_function=count)
    mask = g.placeholder(("n",), "bool", "mask")
    call = Call(operator, (mask,), {"shape": (fresh_size("count"),), "found": (0,)})
    function = shape_function(Function((mask,), call))
    assert function.needs == (Need.BOTH,)
    assert evaluate(function.workload, [np.array([True])])[0] == [1]
    vm.ShapeFunc(function, (vm.ShapeOf(mask), mask), (vm.Sizes((0,)),))
    with pytest.raises(Error, match="its inputs must"):
        vm.ShapeFunc(function, (mask, vm.ShapeOf(mask)), (vm.Sizes((0,)),))


def test_a_shape_function_never_reads_a_value_of_its_own_kernel():
    with pytest.raises(Error, match="its kernel can compute nothing before or after it"):
        shape_function(Function((X, SIZES), expanded(X, g.call("abs", SIZES))))
    m = Dynamic()
    tiled = m.Tile(m.Neg(m.input("n")), m.Abs(m.input(1, dtype="int64", name="count")))
    kernels = m.check(m.Relu(tiled), [{"n": 3, "count": [-2]}]).report["kernels"]
    names = {kernel["name"].removeprefix("fused_") for kernel in kernels}
    assert names == {"negative", "abs", "dynamic_tile", "relu"}


def test_fixed_shapes_fold_to_allocations_and_calls():
    m = Dynamic()
    y = m.Softmax(m.Reshape(m.MatMul(m.input(2, 4), normal(4, 6)), ints(3, 4)))
    procedure = lowered(m, y)
    assert {vm.ShapeFunc, vm.InvokeOp} <= set(kinds(procedure))
    left = {vm.Sizes, vm.AllocStorage, vm.AllocTensor, vm.ReshapeTensor, vm.InvokeOp}
    assert set(kinds(fold(procedure))) == left
    assert place(fold(procedure)).slots == 0


def test_tensors_that_are_not_alive_at_once_share_a_slot():
    m = Dynamic()
    x = m.input("n", 4)
    for axis in range(8):
        x = m.Softmax(x, axis=axis % 2)
    placement = place(fold(lowered(m, x)))
    assert sum(isinstance(each, Slot) for each in placement.places.values()) == 8
    assert placement.slots == 2


def test_the_printed_form_before_and_after_folding():
    m = Dynamic()
    procedure = lowered(m, m.Flatten(m.Relu(m.input("n", 4, name="x")), axis=0))
    assert format_procedure(procedure) + format_procedure(fold(procedure)) == dedent("""\
        def main(x: float32[n, 4]):
            require('shape', [n, 4])
            %0: int64[2] = shape_of(x)
            %1: int64[1] = sizes[2]
            %2: storage[int64] = alloc_storage(%1)
            %3: int64[2] = alloc_tensor(%2, %1)
            shape_func(shape_of_fused_relu, [%0], [%3])
            require('shape', [n, 4])
            %4: storage[float32] = alloc_storage(%3)
            %5: float32[n, 4] = alloc_tensor(%4, %3)
            invoke_op(fused_relu, [x], [%5])
            %6: int64[2] = shape_of(%5)
            %7: int64[1] = sizes[2]
            %8: storage[int64] = alloc_storage(%7)
            %9: int64[2] = alloc_tensor(%8, %7)
            shape_func(shape_of_fused_reshape, [%6], [%9])
            require('shape', [1, n * 4])
            %10: float32[1, n * 4] = reshape_tensor(%5, %9)
            return %10
        def main(x: float32[n, 4]):
            require('shape', [n, 4])
            %0: int64[2] = sizes[n, 4]
            %1: storage[float32] = alloc_storage(%0)
            %2: float32[n, 4] = alloc_tensor(%1, %0)
            invoke_op(fused_relu, [x], [%2])
            %3: int64[2] = sizes[1, n * 4]
            require('shape', [1, n * 4])
            %4: float32[1, n * 4] = reshape_tensor(%2, %3)
            return %4
        """)


def test_the_printed_form_of_control_flow():
    m = Dynamic()
    x, c = m.input(2, name="x"), m.input(dtype="bool", name="c")

    def rows():
        return m.loop(np.int64(3), "", [], lambda _, go_on: [go_on, x], [], 1)

    y = m.branch(c, rows, lambda: m.weight(normal(1, 2)))
    assert format_procedure(fold(lowered(m, y))) == dedent("""\
        def main(x: float32[2], c: bool[]):
            %0: float32[v12.0[0], 2] = variable
            if c:
                %1: int64[] = variable
                %2: bool[] = variable
                %3: float32[v5.steps, 2] = variable
                %4: int64[1] = sizes[0]
                [v5.steps] = %4
                %2[...] = constant(bool[])
                for v5.steps, %1 below constant(int64[]) while %2:
                    require('shape', [v5.steps + 1, 2])
                    %3[v5.steps] = x
                    %2[...] = constant(bool[])
                %0[...] = %3
                %5: int64[2] = sizes[v5.steps, 2]
                [v12.0[0], _] = %5
            else:
                %0[...] = constant(float32[1, 2])
                %6: int64[2] = sizes[1, 2]
                [v12.0[0], _] = %6
            return %0
        """)
