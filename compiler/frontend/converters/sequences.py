"""Sequences. One whose length is known when compiling is a tuple, and leaves no kernel behind."""

from collections.abc import Callable, Sequence

from tunewell.compiler.errors import Error
from tunewell.compiler.frontend import ragged
from tunewell.compiler.frontend.building import expected, integer
from tunewell.compiler.frontend.converters.movement import split
from tunewell.compiler.frontend.onnx_node import (
    TAKE_SEQUENCES,
    Converter,
    OnnxNode,
    converts,
    from_front,
)
from tunewell.compiler.graph.matching import is_call, scalar, shape_of
from tunewell.compiler.graph.nodes import Node, Tuple
from tunewell.compiler.limits import MAX_RANK
from tunewell.compiler.ops import call
from tunewell.compiler.ops.indexing import replaced

MAX_SEQUENCE = 4096


def _takes_sequence(op_type: str) -> Callable[[Converter], Converter]:
    TAKE_SEQUENCES.add(op_type)
    return converts(op_type)


def _given(op: OnnxNode) -> Tuple:
    first, *others = op.inputs
    if not isinstance(first, Tuple) or any(isinstance(each, Tuple) for each in others):
        raise Error("its first input, and no other, must be a sequence; export the model again")
    return first


def _items(op: OnnxNode) -> tuple[Node, ...]:
    if isinstance(sequence := _given(op), ragged.Ragged):
        raise Error(
            "only a run can tell its sequence's length, so that can only grow at its end; export "
            "the model with tensors"
        )
    return sequence.fields


def _position(op: OnnxNode, which: int, last: int) -> int:
    """A position up to `last`, which is also the default."""
    position, count = op.number(which, "position"), len(_items(op))
    position = last if position is None else position
    if not isinstance(position, int) or not -count <= position <= last:
        raise Error(f"a sequence of {count} has no position {position}; export the model again")
    return position + count if position < 0 else position


def _sequence(items: Sequence[Node]) -> Node:
    return Tuple(tuple(items))


@converts("SequenceConstruct")
def _construct(op: OnnxNode) -> Node:
    return _sequence(op.args)


@converts("SequenceEmpty")
def _empty(op: OnnxNode) -> Node:
    op.attr("dtype")  # Its tensors bring their own.
    return _sequence([])


@_takes_sequence("Identity")
def _identity(op: OnnxNode) -> Node:
    return op[0]


@_takes_sequence("SequenceLength")
def _length(op: OnnxNode) -> Node:
    sequence = _given(op)
    return integer(sequence.count if isinstance(sequence, ragged.Ragged) else len(sequence.fields))


@_takes_sequence("SequenceAt")
def _at(op: OnnxNode) -> Node:
    if isinstance(sequence := _given(op), ragged.Ragged) or op.knowledge.value(op[1]) is None:
        return ragged.item(op, ragged.as_ragged(sequence), op[1])
    items = _items(op)
    return items[_position(op, 1, len(items) - 1)]


@_takes_sequence("SequenceInsert")
def _insert(op: OnnxNode) -> Node:
    if isinstance(sequence := _given(op), ragged.Ragged) and not op.optional(2):
        return ragged.extended(sequence, [op[1]])
    items = list(_items(op))
    items.insert(_position(op, 2, len(items)), op[1])
    return _sequence(items)


@_takes_sequence("SequenceErase")
def _erase(op: OnnxNode) -> Node:
    items = list(_items(op))
    position = _position(op, 1, len(items) - 1)
    return _sequence(items[:position] + items[position + 1 :])


@_takes_sequence("ConcatFromSequence")
def _concat(op: OnnxNode) -> Node:
    stacks = bool(op.attr("new_axis"))
    if isinstance(sequence := _given(op), ragged.Ragged):
        rank = len(shape_of(sequence.fields[0])) - sequence.is_stacked
        return ragged.joined(sequence, from_front(op.attr("axis"), rank + stacks), stacks)
    if not (items := list(sequence.fields)):
        raise Error("an empty sequence has nothing to join; export the model again")
    axis = from_front(op.attr("axis"), len(shape_of(items[0])) + stacks)
    if stacks:
        items = [
            call("reshape", x, shape=(*shape_of(x)[:axis], 1, *shape_of(x)[axis:])) for x in items
        ]
    return call("concat", *items, axis=axis)


def _is_ones(node: Node) -> bool:
    fills = "broadcast_to", "dynamic_expand"
    return any(is_call(node, name) and scalar(node.args[0]) == 1 for name in fills)


@converts("SplitToSequence")
def _split_to_sequence(op: OnnxNode) -> Node:
    axis, keeps = from_front(op.attr("axis"), len(op.shape)), op.attr("keepdims")
    if op.optional(1) and shape_of(op[1]):
        is_short = isinstance(count := shape_of(op[1])[0], int) and count <= MAX_RANK
        if not is_short and _is_ones(op[1]):
            return ragged.in_parts(expected(op[0], replaced(op.shape, axis, count)), axis, 1, True)
        if not is_short and op.knowledge.value(op[1]) is None:
            return ragged.cut(op[0], axis, op.vector(1))
        return _sequence(split(op, axis, op.sizes(1, "split") or []))
    size, each = op.shape[axis], op.number(1, "split") if op.optional(1) else 1
    if not isinstance(each, int) or each < 1:
        raise Error(f"{size} does not split into parts of {each}")
    if not isinstance(size, int) or size > each * MAX_SEQUENCE:
        return ragged.in_parts(op[0], axis, each, bool(keeps or op.optional(1)))
    parts = split(op, axis, [min(each, size - start) for start in range(0, size, each)])
    if keeps or op.optional(1):
        return _sequence(parts)
    return _sequence([call("reshape", x, shape=replaced(op.shape, axis)) for x in parts])
