"""Operators that pick out elements: how many, only a run may tell."""

import numpy as np

from tunewell.compiler.errors import Error
from tunewell.compiler.frontend.building import integer
from tunewell.compiler.frontend.onnx_node import OnnxNode, converts, from_front
from tunewell.compiler.graph.matching import shape_of, tensor_type
from tunewell.compiler.graph.nodes import Node, Projection
from tunewell.compiler.ops import call
from tunewell.compiler.ops.checks import least
from tunewell.compiler.ops.indexing import replaced
from tunewell.compiler.tir.index import MAX_DIMENSION, volume

_WORTH_SORTING = 2  # A TopK of more than one in so many sorts its whole axis.


def _flat(node: Node) -> Node:
    return call("reshape", node, shape=(volume(shape_of(node)),))


def _along(op: OnnxNode) -> tuple[Node, int]:
    """The first input and its axis. With no axis, it counts as a vector."""
    axis = op.attr("axis")
    return (_flat(op[0]), 0) if axis is None else (op[0], from_front(axis, len(op.shape)))


@converts("TopK")
def _top_k(op: OnnxNode) -> list[Node]:
    op.attr("sorted")  # Sorted is one of the orders that are allowed.
    x, axis = _along(op)
    counts = op.sizes(1, "K") if op.version >= 10 else [op.attr("k")]
    if not counts or len(counts) != 1 or (isinstance(counts[0], int) and counts[0] < 0):
        raise Error("its K must be one number, 0 or more")
    [k], length = counts, op.shape[axis]
    how = {"axis": axis, "descending": bool(op.attr("largest", 1))}
    count = call("reshape", op.vector(1), shape=()) if op.version >= 10 else integer(k or 0)
    if isinstance(k, int) and isinstance(length, int) and _WORTH_SORTING * k > length:
        order = call("argsort", x, **how)
    else:
        order = call(
            "argsort_first", x, count, room=length if k is None else least(k, length), **how
        )
    given = op.vector(1) if k is None else integer(0)
    indices = op.with_shape("take_first", replaced(op.shape, axis, k), order, given, axis=axis)
    return [call("gather_elements", x, indices, axis=axis), indices]


@converts("NonZero")
def _nonzero(op: OnnxNode) -> Node:
    return call("unravel", op.with_shape("nonzero", [None], _flat(op[0])), sizes=op.shape)


@converts("Compress")
def _compress(op: OnnxNode) -> Node:
    x, axis = _along(op)
    if len(shape_of(op[1])) != 1:
        raise Error("its condition must have one dimension")
    condition = op[1]
    if shape_of(condition)[0] != (size := shape_of(x)[axis]):
        condition = call("slice", condition, axis=0, stop=size)
    return call("gather", x, op.with_shape("nonzero", [None], condition), axis=axis)


@converts("Unique")
def _unique(op: OnnxNode) -> list[Node]:
    x, axis = _along(op)
    shape = shape_of(x)
    rows = call("transpose", x, order=(axis, *replaced(range(len(shape)), axis)))
    rows = call("reshape", rows, shape=(shape[axis], volume(replaced(shape, axis))))
    groups = call("unique", rows, by_value=bool(op.attr("sorted")))
    table, inverse, count = (Projection(groups, n) for n in range(3))
    cut = op.with_shape("take_first", [2, None], table, count, axis=1)
    firsts, counts = (_flat(call("slice", cut, axis=0, start=n, stop=n + 1)) for n in range(2))
    return [call("gather", x, firsts, axis=axis), firsts, inverse, counts]


@converts("NonMaxSuppression")
def _non_max_suppression(op: OnnxNode) -> Node:
    limit, overlap = op.optional(2) or integer(0), op.optional(3) or op.like(0)
    numbers = [call("reshape", n, shape=()) for n in (limit, overlap, op.optional(4)) if n]
    known = op.knowledge.value(numbers[0]) if tensor_type(limit).dtype == "int64" else None
    most = MAX_DIMENSION if known is None else int(np.clip(known, 0, MAX_DIMENSION))
    centred = bool(op.attr("center_point_box"))
    kept = call("non_max_suppression", op[0], op[1], *numbers, most=most, centred=centred)
    return op.with_shape("take_first", [None, 3], Projection(kept, 0), Projection(kept, 1), axis=0)
