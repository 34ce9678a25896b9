"""Tensor computes: outer axes around one tensor intrinsic."""

from collections.abc import Callable, Sequence
from dataclasses import dataclass, replace
from typing import Any

from tunewell.compiler.errors import Error
from tunewell.compiler.te import build, reduction
from tunewell.compiler.te.reduction import Axes, reduced_variables
from tunewell.compiler.te.tensor import Function, Operation, Region
from tunewell.compiler.te.value import Value
from tunewell.compiler.tir import expr as ex
from tunewell.compiler.tir.dots import DOTS, Dot
from tunewell.compiler.tir.expr import Buffer
from tunewell.compiler.tir.index import Index, Var, index
from tunewell.compiler.tir.nodes import Block

MAX_INTRINSIC_POINTS = 1024
_LANES = 16


@dataclass(frozen=True, slots=True)
class Applied:
    """An intrinsic's block on some regions, summed over outer `axes` too."""

    block: Block
    axes: tuple[Var, ...]


@dataclass(frozen=True, slots=True)
class Intrinsic:
    """One compute on small tensors of fixed shapes, which becomes straight-line vector code."""

    function: Function

    def __call__(self, *regions: Region, axis: Axes = ()) -> Applied:
        """On a slice for each input. Its reduction may go on over an outer `axis`, or several."""
        name, params = self.function.name, self.function.inputs
        wanted = [f"{param.dtype}{list(param.shape)}" for param in params]
        found = [
            f"{each.tensor.dtype}{list(each.spans.values())}"
            if isinstance(each, Region)
            else f"a {type(each).__name__}"
            for each in regions
        ]
        if found != wanted:
            raise Error(f"{name!r} takes slices of {', '.join(wanted)}, not {', '.join(found)}")
        [block] = self.function.outputs[0].op.replace_inputs({}).blocks
        if (outer := reduced_variables(axis)) and not block.reducer:
            raise Error(f"{name!r} is no reduction, so it takes no axis")
        given: dict[Buffer, Region] = dict(zip(params, regions, strict=True))

        def rule(expr: ex.Expr) -> ex.Expr:
            if not isinstance(expr, ex.Load):
                return expr
            region = given[expr.buffer]
            element = list(region.origin)
            for dimension, at in zip(region.spans, expr.indices, strict=True):
                start = element[dimension]
                assert isinstance(start, Index) and isinstance(at, Index)
                element[dimension] = start + at
            return ex.Load(region.tensor, tuple(element))

        return Applied(replace(block, values=ex.rewrite(block.values, rule)), outer)


def intrinsic(function: Function | str) -> Intrinsic:
    """From a function that is one compute on its inputs, or from a built-in one's name."""
    if isinstance(function, str):
        if function not in DOTS:
            raise Error(f"there is no intrinsic {function!r}; use one of {', '.join(DOTS)}")
        return Intrinsic(_describe(DOTS[function]))
    op = function.outputs[0].op if isinstance(function, Function) else Operation()
    if (
        op.kind != "compute"
        or any(output.op is not op for output in function.outputs)
        or not all(tensor.is_placeholder and not tensor.constant for tensor in op.inputs)
        or any(map(ex.children, op.blocks[0].loads))
    ):
        raise Error("an intrinsic is a te.function of one compute, which indexes placeholders")
    points = 1
    for axis in op.axes:
        points *= axis.extent if isinstance(axis.extent, int) else MAX_INTRINSIC_POINTS + 1
    if points > MAX_INTRINSIC_POINTS:
        raise Error(f"an intrinsic has fixed sizes, and at most {MAX_INTRINSIC_POINTS} points")
    return Intrinsic(function)


def tensor_compute(
    shape: Sequence[build.Size], body: Callable[..., Any], name: str = "compute"
) -> Any:
    """The tensor whose part at `i, j, ...` is the intrinsic's call `body(i, j, ...)`.

    Its shape is `shape` and then the intrinsic's.
    """
    axes = build.axes_for(shape, body, name)
    applied = body(*(Value(index(axis)) for axis in axes))
    if not isinstance(applied, Applied):
        raise Error(f"the body of {name!r} must give an intrinsic's call")
    inner = applied.block
    whole = build.compute_block(
        name, axes + inner.axes, applied.axes + inner.reduce_axes, inner.values, inner.reducer
    )
    block = replace(whole, intrinsic=(len(inner.axes), len(inner.reduce_axes)))
    outputs = Operation("tensor compute", (block,), block.writes).outputs()
    return outputs if len(outputs) > 1 else outputs[0]


def _describe(dot: Dot) -> Function:
    a = build.placeholder((dot.depth,), dot.left, "a")
    b = build.placeholder((_LANES, dot.depth), dot.right, "b")
    k = build.reduce_axis(dot.depth, "step")
    sums = build.compute(
        (_LANES,),
        lambda lane: reduction.sum(a[k].astype(dot.result) * b[lane, k].astype(dot.result), k),
    )
    return build.function([a, b], [sums], dot.name)
