"""Sorting, and the distinct rows of a matrix."""

from typing import Any

from tunewell.compiler import te
from tunewell.compiler.dtypes import FLOATS, ITEMSIZE, extremes
from tunewell.compiler.errors import Error
from tunewell.compiler.graph.registry import Kind, declare
from tunewell.compiler.graph.types import TensorType, TupleType
from tunewell.compiler.ops.checks import Shape, check_axes, check_shape
from tunewell.compiler.ops.indexing import replaced
from tunewell.compiler.te import Tensor, Value
from tunewell.compiler.te.value import as_index
from tunewell.compiler.tir.index import Dim, ceil_div, flatten, index, unflatten, volume

_CHUNK = 32


def _row_order(x: Tensor, descending: bool = False) -> Any:
    """The positions that sort the last axis. Of equal elements the earlier comes first."""
    name = "argsort_descending" if descending else "argsort"
    return te.extern(name, [x], [(x.shape, "int64")] * 2)[0]


def _argsort_type(x: TensorType, *, axis: int = -1, descending: bool = False) -> TensorType:
    check_axes((axis,), x)
    return TensorType(x.shape, "int64")


def _argsort(result: Shape, x: Tensor, axis: int, descending: bool) -> Any:
    if axis == x.ndim - 1:
        return _row_order(x, descending)
    shape = (*replaced(result, axis), result[axis])
    rows = te.compute(shape, lambda *i: x[*i[:axis], i[-1], *i[axis:-1]], "rows")
    order = _row_order(rows, descending)
    return te.compute(result, lambda *i: order[*replaced(i, axis), i[axis]], "order")


declare("argsort", Kind.OPAQUE, _argsort_type, _argsort)


def _top_type(
    x: TensorType, count: TensorType, *, room: Dim, axis: int = -1, descending: bool = False
) -> TensorType:
    check_axes((axis,), x)
    check_shape((room,), 0)
    if count != TensorType((), "int64"):
        raise Error("its count must be an int64 scalar")
    return TensorType(replaced(x.shape, axis, room), "int64")


def _rank(value: Value, descending: bool) -> Value:
    """A signed integer that is larger for what comes first. NaN is largest, and -0 equals 0."""
    dtype = f"int{8 * max(ITEMSIZE[value.dtype], 4)}"
    lowest, highest = extremes(dtype)
    if value.dtype in FLOATS:
        size = abs(value).view(dtype)
        rank = te.select(value != value, highest, te.select(value < 0, -size, size))
    else:
        rank = value.astype(dtype) ^ (lowest if value.dtype == f"u{dtype}" else 0)
    return rank if descending else ~rank


@te.hybrid
def _best(shape: Any, ranks: Any, tops: Any, count: Any, never: int) -> Any:
    """A heap holds a row's best so far, with the worst of them on top. A chunk whose own top
    does not beat that is passed over. Then entries that `never` rise push them out in order."""
    rows, length = ranks.shape
    order = te.zeros(shape, "int64")
    for r in range(rows):
        heap = te.zeros((shape[1] + 1,), ranks.dtype)
        places = te.zeros((shape[1] + 1,), "int64")
        size, i = max(min(count[()], length, shape[1]), 0), 0
        for n in range(size):
            heap[n], places[n] = -never - 1, length
        while i < length + size and size > 0:
            rank, place = te.const(never, ranks.dtype), -1
            if i < length:
                if i >= size and tops[r, i // _CHUNK] <= heap[0]:
                    i = min(i - i % _CHUNK + _CHUNK, length)
                    continue
                rank, place = ranks[r, i], i
            else:
                order[r, length + size - 1 - i] = places[0]
            if rank > heap[0] or i < size or i >= length:
                at = 0
                while 2 * at + 1 < size:
                    child, other = 2 * at + 1, min(2 * at + 2, size - 1)
                    tied = (heap[other] == heap[child]) & (places[other] > places[child])
                    child = other if (heap[other] < heap[child]) | tied else child
                    if (heap[child] > rank) | ((heap[child] == rank) & (places[child] <= place)):
                        break
                    heap[at], places[at], at = heap[child], places[child], child
                heap[at], places[at] = rank, place
            i += 1
    return order


def _top(result: Shape, x: Tensor, count: Tensor, room: Dim, axis: int, descending: bool) -> Any:
    outer, length = replaced(x.shape, axis), x.shape[axis]

    def rank(r: Value, i: Value) -> Value:
        row = list(map(Value, unflatten(as_index(r) or index(0), outer)))
        return _rank(x[*row[:axis], i, *row[axis:]], descending)

    ranks, k = te.compute((volume(outer), length), rank, "ranks"), te.reduce_axis(_CHUNK)
    lowest, highest = extremes(ranks.dtype)

    def top(r: Value, chunk: Value) -> Any:
        at = chunk * _CHUNK + k
        return te.max(te.select(at < length, ranks[r, at], lowest), k)

    tops = te.compute((volume(outer), ceil_div(length, _CHUNK)), top, "tops")
    order = _best((volume(outer), room), ranks, tops, count, highest, name="best")

    def body(*element: Value) -> Any:
        row = [as_index(at) or index(0) for at in replaced(element, axis)]
        return order[flatten(row, outer), element[axis]]

    return te.compute(result, body, "order")


# The first `count` positions of `argsort`, in an axis of `room`.
declare("argsort_first", Kind.OPAQUE, _top_type, _top)


def _unique_type(rows: TensorType, *, by_value: bool = True) -> TupleType:
    if len(rows.shape) != 2:
        raise Error("it takes a matrix; reshape it first")
    shapes = (2, rows.shape[0]), rows.shape[:1], ()
    return TupleType(tuple(TensorType(shape, "int64") for shape in shapes))


def _lexical_order(rows: Tensor) -> Any:
    """A stable sort by each column, from the last to the first."""
    count, width = rows.shape
    if width == 1:
        return _row_order(te.compute((count,), lambda i: rows[i, 0], "keys"))

    def by_column(t: Value, orders: Tensor) -> Any:
        moves = _row_order(
            te.compute((count,), lambda i: rows[orders[t - 1, i], width - t], "keys")
        )
        return te.compute((count,), lambda i: orders[t - 1, moves[i]], "moved")

    orders = te.scan(width + 1, te.compute((1, count), lambda _, i: i), by_column, "orders")
    return te.compute((count,), lambda i: orders[width, i], "order")


@te.hybrid
def _groups(rows: Any, order: Any) -> Any:
    count, width = rows.shape
    table = te.zeros((2, count), "int64")
    group = te.zeros((count,), "int64")
    found = 0
    for i in range(count):
        fresh = i == 0
        if i > 0:
            for j in range(width):
                a, b = rows[order[i - 1], j], rows[order[i], j]
                fresh = fresh or (a != b and (a == a or b == b))  # All NaNs count as one value.
        if fresh:
            table[0, found] = order[i]
            found += 1
        table[1, found - 1] += 1
        group[order[i]] = found - 1
    return table, group, found


@te.hybrid
def _by_appearance(table: Any, group: Any) -> Any:
    moved = te.zeros(table.shape, "int64")
    renamed = te.zeros(group.shape, "int64")
    found = 0
    for i in range(group.shape[0]):
        first = table[0, group[i]]
        if first == i:
            moved[0, found], moved[1, found], renamed[i] = i, table[1, group[i]], found
            found += 1
        else:
            renamed[i] = renamed[first]
    return moved, renamed


def _unique(result: Shape, rows: Tensor, by_value: bool) -> Any:
    table, group, found = _groups(rows, _lexical_order(rows), name="groups")
    if not by_value:
        table, group = _by_appearance(table, group, name="renumbered")
    return table, group, found


# Each distinct row's first position and its count, padded; each row's group; and their number.
declare("unique", Kind.OPAQUE, _unique_type, _unique)
