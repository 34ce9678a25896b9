"""Determinants and inverses, by Gaussian elimination in float64."""

from typing import Any

from tunewell.compiler import te
from tunewell.compiler.dtypes import FLOATS
from tunewell.compiler.errors import Error
from tunewell.compiler.graph.registry import Kind, declare
from tunewell.compiler.graph.types import TensorType
from tunewell.compiler.ops.checks import Shape, common_dtype, same_size
from tunewell.compiler.te import Tensor


def _determinant_type(x: TensorType) -> TensorType:
    if len(x.shape) != 3:
        raise Error("it takes a batch of matrices; reshape it first")
    same_size(x.shape[1], x.shape[2])
    return TensorType(x.shape[:1], common_dtype([x], FLOATS))


@te.hybrid
def _eliminated(x: Any) -> Any:
    count, size, _ = x.shape
    result = te.zeros((count,), x.dtype)
    for n in range(count):
        a = te.zeros((size, size), "float64")
        for row in range(size):
            for column in range(size):
                a[row, column] = x[n, row, column].astype("float64")
        total = te.const(1, "float64")
        for k in range(size):
            best = k + 0
            for i in range(k + 1, size):
                if abs(a[i, k]) > abs(a[best, k]) or a[i, k] != a[i, k]:
                    best = i
            for j in range(k, size):
                a[k, j], a[best, j] = a[best, j], a[k, j]
            total *= a[k, k] if best == k else -a[k, k]
            for below in range(k + 1, size):
                factor = a[below, k] / a[k, k] if a[k, k] != 0 else 0
                for right in range(k + 1, size):
                    a[below, right] -= factor * a[k, right]
        result[n] = total.astype(x.dtype)
    return result


def _determinant(result: Shape, x: Tensor) -> Any:
    return _eliminated(x, name="determinant")


declare("determinant", Kind.OPAQUE, _determinant_type, _determinant)


def _inverse_type(x: TensorType) -> TensorType:
    return TensorType(x.shape, _determinant_type(x).dtype)


@te.hybrid
def _inverted(x: Any) -> Any:
    count, size, _ = x.shape
    result = te.zeros(x.shape, x.dtype)
    for n in range(count):
        a = te.zeros((size, 2 * size), "float64")  # The identity beside it becomes the inverse.
        for row in range(size):
            a[row, size + row] = 1
            for column in range(size):
                a[row, column] = x[n, row, column].astype("float64")
        for k in range(size):
            best = k + 0
            for i in range(k + 1, size):
                best = i if abs(a[i, k]) > abs(a[best, k]) else best
            pivot = a[best, k]
            for j in range(2 * size):
                a[best, j], a[k, j] = a[k, j], a[best, j] / pivot
            for other in range(size):
                factor = a[other, k] if other != k else 0
                for right in range(2 * size):
                    a[other, right] -= factor * a[k, right]
        for row in range(size):
            for column in range(size):
                result[n, row, column] = a[row, size + column].astype(x.dtype)
    return result


declare("inverse", Kind.OPAQUE, _inverse_type, lambda result, x: _inverted(x, name="inverse"))
