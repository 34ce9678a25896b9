"""Operators whose indices come from data. A negative index counts from the end."""

from typing import Any

from tunewell.compiler import te
from tunewell.compiler.errors import Error
from tunewell.compiler.graph.registry import Kind, declare
from tunewell.compiler.graph.requirements import require
from tunewell.compiler.graph.types import TensorType
from tunewell.compiler.ops.checks import Shape, check_axes, check_ints, same_size
from tunewell.compiler.ops.indexing import replaced
from tunewell.compiler.te import Tensor, Value
from tunewell.compiler.tir.index import Dim


def check_indices(indices: TensorType) -> None:
    if indices.dtype not in ("int32", "int64"):
        raise Error("its indices must be int32 or int64; cast them first")


def wrapped(index: Value, size: Dim) -> Value:
    """An index that is out of range stays so, for the load to refuse."""
    index = index.astype("int64")
    return te.select(index < 0, index + size, index)


def _gather_type(x: TensorType, indices: TensorType, *, axis: int = 0) -> TensorType:
    check_indices(indices)
    check_axes((axis,), x)
    return TensorType(replaced(x.shape, axis, *indices.shape), x.dtype)


def _gather(result: Shape, x: Tensor, indices: Tensor, axis: int) -> Any:
    end = axis + indices.ndim
    return te.compute(
        result,
        lambda *i: x[*i[:axis], wrapped(indices[i[axis:end]], x.shape[axis]), *i[end:]],
        "gather",
    )


declare("gather", Kind.INJECTIVE, _gather_type, _gather)


def _elements_type(x: TensorType, indices: TensorType, *, axis: int = 0) -> TensorType:
    check_indices(indices)
    check_axes((axis,), x)
    if len(indices.shape) != len(x.shape):
        raise Error("its indices must have the data's rank, and fit inside it off the axis")
    for d in set(range(len(x.shape))) - {axis}:
        complaint = "a size of {} is below the indices' {}; they must fit inside it off the axis"
        require("at least", x.shape[d], indices.shape[d], complaint)
    return TensorType(indices.shape, x.dtype)


def _elements(result: Shape, x: Tensor, indices: Tensor, axis: int) -> Any:
    return te.compute(
        result, lambda *i: x[replaced(i, axis, wrapped(indices[i], x.shape[axis]))], "gather"
    )


declare("gather_elements", Kind.INJECTIVE, _elements_type, _elements)


def _nd_type(x: TensorType, indices: TensorType, *, batch: int = 0) -> TensorType:
    check_indices(indices)
    check_ints("batch", (batch,), 1, 0)
    depth = indices.shape[-1] if batch < len(indices.shape) else None
    if not isinstance(depth, int) or not 0 < depth <= len(x.shape) - batch:
        raise Error("the indices' last dimension must count the data's dimensions that they pick")
    shared = map(same_size, x.shape[:batch], indices.shape)
    return TensorType((*shared, *indices.shape[batch:-1], *x.shape[batch + depth :]), x.dtype)


def _nd(result: Shape, x: Tensor, indices: Tensor, batch: int) -> Any:
    def body(*element: Value) -> Value:
        row, rest = element[: indices.ndim - 1], element[indices.ndim - 1 :]
        picked = (
            wrapped(indices[*row, n], x.shape[batch + n]) for n in range(indices.sized_shape[-1])
        )
        return x[*row[:batch], *picked, *rest]

    return te.compute(result, body, "gather")


declare("gather_nd", Kind.INJECTIVE, _nd_type, _nd)
