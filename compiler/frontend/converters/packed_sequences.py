"""Sequences of tokens that lie end to end along a tensor's first axis."""

from dataclasses import dataclass

from tunewell.compiler.errors import Error
from tunewell.compiler.frontend.building import (
    index_if,
    integer,
    refused_below,
    shaped,
    spread,
    with_number,
)
from tunewell.compiler.frontend.converters.microsoft import ranked
from tunewell.compiler.frontend.onnx_node import OnnxNode
from tunewell.compiler.graph.matching import shape_of
from tunewell.compiler.graph.nodes import Node
from tunewell.compiler.ops import call
from tunewell.compiler.ops.checks import check_choice
from tunewell.compiler.tir.index import Dim, dim

_MOST_CAPTURED = 8


def refused_unless(op: OnnxNode, vector: Node, holds: Node, reason: str) -> Node:
    """A vector, if a condition holds for each element. Otherwise the compile or the run fails."""
    if (known := op.knowledge.value(holds)) is not None and not known.all():
        raise Error(reason)
    places = call("arange", count=shape_of(vector)[0])
    return call("gather", vector, index_if(holds, places))


@dataclass(frozen=True, slots=True)
class Sequences:
    """`bounds` has where each starts, and then `total`, the number of tokens."""

    bounds: Node
    total: Dim

    @property
    def count(self) -> Dim:
        return shape_of(self.starts)[0]

    @property
    def starts(self) -> Node:
        return call("slice", self.bounds, axis=0, stop=-1)

    @property
    def lengths(self) -> Node:
        return call("subtract", call("slice", self.bounds, axis=0, start=1), self.starts)

    def windows(self, x: Node, past: Node, size: int, step: int = 1) -> Node:
        """`[token, size, ...]`: each token, after those before it. `past` is as in `trailing`."""
        marks = call(
            "scatter",
            call("broadcast_to", integer(0), shape=(self.total + 1, 1)),
            call("slice", self.bounds, axis=0, start=1),
            call("broadcast_to", integer(1), shape=(self.count, 1)),
            reduction="add",
        )
        owners = call("cumsum", call("slice", marks, axis=0, stop=self.total), axis=0)
        back = with_number("add", call("arange", count=size), 1 - size)
        tokens = spread(call("arange", count=self.total), 0, 2)
        return self._rows(x, past, owners, call("add", tokens, with_number("multiply", back, step)))

    def trailing(self, x: Node, past: Node, counts: Node | None = None) -> Node:
        """What `past`, `[sequence, size, ...]`, becomes after all of each sequence's tokens. With
        `counts`, `[sequence, n]`, it is `[sequence, n, size, ...]`, after so many of them."""
        counts, size = counts or self.lengths, shape_of(past)[1]
        rank = len(shape_of(counts)) + 1
        ends = call("reshape", counts, shape=(*shape_of(counts), 1))
        ends = call("add", spread(self.starts, 0, rank), ends)
        places = call("add", ends, with_number("subtract", call("arange", count=size), size))
        return self._rows(x, past, spread(call("arange", count=self.count), 0, rank), places)

    def _rows(self, x: Node, past: Node, owners: Node, places: Node) -> Node:
        """Where a place lies before the start of its owner, the row comes from that one's past."""
        _, size, *rest = shape_of(past)
        earlier = call("reshape", past, shape=(self.count * size, *rest))
        within = call("subtract", places, call("gather", self.starts, owners))
        rows = call(
            "where",
            with_number("less", within, 0),
            call("add", with_number("multiply", with_number("add", owners, 1), size), within),
            with_number("add", places, self.count * size),
        )
        return call("gather", call("concat", earlier, x, axis=0), rows)


def of_one_length(count: Dim, length: Dim) -> Sequences:
    bounds = with_number("multiply", call("arange", count=count + 1), length)
    return Sequences(bounds, dim(count * length))


def bounded_by(op: OnnxNode, position: int, name: str, total: Dim, shortest: int) -> Sequences:
    [size] = ranked(op[position], 1, name)
    bounds = refused_below(
        op.vector(position), size, 2, f"its {name} must have two entries or more"
    )
    previous = call("pad", bounds, pads=[(1, 0)], value=-shortest)
    gaps = call("subtract", bounds, call("slice", previous, axis=0, stop=size))
    places, holds = call("arange", count=size), call("less_equal", integer(shortest), gaps)
    for place, wanted in (0, 0), (size - 1, total):
        is_right = with_number("equal", bounds, wanted)
        holds = call(
            "logical_and",
            holds,
            call("logical_or", with_number("not_equal", places, place), is_right),
        )
    reason = f"its {name} must go from 0 to {total}, in steps of {shortest} or more"
    return Sequences(refused_unless(op, bounds, holds, reason), total)


@dataclass(frozen=True, slots=True)
class Capture:
    """The first few tokens of each sequence, from which a speculative decoder can go back.

    `[sequence, slot]` has whether the slot `is_filled`, and the `counts` of tokens up to it.
    """

    sequences: Sequences
    is_filled: Node
    counts: Node

    def masked(self, slots: Node, filler: Node) -> Node:
        shape = *shape_of(self.is_filled), *[1] * (len(shape_of(slots)) - 2)
        return call("where", call("reshape", self.is_filled, shape=shape), slots, filler)

    def tokens(self, x: Node) -> Node:
        """`[sequence, slot, ...]`. What a slot that is not filled holds is arbitrary."""
        ends = call("add", spread(self.sequences.starts, 0, 2), self.counts)
        return call("gather", x, with_number("subtract", ends, 1))


def capture(
    op: OnnxNode, position: int, sequences: Sequences, active: Node | None = None
) -> Capture:
    """From a node's capture_count. Nothing is captured where `active` is 0."""
    capacity = op.attr("state_update_capacity", 0)
    check_choice("a state_update_capacity of", capacity, range(_MOST_CAPTURED + 1))
    if bool(capacity) != bool(op.optional(position)):
        raise Error("it takes a capture_count if, and only if, its state_update_capacity is not 0")
    wanted = sequences.lengths
    if capacity:
        stated = shaped(op[position], "capture_count", sequences.count)
        wanted = call("minimum", wanted, call("cast", stated, dtype="int64"))
    if active:
        is_off = with_number("equal", shaped(active, "state_update_active", 1), 0)
        wanted = call("where", is_off, integer(0), wanted)
    slots = with_number("add", call("arange", count=capacity), 1)
    counts = call("minimum", slots, spread(sequences.lengths, 0, 2))
    return Capture(sequences, call("less_equal", slots, spread(wanted, 0, 2)), counts)
