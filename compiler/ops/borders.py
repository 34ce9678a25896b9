"""Padding by amounts that are known only at run time. A negative one removes elements."""

from functools import reduce
from operator import and_
from typing import Any

from tunewell.compiler import te
from tunewell.compiler.errors import Error
from tunewell.compiler.graph.types import TensorType
from tunewell.compiler.ops.checks import Ints, Shape, check_axes, check_choice, common_dtype
from tunewell.compiler.ops.dynamic import INVALID, check_vector, declare_dynamic
from tunewell.compiler.ops.movement import PAD_MODES, repeated
from tunewell.compiler.te import Tensor, Value
from tunewell.compiler.tir.index import MAX_DIMENSION, Dim


def _pad_type(
    x: TensorType,
    pads: TensorType,
    value: TensorType,
    *,
    axes: Ints,
    mode: str,
    shape: Shape,
    found: Ints,
) -> TensorType:
    check_axes(axes, x)
    check_choice("mode", mode, PAD_MODES)
    check_vector(pads, 2 * len(axes), "pads")
    if value.shape:
        raise Error("its value must be a scalar")
    return TensorType(shape, common_dtype([x, value]))


def _sides(x: Tensor, pads: Tensor, axes: Ints) -> dict[int, tuple[Value, Value, Value]]:
    """For each axis, the two amounts, and how many of its elements are kept."""
    pairs = {axis: (pads[n], pads[len(axes) + n]) for n, axis in enumerate(axes)}
    return {
        axis: (before, after, te.minimum(before, 0) + te.minimum(after, 0) + x.shape[axis])
        for axis, (before, after) in pairs.items()
    }


def _pad_sizes(x: Tensor, pads: Tensor, _: Tensor, axes: Ints, mode: str) -> list[Value | Dim]:
    sizes: list[Value | Dim] = list(x.shape)
    for axis, (before, after, kept) in _sides(x, pads, axes).items():
        total = before + after + x.shape[axis]
        fits = te.maximum(before, after) <= MAX_DIMENSION
        fits &= te.minimum(before, after) >= -MAX_DIMENSION
        if mode != "constant":
            fits &= kept >= te.minimum(total, 1)
        sizes[axis] = te.select(fits, total, INVALID)
    return sizes


def _pad(
    result: Shape, x: Tensor, pads: Tensor, value: Tensor, axes: Ints, mode: str, **_: Any
) -> Any:
    def body(*element: Value) -> Value:
        source, inside = list(element), [te.const(True, "bool")]
        for axis, (before, _, kept) in _sides(x, pads, axes).items():
            at = element[axis] - te.maximum(before, 0)
            if mode == "constant":
                inside.append((at >= 0) & (at < kept))
            else:
                at = repeated(at, kept, te.maximum(2 * (kept - 1), 1), mode)
            source[axis] = at - te.minimum(before, 0)
        return te.select(reduce(and_, inside), x[source], value[()]) if x.size else value[()]

    return te.compute(result, body, "pad")


declare_dynamic("dynamic_pad", _pad_type, _pad, _pad_sizes, (1,))
