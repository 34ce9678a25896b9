"""Softmax and the norms: several passes over each row, kept in one kernel."""

from collections.abc import Sequence
from typing import Any

from tunewell.compiler import te
from tunewell.compiler.dtypes import FLOATS
from tunewell.compiler.graph.registry import Kind, declare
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
from tunewell.compiler.te import Tensor, Value
from tunewell.compiler.tir.index import volume


def _softmax_type(x: TensorType, *, axis: int = -1) -> TensorType:
    check_axes((axis,), x)
    return TensorType(x.shape, common_dtype([x], FLOATS))


def _softmax(result: Shape, x: Tensor, axis: int) -> Any:
    top = reduced(te.max, x.__getitem__, x.shape, [axis], "max")
    exp = te.compute(x.shape, lambda *i: te.exp(x[i] - top[replaced(i, axis)]), "exp")
    total = reduced(te.sum, exp.__getitem__, x.shape, [axis], "sum")
    scale = te.compute(total.shape, lambda *row: 1 / total[row], "reciprocal")
    return te.compute(result, lambda *i: exp[i] * scale[replaced(i, axis)], "softmax")


def _log_softmax(result: Shape, x: Tensor, axis: int) -> Any:
    """The maximum's own term of 1 stays out of the sum, where it would swallow tiny ones."""
    top = reduced(te.max, x.__getitem__, x.shape, [axis], "max")

    def below(element: Sequence[Value]) -> Any:
        return x[element] - top[replaced(element, axis)]

    def other(element: Sequence[Value]) -> Value:
        return te.select((gap := below(element)) == 0, 0, te.exp(gap))

    rest = reduced(te.sum, other, x.shape, [axis], "sum")
    ties = reduced(te.sum, lambda i: (below(i) == 0).astype(x.dtype), x.shape, [axis], "ties")
    log = te.compute(top.shape, lambda *row: te.log1p(rest[row] + (ties[row] - 1)), "log")
    return te.compute(result, lambda *i: below(i) - log[replaced(i, axis)], "log_softmax")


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

    def first(row: Sequence[Value]) -> Any:
        value = x[*row, *[0] * len(axes)] if count != 0 else 0
        return value if isinstance(count, int) else te.select(Value(count) > 0, value, 0)

    # The mean comes in two parts, as one float cannot hold enough of a large one. The first part is
    # summed from the row's first element on, so that it is exact for a constant row.
    total = reduced(te.sum, lambda i: x[i] - first(i[:axis]), result, axes, "sum")
    mean = te.compute(rows, lambda *row: first(row) + total[row] / count, "mean")
    errors = reduced(te.sum, lambda i: x[i] - mean[i[:axis]], result, axes, "errors")
    rest = te.compute(rows, lambda *row: errors[row] / count, "rest")

    def deviation(element: Sequence[Value]) -> Any:
        return x[element] - mean[element[:axis]] - rest[element[:axis]]

    # The variance takes another pass: E[x*x] - E[x]*E[x] cancels to noise when the mean is large.
    squares = reduced(te.sum, lambda i: (d := deviation(i)) * d, result, axes, "squares")
    rsqrt = te.compute(rows, lambda *row: 1 / te.sqrt(squares[row] / count + epsilon), "rsqrt")

    def body(*element: Value) -> Value:
        value: Value = deviation(element) * rsqrt[element[:axis]]
        if scale:
            value *= read_broadcast(scale, element, result)
        if bias:
            value += read_broadcast(bias, element, result)
        return value

    return te.compute(result, body, "layer_norm")


declare("layer_norm", Kind.OPAQUE, _layer_norm_type, _layer_norm)


def _rms_norm_type(
    x: TensorType, scale: TensorType | None = None, *, axis: int = -1, epsilon: float = 1e-5
) -> TensorType:
    return _layer_norm_type(x, scale, axis=axis, epsilon=epsilon)


def _rms_norm(
    result: Shape, x: Tensor, scale: Tensor | None = None, *, axis: int, epsilon: float
) -> Any:
    axes, count = range(axis, x.ndim), volume(result[axis:])
    squares = reduced(te.sum, lambda i: x[i] * x[i], result, axes, "squares")
    rsqrt = te.compute(
        result[:axis], lambda *row: 1 / te.sqrt(squares[row] / count + epsilon), "rsqrt"
    )

    def body(*element: Value) -> Value:
        value: Value = x[element] * rsqrt[element[:axis]]
        return value * read_broadcast(scale, element, result) if scale else value

    return te.compute(result, body, "rms_norm")


declare("rms_norm", Kind.OPAQUE, _rms_norm_type, _rms_norm)
