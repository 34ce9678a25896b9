"""Writing at positions that come from data."""

from typing import Any

from tunewell.compiler import te
from tunewell.compiler.dtypes import summed_as
from tunewell.compiler.errors import Error
from tunewell.compiler.graph.registry import Kind, declare
from tunewell.compiler.graph.types import TensorType
from tunewell.compiler.ops.checks import (
    ANY_DTYPE,
    NUMBERS,
    Shape,
    broadcast,
    check_choice,
    check_shape,
    common_dtype,
    same_size,
)
from tunewell.compiler.ops.elementwise import pointwise
from tunewell.compiler.ops.gather import check_indices, wrapped
from tunewell.compiler.te import Tensor, Value


def _ravel_type(*indices: TensorType, sizes: Shape) -> TensorType:
    check_shape(sizes, 0)
    if len(indices) != len(sizes):
        raise Error(f"it needs an index for each of {list(sizes)}")
    for each in indices:
        check_indices(each)
    return TensorType(broadcast(*(each.shape for each in indices)), "int64")


def _ravel(*indices: Value, sizes: Shape) -> Value:
    position, inside = te.const(0, "int64"), te.const(True, "bool")
    for index, size in zip(indices, sizes, strict=True):
        at = wrapped(index, size)
        position, inside = position * size + at, inside & (at >= 0) & (at < size)
    return te.select(inside, position, -1)


# The row-major position of an element, or -1 if any of its indices is out of range.
pointwise("ravel", Kind.INJECTIVE, _ravel_type, _ravel)


def _scatter_type(
    x: TensorType, rows: TensorType, updates: TensorType, *, reduction: str = "none"
) -> TensorType:
    check_choice("reduction", reduction, ("none", "add", "mul", "max", "min"))
    check_indices(rows)
    if [len(each.shape) for each in (x, rows, updates)] != [2, 1, 2]:
        raise Error("it takes a matrix, a vector of row numbers and a matrix; reshape them first")
    same_size(rows.shape[0], updates.shape[0])
    same_size(x.shape[1], updates.shape[1])
    allowed = NUMBERS if reduction in ("add", "mul") else ANY_DTYPE
    return TensorType(x.shape, common_dtype([x, updates], allowed))


@te.hybrid
def _updated(x: Any, rows: Any, updates: Any, reduction: str, dtype: str) -> Any:
    result = te.zeros(x.shape, dtype)
    for i in range(x.shape[0]):
        for j in range(x.shape[1]):
            result[i, j] = x[i, j].astype(dtype)
    for n in range(rows.shape[0]):
        row = rows[n]
        for k in range(x.shape[1]):
            if reduction == "add":
                result[row, k] += updates[n, k].astype(dtype)
            elif reduction == "mul":
                result[row, k] *= updates[n, k]
            elif reduction == "max":
                result[row, k] = max(result[row, k], updates[n, k])
            elif reduction == "min":
                result[row, k] = min(result[row, k], updates[n, k])
            else:
                result[row, k] = updates[n, k]
    return result


def _scatter(result: Shape, x: Tensor, rows: Tensor, updates: Tensor, reduction: str) -> Any:
    dtype = summed_as(x.dtype, rows.shape[0]) if reduction == "add" else x.dtype
    updated = _updated(x, rows, updates, reduction, dtype, name="scatter")
    if dtype == x.dtype:
        return updated
    return te.compute(result, lambda *i: updated[i].astype(x.dtype), "rounded")


# The updates are applied in order, so of two that replace one row the later stays.
declare("scatter", Kind.OPAQUE, _scatter_type, _scatter)
