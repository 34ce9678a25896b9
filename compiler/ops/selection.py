"""Operators that pick out some elements, and find how many only as they run."""

from typing import Any

from tunewell.compiler import te
from tunewell.compiler.dtypes import FLOATS
from tunewell.compiler.errors import Error
from tunewell.compiler.graph.registry import Kind, declare
from tunewell.compiler.graph.types import TensorType, TupleType
from tunewell.compiler.ops.checks import Ints, Shape, check_shape, common_dtype, least, same_size
from tunewell.compiler.ops.indexing import chosen
from tunewell.compiler.ops.sizes import listed
from tunewell.compiler.te import Tensor, Value
from tunewell.compiler.tir.index import MAX_DIMENSION, Dim, volume


def _nonzero_type(x: TensorType, *, shape: Shape, found: Ints) -> TensorType:
    if len(x.shape) != 1 or len(shape) != 1:
        raise Error("it takes a vector and gives one; reshape it first")
    return TensorType(shape, "int64")


def _nonzero_shape(x: Tensor, **attrs: Any) -> Any:
    k = te.reduce_axis(x.shape[0])
    count = te.compute((), lambda: te.sum((x[k] != 0).astype("int64"), k), "count")
    return listed([count[()]], (1,), "shape")


@te.hybrid
def _positions(shape: Shape, x: Any) -> Any:
    positions = te.zeros(shape, "int64")
    found = 0
    for i in range(x.shape[0]):
        if x[i] != 0:
            positions[found] = i
            found += 1
    return positions


declare(
    "nonzero",
    Kind.OPAQUE,
    _nonzero_type,
    lambda result, x, **attrs: _positions(result, x, name="nonzero"),
    shape_needs=(0,),
    shape_function=_nonzero_shape,
)


def _unravel_type(positions: TensorType, *, sizes: Shape) -> TensorType:
    check_shape(sizes, 0)
    return TensorType((len(sizes), *positions.shape), common_dtype([positions], ["int64"]))


def _unravel(result: Shape, positions: Tensor, sizes: Shape) -> Any:
    def body(axis: Value, *i: Value) -> Value:
        parts = [positions[i] // volume(sizes[n + 1 :]) % size for n, size in enumerate(sizes)]
        return chosen(axis, parts or [positions[i]])

    return te.compute(result, body, "unravel")


declare("unravel", Kind.INJECTIVE, _unravel_type, _unravel)


def _suppression_type(
    boxes: TensorType,
    scores: TensorType,
    limit: TensorType,
    overlap: TensorType,
    *lowest: TensorType,
    most: Dim = MAX_DIMENSION,
    centred: bool = False,
) -> TupleType:
    if len(boxes.shape) != 3 or len(scores.shape) != 3:
        raise Error("it takes boxes of [batch, count, 4] and scores of [batch, classes, count]")
    batch, classes, count = scores.shape
    for size, wanted in zip(boxes.shape, (batch, count, 4), strict=True):
        same_size(size, wanted)
    common_dtype([boxes, scores, overlap, *lowest], FLOATS)
    if limit.dtype != "int64" or lowest[1:] or any(x.shape for x in (limit, overlap, *lowest)):
        raise Error("it takes an int64 limit and one or two thresholds, all scalars")
    check_shape((most,), 0)
    rows = volume((batch, classes, _room(count, most)))
    return TupleType((TensorType((rows, 3), "int64"), TensorType((), "int64")))


def _room(count: Dim, most: Dim) -> Dim:
    return count if most == MAX_DIMENSION else least(count, most)


@te.hybrid
def _survivors(edges: Any, scores: Any, room: Any, limit: Any, overlap: Any, lowest: Any) -> Any:
    """Most boxes are never looked at, so a heap gives the best few where a sort would order all."""
    batch, classes, count = scores.shape
    kept = te.zeros((batch, classes, room), "int64")
    totals = te.zeros((batch, classes), "int64")
    for b in range(batch):
        for c in range(classes):
            heap = te.zeros((count,), "int64")
            ranks = te.zeros((count,), scores.dtype)
            taken = te.zeros((room // 8 + 1, 5, 8), scores.dtype)  # Eight are tested at a time.
            size, total = 0, 0
            for each in range(count):
                heap[size], ranks[size] = each, scores[b, c, each]
                size += (scores[b, c, each] > lowest[0][()]).astype("int64") if lowest else 1
            # Each turn sinks one entry: first to build the heap, and then to replace its top.
            unsettled, most = size // 2, min(limit[()], room)
            while size > 0 and total < most:
                if unsettled > 0:
                    unsettled -= 1
                else:
                    box = heap[0]
                    size -= 1
                    heap[0], ranks[0] = heap[size], ranks[size]
                    top, left = edges[0][b, box], edges[1][b, box]
                    bottom, right = edges[2][b, box], edges[3][b, box]
                    area = (bottom - top) * (right - left)
                    hit = te.zeros((8,), "int32")
                    m, free = 0, True
                    while free and 8 * m < total:
                        height = te.zeros((8,), scores.dtype)
                        shared = te.zeros((8,), scores.dtype)
                        for n in range(8):
                            height[n] = min(bottom, taken[m, 2, n]) - max(top, taken[m, 0, n])
                        for n in range(8):
                            shared[n] = height[n] * (
                                min(right, taken[m, 3, n]) - max(left, taken[m, 1, n])
                            )
                        for n in range(8):
                            hit[n] |= (
                                (height[n] > 0)
                                & (shared[n] > 0)
                                & (shared[n] / (area + taken[m, 4, n] - shared[n]) > overlap[()])
                            ).astype("int32")
                        m += 1
                        if m % 4 == 0 or 8 * m >= total:
                            half = hit[0] | hit[1] | hit[2] | hit[3]
                            free = half | hit[4] | hit[5] | hit[6] | hit[7] == 0
                    if free:
                        row, lane = total // 8, total % 8
                        taken[row, 0, lane], taken[row, 1, lane] = top, left
                        taken[row, 2, lane], taken[row, 3, lane] = bottom, right
                        taken[row, 4, lane], kept[b, c, total] = area, box
                        total += 1
                at, sinking, rank = unsettled, heap[unsettled], ranks[unsettled]
                while 2 * at + 1 < size:
                    child, other = 2 * at + 1, min(2 * at + 2, size - 1)
                    tied = (ranks[other] == ranks[child]) & (heap[other] < heap[child])
                    child = other if (ranks[other] > ranks[child]) | tied else child
                    if (ranks[child] < rank) | ((ranks[child] == rank) & (heap[child] > sinking)):
                        break
                    heap[at], ranks[at], at = heap[child], ranks[child], child
                heap[at], ranks[at] = sinking, rank
            totals[b, c] = total
    return kept, totals


@te.hybrid
def _rows(shape: Shape, kept: Any, totals: Any) -> Any:
    rows = te.zeros(shape, "int64")
    found = 0
    for b in range(totals.shape[0]):
        for c in range(totals.shape[1]):
            for n in range(totals[b, c]):
                rows[found, 0], rows[found, 1], rows[found, 2] = b, c, kept[b, c, n]
                found += 1
    return rows, found


def _suppression(
    result: Shape,
    boxes: Tensor,
    scores: Tensor,
    limit: Tensor,
    overlap: Tensor,
    *lowest: Tensor,
    most: Dim,
    centred: bool,
) -> Any:
    def corners(b: Value, n: Value) -> tuple[Value, ...]:
        p, q, r, s = (boxes[b, n, k] for k in range(4))
        if centred:
            return p - r / 2, q - s / 2, p + r / 2, q + s / 2
        return te.minimum(p, r), te.minimum(q, s), te.maximum(p, r), te.maximum(q, s)

    edges, room = te.compute(boxes.shape[:2], corners, "edges"), _room(scores.shape[2], most)
    kept, totals = _survivors(edges, scores, room, limit, overlap, lowest, name="kept")
    return _rows(result, kept, totals, name="rows")


# Rows of batch, class and box, padded to `most` for each class; and their number.
declare("non_max_suppression", Kind.OPAQUE, _suppression_type, _suppression)
