"""ONNX Runtime's operators on sequences of token numbers."""

from collections.abc import Sequence
from functools import partial
from math import inf

from tunewell.compiler.errors import Error
from tunewell.compiler.frontend.building import (
    constant,
    expected,
    index_if,
    integer,
    picked,
    positions,
    table_rows,
    transposed,
    with_number,
)
from tunewell.compiler.frontend.converters.microsoft import check_inputs, plus, ranked
from tunewell.compiler.frontend.onnx_node import OnnxNode, converts
from tunewell.compiler.frontend.signatures import MICROSOFT
from tunewell.compiler.graph.matching import shape_of
from tunewell.compiler.graph.nodes import Node
from tunewell.compiler.ops import call
from tunewell.compiler.ops.checks import check_ints, same_size

_LONGEST_NGRAM = 64
_int64 = partial(call, "cast", dtype="int64")
_both = partial(call, "logical_and")


@converts(MICROSOFT + "WordConvEmbedding")
def _word_embedding(op: OnnxNode) -> Node:
    """A word has as many characters as it has positive numbers, or none if it starts with 0."""
    (words, length), (filters, _, width, size) = ranked(op[0], 2, "words"), ranked(op[1], 4, "W")
    sizes = {"embedding_size": filters, "conv_window_size": width, "char_embedding_size": size}
    for name, own in sizes.items():
        same_size(own if (stated := op.attr(name, -1)) == -1 else stated, own)
    is_letter = _int64(call("less", op.like(0), op[0]))
    counts = call("sum", is_letter, axes=[1], keepdims=True)
    counts = call("multiply", counts, call("slice", is_letter, axis=1, stop=1))
    reach = call("multiply", with_number("maximum", counts, width), call("sign", counts))
    letters = call("where", call("less", positions(op.shape, 1), reach), op[0], op.like(0))
    embedded = expected(table_rows(op[3], letters), (words, length, size))
    windows = call("frames", embedded, length=width, step=1)
    windows = call("reshape", windows, shape=(words, places := length - width + 1, width * size))
    weights = transposed(call("reshape", op[1], shape=(filters, width * size)))
    scores = plus(call("matmul", windows, weights), op[2])
    ends = with_number("add", call("arange", count=places), width)
    is_within = call("reshape", call("less_equal", ends, reach), shape=(words, places, 1))
    best = call("max", call("where", is_within, scores, constant(-inf, "float32")), axes=[1])
    return call(
        "where", with_number("equal", counts, 0), constant(0, "float32"), call("tanh", best)
    )


@converts(MICROSOFT + "NGramRepeatBlock")
def _block_repeats(op: OnnxNode) -> Node:
    (batch, length), (_, vocabulary) = ranked(op[0], 2, "input_ids"), ranked(op[1], 2, "scores")
    scores, size = expected(op[1], (batch, vocabulary)), ngram_size(op, "ngram_size", None)
    repeats = call(
        "broadcast_to", _follows_ending(op[0], op[0], size - 1), shape=(batch, length + 1)
    )
    repeats = call("slice", repeats, axis=1, stop=length)
    tokens = table_rows(call("arange", count=vocabulary), call("where", repeats, op[0], op.like(0)))
    rows = call("add", with_number("multiply", positions(op.shape, 0), vocabulary), tokens)
    marks = call(
        "scatter",
        call("broadcast_to", integer(0), shape=(batch * vocabulary, 1)),
        call("reshape", rows, shape=(batch * length,)),
        call("reshape", _int64(repeats), shape=(batch * length, 1)),
        reduction="max",
    )
    is_free = with_number("equal", call("reshape", marks, shape=(batch, vocabulary)), 0)
    return call("where", is_free, scores, constant(-inf, "float32"))


@converts(MICROSOFT + "BifurcationDetector")
def _bifurcation(op: OnnxNode) -> Sequence[Node]:
    """The tokens with those predicted, up to the first that leaves the source; and where the source
    goes on after their last few, or -1 if it has them nowhere or twice."""
    check_inputs(op, 4)
    [length], _ = ranked(op[0], 1, "src_tokens"), ranked(op[1], 1, "cur_tokens")
    tokens = _extended(op) if op.optional(3) else op[1]
    source, ours = (call("reshape", x, shape=(1, *shape_of(x))) for x in (op[0], tokens))
    shortest, longest = ngram_size(op, "min_ngram_size", 1), ngram_size(op, "max_ngram_size", 3)
    places, result, goes_on = call("arange", count=length + 1), integer(-1), constant(True, "bool")
    for size in range(shortest, longest + 1):
        found = picked(_follows_ending(source, ours, size), 0, 0)
        first = call("min", call("where", found, places, integer(length + 1)), axes=[0])
        is_single = with_number("equal", call("sum", _int64(found), axes=[0]), 1)
        counts = _both(goes_on, with_number("less_equal", first, length))
        result = call("where", counts, call("where", is_single, first, integer(-1)), result)
        goes_on = _both(goes_on, with_number("less", first, length))
    return [tokens, call("reshape", result, shape=shape_of(op[2]))]


def _extended(op: OnnxNode) -> Node:
    [length], [count], start = op.shape, ranked(op[3], 1, "pred_tokens"), op[2]
    places, start = call("arange", count=count), call("reshape", start, shape=())
    fits = _both(with_number("equal", start, length + 1 - count), call("less", integer(-1), start))
    at = call("add", places, index_if(fits, start))
    source = call("gather", call("pad", op[0], pads=[(0, 1)]), at)
    leaves = call("where", call("equal", source, op[3]), integer(count - 1), places)
    kept = with_number("add", call("min", leaves, axes=[0]), shape_of(op[1])[0] + 1)
    return op.with_shape("take_first", [None], call("concat", op[1], op[3], axis=0), kept, axis=0)


def ngram_size(op: OnnxNode, name: str, otherwise: int | None, least: int = 1) -> int:
    check_ints(name, (size := op.attr(name, otherwise),), 1, least)
    if size > _LONGEST_NGRAM:
        raise Error(f"its {name} must be at most {_LONGEST_NGRAM}, not {size}")
    return int(size)


def _follows_ending(text: Node, tokens: Node, size: int) -> Node:
    """For each row, and each place in `text` up to its end: whether the last `size` of `tokens`
    stand right before it."""
    (_, length), count = shape_of(text), shape_of(tokens)[1]
    result = call("less_equal", integer(size), positions((1, length + 1), 1))
    result = _both(result, call("less_equal", integer(size), integer(count)))
    text, tokens = (call("pad", x, pads=[(0, 0), (size, 0)]) for x in (text, tokens))
    for n in range(size):
        before = call("slice", text, axis=1, start=n, stop=n + length + 1)
        own = call("slice", tokens, axis=1, start=count + n, stop=count + n + 1)
        result = _both(result, call("equal", before, own))
    return result
