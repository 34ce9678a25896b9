"""A value's last position, with no work spent on the other positions that only it would need."""

from collections.abc import Sequence

from tunewell.compiler.graph.dataflow import kind_of
from tunewell.compiler.graph.matching import is_call, shape_of, tensor_type
from tunewell.compiler.graph.nodes import Call, Node, operands, post_order, with_operands
from tunewell.compiler.graph.registry import Kind
from tunewell.compiler.graph.types import TensorType
from tunewell.compiler.ops import call
from tunewell.compiler.tir.index import Dim


def last_row(value: Node, length: Dim) -> Node:
    """The slice moves back through every call that treats each of `length` positions alone, and
    whose other positions nothing reads. In a decoder, that is all behind the last attention."""
    order, read_whole, thin = post_order([value]), set[Node](), set[Node]()
    for node in reversed(order):
        if node not in read_whole and _is_by_position(node, length):
            thin.add(node)
        else:
            read_whole.update(operands(node))
    rows: dict[Node, Node] = {}

    def row_of(node: Node) -> Node:
        if node not in rows and length in (shape := shape_of(node))[:-1]:
            # With no token there would be no such row, which fails the run.
            last = call("slice", node, axis=shape.index(length), start=-1)
            rows[node] = call("reshape", last, shape=_one_row(shape, length))
        return rows.get(node, node)

    for node in filter(thin.__contains__, order):
        args = list(map(row_of, operands(node)))
        if is_call(node, "reshape", "expect_shape"):
            rows[node] = call("reshape", args[0], shape=_one_row(shape_of(node), length))
        else:
            rows[node] = with_operands(node, args)
    return row_of(value)


def _one_row(shape: Sequence[Dim], length: Dim) -> tuple[Dim, ...]:
    return tuple(1 if size == length else size for size in shape)


def _is_by_position(node: Node, length: Dim) -> bool:
    if not isinstance(node, Call) or not _is_rows(node, length):
        return False
    if not all(_is_rows(arg, length) or _is_fixed(arg) for arg in node.args):
        return False
    last = len(shape_of(node.args[0])) - 1 if node.args else 0
    if is_call(node, "reshape", "expect_shape"):
        return _is_rows(node.args[0], length)
    if is_call(node, "matmul", "block_matmul"):
        return all(map(_is_fixed, node.args[1:]))
    if is_call(node, "rms_norm", "layer_norm", "slice"):
        return node.attrs["axis"] in (-1, last)
    if is_call(node, "sum", "mean"):
        return node.attrs["axes"] in ((-1,), (last,))
    is_plain = "shape" not in node.attrs and any(_is_rows(arg, length) for arg in node.args)
    return kind_of(node) <= Kind.BROADCAST and is_plain


def _is_rows(node: Node, length: Dim) -> bool:
    """Whether it is one row of a fixed width for each position."""
    if not isinstance(node.type, TensorType) or len(shape := shape_of(node)) < 2:
        return False
    return [size for size in shape[:-1] if size != 1] == [length] and isinstance(shape[-1], int)


def _is_fixed(node: Node) -> bool:
    return isinstance(node.type, TensorType) and tensor_type(node).is_fixed
