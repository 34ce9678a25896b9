"""Frames of a signal, their Fourier transform, and filters on the mel scale."""

from math import tau
from typing import Any

from tunewell.compiler import te
from tunewell.compiler.dtypes import FLOATS
from tunewell.compiler.errors import Error
from tunewell.compiler.graph.registry import Kind, declare
from tunewell.compiler.graph.requirements import require
from tunewell.compiler.graph.types import TensorType
from tunewell.compiler.ops.checks import Shape, check_ints, check_shape, common_dtype
from tunewell.compiler.te import Tensor, Value
from tunewell.compiler.tir.index import Dim, dim

_MEL_CORNER = 700  # In hertz. A mel is proportional to log(1 + frequency / corner).


def _frames_type(x: TensorType, *, length: Dim, step: int) -> TensorType:
    """From [n, time, c] to [n, frames, length, c]."""
    check_ints("step", (step,), 1, 1)
    check_shape((length,), 1)
    if len(x.shape) != 3:
        raise Error("its signal needs three dimensions")
    batch, size, parts = x.shape
    require("at least", size, length, "a signal of {} is shorter than a frame of {}")
    return TensorType((batch, dim((size - length) // step + 1), length, parts), x.dtype)


def _frames(result: Shape, x: Tensor, length: Dim, step: int) -> Any:
    return te.compute(result, lambda n, frame, at, c: x[n, frame * step + at, c], "frames")


declare("frames", Kind.INJECTIVE, _frames_type, _frames)


def _fourier_type(x: TensorType, *, inverse: bool = False) -> TensorType:
    """The transform of [2, length, columns], real parts first. It divides by nothing."""
    if len(x.shape) != 3 or x.shape[0] != 2:
        raise Error("it takes a matrix of real parts and one of imaginary parts, as one tensor")
    return TensorType(x.shape, common_dtype([x], FLOATS))


@te.hybrid
def _stockham(x: Any, cos: Any, sin: Any) -> Any:
    """One pass for each prime factor of the length, between two halves of `work`."""
    _, size, columns = x.shape
    result = te.zeros(x.shape, x.dtype)
    for column in range(columns):
        work = te.zeros((2, size, 2), x.dtype)
        for i in range(size):
            work[0, i, 0], work[0, i, 1] = x[0, i, column], x[1, i, column]
        done, radix, side = 1, 2, 0
        while done < size:
            while size // done % radix != 0:
                radix += 1
            part = size // radix
            for p in range(part // done):
                for k in range(radix):
                    for q in range(done):
                        real, imaginary = te.const(0, x.dtype), te.const(0, x.dtype)
                        turn = p * k * done
                        for j in range(radix):
                            at = j * part + p * done + q
                            a, b = work[side, at, 0], work[side, at, 1]
                            real += a * cos[turn] - b * sin[turn]
                            imaginary += a * sin[turn] + b * cos[turn]
                            turn += k * part
                            turn = turn - size if turn >= size else turn
                        to = (p * radix + k) * done + q
                        work[1 - side, to, 0], work[1 - side, to, 1] = real, imaginary
            done, side = done * radix, 1 - side
        for n in range(size):
            result[0, n, column], result[1, n, column] = work[side, n, 0], work[side, n, 1]
    return result


def _fourier(result: Shape, x: Tensor, inverse: bool) -> Any:
    def turned(at: Value) -> tuple[Value, Value]:
        angle = at.astype(x.dtype) * (tau if inverse else -tau) / result[1]
        return te.cos(angle), te.sin(angle)

    return _stockham(x, *te.compute(result[1:2], turned, "turns"), name="fourier")


declare("fourier", Kind.OPAQUE, _fourier_type, _fourier)


def _mel_type(
    rate: TensorType, low: TensorType, high: TensorType, *, bands: Dim, length: Dim
) -> TensorType:
    """A triangle for each band, over the bins of a one-sided transform of `length` samples."""
    check_shape((bands, length), 0)
    if {rate, low, high} != {TensorType((), "float64")}:
        raise Error("its sample rate and its two edges must be float64 scalars")
    return TensorType((dim(length // 2 + 1), bands), "float64")


def _mel(result: Shape, rate: Tensor, low: Tensor, high: Tensor, bands: Dim, length: Dim) -> Any:
    def corner(n: Value) -> Value:
        start, end = (te.log1p(edge[()] / _MEL_CORNER) for edge in (low, high))
        hertz = te.expm1(start + (end - start) / (bands + 2) * n) * _MEL_CORNER
        return te.floor(te.select(n <= 0, low[()], hertz) * (length + 1) / rate[()])

    corners = te.compute((bands + 2,), corner, "corners")

    def body(row: Value, band: Value) -> Value:
        at, (left, peak, right) = row.astype("float64"), (corners[band + n] for n in range(3))
        side = te.select(at < peak, (at - left) / (peak - left), (right - at) / (right - peak))
        return te.select(at == peak, 1, te.maximum(side, 0))

    return te.compute(result, body, "mel")


declare("mel_weights", Kind.OPAQUE, _mel_type, _mel)
