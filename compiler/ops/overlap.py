"""The reverses of sliding a window: adding windows into an image, and finding a pool's maxima."""

from collections.abc import Callable, Sequence
from functools import reduce
from math import gcd, prod
from operator import and_
from typing import Any

from tunewell.compiler import te
from tunewell.compiler.dtypes import FLOATS, extremes
from tunewell.compiler.errors import Error
from tunewell.compiler.graph.registry import Kind, declare
from tunewell.compiler.graph.types import TensorType
from tunewell.compiler.ops.checks import (
    ANY_DTYPE,
    NUMBERS,
    Ints,
    Pads,
    Shape,
    check_ints,
    check_shape,
    common_dtype,
    same_size,
)
from tunewell.compiler.ops.window import CHANNELS_FIRST, Window, checked_window, pool, split_weights
from tunewell.compiler.te import Tensor, Value
from tunewell.compiler.tir.index import Dim, ceil_div, dim


def _flat(element: Sequence[Value], shape: Sequence[Dim]) -> Value:
    return reduce(lambda at, n: at * shape[n] + element[n], range(1, len(shape)), element[0])


def _check_sizes(sizes: Shape, window: Window) -> None:
    check_shape(sizes, 0)
    if len(sizes) != len(window.kernel):
        raise Error(f"it needs {len(window.kernel)} sizes, not {list(sizes)}")


def _overlap_add_type(
    x: TensorType,
    *,
    kernel: Ints,
    sizes: Shape,
    strides: Ints = (),
    dilations: Ints = (),
    pads: Pads = (),
    run: int = 1,
    layout: str = CHANNELS_FIRST,
) -> TensorType:
    """Each place of `x` holds a window, which is added into an image of spatial `sizes`.

    The channels of `x` are [groups, *kernel, run], and the image's are [groups, run].
    """
    window = checked_window(len(x.shape), kernel, strides, dilations, pads, layout)
    check_ints("run", (run,), 1, 1)
    _check_sizes(sizes, window)
    batch, channels, _ = window.split(x.shape)
    groups = dim(channels // (prod(kernel) * run))
    same_size(channels, groups * prod(kernel) * run)
    return TensorType(window.join(batch, groups * run, sizes), common_dtype([x], ANY_DTYPE))


def _source(window: Window, axis: int, at: Value, nth: Value) -> tuple[Value, Value, Value]:
    """The nth tap that can fall on a place, the window in which it does, and whether it does.

    They solve `window * stride + tap * dilation = place`, so no tap in between is ever tried.
    """
    stride, dilation = window.strides[axis], window.dilations[axis]
    place, common = at + window.pads[axis][0], gcd(stride, dilation)
    period = stride // common
    first = place // common * pow(dilation // common, -1, period) % period
    latest = place // stride if dilation == 1 else (place - first * dilation) // stride
    tap = first + nth * period
    exists = (tap < window.kernel[axis]) & (place % common <= 0)
    return tap, latest - nth * (dilation // common), exists


def _gathered(result: Shape, x: Tensor, window: Window, term: Callable[..., Value]) -> Any:
    """The sum of `term(n, channel, origin, taps)` over the windows that cover each place."""
    steps = zip(window.kernel, window.strides, window.dilations, strict=True)
    over = [
        te.reduce_axis(ceil_div(size, stride // gcd(stride, dilation)), f"k{axis}")
        for axis, (size, stride, dilation) in enumerate(steps)
    ]

    def body(*element: Value) -> Any:
        n, c, place = window.split(element)
        found = (_source(window, axis, at, over[axis]) for axis, at in enumerate(place))
        taps, origin, tests = map(list, zip(*found, strict=True))
        counts = window.split(x.shape)[2]
        tests += [(at >= 0) & (at < count) for at, count in zip(origin, counts, strict=True)]
        value = zero = te.const(0, x.dtype)
        if x.size:
            value = te.select(reduce(and_, tests), term(n, c, origin, taps), zero)
        return (te.max if x.dtype == "bool" else te.sum)(value, over)

    return te.compute(result, body, "overlap")


def _overlap_add(result: Shape, x: Tensor, sizes: Shape, run: int, **attrs: Any) -> Any:
    window = checked_window(x.ndim, **attrs)

    def term(n: Value, c: Value, origin: list[Value], taps: list[Value]) -> Value:
        channel = (c // run * prod(window.kernel) + _flat(taps, window.kernel)) * run + c % run
        inside = channel < window.split(x.shape)[1]  # It always is, but that is hard to prove.
        return te.select(inside, x[window.join(n, channel, origin)], te.const(0, x.dtype))

    return _gathered(result, x, window, term)


declare("overlap_add", Kind.OUTPUT_FUSABLE, _overlap_add_type, _overlap_add)


def _spread_type(
    x: TensorType,
    weights: TensorType,
    *,
    sizes: Shape,
    strides: Ints = (),
    dilations: Ints = (),
    pads: Pads = (),
    layout: str = CHANNELS_FIRST,
) -> TensorType:
    """A transposed convolution of each channel by itself. The weights are a depthwise conv's."""
    channels, inputs, kernel = split_weights(weights.shape, layout)
    window = checked_window(len(x.shape), kernel, strides, dilations, pads, layout)
    _check_sizes(sizes, window)
    same_size(inputs, 1)
    batch, own, _ = window.split(x.shape)
    shape = window.join(batch, same_size(own, channels), sizes)
    return TensorType(shape, common_dtype([x, weights], FLOATS))


def _spread(result: Shape, x: Tensor, weights: Tensor, sizes: Shape, **attrs: Any) -> Any:
    window = checked_window(x.ndim, split_weights(weights.shape, attrs["layout"])[2], **attrs)

    def term(n: Value, c: Value, origin: list[Value], taps: list[Value]) -> Value:
        weight = weights[*taps, 0, c] if window.channels_last else weights[c, 0, *taps]
        return x[window.join(n, c, origin)] * weight

    return _gathered(result, x, window, term)


declare("spread", Kind.OUTPUT_FUSABLE, _spread_type, _spread)


def _positions_type(
    x: TensorType,
    *,
    kernel: Ints,
    strides: Ints = (),
    dilations: Ints = (),
    pads: Pads = (),
    column_major: bool = False,
) -> TensorType:
    """Where in all of `x` each maximum first is. A window of nothing but padding gives -1."""
    window = checked_window(len(x.shape), kernel, strides, dilations, pads, CHANNELS_FIRST)
    common_dtype([x], NUMBERS)
    return TensorType(window.result(x.shape, x.shape[1]), "int64")


def _positions(result: Shape, x: Tensor, column_major: bool, **attrs: Any) -> Any:
    window = checked_window(x.ndim, layout=CHANNELS_FIRST, **attrs)
    # Those of another kernel might have been rounded otherwise, and then match no element.
    maxima = pool(result, x, window, te.max, extremes(x.dtype)[0])
    taps, space, nowhere = window.taps(), x.shape[2:], extremes("int64")[1]

    def first(n: Value, c: Value, *place: Value) -> Any:
        pairs = zip(window.under(place, taps), window.pads, strict=True)
        source = [at - before for at, (before, _) in pairs]
        inside = ((at >= 0) & (at < size) for at, size in zip(source, space, strict=True))
        value = x[n, c, *source] if x.size else maxima[n, c, *place]
        found = (value == maxima[n, c, *place]) | (value != value)
        position = te.select(found, _flat(source, space), nowhere)
        return te.min(te.select(reduce(and_, inside), position, nowhere), taps)

    firsts = te.compute(result, first, "first")

    def body(n: Value, c: Value, *place: Value) -> Value:
        at = found = firsts[n, c, *place]
        if column_major:
            parts = [at // prod(space[d + 1 :]) % size for d, size in enumerate(space)]
            at = _flat(parts[::-1], space[::-1])
        return te.select(found == nowhere, -1, at + (n * x.shape[1] + c) * prod(space))

    return te.compute(result, body, "positions")


declare("max_pool_positions", Kind.OPAQUE, _positions_type, _positions)
