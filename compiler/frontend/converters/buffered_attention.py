"""ONNX Runtime's attention over caches of a fixed capacity, into which new rows are written."""

from functools import partial, reduce
from itertools import pairwise

import numpy as np

from tunewell.compiler.errors import Error
from tunewell.compiler.frontend.building import (
    expected,
    index_if,
    integer,
    positions,
    refused_below,
    spread,
    table_rows,
    with_number,
)
from tunewell.compiler.frontend.converters.attention import split_heads
from tunewell.compiler.frontend.converters.microsoft import check_inputs, only, plus, ranked
from tunewell.compiler.frontend.converters.microsoft_attention import (
    attended,
    grouped_attention,
    grouped_heads,
    masked_scores,
    split_widths,
    with_rotary,
)
from tunewell.compiler.frontend.converters.ordering import counted
from tunewell.compiler.frontend.onnx_node import OnnxNode, converts
from tunewell.compiler.frontend.signatures import MICROSOFT
from tunewell.compiler.graph.matching import shape_of
from tunewell.compiler.graph.nodes import Constant, Node
from tunewell.compiler.ops import call
from tunewell.compiler.ops.checks import least
from tunewell.compiler.tir.index import Dim, volume

_add, _subtract = partial(call, "add"), partial(call, "subtract")
_less, _where = partial(call, "less"), partial(call, "where")
_wide = partial(call, "cast", dtype="int64")


def _ordered(*values: Node) -> Node:
    """Whether no value is below the one before it."""
    steps = (call("less_equal", *pair) for pair in pairwise(values))
    return reduce(partial(call, "logical_and"), steps)


def _written(past: Node, new: Node, starts: Node) -> Node:
    """A cache with new rows from each sequence's start. Rows that do not fit fail the run."""
    batch, heads, length, size = shape_of(new)
    past = expected(past, (batch, heads, room := ranked(past, 4, "past")[2], size))
    offset = _subtract(positions(shape_of(past), 2), starts)
    fits = _ordered(integer(0), starts, integer(room - length))
    # Only a row that is taken is read, and so checked.
    is_new = _where(
        fits, _ordered(integer(0), offset, integer(length - 1)), Constant(np.array(True))
    )
    source = index_if(fits, _where(is_new, offset, integer(0)))
    source = call("broadcast_to", source, shape=(batch, heads, room, 1))
    return _where(is_new, call("gather_nd", new, source, batch=2), past)


def _keys(op: OnnxNode, total: Node, room: Dim) -> Node:
    """The positions of a cache's first keys. If it has too few, one lies outside it."""
    fits = _ordered(integer(1), total, integer(room))
    return counted(op, _where(fits, total, integer(room + 1)))


@converts(MICROSOFT + "DecoderMaskedMultiHeadAttention")
def _decoder_attention(op: OnnxNode) -> list[Node | None]:
    """One query: over given keys, or over a cache to which it adds its own."""
    check_inputs(op, 11)
    has_past = bool(op.optional(5) or op.optional(6))
    only(op, past_present_share_buffer=int(has_past), unidirectional=0)
    if not (op.optional(1) and op.optional(2)):
        raise Error("a packed query is not supported; export it with three inputs")
    heads, (batch, _, width) = op.attr("num_heads"), ranked(op[0], 3, "query")
    biases = split_widths(op[10], [width] * 3) if op.optional(10) else [None] * 3

    def projected(position: int) -> Node:
        return split_heads(plus(expected(op[position], (batch, 1, width)), biases[position]), heads)

    q, caches = projected(0), list[Node | None]([None, None])
    if has_past:
        before = call("reshape", _wide(op[7]), shape=())
        k, v = (_written(op[4 + n], projected(n), before) for n in (1, 2))
        caches = [k, v := expected(v, shape_of(k))]
        key = _keys(op, _add(before, integer(1)), shape_of(k)[2])
        k, v = (_by_beam(op, cache, key, before) for cache in (k, v))
    else:
        total = ranked(op[1], 4, "key, without a past,")[2]
        k, v = (expected(op[n], (batch, heads, total, shape_of(q)[3])) for n in (1, 2))
    mask = op.optional(3) and expected(op[3], (batch, shape_of(k)[2]))
    scores = masked_scores(op, q, k, 0, mask, op.optional(4) and _bias(op))
    return [attended(scores, v), *caches, scores if op.attr("output_qk") else None]


def _bias(op: OnnxNode) -> Node:
    """With beams, ONNX Runtime gives a sequence another one's row of the bias."""
    rows = ranked(op[4], 4, "attention_bias")[0]
    beams = ranked(op[9], 3, "cache_indirection")[1] if op.optional(9) and op.optional(5) else 1
    reason = "with several beams, its attention_bias must be one for the whole batch"
    return refused_below(op[4], 1, least(rows, beams), reason)


def _by_beam(op: OnnxNode, cache: Node, key: Node, before: Node) -> Node:
    """A cache's rows at some positions. Each earlier one comes from the beam that wrote it."""
    batch, heads, room, _ = shape_of(cache)
    whole = batch, heads, *shape_of(key), 1
    sequence, beams = positions(whole, 0), integer(1)
    if op.optional(9):
        groups, width, _ = ranked(op[9], 3, "cache_indirection")
        table = call(
            "reshape", expected(op[9], (groups, width, room)), shape=(groups * width, room)
        )
        origins = _wide(call("gather", expected(table, (batch, room)), key, axis=1))
        origins, beams = call("reshape", origins, shape=(batch, 1, *whole[2:])), integer(width)
        first = _subtract(sequence, call("mod", sequence, beams))
        moved = index_if(_ordered(integer(0), origins, integer(width - 1)), _add(first, origins))
        sequence = _where(_less(spread(key, 2, 4), before), moved, sequence)
    if op.optional(8):
        stated = call("reshape", _wide(op[8]), shape=())
        sequence = index_if(call("equal", stated, beams), sequence)
    places = sequence, positions(whole, 1), spread(key, 2, 4)
    row = call("ravel", *places, sizes=(batch, heads, room))
    rows = call("reshape", cache, shape=(batch * heads * room, shape_of(cache)[3]))
    return table_rows(rows, call("reshape", row, shape=whole[:3]))


@converts(MICROSOFT + "SparseAttention")
def _sparse_attention(op: OnnxNode) -> list[Node]:
    """Causal attention, in which each head sees only the blocks of keys that its layout lists."""
    check_inputs(op, 11)
    q, k, v = grouped_heads(op)
    batch, _, length, _ = shape_of(q)
    total = call("reshape", _wide(op[7]), shape=())
    lengths = spread(_wide(expected(op[8], [batch])), 0, 4)
    is_prompt = call("equal", total, integer(length))
    starts = _where(is_prompt, integer(0), _subtract(lengths, integer(length)))
    starts = _where(_ordered(integer(1), lengths, total), starts, integer(-1))
    query = _add(starts, positions(shape_of(q), 2))
    q, k = with_rotary(op, call("reshape", query, shape=(batch, length)), q, k, caches=9)
    k, v = _written(op[3], k, starts), _written(expected(op[4], shape_of(op[3])), v, starts)
    key = _keys(op, total, shape_of(k)[2])
    keys, values = (call("gather", cache, key, axis=2) for cache in (k, v))
    # The rows past a sequence's end may hold anything, and a weight of 0 would not hide a NaN.
    values = _where(_less(spread(key, 2, 4), lengths), values, op.like(0))
    hidden = op.like(np.finfo("float32").min)
    bias = _where(_listed(op, query, key, shape_of(q)[1]), op.like(0), hidden)
    return [grouped_attention(op, q, keys, values, call("less_equal", key, query), bias), k, v]


def _listed(op: OnnxNode, query: Node, key: Node, heads: Dim) -> Node:
    """For `[batch, head, query, key]`, whether the layout has that block. Only the queries' rows
    of the layouts are expanded, and one that is not causal fails the run."""
    size, (layouts, edges) = op.attr("sparse_block_size", 0), ranked(op[5], 2, "block_row_indices")
    room = ranked(op[6], 2, "block_col_indices")[1]
    if size <= 0 or not isinstance(layouts, int) or not layouts or heads % layouts:
        raise Error(f"{heads} heads do not share {layouts} layouts with blocks of {size} evenly")
    batch, _, length, _ = shape_of(query)
    whole, row = (batch, layouts, length, edges), with_number("divide", query, size)

    def read(table: Node, at: Node) -> Node:
        flat = call("ravel", positions(whole, 1), at, sizes=shape_of(table))
        return _wide(table_rows(call("reshape", table, shape=(volume(shape_of(table)),)), flat))

    start, stop = read(op[5], row), read(op[5], _add(row, integer(1)))
    entry = _add(start, positions(whole, 3))
    is_entry = _less(entry, stop)
    column = read(expected(op[6], (layouts, room)), _where(is_entry, entry, integer(0)))
    # No key lies in the last column, which takes the places behind a row's entries.
    column = index_if(_ordered(integer(0), column, row), column)
    column = _where(is_entry, column, integer(edges - 1))
    fits = _ordered(integer(0), start, stop, _add(start, _add(row, integer(1))))
    places = *(positions(whole, n) for n in range(3)), index_if(fits, column)
    marked = call("reshape", call("ravel", *places, sizes=whole), shape=(volume(whole),))
    no, yes = (
        call("broadcast_to", Constant(np.array(flag)), shape=(volume(whole), 1))
        for flag in (False, True)
    )
    flags = call("reshape", call("scatter", no, marked, yes), shape=whole)
    flags = call("gather", flags, with_number("mod", call("arange", count=heads), layouts), axis=1)
    return call("gather", flags, with_number("divide", key, size), axis=3)
