"""The channels-last layout.

Each convolution and pool is wrapped in transposes, to [n, *space, c] and back. The way back is
then put off past every operator that can work in either layout, until it cancels against the next
way in. Conversions remain only at the edges of such a region.
"""

from collections.abc import Sequence
from itertools import accumulate, pairwise
from math import prod
from typing import Any, TypeAlias

from tunewell.compiler.graph.matching import is_call, shape_of, tensor_type
from tunewell.compiler.graph.nodes import Call, Function, Node, rewrite
from tunewell.compiler.graph.registry import Kind, Operator
from tunewell.compiler.graph.types import TupleType
from tunewell.compiler.ops import call
from tunewell.compiler.ops.window import CHANNELS_FIRST, CHANNELS_LAST
from tunewell.compiler.passes.fold import fold

_Order: TypeAlias = Sequence[int]
# A value in another layout, and the order of the transpose that gives the original.
_Moved: TypeAlias = tuple[Node, _Order]
_RESIZES = ("resize_nearest", "resize_rounded", "interpolate", "antialias", "extrapolate")
_ALONG_ONE_AXIS = ("concat", "slice", *_RESIZES)


def put_channels_last(function: Function) -> Function:
    ways_back: set[Node] = set()

    def rule(node: Node) -> Node:
        if (
            not isinstance(node, Call)
            or not isinstance(node.callee, Operator)
            or isinstance(node.type, TupleType)
        ):
            return node
        back = next((arg for arg in node.args if arg in ways_back), None)
        if node.attrs.get("layout") == CHANNELS_FIRST:
            moved: _Moved | None = _convert(node)
        else:
            moved = _put_off(node, node.callee, back) if isinstance(back, Call) else None
        if moved is None:
            # A model may leave channels last by itself, as after a dense layer between two convs.
            if ways_back and is_call(node, "transpose") and _leaves_channels_last(node):
                ways_back.add(node)
            return node
        value, order = moved
        if list(order) == sorted(order):
            return value
        result = call("transpose", value, order=order)
        ways_back.add(result)
        return result

    return rewrite(function, rule)


def _leaves_channels_last(transpose: Call) -> bool:
    rank = len(transpose.attrs["order"])
    return rank > 3 and transpose.attrs["order"] == (0, rank - 1, *range(1, rank - 1))


def _convert(node: Call) -> _Moved:
    space = range(2, len(shape_of(node)))
    orders = (0, *space, 1), (*space, 1, 0)
    args = (*map(_transposed, node.args, orders), *node.args[2:])
    converted = Call(node.callee, args, {**node.attrs, "layout": CHANNELS_LAST})
    return converted, _inverse((0, *space, 1))


def _put_off(node: Call, operator: Operator, back: Call) -> _Moved | None:
    """The node without the transpose `back` before it, if it can be moved behind it."""
    order, attrs = back.attrs["order"], dict(node.attrs)
    after = order
    if is_call(node, "transpose"):
        return back.args[0], [order[axis] for axis in attrs["order"]]
    if is_call(node, "reshape"):
        fixed = tensor_type(node).is_fixed and tensor_type(back).is_fixed
        return _reshape_first(back, tensor_type(node).fixed_shape) if fixed else None
    if len(shape_of(node)) > len(order):
        return None
    if is_call(node, "sum", "mean", "prod", "max", "min", "argmax", "argmin"):
        if "axes" in attrs:
            gone = attrs["axes"] = tuple(sorted(order[axis] for axis in attrs["axes"]))
        else:
            gone = (order[attrs["axis"]],)
        if not attrs["keepdims"]:
            kept = [axis for axis in order if axis not in gone]
            after = [sorted(kept).index(axis) for axis in kept]
    elif is_call(node, "pad", "broadcast_to", "expect_shape"):
        key = "pads" if "pads" in attrs else "shape"
        attrs[key] = _permuted(attrs[key], _inverse(order))
    elif operator.kind > Kind.BROADCAST and not is_call(node, *_ALONG_ONE_AXIS):
        return None
    if "axis" in attrs:
        attrs["axis"] = order[attrs["axis"]]
    args = tuple(_transposed(arg, _inverse(order)) for arg in node.args)
    return Call(operator, args, attrs), after


def _reshape_first(back: Call, shape: Sequence[int]) -> _Moved | None:
    """Swap a transpose and a reshape that merges only axes that are neighbours in both layouts."""
    source = tensor_type(back.args[0]).fixed_shape
    if not prod(shape):
        return None
    wide = [axis for axis in back.attrs["order"] if source[axis] != 1]
    runs = [[axis] for axis in wide[:1]]
    for previous, axis in pairwise(wide):
        if previous < axis and prod(source[previous + 1 : axis]) == 1:
            runs[-1].append(axis)
        else:
            runs.append([axis])
    # Each new axis must lie within one run. It goes where that run starts in memory.
    ends = list(accumulate((prod(source[axis] for axis in run) for run in runs), int.__mul__))
    totals = list(accumulate(shape, int.__mul__))
    if not runs or not set(totals).issuperset(ends):
        return None
    homes = [
        next(run[0] for run, end in zip(runs, ends, strict=True) if total <= end)
        if total > 1
        else -1
        for total in totals
    ]
    in_memory = sorted(range(len(shape)), key=homes.__getitem__)
    return call("reshape", *back.args, shape=_permuted(shape, in_memory)), _inverse(in_memory)


def _transposed(node: Node, order: _Order) -> Node:
    """A transpose of an argument, which may first need leading axes to broadcast along."""
    shape = shape_of(node)
    if not shape:
        return node
    if len(shape) < len(order):
        node = fold(call("reshape", node, shape=(1,) * (len(order) - len(shape)) + shape))
    if is_call(node, "transpose"):
        order = _permuted(node.attrs["order"], order)
        node = node.args[0]
    return node if list(order) == sorted(order) else fold(call("transpose", node, order=order))


def _permuted(items: Sequence[Any], order: _Order) -> tuple[Any, ...]:
    return tuple(items[axis] for axis in order)


def _inverse(order: _Order) -> _Order:
    return sorted(range(len(order)), key=order.__getitem__)
