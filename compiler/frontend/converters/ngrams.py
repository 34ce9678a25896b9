"""Counting n-grams of integers, by comparing each one in the pool with each in the input."""

from itertools import pairwise

import numpy as np

from tunewell.compiler.dtypes import Array
from tunewell.compiler.errors import Error
from tunewell.compiler.frontend.building import integer, positions
from tunewell.compiler.frontend.onnx_node import OnnxNode, converts
from tunewell.compiler.graph.matching import shape_of
from tunewell.compiler.graph.nodes import Constant, Node
from tunewell.compiler.ops import call
from tunewell.compiler.ops.checks import check_choice, least
from tunewell.compiler.tir.index import MAX_DIMENSION, volume


def _counts(tokens: Node, grams: Array, skips: int) -> Node:
    """`[gram, row]`, from `[row, token]` and `[gram, member]`."""
    length, (count, members) = shape_of(tokens)[1], grams.shape
    shape = (least(length, min(skips + 1, MAX_DIMENSION)) if members > 1 else 1, length, members)
    skip, first, member = (positions(shape, axis) for axis in range(3))
    at = call("add", first, call("multiply", member, call("add", skip, integer(1))))
    seen = call("gather", tokens, call("minimum", at, integer(length - 1)), axis=1)
    same = call("equal", seen, Constant(grams.reshape(count, 1, 1, 1, members)))
    same = call("cast", call("logical_and", same, call("less", at, integer(length))), dtype="int32")
    return call("cast", call("sum", call("min", same, axes=[4]), axes=[2, 3]), dtype="float32")


@converts("TfIdfVectorizer")
def _tf_idf(op: OnnxNode) -> Node:
    if op.attr("pool_strings") or "int" not in op.dtype or len(op.shape) not in (1, 2):
        raise Error("it takes one or two dimensions of integers; number the tokens first")
    pool, places = (np.array(op.attr(n, []), "int64") for n in ("pool_int64s", "ngram_indexes"))
    runs = [pool[a:b] for a, b in pairwise([*op.attr("ngram_counts"), len(pool)])]
    sizes = [divmod(len(run), n) for n, run in enumerate(runs, 1)]
    skips, mode = op.attr("max_skip_count"), op.attr("mode")
    check_choice("mode", mode, ("TF", "IDF", "TFIDF"))
    fits = not any(rest for _, rest in sizes) and sum(count for count, _ in sizes) == len(places)
    if not (fits and len(places) and min(skips, places.min()) >= 0):
        raise Error("its pool, counts and indexes do not fit together; export the model again")
    rows, width = volume(op.shape[:-1]), int(places.max()) + 1
    tokens = call("reshape", call("cast", op[0], dtype="int64"), shape=(rows, op.shape[-1]))
    total = call("broadcast_to", Constant(np.zeros((), "float32")), shape=(width, rows))
    wanted = range(op.attr("min_gram_length"), op.attr("max_gram_length") + 1)
    ends = np.cumsum([count for count, _ in sizes])
    for n, (run, own) in enumerate(zip(runs, np.split(places, ends[:-1]), strict=True), 1):
        if n in wanted and len(run):
            counts = _counts(tokens, run.reshape(-1, n), skips)
            total = call("scatter", total, Constant(own), counts, reduction="add")
    total = call("reshape", call("transpose", total, order=(1, 0)), shape=(*op.shape[:-1], width))
    if mode == "IDF":
        total = call("minimum", total, Constant(np.ones((), "float32")))
    weights = np.array(op.attr("weights", []), "float32")
    if mode == "TF" or not weights.size:
        return total
    if not len(weights) == len(places) == width or (weights[places] != weights).any():
        raise Error(
            "the specification orders its weights as the pool, and runtimes as the result; export "
            "it with ngram_indexes in order"
        )
    return call("multiply", total, Constant(weights))
