"""Sequences whose length is known when compiling. One is a tuple, and leaves no kernel behind."""

from collections.abc import Callable, Sequence

from tunewell.compiler.errors import Error
from tunewell.compiler.frontend.building import integer
from tunewell.compiler.frontend.converters.movement import split
from tunewell.compiler.frontend.onnx_node import (
    TAKE_SEQUENCES,
    Converter,
    OnnxNode,
    converts,
    from_front,
)
from tunewell.compiler.graph.matching import shape_of
from tunewell.compiler.graph.nodes import Node, Tuple
from tunewell.compiler.ops import call
from tunewell.compiler.ops.indexing import replaced

MAX_SEQUENCE = 4096


def _takes_sequence(op_type: str) -> Callable[[Converter], Converter]:
    TAKE_SEQUENCES.add(op_type)
    return converts(op_type)


def _items(op: OnnxNode) -> tuple[Node, ...]:
    first, *others = op.inputs
    if not isinstance(first, Tuple) or any(isinstance(each, Tuple) for each in others):
        raise Error("its first input, and no other, must be a sequence; export the model again")
    return first.fields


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
    return integer(len(_items(op)))


@_takes_sequence("SequenceAt")
def _at(op: OnnxNode) -> Node:
    items = _items(op)
    return items[_position(op, 1, len(items) - 1)]


@_takes_sequence("SequenceInsert")
def _insert(op: OnnxNode) -> Node:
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
    if not (items := list(_items(op))):
        raise Error("an empty sequence has nothing to join; export the model again")
    stacks = bool(op.attr("new_axis"))
    axis = from_front(op.attr("axis"), len(shape_of(items[0])) + stacks)
    if stacks:
        items = [
            call("reshape", x, shape=(*shape_of(x)[:axis], 1, *shape_of(x)[axis:])) for x in items
        ]
    return call("concat", *items, axis=axis)


@converts("SplitToSequence")
def _split_to_sequence(op: OnnxNode) -> Node:
    axis, keeps = from_front(op.attr("axis"), len(op.shape)), op.attr("keepdims")
    if op.optional(1) and shape_of(op[1]):
        return _sequence(split(op, axis, op.sizes(1, "split") or []))
    size, each = op.shape[axis], op.number(1, "split") if op.optional(1) else 1
    if not isinstance(size, int):
        raise Error(f"the number of its parts depends on {size}; fix that size with dims")
    if not isinstance(each, int) or each < 1 or size > each * MAX_SEQUENCE:
        raise Error(f"{size} does not split into at most {MAX_SEQUENCE} parts of {each}")
    parts = split(op, axis, [min(each, size - start) for start in range(0, size, each)])
    if keeps or op.optional(1):
        return _sequence(parts)
    return _sequence([call("reshape", x, shape=replaced(op.shape, axis)) for x in parts])
