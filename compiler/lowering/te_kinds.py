"""How a user's TE function fuses, which is read off its blocks."""

from collections.abc import Sequence
from functools import cache
from typing import Any

from tunewell.compiler import te
from tunewell.compiler.graph.matching import shape_of
from tunewell.compiler.graph.nodes import Call, Node
from tunewell.compiler.graph.registry import Kind, define
from tunewell.compiler.graph.types import TensorType
from tunewell.compiler.ops import call
from tunewell.compiler.ops.checks import Shape, broadcast
from tunewell.compiler.ops.indexing import read_broadcast
from tunewell.compiler.te.tensor import operations
from tunewell.compiler.tir import expr as ex
from tunewell.compiler.tir.index import Dim, Index, Var, index
from tunewell.compiler.tir.nodes import Block
from tunewell.compiler.tir.verify import MAX_EXPRESSION_DEPTH, depth


def fusion_kind(function: te.Function) -> Kind:
    """For a function that is not pointwise."""
    computed = [op for op in operations(function.outputs) if op.blocks]
    if any(op.kind != "compute" for op in computed):
        return Kind.OPAQUE
    match [op.blocks[0] for op in computed if op.blocks[0].reducer]:
        case []:
            return Kind.INJECTIVE
        case [block]:
            return Kind.OUTPUT_FUSABLE if _contracts(block) else Kind.REDUCTION
    return Kind.OPAQUE


def _contracts(block: Block) -> bool:
    """Whether it reduces over two tensors, and uses an element of one for several results."""
    used = [
        (load.buffer, {leaf for at in ex.indices(load) for leaf in at.leaves})
        for load in block.loads
    ]
    reduced = [(buffer, axes) for buffer, axes in used if not axes.isdisjoint(block.reduce_axes)]
    moving = {axis for axis in block.axes if axis.extent != 1}
    return len(dict(reduced)) > 1 and any(not moving <= axes for _, axes in reduced)


def pointwise_call(function: te.Function, args: Sequence[Node]) -> Call | None:
    """The function as an elementwise or a broadcast operator, if it is one.

    Passes move those through reshapes and transposes, so only the formula of one element is kept,
    and it must not depend on that element's position.
    """
    if len(function.outputs) != 1 or fusion_kind(function) is not Kind.INJECTIVE:
        return None
    blocks = [block for op in operations(function.outputs) for block in op.blocks]
    if sum(depth(block.values) for block in blocks) > MAX_EXPRESSION_DEPTH // 2:
        return None
    if any(ex.children(load) for block in blocks for load in block.loads):
        return None
    [output] = function.outputs
    axes = [Var("i", size) for size in output.shape]
    formula = _inlined(output, tuple(map(index, axes)))
    if any(isinstance(expr, ex.IndexValue | ex.NonNegative) for expr in ex.walk([formula])):
        return None
    leaves, operands = ex.loads([formula]), list[Node]()
    for load in leaves:
        arg = args[function.inputs.index(load.buffer)]
        if (shape := _aligned(load, arg, axes)) is None:
            return None
        operands.append(arg if shape == shape_of(arg) else call("reshape", arg, shape=shape))
    read = {at for load in leaves for at in load.indices} | {index(0)}
    rank = max((len(shape_of(operand)) for operand in operands), default=-1)
    if not read.issuperset(map(index, axes)) or rank != len(axes):
        return None

    def rule(*types: TensorType) -> TensorType:
        return TensorType(broadcast(*(each.shape for each in types)), output.dtype)

    def build(result: Shape, *tensors: te.Tensor) -> Any:
        def body(*element: te.Value) -> te.Value:
            values = (read_broadcast(tensor, element, result).expr for tensor in tensors)
            new: dict[ex.Expr, ex.Expr] = dict(zip(leaves, values, strict=True))
            return te.Value(*ex.rewrite([formula], lambda expr: new.get(expr, expr)))

        return te.compute(result, body, function.name)

    kind = Kind.ELEMENTWISE if len(operands) == 1 else Kind.BROADCAST
    return Call(define(f"te_{function.name}", kind, rule, build), tuple(operands))


def _inlined(output: te.Tensor, element: tuple[Index, ...]) -> ex.Expr:
    """An element in terms of placeholders, with one load for each of their elements."""

    @cache
    def value(tensor: te.Tensor, at: tuple[Index, ...]) -> ex.Expr:
        if tensor.is_placeholder:
            return ex.Load(tensor, at)
        [block] = tensor.op.blocks
        own = ex.substitute([block.values[tensor.position]], dict(zip(block.axes, at, strict=True)))
        [whole] = ex.rewrite(
            own, lambda e: value(e.buffer, e.indices) if isinstance(e, ex.Load) else e
        )
        return whole

    return value(output, element)


def _aligned(load: ex.Load, arg: Node, axes: Sequence[Var]) -> Shape | None:
    """The shape in which broadcasting an argument reads what this load does, if there is one."""
    places = {index(axis): n for n, axis in enumerate(axes) if axis.extent != 1}
    sizes, last = list[Dim]([1] * len(axes)), -1
    for at, size, actual in zip(load.indices, load.buffer.shape, shape_of(arg), strict=False):
        if size == 1 and at == index(0):
            continue
        if not isinstance(at, Index) or places.get(at, -1) <= last:
            return None
        if axes[last := places[at]].extent != size:
            return None
        sizes[last] = actual
    own = shape_of(arg)
    return own if tuple(sizes) == (1,) * (len(axes) - len(own)) + own else tuple(sizes)
