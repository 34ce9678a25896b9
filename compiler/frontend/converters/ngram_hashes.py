"""Engram's hashes of the n-grams that end at each token."""

from collections.abc import Sequence
from dataclasses import dataclass

from tunewell.compiler.errors import Error
from tunewell.compiler.frontend.building import constant, picked, refused_below, shaped, spread
from tunewell.compiler.frontend.converters.microsoft import check_inputs, plus, ranked
from tunewell.compiler.frontend.converters.packed_sequences import (
    Sequences,
    bounded_by,
    capture,
    of_one_length,
    refused_unless,
)
from tunewell.compiler.frontend.converters.tokens import ngram_size
from tunewell.compiler.frontend.onnx_node import OnnxNode, converts
from tunewell.compiler.frontend.signatures import MICROSOFT
from tunewell.compiler.graph.matching import shape_of
from tunewell.compiler.graph.nodes import Node
from tunewell.compiler.ops import call
from tunewell.compiler.ops.checks import check_ints


@dataclass(frozen=True, slots=True)
class _Hashed:
    """`past` has the ids before each sequence, and `segments` the segments that follow them."""

    hashes: Node
    past: Node
    pad: Node
    segments: Node | None


def _hashed(
    op: OnnxNode, ids: Node, sequences: Sequences, first: int, segments: Node | None
) -> _Hashed:
    """The inputs from `first` on are the past ids, the heads' offsets, the id that ends a text,
    the segments and their past."""
    size, heads = ngram_size(op, "max_ngram_size", None, 2), op.attr("n_head_per_ngram")
    check_ints("n_head_per_ngram", (heads,), 1, 1)
    if not isinstance(pad_id := op.attr("pad_id"), int) or op.dtype not in ("int32", "int64"):
        raise Error("it needs a pad_id, and ids that are int32 or int64; export the model again")
    past, offsets, end, _, earlier = map(op.optional, range(first, first + 5))
    pad, history, width = op.like(pad_id), (sequences.count, size - 1), (size - 1) * heads
    blank = shaped(end, "eos_token_id") if end else pad
    past = (
        shaped(past, "past_ids", *history) if past else call("broadcast_to", blank, shape=history)
    )
    windows = sequences.windows(ids, past, size)
    # Where one of these is true, that token and those before it belong to another text.
    cuts = [call("equal", windows, blank)] if op.attr("reset_on_eos") and end else []
    if segments:
        if not earlier:
            padded = call("pad", segments, pads=[(0, 1)])  # A sequence may be empty.
            opening = spread(call("gather", padded, sequences.starts), 0, 2)
            earlier = call("broadcast_to", opening, shape=history)
        earlier = shaped(earlier, "past_segment_ids", *history)
        around = sequences.windows(segments, earlier, size)
        cuts.append(call("not_equal", around, spread(segments, 0, 2)))
        segments = sequences.trailing(segments, earlier)
    elif earlier:
        raise Error("it has past_segment_ids but no segment_ids; export the model again")
    sizes = shaped(op[2], "vocab_sizes", width)
    holds = call("less", op.like(0), sizes)
    sizes = refused_unless(op, sizes, holds, "its vocab_sizes must be positive")
    hashes = call(
        "mod", _mixes(op, windows, cuts, blank), call("reshape", sizes, shape=(size - 1, heads))
    )
    hashes = call("reshape", hashes, shape=(*op.shape, width))
    return _Hashed(
        plus(hashes, offsets and shaped(offsets, "head_offsets", width)), past, pad, segments
    )


def _mixes(op: OnnxNode, windows: Node, cuts: Sequence[Node], blank: Node) -> Node:
    """`[token, order, 1]`, for the n-grams of each order from 2 on."""
    (total, size), [count] = shape_of(windows), ranked(op[1], 1, "multipliers")
    assert isinstance(size, int)
    factors = refused_below(op[1], count, size, f"it needs {size} multipliers or more")
    mix, is_cut, mixes = op.like(0), constant(False, "bool"), []
    for back in range(size):
        for cut in cuts if back else ():
            is_cut = call("logical_or", is_cut, picked(cut, 1, -1 - back))
        token = call("where", is_cut, blank, picked(windows, 1, -1 - back))
        mix = call("bitwise_xor", mix, call("multiply", token, picked(factors, 0, back)))
        mixes.append(call("reshape", mix, shape=(total, 1, 1)))
    return call("concat", *mixes[1:], axis=1)


@converts(MICROSOFT + "NGramHashMapping")
def _hashes(op: OnnxNode) -> list[Node]:
    check_inputs(op, 7)
    sequences = of_one_length(*ranked(op[0], 2, "input_ids"))
    ids, segments = (
        x and call("reshape", shaped(x, "segment_ids", *op.shape), shape=(sequences.total,))
        for x in (op[0], op.optional(6))
    )
    assert ids
    found = _hashed(op, ids, sequences, 3, segments)
    return [found.hashes, sequences.trailing(ids, found.past)]


@converts(MICROSOFT + "VarlenNGramHashMapping")
def _packed_hashes(op: OnnxNode) -> list[Node | None]:
    check_inputs(op, 10)
    [total] = ranked(op[0], 1, "input_ids")
    sequences = bounded_by(op, 3, "cumulative_sequence_length", total, shortest=1)
    segments = op.optional(7) and shaped(op[7], "segment_ids", total)
    found, first = _hashed(op, op[0], sequences, 4, segments), capture(op, 9, sequences)
    updates = first.masked(sequences.trailing(op[0], found.past, first.counts), found.pad)
    return [found.hashes, sequences.trailing(op[0], found.past), found.segments, updates]
