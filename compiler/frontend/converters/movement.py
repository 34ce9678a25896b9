"""Operators that reshape, cut, join and pick."""

from collections.abc import Sequence
from itertools import accumulate, pairwise, zip_longest
from math import prod

import numpy as np

from tunewell.compiler.errors import Error
from tunewell.compiler.frontend.building import expected, integer
from tunewell.compiler.frontend.knowledge import Element
from tunewell.compiler.frontend.onnx_node import (
    CONVERTERS,
    OnnxNode,
    all_known,
    converts,
    distinct,
    from_front,
)
from tunewell.compiler.graph.matching import is_call, shape_of
from tunewell.compiler.graph.nodes import Constant, Node
from tunewell.compiler.graph.requirements import collecting
from tunewell.compiler.ops import call
from tunewell.compiler.ops.checks import broadcast, least, most
from tunewell.compiler.ops.dynamic import OPEN_ENDS
from tunewell.compiler.ops.indexing import replaced
from tunewell.compiler.tir.facts import Facts
from tunewell.compiler.tir.index import Dim, Index, ceil_div, dim, index, symbols

_OTHER_RANK = (
    "a size that data decides is 1, so Squeeze without axes would give another rank; export the "
    "model with axes"
)

CONVERTERS |= {
    "Concat": lambda op: call("concat", *op.args, axis=op.attr("axis")),
    "Gather": lambda op: call("gather", *op.args, axis=op.attr("axis")),
    "GatherElements": lambda op: call("gather_elements", *op.args, axis=op.attr("axis")),
    "GatherND": lambda op: call("gather_nd", *op.args, batch=op.attr("batch_dims", 0)),
    "Transpose": lambda op: call(
        "transpose", op[0], order=op.attr("perm", range(len(op.shape))[::-1])
    ),
}


@converts("Reshape")
def _reshape(op: OnnxNode) -> Node:
    shape, copy_zeros = op.required_sizes(1, "shape"), not op.attr("allowzero")
    copies = copy_zeros and not all(isinstance(size, int) and size for size in shape)
    if copy_zeros:
        if 0 in shape[len(op.shape) :]:
            raise Error(f"a 0 in {shape} copies a dimension that {list(op.shape)} lacks")
        shape = [op.shape[axis] if size == 0 else size for axis, size in enumerate(shape)]
    x = op[0]
    if is_call(x, "expect_sizes") and x.attrs["reason"] == _OTHER_RANK and not copies:
        x = x.args[0]  # Its rank makes no difference here.
    for size, own in zip_longest(shape, op.shape[: len(shape)], fillvalue=1):
        if isinstance(size, Index) and not (copy_zeros and size == own):
            # A formula is taken as it is, which is right for a 0 only if that copies a 0.
            bound = least(own, 1) if copy_zeros else int(-1 in shape or None in shape)
            x = op.knowledge.assuming(x, size, bound)
    if None not in shape:
        return call("reshape", x, shape=shape)
    known = [None if size == -1 else size for size in shape]
    return op.with_shape("dynamic_reshape", known, x, op.vector(1), copy_zeros=copy_zeros)


@converts("Flatten")
def _flatten(op: OnnxNode) -> Node:
    axis, rank = op.attr("axis"), len(op.shape)
    axis = axis if axis == rank else from_front(axis, rank)
    return call("reshape", op[0], shape=(prod(op.shape[:axis]), prod(op.shape[axis:])))


@converts("Squeeze")
def _squeeze(op: OnnxNode) -> Node:
    ones = [axis for axis, size in enumerate(op.shape) if size == 1]
    given = op.ints(1, "axes") or None  # To ONNX Runtime, an empty list is one that is left out.
    unset = [axis for axis, size in enumerate(op.shape) if not isinstance(size, int)]
    if given is None and unset:
        return _squeeze_beside_found(op)
    axes = ones if given is None else distinct(given, len(op.shape))
    if not {*ones, *unset}.issuperset(axes):
        raise Error(f"the axes {axes} of {list(op.shape)} do not all have size 1")
    x = call("expect_shape", op[0], shape=[1 if d in axes else n for d, n in enumerate(op.shape)])
    kept = [size for d, size in enumerate(op.shape) if d not in axes]
    return call("reshape", op[0] if x.type == op[0].type else x, shape=kept)


def _squeeze_beside_found(op: OnnxNode) -> Node:
    """A size that data decides stays. A run in which it is 1 needs another rank, and fails."""
    kept = [size for size in op.shape if size != 1]
    unset = [size for size in kept if isinstance(size, Index)]
    if not all(any(symbol.token for symbol in symbols([size])) for size in unset):
        raise Error(f"the rank of its result depends on {list(op.shape)}; export it with axes")
    gaps, x = [most(size - 1, 1 - size) for size in unset], call("reshape", op[0], shape=kept)
    return call("expect_sizes", x, sizes=gaps, least=[1] * len(gaps), reason=_OTHER_RANK)


@converts("Unsqueeze")
def _unsqueeze(op: OnnxNode) -> Node:
    if (axes := op.ints(1, "axes")) is None:
        raise Error("its input 'axes' is missing; export the model again")
    shape = list(op.shape)
    for axis in sorted(distinct(axes, len(shape) + len(axes))):
        shape.insert(axis, 1)
    return call("reshape", op[0], shape=shape)


@converts("Expand")
def _expand(op: OnnxNode) -> Node:
    wanted = op.required_sizes(1, "shape")
    if (sizes := all_known(wanted)) is None:
        pairs = list(zip_longest(op.shape[::-1], wanted[::-1], fillvalue=1))[::-1]
        known = [own if size in (1, own) else size if own == 1 else None for own, size in pairs]
        return op.with_shape("dynamic_expand", known, op[0], op.vector(1))
    if op.knowledge.generating and (mask := _with_past_keys(op[0], sizes)):
        return call("expand", mask, shape=sizes)
    with collecting() as doubts:
        shape = broadcast(op.shape, sizes)
    return (
        call("expand", op[0], shape=sizes) if doubts else call("broadcast_to", op[0], shape=shape)
    )


def _with_past_keys(mask: Node, sizes: Sequence[Dim]) -> Node | None:
    """GenAI's builder expands a causal mask of the new tokens alone to all keys, which works only
    for one token or with no past. Each earlier key is seen just as the first new one is."""
    own = shape_of(mask)[-2:]
    if len(sizes) < 2 or own != (sizes[-2],) * 2 or not symbols([past := sizes[-1] - own[0]]):
        return None
    if not (symbols(own) and Facts().holds(past)):
        return None
    columns = call("subtract", call("arange", count=sizes[-1]), integer(past))
    return call("gather", mask, call("maximum", columns, integer(0)), axis=len(shape_of(mask)) - 1)


@converts("Tile")
def _tile(op: OnnxNode) -> Node:
    x, repeats = op[0], op.required_sizes(1, "repeats")
    if len(repeats) != len(op.shape):
        raise Error(f"it needs {len(op.shape)} repeats, not {repeats}")
    if (counts := all_known(repeats)) is None:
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
    x, starts, ends = op[0], op.required_sizes(1, "starts"), op.required_sizes(2, "ends")
    axes = op.sizes(3, "axes") or list(range(len(starts)))
    steps = op.sizes(4, "steps") or [1] * len(starts)
    if not len(starts) == len(ends) == len(axes) == len(steps):
        raise Error("its starts, ends, axes and steps must have one length")
    named = distinct([axis for axis in axes if isinstance(axis, int)], len(op.shape))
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
    for axis, start, end, step in zip(named, all_known(starts) or (), ends, steps, strict=True):
        # Going backwards from before the first element, ONNX takes that one, and Python none.
        if isinstance(step, int) and step < 0 and not Facts().holds(start):
            start = most(start + op.shape[axis], 0)
        end = None if end in OPEN_ENDS and isinstance(step, int) and step < 0 else end
        is_table = op.knowledge.generating and _is_part_of_table(x) and step == 1
        x = call("slice", x, axis=axis, start=start, stop=end, step=step)
        if is_table and end and symbols([end]) and all(map(Facts().holds, (start, end - start))):
            # A table by position, such as GPT-2's mask. A sequence that outgrows it fails its run.
            x = expected(x, replaced(shape_of(x), axis, dim(end - start)))
    return x


def _is_part_of_table(x: Node) -> bool:
    while is_call(x, "slice", "expect_shape", "cast"):
        x = x.args[0]
    return isinstance(x, Constant)


@converts("Split")
def _split(op: OnnxNode) -> list[Node]:
    axis = from_front(op.attr("axis"), len(op.shape))
    size, count = op.shape[axis], op.attr("num_outputs", op.output_count)
    entries = op.sizes(1, "split") or []
    if not entries and count == op.output_count:
        each = ceil_div(size, count)
        entries = [each] * (count - 1)
        entries.append(size - each * (count - 1) if op.version >= 18 else each)
    if len(entries) != op.output_count:
        raise Error(f"a size of {size} does not split into {op.output_count} parts as {entries}")
    return split(op, axis, entries)


def split(op: OnnxNode, axis: int, entries: Sequence[Element]) -> list[Node]:
    """The first input in parts of these sizes. Those that are not known are the second input's."""
    if (sizes := all_known(entries)) is None:
        return _split_at_run_time(op, axis, len(entries))
    size, total = op.shape[axis], index(sum(sizes))
    faults = (total - size - 1, size - total - 1, *(-index(part) - 1 for part in sizes))
    if any(map(Facts().holds, faults)):
        raise Error(f"a size of {size} does not split into {len(sizes)} parts as {sizes}")
    x = op[0]
    for wanted in sum(most(part, 0) for part in sizes), total:  # Both hold if none is negative.
        x = call("expect_shape", x, shape=replaced(op.shape, axis, wanted))
    ends = pairwise(accumulate(sizes, initial=0))
    return [call("slice", x, axis=axis, start=most(a, 0), stop=most(b, 0)) for a, b in ends]


def _split_at_run_time(op: OnnxNode, axis: int, count: int) -> list[Node]:
    sizes, whole = op.vector(1), integer(op.shape[axis])
    stops = call("cumsum", sizes, axis=0)
    starts = call("subtract", stops, sizes)
    inside = call("minimum", call("maximum", sizes, integer(0)), whole)
    fits = call("equal", call("sum", inside, axes=(0,)), whole)
    fits = call("logical_and", fits, call("equal", inside, sizes))
    # A step of 0 fails the run.
    step = call("cast", call("min", fits, axes=(0,), keepdims=True), dtype="int64")
    known, axes = replaced(op.shape, axis, None), Constant(np.array([axis], "int64"))
    ends = (
        [call("slice", each, axis=0, start=n, stop=n + 1) for each in (starts, stops)]
        for n in range(count)
    )
    return [op.with_shape("dynamic_slice", known, op[0], *pair, step, axes) for pair in ends]
