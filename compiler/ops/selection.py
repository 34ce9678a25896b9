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
            taken = te.zeros((room, 5), scores.dtype)
            size, total = 0, 0
            for each in range(count):
                if not lowest or scores[b, c, each] > lowest[0][()]:
                    heap[size] = each
                    size += 1
            # Each turn sinks one entry: first to build the heap, and then to replace its top.
            unsettled = size // 2
            while size > 0 and total < min(limit[()], room):
                if unsettled > 0:
                    unsettled -= 1
                else:
                    box, free = heap[0], True
                    size -= 1
                    heap[0] = heap[size]
                    top, left = edges[0][b, box], edges[1][b, box]
                    bottom, right = edges[2][b, box], edges[3][b, box]
                    area = (bottom - top) * (right - left)
                    for n in range(total):
                        height = min(bottom, taken[n, 2]) - max(top, taken[n, 0])
                        width = min(right, taken[n, 3]) - max(left, taken[n, 1])
                        shared = max(height * width, 0) if height > 0 else 0
                        if shared > 0 and shared / (area + taken[n, 4] - shared) > overlap[()]:
                            free = False
                            break
                    if free:
                        taken[total, 0], taken[total, 1], taken[total, 4] = top, left, area
                        taken[total, 2], taken[total, 3], kept[b, c, total] = bottom, right, box
                        total += 1
                at = unsettled
                while True:
                    best = at
                    for child in range(2 * at + 1, min(2 * at + 3, size)):
                        new, old = scores[b, c, heap[child]], scores[b, c, heap[best]]
                        if new > old or (new == old and heap[child] < heap[best]):
                            best = child
                    if best == at:
                        break
                    heap[at], heap[best], at = heap[best], heap[at], best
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
