"""Convolution and pooling, over any number of spatial axes.

With `layout="channels_first"`, data is [n, c, *space] and weights are [co, ci / groups, *kernel].
With `"channels_last"`, data is [n, *space, c] and weights are [*kernel, ci / groups, co].
"""

from collections.abc import Callable, Sequence
from dataclasses import dataclass
from functools import reduce
from operator import mul
from typing import Any, TypeVar

from tunewell.compiler import te
from tunewell.compiler.dtypes import FLOATS, extremes
from tunewell.compiler.errors import Error
from tunewell.compiler.graph.registry import Kind, declare, define
from tunewell.compiler.graph.requirements import require
from tunewell.compiler.graph.types import TensorType
from tunewell.compiler.ops.checks import (
    NUMBERS,
    Ints,
    Pads,
    Shape,
    check_choice,
    check_ints,
    check_pads,
    common_dtype,
    most,
    same_size,
    sum_dtype,
)
from tunewell.compiler.ops.indexing import product
from tunewell.compiler.ops.movement import padded
from tunewell.compiler.te import Tensor, Value
from tunewell.compiler.te.reduction import ReduceAxis
from tunewell.compiler.tir.facts import Facts
from tunewell.compiler.tir.index import Dim, dim, index

CHANNELS_FIRST, CHANNELS_LAST = "channels_first", "channels_last"
_T = TypeVar("_T")


@dataclass(frozen=True, slots=True)
class Window:
    """If `partial`, it also has one place on an axis that it overhangs by less than a stride."""

    kernel: Ints
    strides: Ints
    dilations: Ints
    pads: Pads
    channels_last: bool
    partial: bool = False

    def split(self, data: Sequence[_T]) -> tuple[_T, _T, Sequence[_T]]:
        """The batch, the channel and the spatial entries of a shape or an element."""
        return (
            (data[0], data[-1], data[1:-1]) if self.channels_last else (data[0], data[1], data[2:])
        )

    def join(self, batch: _T, channel: _T, space: Sequence[_T]) -> tuple[_T, ...]:
        return (batch, *space, channel) if self.channels_last else (batch, channel, *space)

    def result(self, shape: Sequence[Dim], channels: Dim) -> tuple[Dim, ...]:
        batch, _, space = self.split(shape)
        sizes = []
        for axis, size in enumerate(space):
            span = (self.kernel[axis] - 1) * self.dilations[axis] + 1
            whole = size + sum(self.pads[axis])
            needed = span - self._overhang(axis, size)
            require("at least", whole, needed, "a window of {1} does not fit a padded size of {0}")
            room = whole - span if needed == span else most(whole - span, 0)
            sizes.append(dim(room // self.strides[axis] + 1))
        return self.join(batch, channels, sizes)

    def pad(self, x: Tensor, value: float | Value, channels: int = 0) -> Tensor:
        sides = enumerate(zip(self.pads, self.split(x.shape)[2], strict=True))
        pads = [(first, last + self._overhang(axis, size)) for axis, ((first, last), size) in sides]
        return padded(x, self.join((0, 0), (0, channels), pads), value)

    def _overhang(self, axis: int, size: Dim) -> int:
        span = (self.kernel[axis] - 1) * self.dilations[axis] + 1
        may_be_short = self.partial and not Facts().holds(index(size) + sum(self.pads[axis]) - span)
        return min(self.strides[axis], span) - 1 if may_be_short else 0

    def taps(self) -> list[ReduceAxis]:
        return [te.reduce_axis(size, f"k{axis}") for axis, size in enumerate(self.kernel)]

    def under(self, place: Sequence[Value], taps: Sequence[Value]) -> list[Value]:
        """Where one tap of the window at an output's place falls in the padded data."""
        parts = zip(place, self.strides, taps, self.dilations, strict=True)
        return [at * stride + tap * dilation for at, stride, tap, dilation in parts]


def checked_window(
    rank: int,
    kernel: Any,
    strides: Ints,
    dilations: Ints,
    pads: Pads,
    layout: str,
    partial: bool = False,
) -> Window:
    count = rank - 2
    if count < 1:
        raise Error("its data needs a batch, a channel and at least one spatial dimension")
    ones = (1,) * count
    strides, dilations, pads = strides or ones, dilations or ones, pads or ((0, 0),) * count
    for name, values in ("kernel", kernel), ("strides", strides), ("dilations", dilations):
        check_ints(name, values, count, 1)
    check_pads(pads, count)
    check_choice("layout", layout, (CHANNELS_FIRST, CHANNELS_LAST))
    return Window(kernel, strides, dilations, pads, layout == CHANNELS_LAST, partial)


def split_weights(shape: Sequence[_T], layout: str) -> tuple[_T, _T, Sequence[_T]]:
    """The output channels, the input channels of one group, and the kernel."""
    if layout == CHANNELS_LAST:
        return shape[-1], shape[-2], shape[:-2]
    return shape[0], shape[1], shape[2:]


def _conv_type(
    x: TensorType,
    w: TensorType,
    border: TensorType | None = None,
    *,
    strides: Ints = (),
    dilations: Ints = (),
    pads: Pads = (),
    groups: int = 1,
    layout: str = CHANNELS_FIRST,
    spare: int = 0,
) -> TensorType:
    """`border` holds the one value to pad with. The weights have `spare` channels of zeros."""
    check_ints("spare", (spare,), 1, 0)
    if border and border != TensorType((1,), x.dtype):
        raise Error(f"its border must be {x.dtype}[1]")
    if len(w.shape) != len(x.shape) or len(x.shape) < 3:
        raise Error("its data and weights need one rank, of at least 3")
    outputs, inputs, kernel = split_weights(w.shape, layout)
    window = checked_window(len(x.shape), kernel, strides, dilations, pads, layout)
    check_ints("groups", (groups,), 1, 1)
    same_size(window.split(x.shape)[1], inputs * groups - spare)
    complaint = f"{{1}} output channels do not divide into {groups} groups"
    require("at least", outputs // groups * groups, outputs, complaint)
    return TensorType(window.result(x.shape, outputs), sum_dtype(x, w))


def _conv(
    result: Shape,
    x: Tensor,
    w: Tensor,
    border: Tensor | None = None,
    *,
    groups: int,
    spare: int,
    **attrs: Any,
) -> Any:
    outputs, inputs, kernel = split_weights(w.shape, attrs["layout"])
    window = checked_window(x.ndim, kernel, **attrs)
    data = bordered = window.pad(x, border[0] if border else 0, spare)
    if (x.dtype, w.dtype) == ("uint8", "int16"):  # A dot product takes both sides in 16 bits.
        data = te.compute(bordered.shape, lambda *i: bordered[i].astype(w.dtype), "wide")
    taps, ci = window.taps(), te.reduce_axis(inputs, "ci")

    def body(*element: Value) -> Any:
        n, co, place = window.split(element)
        # The index simplifier leaves `co` for a depthwise convolution.
        channel = ci if groups == 1 else co // (outputs // groups or 1) * inputs + ci
        weight = w[*taps, ci, co] if window.channels_last else w[co, ci, *taps]
        pixel = data[window.join(n, channel, window.under(place, taps))]
        return te.sum(product(pixel, weight), [*taps, ci])

    return te.compute(result, body, "conv")


declare("conv", Kind.OUTPUT_FUSABLE, _conv_type, _conv)


def _grouped_type(
    x: TensorType, w: TensorType, border: TensorType | None = None, **attrs: Any
) -> TensorType:
    """Channels last, split in two: data is [n, *space, g, ci] and weights [*kernel, ci, g, co]."""
    window = checked_window(len(x.shape) - 1, w.shape[:-3], layout=CHANNELS_LAST, **attrs)
    return TensorType((*window.result(x.shape[:-1], w.shape[-2]), w.shape[-1]), sum_dtype(x, w))


def _grouped(
    result: Shape, x: Tensor, w: Tensor, border: Tensor | None = None, **attrs: Any
) -> Any:
    window = checked_window(x.ndim - 1, w.shape[:-3], layout=CHANNELS_LAST, **attrs)
    data = padded(x, ((0, 0), *window.pads, (0, 0), (0, 0)), border[0] if border else 0)
    taps, ci = window.taps(), te.reduce_axis(x.shape[-1], "ci")

    def body(*element: Value) -> Any:
        n, *place, group, co = element
        pixel = data[n, *window.under(place, taps), group, ci]
        return te.sum(product(pixel, w[*taps, ci, group, co]), [*taps, ci])

    return te.compute(result, body, "conv")


GROUPED_CONV = define("grouped_conv", Kind.OUTPUT_FUSABLE, _grouped_type, _grouped)


def pool(
    result: Shape, x: Tensor, window: Window, reducer: Callable[..., Any], identity: float
) -> Any:
    data, taps = window.pad(x, identity), window.taps()

    def body(*element: Value) -> Any:
        n, channel, place = window.split(element)
        return reducer(data[window.join(n, channel, window.under(place, taps))], taps)

    return te.compute(result, body, "pool")


def _max_pool_type(
    x: TensorType,
    *,
    kernel: Ints,
    strides: Ints = (),
    dilations: Ints = (),
    pads: Pads = (),
    layout: str = CHANNELS_FIRST,
    partial: bool = False,
) -> TensorType:
    window = checked_window(len(x.shape), kernel, strides, dilations, pads, layout, partial)
    return TensorType(window.result(x.shape, window.split(x.shape)[1]), common_dtype([x], NUMBERS))


def _max_pool(result: Shape, x: Tensor, **attrs: Any) -> Any:
    return pool(result, x, checked_window(x.ndim, **attrs), te.max, extremes(x.dtype)[0])


declare("max_pool", Kind.OUTPUT_FUSABLE, _max_pool_type, _max_pool)


def _average_pool_type(
    x: TensorType,
    *,
    kernel: Ints,
    strides: Ints = (),
    dilations: Ints = (),
    pads: Pads = (),
    counted: Pads = (),
    layout: str = CHANNELS_FIRST,
    partial: bool = False,
) -> TensorType:
    """`counted` is the part of `pads` whose zeros count as elements of a window.

    Quantised bytes give their mean in float32.
    """
    window = checked_window(len(x.shape), kernel, strides, dilations, pads, layout, partial)
    if counted:
        check_pads(counted, len(kernel))
    dtype = "float32" if x.dtype in ("uint8", "int8") else common_dtype([x], FLOATS)
    return TensorType(window.result(x.shape, window.split(x.shape)[1]), dtype)


def _average_pool(result: Shape, x: Tensor, counted: Pads, **attrs: Any) -> Any:
    window = checked_window(x.ndim, **attrs)
    dtype = x.dtype if x.dtype in FLOATS else "float32"
    total = pool(result, x, window, lambda value, taps: te.sum(value.astype(dtype), taps), 0)

    def count(axis: int, at: Value) -> Value:
        before, after = counted[axis] if counted else (0, 0)
        start = at * window.strides[axis] - window.pads[axis][0]
        end = window.split(x.shape)[2][axis] + after - 1
        first = te.maximum(-((start + before) // window.dilations[axis]), 0)
        last = te.minimum((end - start) // window.dilations[axis], window.kernel[axis] - 1)
        return last - first + 1

    def body(*element: Value) -> Any:
        counts = (count(axis, at) for axis, at in enumerate(window.split(element)[2]))
        return total[element] / te.maximum(reduce(mul, counts), 1)

    return te.compute(result, body, "average")


declare("average_pool", Kind.OUTPUT_FUSABLE, _average_pool_type, _average_pool)
