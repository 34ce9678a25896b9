"""Layers on bytes in which each lane sums its channels in an order of its own.

The channels are cut into windows of 16, and the columns into panels of four vectors. For each
panel, `starts[panel, *taps, window]` has the channel at which a window begins, and
`picks[panel, *taps, word, lane, byte]` the channel of that window which a weight belongs to. A
panel's vectors share the picks, so one shuffle takes the place of the broadcast that feeds them.
A few spare windows at the end take the weights that fit no order.
"""

from collections.abc import Callable, Sequence
from typing import Any

from tunewell.compiler import te
from tunewell.compiler.graph.registry import Kind, define
from tunewell.compiler.graph.types import TensorType
from tunewell.compiler.ops.checks import Shape
from tunewell.compiler.ops.indexing import product
from tunewell.compiler.ops.window import CHANNELS_LAST, checked_window
from tunewell.compiler.te import Tensor, Value
from tunewell.compiler.te.reduction import ReduceAxis
from tunewell.compiler.tir.index import size_of
from tunewell.compiler.tir.weight_class import WINDOW, WORD

VECTORS = 4
_BLOCK = 36  # The windows of a panel that stay in the first cache.


def window_count(channels: int) -> int:
    """Spare ones included. They come to equal blocks, for a schedule that cuts the sum."""
    needed = -(-channels // WINDOW)
    count = needed + 2 + needed // 32
    return count + -count % -(-count // _BLOCK)


def _sum(
    read: Callable[[Value], Value],
    channels: int,
    weights: Sequence[Tensor],
    over: Sequence[ReduceAxis],
    n: Value,
) -> Any:
    (w, starts, picks), (*taps, k) = weights, over
    lanes = size_of(picks.shape[-2])
    panel = n // (VECTORS * lanes)
    start, pick = (
        starts[panel, *taps, k // WINDOW],
        picks[panel, *taps, k // WORD, n % lanes, k % WORD],
    )
    term = product(read(start.astype("int64") + pick.astype("int64")), w[*taps, k, n])
    return te.sum(te.select(start <= channels - WINDOW, term, 0), list(over))


def _matmul_type(x: TensorType, w: TensorType, *_: TensorType) -> TensorType:
    return TensorType((*x.shape[:-1], w.shape[-1]), "int32")


def _matmul(result: Shape, x: Tensor, *weights: Tensor) -> Any:
    k, channels = te.reduce_axis(weights[0].shape[0], "k"), size_of(x.shape[-1])
    return te.compute(
        result, lambda *i: _sum(lambda c: x[*i[:-1], c], channels, weights, [k], i[-1]), "matmul"
    )


def _conv_type(x: TensorType, w: TensorType, *_: TensorType, **attrs: Any) -> TensorType:
    window = checked_window(len(x.shape), w.shape[:-2], layout=CHANNELS_LAST, **attrs)
    return TensorType(window.result(x.shape, w.shape[-1]), "int32")


def _conv(result: Shape, x: Tensor, *others: Tensor, **attrs: Any) -> Any:
    """The three weights may be followed by the value to pad with."""
    weights, border = others[:3], others[3:]
    window = checked_window(x.ndim, weights[0].shape[:-2], layout=CHANNELS_LAST, **attrs)
    data = window.pad(x, border[0][0] if border else 0)
    taps, k = window.taps(), te.reduce_axis(weights[0].shape[-2], "ci")

    def body(*element: Value) -> Any:
        n, co, place = window.split(element)
        pixel = n, *window.under(place, taps)
        return _sum(lambda c: data[*pixel, c], size_of(x.shape[-1]), weights, [*taps, k], co)

    return te.compute(result, body, "conv")


PICKED_MATMUL = define("picked_matmul", Kind.OUTPUT_FUSABLE, _matmul_type, _matmul)
PICKED_CONV = define("picked_conv", Kind.OUTPUT_FUSABLE, _conv_type, _conv)
