"""Operators that reshape, cut, join and pick."""

from collections.abc import Sequence
from itertools import accumulate, pairwise, zip_longest
from math import prod

import numpy as np

from tunewell.compiler.errors import Error
from tunewell.compiler.frontend.knowledge import Entry
from tunewell.compiler.frontend.onnx_node import CONVERTERS, OnnxNode, converts, from_front
from tunewell.compiler.graph.nodes import Constant, Node
from tunewell.compiler.graph.passes.matching import shape_of
from tunewell.compiler.graph.requirements import collecting
from tunewell.compiler.ops import call
from tunewell.compiler.ops.checks import broadcast, least, most
from tunewell.compiler.ops.indexing import replaced
from tunewell.compiler.tir.facts import Facts
from tunewell.compiler.tir.index import Dim, ceil_div, index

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


def _sizes(op: OnnxNode, position: int, name: str) -> list[Entry]:
    if (values := op.sizes(position, name)) is None:
        raise Error(f"its input {name!r} is missing; export the model again")
    return values


def _all_known(entries: Sequence[Entry]) -> list[Dim] | None:
    known = [entry for entry in entries if entry is not None]
    return known if len(known) == len(entries) else None


def _distinct(axes: list[int], rank: int) -> list[int]:
    counted = [from_front(axis, rank) for axis in axes]
    if len(set(counted)) != len(counted):
        raise Error(f"the axes {axes} name one twice")
    return counted


@converts("Reshape")
def _reshape(op: OnnxNode) -> Node:
    shape, copy_zeros = _sizes(op, 1, "shape"), not op.attr("allowzero")
    if copy_zeros:
        if 0 in shape[len(op.shape) :]:
            raise Error(f"a 0 in {shape} copies a dimension that {list(op.shape)} lacks")
        shape = [op.shape[axis] if size == 0 else size for axis, size in enumerate(shape)]
    if None not in shape:
        return call("reshape", op[0], shape=shape)
    known = [None if size == -1 else size for size in shape]
    return op.with_shape("dynamic_reshape", known, op[0], op.vector(1), copy_zeros=copy_zeros)


@converts("Flatten")
def _flatten(op: OnnxNode) -> Node:
    axis, rank = op.attr("axis"), len(op.shape)
    axis = axis if axis == rank else from_front(axis, rank)
    return call("reshape", op[0], shape=(prod(op.shape[:axis]), prod(op.shape[axis:])))


@converts("Squeeze")
def _squeeze(op: OnnxNode) -> Node:
    ones = [axis for axis, size in enumerate(op.shape) if size == 1]
    given = op.ints(1, "axes")
    unset = [axis for axis, size in enumerate(op.shape) if not isinstance(size, int)]
    if given is None and unset:
        raise Error(f"the rank of its result depends on {list(op.shape)}; export it with axes")
    axes = ones if given is None else _distinct(given, len(op.shape))
    if not {*ones, *unset}.issuperset(axes):
        raise Error(f"the axes {axes} of {list(op.shape)} do not all have size 1")
    x = call("expect_shape", op[0], shape=[1 if d in axes else n for d, n in enumerate(op.shape)])
    kept = [size for d, size in enumerate(op.shape) if d not in axes]
    return call("reshape", op[0] if x.type == op[0].type else x, shape=kept)


@converts("Unsqueeze")
def _unsqueeze(op: OnnxNode) -> Node:
    axes, shape = _list(op, 1, "axes"), list(op.shape)
    for axis in sorted(_distinct(axes, len(shape) + len(axes))):
        shape.insert(axis, 1)
    return call("reshape", op[0], shape=shape)


@converts("Expand")
def _expand(op: OnnxNode) -> Node:
    wanted = _sizes(op, 1, "shape")
    if (sizes := _all_known(wanted)) is None:
        pairs = list(zip_longest(op.shape[::-1], wanted[::-1], fillvalue=1))[::-1]
        known = [own if size == 1 else size if own == 1 else None for own, size in pairs]
        return op.with_shape("dynamic_expand", known, op[0], op.vector(1))
    with collecting() as doubts:
        shape = broadcast(op.shape, sizes)
    return (
        call("expand", op[0], shape=sizes) if doubts else call("broadcast_to", op[0], shape=shape)
    )


@converts("Tile")
def _tile(op: OnnxNode) -> Node:
    x, repeats = op[0], _sizes(op, 1, "repeats")
    if len(repeats) != len(op.shape):
        raise Error(f"it needs {len(op.shape)} repeats, not {repeats}")
    if (counts := _all_known(repeats)) is None:
        known = [None if n is None else n * size for n, size in zip(repeats, op.shape, strict=True)]
        return op.with_shape("dynamic_tile", known, x, op.vector(1))
    for axis, count in enumerate(counts):
        if count != 1:
            shape = shape_of(x)
            x = call("reshape", x, shape=replaced(shape, axis, 1, shape[axis]))
            x = call("broadcast_to", x, shape=replaced(shape, axis, count, shape[axis]))
            x = call("reshape", x, shape=replaced(shape, axis, count * shape[axis]))
    return x


@converts("Slice")
def _slice(op: OnnxNode) -> Node:
    x, starts, ends = op[0], _sizes(op, 1, "starts"), _sizes(op, 2, "ends")
    axes = op.sizes(3, "axes") or list(range(len(starts)))
    steps = op.sizes(4, "steps") or [1] * len(starts)
    if not len(starts) == len(ends) == len(axes) == len(steps):
        raise Error("its starts, ends, axes and steps must have one length")
    named = _distinct([axis for axis in axes if isinstance(axis, int)], len(op.shape))
    signed = all(
        end is not None and Facts().decide(index(end)) is not None for end in starts + ends
    )
    if not (signed and all(isinstance(entry, int) for entry in (*axes, *steps))):
        lists = [
            op.vector(n) if op.optional(n) else Constant(np.array(default, "int64"))
            for n, default in ((1, starts), (2, ends), (4, steps), (3, axes))
        ]
        known = [
            None if d in named or len(named) < len(axes) else n for d, n in enumerate(op.shape)
        ]
        return op.with_shape("dynamic_slice", known, x, *lists)
    for axis, start, end, step in zip(named, _all_known(starts) or (), ends, steps, strict=True):
        # Going backwards from before the first element, ONNX takes that one, and Python none.
        if isinstance(step, int) and step < 0 and not Facts().holds(start):
            start = most(start + op.shape[axis], 0)
        x = call("slice", x, axis=axis, start=start, stop=end, step=step)
    return x


@converts("Split")
def _split(op: OnnxNode) -> list[Node]:
    axis = from_front(op.attr("axis"), len(op.shape))
    size, count = op.shape[axis], op.attr("num_outputs", op.output_count)
    if (sizes := _all_known(op.sizes(1, "split") or [])) is None:
        raise Error("its input 'split' is only known at run time; export it as a constant")
    if not sizes and count == op.output_count:
        each = ceil_div(size, count)
        sizes = [each] * (count - 1) + [size - each * (count - 1) if op.version >= 18 else each]
    total = index(sum(sizes))
    faults = (total - size - 1, size - total - 1, *(-index(part) - 1 for part in sizes))
    if len(sizes) != op.output_count or any(map(Facts().holds, faults)):
        raise Error(f"a size of {size} does not split into {op.output_count} parts as {sizes}")
    x = op[0]
    for wanted in sum(most(part, 0) for part in sizes), total:  # Both hold if none is negative.
        x = call("expect_shape", x, shape=replaced(op.shape, axis, wanted))
    ends = pairwise(accumulate(sizes, initial=0))
    return [call("slice", x, axis=axis, start=most(a, 0), stop=most(b, 0)) for a, b in ends]


@converts("Pad")
def _pad(op: OnnxNode) -> Node:
    rank, given = len(op.shape), op.ints(3, "axes")
    if (amounts := _all_known(_sizes(op, 1, "pads"))) is None:
        raise Error("its input 'pads' is only known at run time; export it as a constant")
    axes = range(rank) if given is None else _distinct(given, rank)
    if len(amounts) != 2 * len(axes):
        raise Error(f"it needs {2 * len(axes)} pads, not {amounts}")
    sides = dict(zip(axes, zip(amounts, amounts[len(axes) :], strict=False), strict=True))
    mode, value = op.attr("mode"), op.attr("value", op.number(2, "constant_value"))

    def grown(x: Node) -> Node:
        pads = [[most(amount, 0) for amount in sides.get(axis, (0, 0))] for axis in range(rank)]
        return call("pad", x, pads=pads, mode=mode, value=0 if value is None else value)

    def cropped(x: Node) -> Node:
        for axis, (before, after) in sides.items():
            start, stop = most(-before, 0), shape_of(x)[axis] + least(after, 0)
            if Facts().holds(start - stop - 1):
                raise Error(f"the pads {amounts} remove more than {list(op.shape)} holds")
            end = None if stop == shape_of(x)[axis] else most(stop, 0)
            x = call("slice", x, axis=axis, start=start, stop=end)
            x = call("expect_shape", x, shape=replaced(shape_of(x), axis, stop - start))
        return x

    # A negative pad may eat into a constant border, while the other modes repeat what is left.
    return cropped(grown(op[0])) if mode == "constant" else grown(cropped(op[0]))


@converts("Trilu")
def _trilu(op: OnnxNode) -> Node:
    if len(op.shape) < 2:
        raise Error("its input needs at least two dimensions")
    rows, columns = (call("arange", count=size) for size in op.shape[-2:])
    diagonal = call("subtract", columns, call("reshape", rows, shape=(op.shape[-2], 1)))
    k = call("reshape", op.optional(1) or Constant(np.zeros((), "int64")), shape=())
    kept = call("less_equal", *((k, diagonal) if op.attr("upper") else (diagonal, k)))
    return call("where", kept, op[0], op.like(0))
