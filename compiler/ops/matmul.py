"""The matrix product."""

from typing import Any

from tunewell.compiler import te
from tunewell.compiler.errors import Error
from tunewell.compiler.graph.types import TensorType
from tunewell.compiler.ops.checks import NUMBERS, Shape, broadcast, common_dtype, same_size
from tunewell.compiler.ops.indexing import read_broadcast
from tunewell.compiler.ops.registry import Kind, declare
from tunewell.compiler.te import Tensor, Value


def _matmul_type(a: TensorType, b: TensorType) -> TensorType:
    if min(len(a.shape), len(b.shape)) < 2:
        raise Error("each argument needs at least two dimensions; reshape it first")
    same_size(a.shape[-1], b.shape[-2])
    batch = broadcast(a.shape[:-2], b.shape[:-2])
    return TensorType((*batch, a.shape[-2], b.shape[-1]), common_dtype([a, b], NUMBERS))


def _matmul(result: Shape, a: Tensor, b: Tensor) -> Any:
    k = te.reduce_axis(a.shape[-1], "k")

    def body(*element: Value) -> Any:
        *batch, i, j = element
        left = read_broadcast(a, (*batch, i, k), (*result[:-1], a.shape[-1]))
        right = read_broadcast(b, (*batch, k, j), (*result[:-2], *b.shape[-2:]))
        return te.sum(left * right, k)

    return te.compute(result, body, "matmul")


declare("matmul", Kind.OUTPUT_FUSABLE, _matmul_type, _matmul)
