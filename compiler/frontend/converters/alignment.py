"""ONNX Runtime's operators that align two sequences, step by step."""

from collections.abc import Sequence
from functools import partial
from math import inf

from tunewell.compiler.errors import Error
from tunewell.compiler.frontend.building import (
    expected,
    integer,
    picked,
    positions,
    table_rows,
    transposed,
    with_number,
)
from tunewell.compiler.frontend.converters.control import TRUE, inside, repeated
from tunewell.compiler.frontend.converters.microsoft import check_inputs, only, plus, ranked
from tunewell.compiler.frontend.converters.recurrent import BACKWARDS
from tunewell.compiler.frontend.onnx_node import OnnxNode, converts
from tunewell.compiler.frontend.signatures import MICROSOFT
from tunewell.compiler.graph.matching import shape_of
from tunewell.compiler.graph.nodes import Node, Var
from tunewell.compiler.ops import call
from tunewell.compiler.ops.checks import check_choice, same_size
from tunewell.compiler.tir.index import Dim

_both, _where = partial(call, "logical_and"), partial(call, "where")
# What a step of a path takes from its row and from its column, as two bits.
_UP, _LEFT = 2, 1
_USUAL_ACTIVATIONS = [b"sigmoid", b"tanh", b"tanh"]


@converts(MICROSOFT + "DynamicTimeWarping")
def _time_warping(op: OnnxNode) -> Node:
    """The costs are summed along the anti-diagonals, whose elements do not depend on each other."""
    costs = picked(expected(op[0], (1, *op.shape[1:])), 0, 0) if len(op.shape) == 3 else op[0]
    rows, columns = ranked(costs, 2, "input")
    flat = call("reshape", costs, shape=(rows * columns,))

    def lower(totals: Node, border: Node) -> Node:
        shifted = call("concat", call("reshape", border, shape=(1,)), totals, axis=0)
        return call("slice", shifted, axis=0, stop=rows)

    def sweep(number: Node, state: Sequence[Node], captured: dict[Node, Var]) -> Sequence[Node]:
        (older, left), row = state, call("arange", count=rows)
        corner = _where(with_number("equal", number, 0), op.like(0), op.like(inf))
        diagonal, up = lower(older, corner), lower(left, op.like(inf))
        is_diagonal = _both(call("less", diagonal, up), call("less", diagonal, left))
        is_up = _both(call("less", up, diagonal), call("less", up, left))
        column = call("subtract", number, row)
        within = with_number("minimum", with_number("maximum", column, 0), columns - 1)
        at = call("add", with_number("multiply", row, columns), within)
        before = _where(is_diagonal, diagonal, _where(is_up, up, left))
        total = call("add", before, call("gather", inside(flat, captured), at))
        move = _where(
            is_diagonal, integer(_UP | _LEFT), _where(is_up, integer(_UP), integer(_LEFT))
        )
        total = _where(call("equal", column, within), total, op.like(inf))
        return TRUE, left, total, call("cast", move, dtype="uint8")

    def retrace(_: Node, state: Sequence[Node], captured: dict[Node, Var]) -> Sequence[Node]:
        line = call("gather", inside(moves, captured), call("add", *state))
        move = call("cast", call("gather", line, state[0]), dtype="int64")
        row = call("subtract", state[0], with_number("divide", move, _UP))
        column = call("subtract", state[1], with_number("bitwise_and", move, _LEFT))
        place = call("concat", *(call("reshape", x, shape=(1,)) for x in state), axis=0)
        return call("less_equal", integer(0), call("minimum", row, column)), row, column, place

    count, nowhere = integer(rows + columns - 1), call("broadcast_to", op.like(inf), shape=(rows,))
    moves = repeated(op, count, [nowhere, nowhere], sweep)[-1]
    path = repeated(op, count, [integer(rows - 1), integer(columns - 1)], retrace)[-1]
    return call("cast", transposed(call("slice", path, axis=0, step=-1)), dtype="int32")


@converts(MICROSOFT + "AttnLSTM")
def _attending_lstm(op: OnnxNode) -> Sequence[Node]:
    """An LSTM whose input also has what Bahdanau's attention made of its last hidden state."""
    check_inputs(op, 14)
    check_choice("the direction", direction := op.attr("direction", "forward"), list(BACKWARDS))
    only(op, clip=None, input_forget=0)
    usual, units = _USUAL_ACTIVATIONS * len(BACKWARDS[direction]), ranked(op[2], 3, "R")[2]
    if [name.lower() for name in op.attr("activations", usual)] != usual:
        raise Error("only its default activations are supported")
    same_size(op.attr("hidden_size", units), units)
    ways = (_one_way(op, n, back, units) for n, back in enumerate(BACKWARDS[direction]))
    sequence, *lasts = (call("concat", *each, axis=0) for each in zip(*ways, strict=True))
    return [call("transpose", sequence, order=(1, 0, 2, 3)), *lasts]


def _one_way(op: OnnxNode, way: int, backwards: bool, units: Dim) -> list[Node]:
    """Its outputs, each with a first axis of 1."""
    (steps, batch, _), (_, places, depth) = ranked(op[0], 3, "X"), ranked(op[11], 3, "M")
    width = ranked(op[13], 3, "AW")[2] if op.optional(13) else depth

    def lengths(position: int, most: Dim) -> Node:
        given = op.optional(position) or call("broadcast_to", integer(most), shape=(batch,))
        checked = table_rows(call("arange", count=most + 1), expected(given, (batch,)))
        return call("reshape", checked, shape=(batch, 1))

    is_held = call("less", positions((batch, places), 1), lengths(12, places))
    memory = _where(call("reshape", is_held, shape=(batch, places, 1)), op[11], op.like(0))
    keys, ends = call("matmul", memory, picked(op[9], 0, way)), lengths(4, steps)

    def step(number: Node, state: Sequence[Node], captured: dict[Node, Var]) -> Sequence[Node]:
        def own(position: int) -> Node:
            return picked(inside(op[position], captured), 0, way)

        def part(x: Node, n: int, size: Dim = units) -> Node:
            return call("slice", x, axis=-1, start=n * size, stop=(n + 1) * size)

        def gate(n: int, cell: Node) -> Node:
            peep = call("multiply", part(own(7), n), cell) if op.optional(7) else None
            return call("sigmoid", plus(part(sums, n), peep))

        hidden, cell, attention = state
        time = call("subtract", integer(steps - 1), number) if backwards else number
        x = call("concat", call("gather", inside(op[0], captured), time), attention, axis=1)
        sums = plus(
            call("matmul", x, transposed(own(1))), call("matmul", hidden, transposed(own(2)))
        )
        if op.optional(3):
            sums = plus(sums, call("add", *(part(own(3), n, 4 * units) for n in (0, 1))))
        fresh = call("multiply", gate(0, cell), call("tanh", part(sums, 3)))
        cell = call("add", call("multiply", gate(2, cell), cell), fresh)
        hidden = call("multiply", gate(1, cell), call("tanh", cell))

        query = call("matmul", call("reshape", hidden, shape=(batch, 1, units)), own(8))
        scores = call("multiply", call("tanh", plus(inside(keys, captured), query)), own(10))
        scores = _where(inside(is_held, captured), call("sum", scores, axes=[2]), op.like(-inf))
        shares = call("reshape", call("softmax", scores), shape=(batch, 1, places))
        attention = picked(call("matmul", shares, inside(memory, captured)), 1, 0)
        if op.optional(13):
            attention = call("matmul", call("concat", hidden, attention, axis=1), own(13))
        is_due = call("less", time, inside(ends, captured))
        pairs = zip((hidden, cell, attention), state, strict=True)
        return TRUE, *(_where(is_due, *each) for each in pairs), _where(is_due, hidden, op.like(0))

    first: list[Node] = [
        call("broadcast_to", op.like(0), shape=(batch, size)) for size in (units, units, width)
    ]
    for n in filter(op.optional, (5, 6)):
        first[n - 5] = expected(picked(op[n], 0, way), (batch, units))
    hidden, cell, _, sequence = repeated(op, integer(steps), first, step)
    sequence = expected(sequence, (steps, batch, units))
    sequence = call("slice", sequence, axis=0, step=-1) if backwards else sequence
    return [call("reshape", x, shape=(1, *shape_of(x))) for x in (sequence, hidden, cell)]
