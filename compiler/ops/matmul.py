"""The matrix product."""

from typing import Any

from tunewell.compiler import te
from tunewell.compiler.errors import Error
from tunewell.compiler.graph.registry import Kind, declare
from tunewell.compiler.graph.types import TensorType
from tunewell.compiler.ops.checks import Shape, broadcast, common_dtype, same_size, sum_dtype
from tunewell.compiler.ops.indexing import product, read_broadcast
from tunewell.compiler.ops.movement import padded
from tunewell.compiler.te import Tensor, Value
from tunewell.compiler.tir.dots import DOTS
from tunewell.compiler.tir.index import Dim, ceil_div, dim


def _matmul_type(a: TensorType, b: TensorType) -> TensorType:
    if min(len(a.shape), len(b.shape)) < 2:
        raise Error("each argument needs at least two dimensions; reshape it first")
    same_size(a.shape[-1], b.shape[-2])
    batch = broadcast(a.shape[:-2], b.shape[:-2])
    return TensorType((*batch, a.shape[-2], b.shape[-1]), sum_dtype(a, b))


def _matmul(result: Shape, a: Tensor, b: Tensor) -> Any:
    k = te.reduce_axis(a.shape[-1], "k")

    def body(*element: Value) -> Any:
        *batch, i, j = element
        left = read_broadcast(a, (*batch, i, k), (*result[:-1], a.shape[-1]))
        right = read_broadcast(b, (*batch, k, j), (*result[:-2], *b.shape[-2:]))
        return te.sum(product(left, right), k)

    return te.compute(result, body, "matmul")


declare("matmul", Kind.OUTPUT_FUSABLE, _matmul_type, _matmul)


def _packed_type(a: TensorType, b: TensorType) -> TensorType:
    common_dtype([a, b], [_DOT.left])
    return _matmul_type(a, b)


def _packed(result: Shape, a: Tensor, b: Tensor) -> Any:
    """Neither side is a weight, so the kernel itself packs `b` for the dot-product intrinsic."""
    dot, depth = te.intrinsic(_DOT.name), _DOT.depth
    *batch, rows, columns = result
    lanes = dot.function.outputs[0].size
    steps, panels = ceil_div(a.shape[-1], depth), ceil_div(columns, lanes)

    def whole(x: Tensor, height: Dim, width: Dim) -> Tensor:
        shape = (*batch, *x.shape[-2:])
        own = te.compute(shape, lambda *i: read_broadcast(x, i, shape), "batched")
        extras = [
            (0, dim(size - has)) for size, has in zip((height, width), shape[-2:], strict=True)
        ]
        return padded(own, (*[(0, 0)] * len(batch), *extras), 0)

    left, right = whole(a, rows, steps * depth), whole(b, steps * depth, panels * lanes)
    packed = te.compute(
        (*batch, panels, steps, lanes, depth),
        lambda *i: right[*i[:-4], i[-3] * depth + i[-1], i[-4] * lanes + i[-2]],
        "packed",
    )
    k = te.reduce_axis(steps, "k")

    def panel(*element: Value) -> Any:
        *outer, i, j = element
        return dot(left[*outer, i, k * depth : (k + 1) * depth], packed[*outer, j, k, :, :], axis=k)  # type: ignore[arg-type]

    sums = te.tensor_compute((*batch, rows, panels), panel, "panels")
    return te.compute(result, lambda *i: sums[*i[:-1], i[-1] // lanes, i[-1] % lanes], "matmul")


_DOT = DOTS["dot_s16"]
declare("packed_matmul", Kind.OPAQUE, _packed_type, _packed)
