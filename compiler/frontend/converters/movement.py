"""Operators that reshape, cut, join and pick."""

from itertools import accumulate, pairwise
from math import prod

import numpy as np

from tunewell.compiler.errors import Error
from tunewell.compiler.frontend.converters.constants import arange
from tunewell.compiler.frontend.onnx_node import CONVERTERS, OnnxNode, converts, from_front
from tunewell.compiler.graph.nodes import Constant, Node
from tunewell.compiler.graph.passes.matching import shape_of
from tunewell.compiler.ops import call
from tunewell.compiler.ops.checks import broadcast
from tunewell.compiler.ops.indexing import replaced

CONVERTERS |= {
    "Concat": lambda op: call("concat", *op.args, axis=op.attr("axis")),
    "Gather": lambda op: call("gather", *op.args, axis=op.attr("axis")),
    "GatherElements": lambda op: call("gather_elements", *op.args, axis=op.attr("axis")),
    "GatherND": lambda op: call("gather_nd", *op.args, batch=op.attr("batch_dims", 0)),
    "Transpose": lambda op: call(
        "transpose", op[0], order=op.attr("perm", range(len(op.shape))[::-1])
    ),
}


def _list(op: OnnxNode, position: int, name: str) -> list[int]:
    if (values := op.ints(position, name)) is None:
        raise Error(f"its input {name!r} is missing; export the model again")
    return values


def _distinct(axes: list[int], rank: int) -> list[int]:
    counted = [from_front(axis, rank) for axis in axes]
    if len(set(counted)) != len(counted):
        raise Error(f"the axes {axes} name one twice")
    return counted


@converts("Reshape")
def _reshape(op: OnnxNode) -> Node:
    shape = _list(op, 1, "shape")
    if not op.attr("allowzero"):
        if 0 in shape[len(op.shape) :]:
            raise Error(f"a 0 in {shape} copies a dimension that {list(op.shape)} lacks")
        shape = [size or op.shape[axis] for axis, size in enumerate(shape)]
    return call("reshape", op[0], shape=shape)


@converts("Flatten")
def _flatten(op: OnnxNode) -> Node:
    axis, rank = op.attr("axis"), len(op.shape)
    axis = axis if axis == rank else from_front(axis, rank)
    return call("reshape", op[0], shape=(prod(op.shape[:axis]), prod(op.shape[axis:])))


@converts("Squeeze")
def _squeeze(op: OnnxNode) -> Node:
    ones = [axis for axis, size in enumerate(op.shape) if size == 1]
    given = op.ints(1, "axes")
    axes = ones if given is None else _distinct(given, len(op.shape))
    if not set(ones).issuperset(axes):
        raise Error(f"the axes {axes} of {list(op.shape)} do not all have size 1")
    return call("reshape", op[0], shape=[size for d, size in enumerate(op.shape) if d not in axes])


@converts("Unsqueeze")
def _unsqueeze(op: OnnxNode) -> Node:
    axes, shape = _list(op, 1, "axes"), list(op.shape)
    for axis in sorted(_distinct(axes, len(shape) + len(axes))):
        shape.insert(axis, 1)
    return call("reshape", op[0], shape=shape)


@converts("Expand")
def _expand(op: OnnxNode) -> Node:
    return call("broadcast_to", op[0], shape=broadcast(op.shape, _list(op, 1, "shape")))


@converts("Tile")
def _tile(op: OnnxNode) -> Node:
    x, repeats = op[0], _list(op, 1, "repeats")
    if len(repeats) != len(op.shape):
        raise Error(f"it needs {len(op.shape)} repeats, not {repeats}")
    for axis, count in enumerate(repeats):
        if count != 1:
            shape = shape_of(x)
            x = call("reshape", x, shape=replaced(shape, axis, 1, shape[axis]))
            x = call("broadcast_to", x, shape=replaced(shape, axis, count, shape[axis]))
            x = call("reshape", x, shape=replaced(shape, axis, count * shape[axis]))
    return x


@converts("Slice")
def _slice(op: OnnxNode) -> Node:
    x, starts, ends = op[0], _list(op, 1, "starts"), _list(op, 2, "ends")
    axes = _distinct(op.ints(3, "axes") or list(range(len(starts))), len(op.shape))
    steps = op.ints(4, "steps") or [1] * len(starts)
    if not len(starts) == len(ends) == len(axes) == len(steps):
        raise Error("its starts, ends, axes and steps must have one length")
    for axis, start, end, step in zip(axes, starts, ends, steps, strict=True):
        # Going backwards from before the first element, ONNX takes that one, and Python none.
        x = call("slice", x, axis=axis, start=max(start, -op.shape[axis]), stop=end, step=step)
    return x


@converts("Split")
def _split(op: OnnxNode) -> list[Node]:
    axis = from_front(op.attr("axis"), len(op.shape))
    size, count, sizes = (
        op.shape[axis],
        op.attr("num_outputs", op.output_count),
        op.ints(1, "split"),
    )
    if not sizes and count == op.output_count:
        each = -(-size // count)
        sizes = [each] * (count - 1) + [size - each * (count - 1) if op.version >= 18 else each]
    if not sizes or len(sizes) != op.output_count or sum(sizes) != size or min(sizes) < 0:
        raise Error(f"a size of {size} does not split into {op.output_count} parts as {sizes}")
    ends = pairwise(accumulate(sizes, initial=0))
    return [call("slice", op[0], axis=axis, start=start, stop=stop) for start, stop in ends]


@converts("Pad")
def _pad(op: OnnxNode) -> Node:
    rank, amounts, given = len(op.shape), _list(op, 1, "pads"), op.ints(3, "axes")
    axes = range(rank) if given is None else _distinct(given, rank)
    if len(amounts) != 2 * len(axes):
        raise Error(f"it needs {2 * len(axes)} pads, not {amounts}")
    sides = dict(zip(axes, zip(amounts, amounts[len(axes) :], strict=False), strict=True))
    mode, value = op.attr("mode"), op.attr("value", op.number(2, "constant_value"))

    def grown(x: Node) -> Node:
        pads = [[max(amount, 0) for amount in sides.get(axis, (0, 0))] for axis in range(rank)]
        return call("pad", x, pads=pads, mode=mode, value=0 if value is None else value)

    def cropped(x: Node) -> Node:
        for axis, (before, after) in sides.items():
            start, stop = max(-before, 0), shape_of(x)[axis] + min(after, 0)
            if start > stop:
                raise Error(f"the pads {amounts} remove more than {list(op.shape)} holds")
            x = call("slice", x, axis=axis, start=start, stop=stop)
        return x

    # A negative pad may eat into a constant border, while the other modes repeat what is left.
    return cropped(grown(op[0])) if mode == "constant" else grown(cropped(op[0]))


@converts("Trilu")
def _trilu(op: OnnxNode) -> Node:
    if len(op.shape) < 2:
        raise Error("its input needs at least two dimensions")
    rows, columns = map(arange, op.shape[-2:])
    diagonal = call("subtract", columns, call("reshape", rows, shape=(op.shape[-2], 1)))
    k = call("reshape", op.optional(1) or Constant(np.zeros((), "int64")), shape=())
    kept = call("less_equal", *((k, diagonal) if op.attr("upper") else (diagonal, k)))
    return call("where", kept, op[0], op.like(0))
