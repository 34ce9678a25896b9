"""Quantised values: `real = (q - zero) * scale`.

Scales and zero points are arguments that broadcast, of rank 1 or more. So they are weights of a
kernel and no part of its workload, and layers that differ only in them share it.
"""

from typing import Any

from tunewell.compiler import te
from tunewell.compiler.dtypes import FLOATS
from tunewell.compiler.errors import Error
from tunewell.compiler.graph.registry import Kind, declare, define
from tunewell.compiler.graph.types import TensorType, TupleType
from tunewell.compiler.ops.checks import Shape, broadcast, common_dtype
from tunewell.compiler.ops.elementwise import pointwise
from tunewell.compiler.ops.reduction import reduced
from tunewell.compiler.te import Tensor, Value
from tunewell.compiler.te.value import call

NARROW = ("uint8", "int8", "uint16", "int16")


def _result(dtype: str, *args: TensorType | None) -> TensorType:
    return TensorType(broadcast(*(arg.shape for arg in args if arg)), dtype)


def _quantize_type(x: TensorType, scale: TensorType, zero: TensorType) -> TensorType:
    common_dtype([x, scale], FLOATS)
    return _result(common_dtype([zero], NARROW), x, scale, zero)


def _quantize(x: Value, scale: Value, zero: Value) -> Value:
    """Halves go to even, and the cast saturates."""
    return (call("round", x / scale) + zero.astype(x.dtype)).astype(zero.dtype)


pointwise("quantize", Kind.BROADCAST, _quantize_type, _quantize)


def _dequantize_type(
    q: TensorType, scale: TensorType, zero: TensorType | None = None
) -> TensorType:
    return _result(common_dtype([scale], FLOATS), q, scale, zero)


def _dequantize(q: Value, scale: Value, zero: Value | None = None) -> Value:
    if zero is not None:
        wide = q.dtype if q.dtype in FLOATS else "int32"
        q = q.astype(wide) - zero.astype(wide)
    return q.astype(scale.dtype) * scale


pointwise("dequantize", Kind.BROADCAST, _dequantize_type, _dequantize)


def _requantize_type(
    sums: TensorType,
    ratio: TensorType,
    zero: TensorType,
    bias: TensorType | None = None,
    offset: TensorType | None = None,
) -> TensorType:
    """Sums in float32 are whole numbers. `bias` is on their scale, and `offset` on the result's."""
    common_dtype([sums], ["int32", "float32"])
    common_dtype([ratio, offset or ratio], FLOATS)
    common_dtype([bias or TensorType((), "int32")], ["int32"])
    return _result(common_dtype([zero], NARROW), sums, ratio, zero, bias, offset)


def _requantize(
    sums: Value, ratio: Value, zero: Value, bias: Value | None = None, offset: Value | None = None
) -> Value:
    """A half may go to odd, since the zero point is added before the rounding, in one FMA."""
    total = sums if bias is None else sums + bias.astype(sums.dtype)
    start = zero.astype(ratio.dtype)
    scaled = total.astype(ratio.dtype) * ratio + (start if offset is None else start + offset)
    return call("round", scaled).astype(zero.dtype)


pointwise("requantize", Kind.BROADCAST, _requantize_type, _requantize)


def _add_type(
    a: TensorType, b: TensorType, a_ratio: TensorType, b_ratio: TensorType, offset: TensorType
) -> TensorType:
    common_dtype([a_ratio, b_ratio, offset], FLOATS)
    return _result(common_dtype([a, b], NARROW), a, b, a_ratio, b_ratio, offset)


def _add(a: Value, b: Value, a_ratio: Value, b_ratio: Value, offset: Value) -> Value:
    total = a.astype(offset.dtype) * a_ratio + (b.astype(offset.dtype) * b_ratio + offset)
    return call("round", total).astype(a.dtype)


pointwise("quantized_add", Kind.BROADCAST, _add_type, _add)


def _flip_type(q: TensorType) -> TensorType:
    return TensorType(q.shape, _FLIPPED[common_dtype([q], list(_FLIPPED))])


_FLIPPED = {"int8": "uint8", "uint8": "int8"}
# The same real values in the other 8-bit type, given that the zero point is flipped too.
pointwise(
    "flip_sign",
    Kind.ELEMENTWISE,
    _flip_type,
    lambda q: (q.astype("uint8") ^ 128).astype(_FLIPPED[q.dtype]),
)

pointwise(
    "subtract_zero",
    Kind.BROADCAST,
    lambda sums, zero, weights: _result(
        common_dtype([sums, weights], ["int32"]), sums, zero, weights
    ),
    lambda sums, zero, weights: sums - zero.astype("int32") * weights,
)


def _dynamic_type(x: TensorType) -> TupleType:
    if x.dtype != "float32":
        raise Error("it takes only float32; cast first")
    return TupleType(
        (TensorType(x.shape, "uint8"), TensorType((), x.dtype), TensorType((), "uint8"))
    )


def _dynamic(result: Shape, x: Tensor) -> Any:
    """The scale and the zero point that fit 0 and all of `x` into 8 bits, and `x` in those."""

    def extremes(values: Any, axis: Any) -> Any:
        def widen(a: Any, b: Any) -> Any:
            return te.minimum(a[0], b[0]), te.maximum(a[1], b[1])

        return te.reduce(widen, (0, 0), values, axis)

    low = high = x
    if x.ndim > 1:  # Threads can share the rows.
        low, high = reduced(extremes, lambda i: (x[i], x[i]), result, [x.ndim - 1], "rows")
    if x.ndim:
        pairs = low, high
        low, high = reduced(
            extremes, lambda i: [t[i] for t in pairs], low.shape, range(low.ndim), "range"
        )

    def spread() -> Value:
        width = te.maximum(high[()], 0) - te.minimum(low[()], 0)
        return te.select(width == 0, 1, width / 255)

    scale = te.compute((), spread, "scale")
    zero = te.compute((), lambda: call("round", -low[()] / scale[()]).astype("uint8"), "zero")
    return te.compute(result, lambda *i: _quantize(x[i], scale[()], zero[()]), "q"), scale, zero


declare("dynamic_quantize", Kind.OPAQUE, _dynamic_type, _dynamic)


def _rows_type(x: TensorType, channels: TensorType, *, axis: int, zero: int = -1) -> TupleType:
    """The axes from `axis` on share a scale. Unless `zero` is given, they get a zero point too."""
    common_dtype([x, channels], ["float32"])
    shape = (*x.shape[:axis], *[1] * (len(x.shape) - axis))
    zeros = [TensorType(shape, "uint8")] * (zero < 0)
    return TupleType((TensorType(x.shape, "uint8"), TensorType(shape, x.dtype), *zeros))


def _rows(result: Shape, x: Tensor, channels: Tensor, axis: int, zero: int) -> Any:
    """`channels` has a row of factors to apply first. With zero points, it has offsets too."""

    def even(i: Any) -> Value:
        scaled: Value = x[*i] * channels[0, i[-1]]
        return scaled + channels[1, i[-1]] if zero < 0 else scaled

    def largest(term: Any, name: str) -> Tensor:
        """Threads can share the rows of an image."""
        split = max(axis, min(axis + 1, x.ndim - 1))
        found = reduced(te.max, term, result, range(split, x.ndim), name, keepdims=True)
        if split > axis:
            rows = found
            found = reduced(te.max, lambda i: rows[*i], rows.shape, [axis], name, keepdims=True)
        return found  # type: ignore[no-any-return]

    high = largest((lambda i: abs(even(i))) if zero > 0 else even, "high")
    below = largest(lambda i: -even(i), "below") if zero < 0 else None

    def step(*i: Value) -> Value:
        width = te.maximum(high[i], 0) + (0 if below is None else te.maximum(below[i], 0))
        return te.maximum(width * (1 / (255 - max(zero, 0))), _LEAST_SCALE)

    def quantised(*i: Value) -> Value:
        own = (*i[:axis], *[0] * (x.ndim - axis))
        start = zero if below is None else starts[own]
        return call("round", even(i) * inverse[own] + start).astype("uint8")

    scale = te.compute(high.shape, step, "scale")
    inverse = te.compute(high.shape, lambda *i: 1 / scale[i], "inverse")
    if below is None:
        return te.compute(result, quantised, "q"), scale
    starts = te.compute(
        high.shape, lambda *i: call("round", te.maximum(below[i], 0) * inverse[i]), "starts"
    )
    zeros = te.compute(high.shape, lambda *i: starts[i].astype("uint8"), "zero")
    return te.compute(result, quantised, "q"), scale, zeros


_LEAST_SCALE = 1e-37
QUANTIZE_ROWS = define("quantize_rows", Kind.OPAQUE, _rows_type, _rows)
