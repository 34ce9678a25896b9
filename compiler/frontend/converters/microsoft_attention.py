"""ONNX Runtime's attention operators, with the meaning that its CPU kernels give them."""

from collections.abc import Sequence
from dataclasses import replace
from functools import partial, reduce
from itertools import accumulate, pairwise

import numpy as np

from tunewell.compiler.errors import Error
from tunewell.compiler.frontend.building import (
    OUT_OF_RANGE,
    expected,
    integer,
    number,
    picked,
    positions,
    refused_below,
    spread,
    table_rows,
    transposed,
)
from tunewell.compiler.frontend.converters.attention import (
    merge_heads,
    rotated,
    soft_capped,
    split_heads,
)
from tunewell.compiler.frontend.converters.microsoft import check_inputs, flag, only, plus, ranked
from tunewell.compiler.frontend.converters.norms import rms_norm
from tunewell.compiler.frontend.converters.ordering import counted
from tunewell.compiler.frontend.converters.quantised import product_to_float
from tunewell.compiler.frontend.onnx_node import OnnxNode, converts
from tunewell.compiler.frontend.signatures import MICROSOFT
from tunewell.compiler.graph.matching import shape_of, tensor_type
from tunewell.compiler.graph.nodes import Constant, Node
from tunewell.compiler.ops import call
from tunewell.compiler.ops.attention import by_group
from tunewell.compiler.ops.checks import Shape, least, most
from tunewell.compiler.tir.index import Dim

_add, _subtract = partial(call, "add"), partial(call, "subtract")
_less, _where = partial(call, "less"), partial(call, "where")


def split_widths(x: Node, widths: Sequence[Dim]) -> list[Node]:
    x = expected(x, (*shape_of(x)[:-1], sum(widths)))
    ends = pairwise(accumulate(widths, initial=0))
    return [call("slice", x, axis=-1, start=start, stop=stop) for start, stop in ends]


def _scores(op: OnnxNode, q: Node, k: Node) -> Node:
    product, dtype = call("matmul", q, transposed(k)), tensor_type(q).dtype
    if scale := op.attr("scale"):
        return call("multiply", product, number(scale, dtype))
    return call("divide", product, call("sqrt", number(shape_of(q)[-1], dtype)))


def _unmasked(mask: Node, whole: Shape) -> Node:
    """From flags, or from each sequence's length and then perhaps each one's start."""
    (batch, _, length, total), shape = whole, shape_of(mask)
    mask = call("cast", mask, dtype="int64")
    if shape[1:] == (1,):  # ONNX Runtime takes one flag for each sequence as no mask at all.
        return Constant(np.array(True))
    if len(shape) in (2, 3):
        rows = [length] * (len(shape) - 2)
        flags = call(
            "reshape",
            expected(mask, (batch, *rows, total)),
            shape=(batch, 1, *(rows or [1]), total),
        )
        return _less(integer(0), flags)
    if len(shape) != 1:
        raise Error(f"a mask of {len(shape)} dimensions is not supported; export it with two")
    key, [size] = positions(whole, 3), shape
    if size == batch:
        return _less(key, spread(mask, 0, 4))
    # The longest form has the lengths, and then offsets that only other processors read.
    gaps = [most(size - form, form - size) for form in (batch, 2 * batch, 3 * batch + 2)]
    complaint = "its mask must have B, 2B or 3B + 2 entries for a batch of B"
    mask, entries = refused_below(mask, 0, reduce(least, gaps), complaint), positions(whole, 0)
    has_starts = call("equal", integer(size), integer(2 * batch))
    starts = call("gather", mask, _add(entries, _where(has_starts, integer(batch), integer(0))))
    has_begun = call("less_equal", _where(has_starts, starts, integer(0)), key)
    return call("logical_and", _less(key, call("gather", mask, entries)), has_begun)


def masked_scores(
    op: OnnxNode, q: Node, k: Node, past: Dim, mask: Node | None, bias: Node | None
) -> Node:
    scores = plus(_scores(op, q, k), bias)
    whole, dtype = shape_of(scores), tensor_type(q).dtype
    zero, filler = number(0, dtype), number(op.attr("mask_filter_value", -10000), dtype)
    term = mask and _where(_unmasked(mask, whole), zero, filler)
    if op.attr("unidirectional"):
        query = positions(whole, 2)
        later = _less(_add(query, integer(past)), positions(whole, 3))
        if whole[3] != past + whole[2]:  # The last query sees every key, however many there are.
            later = call("logical_and", later, _less(query, integer(whole[2] - 1)))
        term = _where(later, number(float(np.finfo("float32").min), dtype), term or zero)
    return plus(scores, term)


def attended(scores: Node, v: Node) -> Node:
    return merge_heads(call("matmul", call("softmax", scores), v))


def _self_attention(
    op: OnnxNode, projected: Node, mask: Node | None, past: Node | None, bias: Node | None
) -> list[Node | None]:
    only(op, do_rotary=0, rotary_embedding_dim=0, past_present_share_buffer=0)
    heads, width = op.attr("num_heads"), ranked(projected, 3, "input")[-1]
    if len(widths := op.attr("qkv_hidden_sizes") or [width // 3] * 3) != 3:
        raise Error(f"it needs three qkv_hidden_sizes, not {widths}; export the model again")
    q, k, v = (split_heads(part, heads) for part in split_widths(projected, widths))
    before = ranked(past, 5, "past")[3] if past else 0
    if past:
        k, v = (call("concat", picked(past, 0, n), x, axis=2) for n, x in enumerate((k, v)))
    stacked = [call("reshape", x, shape=(1, *shape_of(x))) for x in (k, v)]
    present = call("concat", *stacked, axis=0) if k.type == v.type else None
    return [attended(masked_scores(op, q, k, before, mask, bias), v), present]


@converts(MICROSOFT + "Attention")
def _attention(op: OnnxNode) -> list[Node | None]:
    check_inputs(op, 6, "past_sequence_length")
    projected = plus(call("matmul", op[0], op[1]), op.optional(2))
    return _self_attention(op, projected, *map(op.optional, (3, 4, 5)))


@converts(MICROSOFT + "QAttention")
def _quantised_attention(op: OnnxNode) -> list[Node | None]:
    check_inputs(op, 9)
    projected = product_to_float(op, scales=3, zeros=6, bias=2)
    return _self_attention(op, projected, op.optional(5), op.optional(8), None)


@converts(MICROSOFT + "MultiHeadAttention")
def _multi_head_attention(op: OnnxNode) -> list[Node]:
    check_inputs(op, 8, "past_sequence_length", "cache_indirection")
    if not (op.optional(1) and op.optional(2)):
        raise Error("a packed query or key is not supported; export it with three inputs")
    heads, width = op.attr("num_heads"), ranked(op[0], 3, "query")[-1]
    q, k, v = op[0], op[1], op[2]
    is_split = len(shape_of(k)) == 4  # Then the keys and values already have their bias.
    if bias := op.optional(3):
        biases = split_widths(bias, [width, width, ranked(bias, 1, "bias")[0] - 2 * width])
        q = plus(q, biases[0])
        k, v = (k, v) if is_split else map(plus, (k, v), biases[1:])
    k, v = (x if is_split else split_heads(x, heads) for x in (k, v))
    before: Dim = 0
    if op.optional(6) or op.optional(7):
        if is_split:
            raise Error("a past does not go with keys that are split into heads; export it again")
        before = ranked(op[6], 4, "past_key")[2]
        k, v = call("concat", op[6], k, axis=2), call("concat", op[7], v, axis=2)
    scores = masked_scores(op, split_heads(q, heads), k, before, *map(op.optional, (4, 5)))
    return [attended(scores, v), k, v]


def _angles(places: Node, *caches: Node) -> list[Node]:
    """The rows for `[batch, sequence]` places, shaped to broadcast over the heads."""
    batch, length = ranked(places, 2, "position_ids")
    for cache in caches:
        ranked(cache, 2, "cache of angles")
    rows = (table_rows(cache, places) for cache in caches)
    return [call("reshape", x, shape=(batch, 1, length, shape_of(x)[-1])) for x in rows]


@converts(MICROSOFT + "RotaryEmbedding")
def _rotary_embedding(op: OnnxNode) -> Node:
    check_inputs(op, 4)
    only(op, is_packed_batching=0, scale=1)
    half = ranked(op[2], 2, "cos_cache")[1]
    heads, turned = op.attr("num_heads"), op.attr("rotary_embedding_dim")
    x = op[0]
    if len(op.shape) != 4:
        width = ranked(x, 3, "input")[2]
        if not heads and not turned and isinstance(width, int) and isinstance(half, int) and half:
            heads = width // (2 * half)
        x = split_heads(x, heads)
    places = op[1]
    if len(shape_of(places)) < 2:  # It is the first place of every sequence.
        places = _add(call("reshape", places, shape=(1, 1)), positions(shape_of(x)[1:3], 1))
    half = (turned or shape_of(x)[3]) // 2
    cos, sin = (
        expected(call("slice", angles, axis=-1, stop=half), (*shape_of(angles)[:-1], half))
        for angles in _angles(places, op[2], op[3])
    )
    result = rotated(x, cos, sin, flag(op, "interleaved"))
    return result if len(op.shape) == 4 else merge_heads(result)


def _cache(past: Node | None, new: Node, starts: Node, at: Node, faulty: Node) -> Node:
    """For each sequence, its part of the past, the new rows from its start, and then zeros.

    A `faulty` sequence, whose length does not fit the cache, fails the run.
    """
    batch, heads, length, size = shape_of(new)
    before = ranked(past, 4, "past")[2] if past else 0
    zeros = call("broadcast_to", number(0, tensor_type(new).dtype), shape=(batch, heads, 1, size))
    joined = call("concat", *([past] if past else []), new, zeros, axis=2)
    fresh = _add(call("minimum", _subtract(at, starts), integer(length)), integer(before))
    source = _where(_less(at, starts), at, fresh)
    source = _where(faulty, integer(OUT_OF_RANGE), source)
    source = call("broadcast_to", source, shape=(batch, heads, shape_of(at)[2], 1))
    return call("gather_nd", joined, source, batch=2)


def grouped_heads(op: OnnxNode) -> tuple[Node, Node, Node]:
    """The queries, keys and values, from three inputs or from one that packs them."""
    heads, shared = op.attr("num_heads", 0), op.attr("kv_num_heads", 0)
    batch, _, width = ranked(op[0], 3, "query")
    if not 0 < shared <= heads or heads % shared:
        raise Error(f"{heads} heads do not share {shared} keys evenly; export the model again")
    counts = heads, shared, shared
    if op.optional(1) or op.optional(2):
        parts = [op[0], op[1], op[2]]
    else:
        parts = split_widths(op[0], [width // sum(counts) * count for count in counts])
    q, k, v = map(split_heads, parts, counts)
    k, v = (expected(x, (batch, shared, *shape_of(q)[2:])) for x in (k, v))
    return q, k, v


@converts(MICROSOFT + "GroupQueryAttention")
def _group_query_attention(op: OnnxNode) -> list[Node]:
    """Its caches may be longer than what they hold, and each sequence has a length of its own."""
    check_inputs(replace(op, inputs=op.inputs[:14]), 12, "k_scale", "v_scale")
    check_inputs(op, 16, "query_seqlens")
    only(op, causal=1, qk_output=0, kv_cache_bit_width=0)
    only(op, k_quant_type="NONE", v_quant_type="NONE")
    q, k, v = grouped_heads(op)
    batch, _, length, _ = shape_of(q)
    q, k = _normed(op, q, k)
    before = ranked(op[3], 4, "past_key")[2] if op.optional(3) else 0
    window, slides = op.attr("local_window_size", -1), op.attr("sliding_window_cache")
    if window == 0:
        raise Error("a local_window_size of 0 hides every key; export the model again")
    if slides and (window < 0 or op.optional(10) or not op.optional(3)):
        raise Error("a sliding_window_cache needs a past, a window and no bias; export it again")
    if op.knowledge.generating and op.optional(3):  # Nothing is evicted, so that it can rewind.
        return _after_whole_cache(op, q, k, v, before, window)
    total = call("reshape", call("cast", op[6], dtype="int64"), shape=())
    last = call("reshape", op.vector(5), shape=(batch, 1, 1, 1))
    lengths = _add(last, integer(1))
    is_prompt = call("equal", total, integer(length))
    starts = _where(is_prompt, integer(0), _subtract(lengths, integer(length)))
    evicted = partial(_evicted, capacity=before, window=window)
    held = _subtract(starts, evicted(starts)) if slides else starts
    faults = [_less(x, integer(0)) for x in (starts, last)]
    faults += [_less(integer(before), held), _less(total, lengths)]
    faulty = reduce(partial(call, "logical_or"), faults)
    query = _add(starts, spread(call("arange", count=length), 2, 4))
    places: Node = call("reshape", query, shape=(batch, length))
    if given := op.optional(9):
        first = call("slice", call("reshape", given, shape=[-1]), axis=0, stop=1)
        places = _where(is_prompt, _add(first, places), given)
    q, k = with_rotary(op, places, q, k)
    pasts = (op[3], op[4]) if op.optional(3) else (None, None)

    def caches(at: Node) -> list[Node]:
        return [_cache(old, new, held, at, faulty) for old, new in zip(pasts, (k, v), strict=True)]

    query = call("minimum", query, last)  # One in a prompt's padding sees what the last one does.
    if slides:
        q = refused_below(q, before, window, "a sliding cache must have room for its window")
        rows, gone = call("arange", count=before + length), evicted(starts)
        seen = _in_window(window, _subtract(_subtract(query, gone), rows))
        kept = _add(spread(call("arange", count=before), 2, 4), _subtract(evicted(lengths), gone))
        keys, values = caches(spread(rows, 2, 4))
        return [grouped_attention(op, q, keys, values, seen, None), *caches(kept)]
    key = counted(op, call("maximum", total, integer(before)))
    k, v = caches(spread(key, 2, 4))
    seen, bias = _in_window(window, _subtract(query, key)), op.optional(10)
    if bias and ranked(bias, 4, "attention_bias")[3] != shape_of(k)[2]:
        bias = call("gather", bias, _where(_less(key, total), key, integer(0)), axis=3)
    return [grouped_attention(op, q, k, v, seen, bias), k, v]


def _evicted(total: Node, capacity: Dim, window: int) -> Node:
    """How many of so many tokens have left a sliding cache. It frees all spare rows at once."""
    step = call("maximum", integer(capacity - window + 1), integer(1))
    over = call("maximum", _subtract(total, integer(capacity)), integer(0))
    return call("multiply", call("divide", _add(over, _subtract(step, integer(1))), step), step)


def _normed(op: OnnxNode, *sides: Node) -> list[Node]:
    """Each head of the queries and of the keys, after its RMS norm if there is one."""
    shared = op.attr("qk_norm_epsilon", 1e-6)
    epsilons = [op.attr(f"{side}_norm_epsilon", shared) for side in "qk"]
    if not (op.optional(14) or op.optional(15)):
        return list(sides)
    return [
        rms_norm(x, expected(op[n], shape_of(x)[3:]), 3, epsilon)
        for x, n, epsilon in zip(sides, (14, 15), epsilons, strict=True)
    ]


def _after_whole_cache(
    op: OnnxNode, q: Node, k: Node, v: Node, before: Dim, window: int
) -> list[Node]:
    """The cache holds just the earlier tokens, so their positions follow from its shape."""
    batch, shared, length, size = shape_of(k)
    query = _add(call("arange", count=length), integer(before))
    q, k = with_rotary(op, op.optional(9) or spread(query, 1, 2), q, k)
    k, v = (
        call("concat", expected(past, (batch, shared, before, size)), new, axis=2)
        for past, new in ((op[3], k), (op[4], v))
    )
    seen = _in_window(window, _subtract(spread(query, 2, 4), call("arange", count=before + length)))
    return [grouped_attention(op, q, k, v, seen, op.optional(10)), k, v]


def with_rotary(op: OnnxNode, places: Node, *sides: Node, caches: int = 7) -> list[Node]:
    """`caches` is the position of the cosines among the inputs, which the sines follow."""
    interleaved = flag(op, "rotary_interleaved")
    if not flag(op, "do_rotary"):
        return list(sides)
    cos, sin = _angles(places, op[caches], op[caches + 1])
    return [rotated(x, cos, expected(sin, shape_of(cos)), interleaved) for x in sides]


def _in_window(window: int, distance: Node) -> Node:
    """Whether a query sees a key that lies so far before it."""
    seen = call("less_equal", integer(0), distance)
    return call("logical_and", seen, _less(distance, integer(window))) if window > 0 else seen


def grouped_attention(
    op: OnnxNode, q: Node, k: Node, v: Node, seen: Node, bias: Node | None
) -> Node:
    heads, (_, shared, total, _) = shape_of(q)[1], shape_of(k)
    grouped = partial(by_group, heads=heads, shared=shared)
    scores = soft_capped(op, _scores(op, grouped(q), grouped(k)))
    scores = _where(grouped(seen), plus(scores, bias and grouped(bias)), op.like(-np.inf))
    if (op.attr("smooth_softmax") == 1) | bool(op.optional(11)):
        sink = grouped(spread(expected(op[11], [heads]), 1, 4)) if op.optional(11) else op.like(0)
        sink = call("broadcast_to", sink, shape=(*shape_of(scores)[:-1], 1))
        weights = call("softmax", call("concat", scores, sink, axis=-1))
        weights = call("slice", weights, axis=-1, stop=total)
    else:
        weights = call("softmax", scores)
    y = call("matmul", weights, grouped(v))
    return merge_heads(call("reshape", y, shape=shape_of(q)))
