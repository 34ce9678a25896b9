"""Narrower arithmetic for chosen layers of a float model, where a user has allowed an error."""

from base64 import b64decode, b64encode
from collections.abc import Callable, Mapping
from typing import NamedTuple

import numpy as np

from tunewell.compiler.dtypes import Array
from tunewell.compiler.errors import Error
from tunewell.compiler.graph.matching import before_views, is_call, shape_of, tensor_type
from tunewell.compiler.graph.nodes import (
    Call,
    Constant,
    Function,
    Node,
    Projection,
    name_origin,
    operands,
    post_order,
    unconditional_nodes,
    with_operands,
)
from tunewell.compiler.ops import call
from tunewell.compiler.ops.quantised import QUANTIZE_ROWS
from tunewell.compiler.ops.window import CHANNELS_LAST

INT8, BFLOAT16, FLOAT16_WEIGHTS = FORMS = "int8", "bfloat16", "float16 weights"
_LEAST_DEPTH, _MOST_DEPTH, _LEAST_WEIGHTS = 16, 2**16, 2**12
# A letter for each channel says by what power of the root of 2 it is divided.
_LETTERS, _EVEN = "abcdefghijklmnop", 2
_MOST_MEAN = 6e4


class Rounding(NamedTuple):
    """One of `FORMS`. In int8, `shifts` has a letter for each channel of the layer's data, and
    `means` has each one's mean, as float16 in base 64."""

    form: str
    shifts: str = ""
    means: str = ""


def heavy_layers(function: Function) -> list[Call]:
    """The float32 matmuls and dense convolutions with constant weights that every run computes."""
    layers = (node for node in unconditional_nodes(function) if is_call(node, "matmul", "conv"))
    return [layer for layer in layers if isinstance(layer, Call) and _is_heavy(layer)]


def _is_heavy(layer: Call) -> bool:
    x, w, *border = layer.args
    if border or not isinstance(w, Constant) or {w.type.dtype, tensor_type(x).dtype} != {"float32"}:
        return False
    if is_call(layer, "conv"):
        if (layer.attrs["groups"], layer.attrs["layout"]) != (1, CHANNELS_LAST):
            return False
    elif w.data.ndim != 2:
        return False
    *_, channels, columns = w.data.shape
    fits = channels >= _LEAST_DEPTH and channels % 4 == 0 and w.data.size >= _LEAST_WEIGHTS
    return fits and w.data.size < _MOST_DEPTH * columns and bool(np.isfinite(w.data).all())


def with_layers(function: Function, replace: Callable[[int, Call], Node]) -> Function:
    """Each of `heavy_layers` is replaced, given its number and its call on the new operands."""
    numbers = {layer: number for number, layer in enumerate(heavy_layers(function))}
    new: dict[Node, Node] = {}
    for node in post_order([function.body]):
        new[node] = own = with_operands(node, [new[each] for each in operands(node)])
        if isinstance(node, Call) and node in numbers:
            assert isinstance(own, Call)
            new[node] = replace(numbers[node], own)
    return Function(function.params, new[function.body], function.attrs)


def round_layers(function: Function, chosen: Mapping[int, Rounding]) -> Function:
    if not chosen:
        return function
    if not 0 <= min(chosen) <= max(chosen) < len(heavy_layers(function)):
        raise Error("the model lacks a layer that was chosen for narrower arithmetic")
    return with_layers(function, lambda n, own: rounded(own, chosen[n]) if n in chosen else own)


def rounded(layer: Call, how: Rounding) -> Node:
    x, w = layer.args
    assert isinstance(w, Constant)
    with np.errstate(over="ignore"):  # The measured error rules such a layer out.
        if how.form == INT8:
            result = _in_bytes(layer, w.data, *_channels(how, w.data.shape[-2]))
        elif how.form == BFLOAT16:
            narrow = before_views(lambda node: call("cast", node, dtype=BFLOAT16))(x)
            weights = Constant(w.data.astype(tensor_type(narrow).dtype))
            result = Call(layer.callee, (narrow, weights), layer.attrs)
        else:
            result = Call(layer.callee, (x, Constant(w.data.astype("float16"))), layer.attrs)
    name_origin(result, layer.origin)
    return result


def in_bytes(layer: Call, low: Array, mean: Array, high: Array) -> Rounding:
    """From the values that each channel of the layer's data has had.

    A channel with outliers would set its whole row's scale. So it is centred where that is
    possible, and a quarter of its excess, in the exponent, moves into the weights.
    """
    w = layer.args[1]
    assert isinstance(w, Constant)
    mean = mean.clip(-_MOST_MEAN, _MOST_MEAN).astype("<f2")
    middle = mean.astype("d") * (_zero(layer) < 0)
    peaks = np.maximum(high - middle, middle - low)
    sizes = np.abs(w.data).reshape(-1, *w.data.shape[-2:]).max(axis=0)
    sizes = (sizes / sizes.max(axis=0).clip(1e-30)).max(axis=1)
    used, steps = (peaks > 0) & (sizes > 0), np.zeros(len(peaks))
    if used.any():
        steps[used] = (np.log2(peaks[used]) - np.log2(sizes[used])) / 2
        steps[used] -= np.median(steps[used])
    places = (steps.round() + _EVEN).clip(0, len(_LETTERS) - 1).astype(int)
    return Rounding(INT8, "".join(_LETTERS[n] for n in places), b64encode(mean.tobytes()).decode())


def _channels(how: Rounding, count: int) -> tuple[Array, Array]:
    """Their factors and their means."""
    try:
        steps = _EVEN - np.array(list(map(_LETTERS.index, how.shifts))).reshape(count)
        means = np.frombuffer(b64decode(how.means), "<f2").reshape(count).astype("float32")
    except ValueError:
        raise Error(f"the scales of a layer in int8 do not fit its {count} channels") from None
    return np.ldexp(np.where(steps % 2, 2**0.5, 1), steps // 2).astype("float32"), means


def _is_by_pixel(layer: Call) -> bool:
    x, w = map(shape_of, layer.args)
    is_padded = any(map(any, layer.attrs.get("pads", ())))
    return set(w[:-2]) <= {1} and shape_of(layer)[:-1] == x[:-1] and not is_padded


def _zero(layer: Call) -> int:
    """Its data's zero point, or -1 where each row gets one of its own."""
    return 0 if _is_never_negative(layer.args[0]) else -1 if _is_by_pixel(layer) else 128


def _in_bytes(layer: Call, w: Array, factors: Array, means: Array) -> Node:
    """Weights have a scale for each column. Data has one for each row or pixel, or for each image
    where a window spans several pixels. So no entry of a batch affects another."""
    x, zero, rows = layer.args[0], _zero(layer), tuple(range(w.ndim - 1))
    even, means = w / factors[:, None], means * factors
    scales = (np.maximum(even.max(axis=rows), -even.min(axis=rows)) / 127).clip(1e-37)
    weights = Constant(np.rint(even / scales).astype("int8"))
    # What the means contribute is summed exactly, or else what the weights' rounding takes of it.
    if zero >= 0:
        even -= weights.data * scales
    bias = (even * means[:, None]).sum(axis=rows, dtype="float64").astype("float32")

    shared = {"axis": len(shape_of(x)) - 1 if _is_by_pixel(layer) else 1, "zero": zero}
    data = Call(QUANTIZE_ROWS, (x, Constant(np.array([factors, -means]))), shared)
    is_padded = any(map(any, layer.attrs.get("pads", ())))
    border = [Constant(np.array([zero], "uint8"))] if is_padded else []
    sums = Call(layer.callee, (Projection(data, 0), weights, *border), layer.attrs)
    totals = weights.data.sum(axis=rows, dtype="int32")
    if zero < 0:
        sums = call("subtract_zero", sums, Projection(data, 2), Constant(totals))
    elif zero:
        sums = call("add", sums, Constant(totals * -zero))
    scaled = call("multiply", call("cast", sums, dtype="float32"), Constant(scales))
    return call("add", call("multiply", scaled, Projection(data, 1)), Constant(bias))


def _is_never_negative(x: Node) -> bool:
    while is_call(x, "max_pool", "average_pool", "reshape", "transpose"):
        x = x.args[0]
    return is_call(x, "relu") or (is_call(x, "clip") and x.attrs.get("low") == 0)
