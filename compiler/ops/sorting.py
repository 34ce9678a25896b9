"""Sorting, and the distinct rows of a matrix."""

from typing import Any

from tunewell.compiler import te
from tunewell.compiler.errors import Error
from tunewell.compiler.graph.registry import Kind, declare
from tunewell.compiler.graph.types import TensorType, TupleType
from tunewell.compiler.ops.checks import Shape, check_axes
from tunewell.compiler.ops.indexing import replaced
from tunewell.compiler.te import Tensor, Value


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
