"""Operators that write updates into a copy of a tensor."""

from collections.abc import Sequence

import numpy as np

from tunewell.compiler.dtypes import FLOATS
from tunewell.compiler.errors import Error
from tunewell.compiler.frontend.building import expected, integer, picked, positions, spread
from tunewell.compiler.frontend.onnx_node import OnnxNode, converts, from_front
from tunewell.compiler.graph.matching import shape_of, tensor_type
from tunewell.compiler.graph.nodes import Constant, Node
from tunewell.compiler.ops import call
from tunewell.compiler.ops.checks import Shape
from tunewell.compiler.ops.indexing import replaced
from tunewell.compiler.tir.index import volume

_ON_BOOLS = {"add": "max", "mul": "min"}


def _scattered(op: OnnxNode, indices: Sequence[Node], places: Shape, updates: Node) -> Node:
    """There is an index for each of the data's first axes, and they broadcast to `places`."""
    outer, inner = op.shape[: len(indices)], op.shape[len(indices) :]
    rows = call("ravel", *indices, sizes=outer) if indices else integer(0)
    rows = call("reshape", call("broadcast_to", rows, shape=places), shape=(volume(places),))
    x = call("reshape", op[0], shape=(volume(outer), volume(inner)))
    if len(shape_of(updates)) != len(places + inner):
        raise Error(f"its updates, {updates.type}, must have the shape {list(places + inner)}")
    updates = expected(updates, places + inner)
    updates = call("reshape", updates, shape=(volume(places), volume(inner)))
    if (reduction := op.attr("reduction", "none")) == "mean":
        return call("reshape", _mean(x, rows, updates), shape=op.shape)
    if op.dtype == "bool":
        reduction = _ON_BOOLS.get(reduction, reduction)
    return call("reshape", call("scatter", x, rows, updates, reduction=reduction), shape=op.shape)


def _mean(x: Node, rows: Node, updates: Node) -> Node:
    """A sum may overflow where the mean does not, so each term is also divided first."""
    if (dtype := tensor_type(x).dtype) == "bool":
        raise Error("bools have no mean; cast them first")
    wide = "float64" if dtype in FLOATS else "uint64" if dtype == "uint64" else "int64"
    x, updates = (call("cast", each, dtype=wide) for each in (x, updates))
    one = Constant(np.ones((), wide))
    own, added = (call("broadcast_to", one, shape=(shape_of(t)[0], 1)) for t in (x, updates))
    counts = call("scatter", own, rows, added, reduction="add")

    def total(name: str) -> Node:
        terms = call(name, updates, call("gather", counts, rows))
        return call("scatter", call(name, x, counts), rows, terms, reduction="add")

    if dtype in FLOATS:
        plain = call("divide", call("scatter", x, rows, updates, reduction="add"), counts)
        finite = call("less", call("abs", plain), Constant(np.array(np.inf)))
        return call("cast", call("where", finite, plain, total("divide")), dtype=dtype)
    rests = total("fmod")
    carried = call("divide", call("subtract", rests, call("mod", rests, counts)), counts)
    return call("cast", call("add", total("divide"), carried), dtype=dtype)


@converts("ScatterND")
def _scatter_nd(op: OnnxNode) -> Node:
    places, depth = shape_of(op[1])[:-1], (shape_of(op[1]) or [None])[-1]
    if not isinstance(depth, int) or depth > len(op.shape):
        raise Error(
            f"the last dimension of its indices, {op[1].type}, must be fixed, and at most the "
            "data's rank; export the model again"
        )
    indices = [picked(op[1], -1, n) for n in range(depth)]
    return _scattered(op, indices, places, op[2])


@converts("Scatter", "ScatterElements")
def _scatter_elements(op: OnnxNode) -> Node:
    axis, places = from_front(op.attr("axis"), len(op.shape)), shape_of(op[1])
    if len(places) != len(op.shape):
        raise Error(f"its indices, {op[1].type}, must have the data's rank; export the model again")
    indices = [positions(places, n) for n in range(len(places))]
    return _scattered(op, replaced(indices, axis, op[1]), places, op[2])


@converts("TensorScatter")
def _tensor_scatter(op: OnnxNode) -> Node:
    axis, mode = from_front(op.attr("axis"), len(op.shape)), op.attr("mode")
    if not axis or mode not in ("linear", "circular") or len(shape_of(op[1])) != len(op.shape):
        raise Error(
            "it needs an axis other than 0, the mode linear or circular, and an update of the "
            "cache's rank; export the model again"
        )
    places = (*op.shape[:axis], shape_of(op[1])[axis])
    *outer, at = (positions(places, n) for n in range(axis + 1))
    if op.optional(2):
        at = call("add", at, spread(expected(op[2], op.shape[:1]), 0, axis + 1))
    if mode == "circular":
        at = call("mod", at, integer(op.shape[axis]))
    return _scattered(op, [*outer, at], places, op[1])
