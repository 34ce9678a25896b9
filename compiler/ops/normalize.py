"""Softmax and layer norm: several passes over each row, kept in one kernel."""

from collections.abc import Sequence
from typing import Any

from tunewell.compiler import te
from tunewell.compiler.dtypes import FLOATS
from tunewell.compiler.graph.types import TensorType
from tunewell.compiler.ops.checks import (
    Shape,
    check_axes,
    check_broadcasts_to,
    check_numbers,
    common_dtype,
)
from tunewell.compiler.ops.indexing import read_broadcast, replaced
from tunewell.compiler.ops.reduction import reduced
from tunewell.compiler.ops.registry import Kind, declare
from tunewell.compiler.te import Tensor, Value
from tunewell.compiler.tir.index import volume


def _softmax_type(x: TensorType, *, axis: int = -1) -> TensorType:
    check_axes((axis,), x)
    return TensorType(x.shape, common_dtype([x], FLOATS))


def _exponentials(x: Tensor, axis: int) -> tuple[Tensor, Tensor, Tensor]:
    """Each row's maximum, `exp(x - maximum)`, and each row's sum of that."""
    top = reduced(te.max, x.__getitem__, x.shape, [axis], "max")
    exp = te.compute(x.shape, lambda *i: te.exp(x[i] - top[replaced(i, axis)]), "exp")
    return top, exp, reduced(te.sum, exp.__getitem__, x.shape, [axis], "sum")


def _softmax(result: Shape, x: Tensor, axis: int) -> Any:
    _, exp, total = _exponentials(x, axis)
    scale = te.compute(total.shape, lambda *row: 1 / total[row], "reciprocal")
    return te.compute(result, lambda *i: exp[i] * scale[replaced(i, axis)], "softmax")


def _log_softmax(result: Shape, x: Tensor, axis: int) -> Any:
    top, _, total = _exponentials(x, axis)
    log = te.compute(total.shape, lambda *row: te.log(total[row]), "log")
    return te.compute(
        result, lambda *i: x[i] - top[replaced(i, axis)] - log[replaced(i, axis)], "log_softmax"
    )


declare("softmax", Kind.OPAQUE, _softmax_type, _softmax)
declare("log_softmax", Kind.OPAQUE, _softmax_type, _log_softmax)


def _layer_norm_type(
    x: TensorType,
    scale: TensorType | None = None,
    bias: TensorType | None = None,
    *,
    axis: int = -1,
    epsilon: float = 1e-5,
) -> TensorType:
    check_axes((axis,), x)
    check_numbers(epsilon=epsilon)
    given = [each for each in (x, scale, bias) if each]
    for each in given:
        check_broadcasts_to(each.shape, x.shape)
    return TensorType(x.shape, common_dtype(given, FLOATS))


def _layer_norm(
    result: Shape,
    x: Tensor,
    scale: Tensor | None = None,
    bias: Tensor | None = None,
    *,
    axis: int,
    epsilon: float,
) -> Any:
    axes, rows, count = range(axis, x.ndim), result[:axis], volume(result[axis:])
    total = reduced(te.sum, x.__getitem__, result, axes, "sum")
    mean = te.compute(rows, lambda *row: total[row] / count, "mean")

    # The variance takes a second pass: E[x*x] - E[x]*E[x] cancels to noise when the mean is large.
    def square(element: Sequence[Value]) -> Value:
        deviation: Value = x[element] - mean[element[:axis]]
        return deviation * deviation

    squares = reduced(te.sum, square, result, axes, "squares")
    rsqrt = te.compute(rows, lambda *row: 1 / te.sqrt(squares[row] / count + epsilon), "rsqrt")

    def body(*element: Value) -> Value:
        value: Value = (x[element] - mean[element[:axis]]) * rsqrt[element[:axis]]
        if scale:
            value *= read_broadcast(scale, element, result)
        if bias:
            value += read_broadcast(bias, element, result)
        return value

    return te.compute(result, body, "layer_norm")


declare("layer_norm", Kind.OPAQUE, _layer_norm_type, _layer_norm)
