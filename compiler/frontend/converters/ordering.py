"""Operators in which an element's position along an axis decides its value."""

from dataclasses import replace
from functools import partial

from tunewell.compiler.dtypes import computed_as
from tunewell.compiler.errors import Error
from tunewell.compiler.frontend.building import (
    OUT_OF_RANGE,
    expected,
    integer,
    picked,
    positions,
    shaped_like,
    spread,
)
from tunewell.compiler.frontend.files import element_type
from tunewell.compiler.frontend.onnx_node import CONVERTERS, OnnxNode, converts, from_front
from tunewell.compiler.graph.nodes import Node
from tunewell.compiler.ops import call


def _running(name: str, op: OnnxNode) -> Node:
    axis = from_front(op.number(1, "axis"), len(op.shape))
    flags = {flag: bool(op.attr(flag)) for flag in ("exclusive", "reverse")}
    return call(name, op[0], axis=axis, **flags)


CONVERTERS |= {"CumSum": partial(_running, "cumsum"), "CumProd": partial(_running, "cumprod")}


def counted(op: OnnxNode, count: Node) -> Node:
    """The numbers from 0 up to an int64 scalar, which may be known only at run time."""
    count = op.knowledge.settled(count)
    [size] = replace(op, inputs=[op[0], count]).sizes(1, "count") or [None]
    if size is None:
        return op.with_shape("dynamic_range", [None], integer(0), count, integer(1))
    return call("arange", count=size)


@converts("OneHot")
def _one_hot(op: OnnxNode) -> Node:
    axis = from_front(op.attr("axis"), len(op.shape) + 1)
    depth = call("reshape", call("cast", op[1], dtype="int64"), shape=())
    shape = (*op.shape[:axis], 1, *op.shape[axis:])
    hot = call("reshape", call("cast", op[0], dtype="int64"), shape=shape)
    if op.version >= 11 and not op.dtype.startswith("uint"):
        hot = call("where", call("less", hot, integer(0)), call("add", hot, depth), hot)
    off, on = (picked(expected(op[2], [2]), 0, n) for n in range(2))
    return call("where", call("equal", hot, spread(counted(op, depth), axis, len(shape))), on, off)


def _diagonals(op: OnnxNode) -> Node:
    """The number of the diagonal that each element of the last two axes lies on."""
    if len(op.shape) < 2:
        raise Error("its input needs at least two dimensions")
    return call("subtract", positions(op.shape[-2:], 1), positions(op.shape[-2:], 0))


@converts("EyeLike")
def _eye_like(op: OnnxNode) -> Node:
    if len(op.shape) != 2:
        raise Error(f"it takes a matrix, not {op[0].type}; export the model again")
    dtype = computed_as(element_type(code)) if (code := op.attr("dtype")) else op.dtype
    ones = call("equal", _diagonals(op), integer(op.attr("k")))
    return call("cast", shaped_like(ones, op[0]), dtype=dtype)


@converts("Trilu")
def _trilu(op: OnnxNode) -> Node:
    diagonal, k = _diagonals(op), call("reshape", op.optional(1) or integer(0), shape=())
    kept = call("less_equal", *((k, diagonal) if op.attr("upper") else (diagonal, k)))
    return call("where", kept, op[0], op.like(0))


@converts("ReverseSequence")
def _reverse_sequence(op: OnnxNode) -> Node:
    batch, time = op.attr("batch_axis"), op.attr("time_axis")
    if {batch, time} != {0, 1} or len(op.shape) < 2:
        raise Error("its batch and time axes must be the input's first two; export the model again")
    lengths = spread(expected(op[1], [op.shape[batch]]), batch, len(op.shape))
    at = positions(op.shape, time)
    mirrored = call("subtract", call("subtract", lengths, integer(1)), at)
    source = call("where", call("less", at, lengths), mirrored, at)
    source = call("where", call("less", lengths, integer(0)), integer(OUT_OF_RANGE), source)
    return call("gather_elements", op[0], call("broadcast_to", source, shape=op.shape), axis=time)
