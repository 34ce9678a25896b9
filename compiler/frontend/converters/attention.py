"""Attention and rotary embeddings, in the forms that exporters write by hand."""

import math
from collections.abc import Iterator
from functools import partial, reduce

import numpy as np

from tunewell.compiler.errors import Error
from tunewell.compiler.frontend.building import integer, number, transposed
from tunewell.compiler.frontend.converters.norms import stash_type
from tunewell.compiler.frontend.onnx_node import OnnxNode, converts
from tunewell.compiler.graph.matching import shape_of, tensor_type
from tunewell.compiler.graph.nodes import Node
from tunewell.compiler.ops import call
from tunewell.compiler.ops.attention import by_group
from tunewell.compiler.ops.checks import check_broadcasts_to
from tunewell.compiler.tir.index import Dim


def split_heads(x: Node, heads: int) -> Node:
    """`[batch, sequence, heads * size]` to `[batch, heads, sequence, size]`."""
    return call("transpose", _by_head(x, heads), order=(0, 2, 1, 3))


def merge_heads(x: Node) -> Node:
    batch, heads, length, size = shape_of(x)
    merged = call("transpose", x, order=(0, 2, 1, 3))
    return call("reshape", merged, shape=(batch, length, heads * size))


def rotated(x: Node, cos: Node, sin: Node, interleaved: bool) -> Node:
    """Turn as many pairs of the last axis as `cos` has angles. Any elements past those stay."""
    *outer, size = shape_of(x)
    half = shape_of(cos)[-1]
    part = partial(call, "slice", x, axis=-1)
    if interleaved:
        a, b = (part(start=start, stop=2 * half, step=2) for start in (0, 1))
    else:
        a, b = part(stop=half), part(start=half, stop=2 * half)
    for table in cos, sin:
        check_broadcasts_to(shape_of(table), (*outer, half))
    times = partial(call, "multiply")
    pieces = [
        call("subtract", times(a, cos), times(b, sin)),
        call("add", times(a, sin), times(b, cos)),
    ]
    if interleaved:
        pairs = call(
            "concat", *(call("reshape", p, shape=(*outer, half, 1)) for p in pieces), axis=-1
        )
        pieces = [call("reshape", pairs, shape=(*outer, 2 * half))]
    if 2 * half != size:
        pieces.append(part(start=2 * half))
    return call("expect_shape", call("concat", *pieces, axis=-1), shape=shape_of(x))


def soft_capped(op: OnnxNode, scores: Node) -> Node:
    if not (cap := op.attr("softcap")):
        return scores
    return call("multiply", call("tanh", call("divide", scores, op.like(cap))), op.like(cap))


def _by_head(x: Node, heads: int | None) -> Node:
    if len(shape_of(x)) != 3 or not heads or heads < 0:
        raise Error(f"{x.type} does not split into {heads} heads; export the model again")
    batch, length, width = shape_of(x)
    return call("reshape", x, shape=(batch, length, heads, width // heads))


@converts("RotaryEmbedding")
def _rotary_embedding(op: OnnxNode) -> Node:
    heads, heads_first = op.attr("num_heads"), len(op.shape) == 4
    x = op[0] if heads_first else _by_head(op[0], heads)
    turned = op.attr("rotary_embedding_dim") or shape_of(x)[-1]

    def table(cache: Node) -> Node:
        rows = call("gather", cache, op[3]) if op.optional(3) else cache
        if len(shape_of(rows)) != 3:
            raise Error(f"its angles are {rows.type}, not [batch, sequence, angle]")
        batch, length, _ = shape_of(rows)
        rows = call("expect_shape", rows, shape=(batch, length, turned // 2))
        sizes = (batch, 1, length) if heads_first else (batch, length, 1)
        return call("reshape", rows, shape=(*sizes, turned // 2))

    result = rotated(x, table(op[1]), table(op[2]), op.attr("interleaved"))
    return call("reshape", result, shape=op.shape)


@converts("Attention")
def _attention(op: OnnxNode) -> list[Node]:
    counts = op.attr("q_num_heads"), *[op.attr("kv_num_heads")] * 2
    q, k, v = (
        op[n] if len(shape_of(op[n])) == 4 else split_heads(op[n], heads)
        for n, heads in enumerate(counts)
    )
    if bool(op.optional(4)) != bool(op.optional(5)) or (op.optional(4) and op.optional(6)):
        raise Error("past_key goes with past_value, and neither with nonpad_kv_seqlen")
    if op.optional(4):
        k, v = call("concat", op[4], k, axis=2), call("concat", op[5], v, axis=2)
    (batch, heads, length, _), (_, shared, total, _) = shape_of(q), shape_of(k)
    whole = (batch, heads, length, total)

    grouped = partial(by_group, heads=heads, shared=shared)
    if not shared:
        raise Error("its keys have no heads; export the model again")
    stages: list[Node] = [_scores(op, grouped(q), grouped(k))]
    stages.append(soft_capped(op, stages[0]))
    terms, may_hide_all = _bias_terms(op, length, total)
    for term in terms:
        check_broadcasts_to(shape_of(term), whole)
    bias = grouped(reduce(partial(call, "add"), terms)) if terms else None
    stages.append(call("add", stages[1], bias) if bias else stages[1])
    wide = call("cast", stages[2], dtype=stash_type(op, "softmax_precision")[1])
    stages.append(call("cast", call("softmax", wide), dtype=op.dtype))
    y = call("matmul", stages[3], grouped(call("cast", v, dtype=op.dtype)))
    if bias and may_hide_all:
        unseen = call("equal", call("max", bias, axes=[-1], keepdims=True), op.like(-np.inf))
        y, stages[3] = (call("where", unseen, op.like(0), each) for each in (y, stages[3]))
    y = call("reshape", y, shape=(batch, heads, length, shape_of(v)[-1]))
    if not 0 <= (mode := op.attr("qk_matmul_output_mode")) < len(stages):
        raise Error(f"there is no qk_matmul_output_mode {mode}; export the model again")
    shown = call("reshape", stages[mode], shape=whole)
    return [y if len(op.shape) == 4 else merge_heads(y), k, v, shown]


def _scores(op: OnnxNode, q: Node, k: Node) -> Node:
    """Each side takes the scale's root, against overflow. A pass moves moderate ones behind."""
    size = shape_of(q)[-1]
    scale = op.attr("scale", max(size, 1) ** -0.5 if isinstance(size, int) else None)
    left: Node
    right: Node
    if scale is None:
        left = right = call("power", number(size, op.dtype), op.like(-0.25))
    else:
        root = math.sqrt(abs(scale))
        left, right = op.like(math.copysign(root, scale)), op.like(root)
    return call("matmul", call("multiply", q, left), call("multiply", transposed(k), right))


def _bias_terms(op: OnnxNode, length: Dim, total: Dim) -> tuple[list[Node], bool]:
    """What is added to the scores, and whether that might hide every key from a query."""

    def as_bias(mask: Node) -> Node:
        if tensor_type(mask).dtype != "bool":
            return call("cast", mask, dtype=op.dtype)
        return call("where", mask, op.like(0), op.like(-np.inf))

    terms: list[Node] = []
    if mask := op.optional(3):
        *outer, given = shape_of(mask) or (1,)
        term: Node = call("reshape", as_bias(mask), shape=(*outer, given))
        # Opset 23 broadcasts a mask along the keys, and later ones hide the keys past its end.
        is_short = isinstance(given, int) and isinstance(total, int) and 1 < given < total
        if given != total and (op.version > 23 or is_short):
            pads = [*[(0, 0)] * len(outer), (0, total - given)]
            term = call("pad", term, pads=pads, value=-np.inf)
        terms.append(term)
    left, right = op.attr("left_window_size", -1), op.attr("right_window_size", -1)
    if limits := list(_visible(op, length, total, left, 0 if op.attr("is_causal") else right)):
        terms.append(as_bias(reduce(partial(call, "logical_and"), limits)))
    return terms, bool(mask or op.optional(6) or left >= 0)


def _visible(op: OnnxNode, length: Dim, total: Dim, left: int, right: int) -> Iterator[Node]:
    """Conditions on the positions of a query and a key. A negative reach has no bound."""
    key = call("arange", count=total)
    offset = integer(shape_of(op[4])[2] if op.optional(4) else 0)
    if op.optional(6):
        valid = call("reshape", op[6], shape=(*shape_of(op[6]), 1, 1, 1))
        offset = call("subtract", valid, integer(length))
        yield call("less", key, valid)
    query = call("add", call("reshape", call("arange", count=length), shape=(length, 1)), offset)
    for reach, sides in (left, (query, key)), (right, (key, query)):
        if reach >= 0:
            yield call("less_equal", call("subtract", *sides), integer(reach))
