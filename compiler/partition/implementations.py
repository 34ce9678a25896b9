"""The implementations of a kernel: other functions of the same arguments with the same result."""

from collections.abc import Callable, Iterable, Iterator, Sequence
from dataclasses import dataclass

from tunewell.compiler.dtypes import Array
from tunewell.compiler.graph.dataflow import kind_of
from tunewell.compiler.graph.matching import is_call, shape_of, tensor_type
from tunewell.compiler.graph.nodes import Call, Constant, Function, Node, Var, post_order, rewrite
from tunewell.compiler.graph.registry import Kind
from tunewell.compiler.ops import call, winograd
from tunewell.compiler.ops.checks import Shape
from tunewell.compiler.ops.window import CHANNELS_LAST, GROUPED_CONV, split_weights
from tunewell.compiler.ops.winograd import INTEGER_POINTS, POINTS, WINOGRAD_CONV, WINOGRAD_WEIGHTS
from tunewell.compiler.partition.accuracy import accurate_winograd_tiles, exact_winograd_tiles
from tunewell.compiler.tir.index import size_of, volume

WINOGRAD = "Winograd"
_WINOGRAD_TYPES = ["float32", "float32"], ["uint8", "int8"]


@dataclass(frozen=True, slots=True)
class Implementation:
    """One with a fast algorithm that rounds has the `weights` that a direct sum would take."""

    name: str
    function: Function
    weights: Constant | None = None


def implementations(
    kernel: Function, args: Sequence[Node], direct_only: bool = False
) -> Iterator[Implementation]:
    """The ways to compute a kernel that has at most one anchor. The plainest comes first."""
    if not (anchor := _anchor(kernel)):
        yield Implementation("direct", kernel)
        return
    yield (
        _as_matmul(kernel, anchor)
        or _as_groups(kernel, anchor)
        or Implementation(_plain_name(anchor), kernel)
    )
    if tensor_type(anchor).dtype == "int32":
        yield from fast_implementations(kernel, args, exact_winograd_tiles)
    elif not direct_only:
        yield from fast_implementations(kernel, args, accurate_winograd_tiles)


def fast_implementations(
    kernel: Function, args: Sequence[Node], tiles: Callable[[Array], Iterable[int]] | None
) -> Iterator[Implementation]:
    """Those with Winograd's algorithm, for the tiles that the weights are given, or for all."""
    if (anchor := _anchor(kernel)) and _suits_winograd(anchor):
        weights = dict[Node, Node](zip(kernel.params, args, strict=True)).get(anchor.args[1])
        if isinstance(weights, Constant):
            every = POINTS if weights.type.dtype == "float32" else INTEGER_POINTS
            for tile in tiles(weights.data) if tiles else every:
                yield from _as_winograd(kernel, anchor, tile, weights)


def _anchor(kernel: Function) -> Call | None:
    """Its convolution or matmul, unless that is empty."""
    anchor = next((n for n in post_order([kernel.body]) if is_call(n, "conv", "matmul")), None)
    if isinstance(anchor, Call) and all(volume(shape_of(n)) for n in (anchor, *anchor.args)):
        return anchor
    return None


def is_pointwise(anchor: Call) -> bool:
    """Whether this is a 1x1 convolution that reads every position once."""
    return (
        _has_one_tap(anchor)
        and _groups(anchor) == 1
        and not (any(map(any, anchor.attrs["pads"])) or anchor.attrs["spare"])
    )


def is_depthwise(anchor: Call) -> bool:
    return 1 < _groups(anchor) == shape_of(anchor)[-1] == shape_of(anchor.args[0])[-1]


def _groups(node: Node) -> int:
    """0 for anything but a channels-last convolution."""
    return (
        int(node.attrs["groups"])
        if is_call(node, "conv") and node.attrs["layout"] == CHANNELS_LAST
        else 0
    )


def _has_one_tap(anchor: Call) -> bool:
    """Whether this is a convolution with a window of one that moves one step at a time."""
    return (
        _groups(anchor) > 0
        and set(shape_of(anchor.args[1])[:-2]) == {1}
        and {*anchor.attrs["strides"], *anchor.attrs["dilations"]} <= {1}
    )


def _plain_name(anchor: Call) -> str:
    return "depthwise" if is_depthwise(anchor) else "direct"


def _as_matmul(kernel: Function, anchor: Call) -> Implementation | None:
    """All positions as the rows of one matrix, so that a register tile may span image rows."""
    x, w, *_ = anchor.args
    *space, columns = shape_of(anchor)
    stacked = is_call(anchor, "matmul") and len(shape_of(w)) == 2 and volume(space) != space[-1]
    if not (isinstance(x, Var) and isinstance(w, Var) and (stacked or is_pointwise(anchor))):
        return None

    def operand(shape: Shape) -> Shape | None:
        rows = volume(shape[:-1])
        return (rows, shape[-1]) if rows in (1, volume(space)) else None

    product = call(
        "matmul",
        _viewed(x, (volume(space), shape_of(x)[-1])),
        _viewed(w, (shape_of(x)[-1], columns)),
    )
    return _reshaped("matmul", kernel, anchor, product, operand)


def _as_groups(kernel: Function, anchor: Call) -> Implementation | None:
    """The group as an axis of its own, so that a vector never spans two groups' inputs."""
    groups = _groups(anchor)
    if groups < 2 or is_depthwise(anchor) or not tensor_type(anchor.args[1]).is_fixed:
        return None

    def operand(shape: Shape) -> Shape:
        return (*shape[:-1], *((groups, shape[-1] // groups) if shape[-1] != 1 else (1, 1)))

    attrs = {name: anchor.attrs[name] for name in ("strides", "dilations", "pads")}
    sides = (_viewed(arg, operand(shape_of(arg))) for arg in anchor.args[:2])
    conv = Call(GROUPED_CONV, (*sides, *anchor.args[2:]), attrs)
    return _reshaped("grouped", kernel, anchor, conv, operand)


def _reshaped(
    name: str,
    kernel: Function,
    anchor: Call,
    new_anchor: Node,
    operand: Callable[[Shape], Shape | None],
) -> Implementation | None:
    """The kernel around an anchor of another shape, with its epilogue's operands to match."""
    new: dict[Node, Node] = {anchor: new_anchor}
    for node in post_order([kernel.body]):
        if isinstance(node, Call) and kind_of(node) < Kind.OPAQUE and new.keys() & node.args:
            args = []
            for arg in node.args:
                if arg in new or not shape_of(arg):
                    args.append(new.get(arg, arg))
                elif shape := operand(shape_of(arg)):
                    args.append(_viewed(arg, shape))
                else:
                    return None
            if "shape" in node.attrs or node.requirements:
                return None
            new[node] = Call(node.callee, tuple(args), node.attrs, node.origin)
    *_, last = new
    result = _viewed(new[last], shape_of(anchor))
    return Implementation(name, rewrite(kernel, lambda node: result if node is last else node))


def _viewed(node: Node, shape: Shape) -> Node:
    return node if shape == shape_of(node) else call("reshape", node, shape=shape)


def _suits_winograd(anchor: Call) -> bool:
    shape = tuple(map(size_of, shape_of(anchor.args[1])))
    return (
        _groups(anchor) > 0
        and winograd.suits(*split_weights(shape, CHANNELS_LAST), anchor.attrs)
        and not anchor.attrs["spare"]
        and [tensor_type(side).dtype for side in anchor.args[:2]] in _WINOGRAD_TYPES
    )


def _as_winograd(
    kernel: Function, anchor: Call, tile: int, taps: Constant
) -> Iterator[Implementation]:
    x, w, *border = anchor.args
    attrs = {"tile": tile, "pads": anchor.attrs["pads"] or ((0, 0), (0, 0))}
    folded = Call(WINOGRAD_WEIGHTS, (w,), {"tile": tile})
    rounds = taps.type.dtype == "float32"
    for suffix, weights in (("", folded), (", weights transformed in the kernel", w))[: 1 + rounds]:
        function = _replaced(kernel, Call(WINOGRAD_CONV, (x, weights, *border), attrs))
        yield Implementation(f"{WINOGRAD} F({tile},3){suffix}", function, taps if rounds else None)


def _replaced(kernel: Function, conv: Call) -> Function:
    return rewrite(kernel, lambda node: conv if is_call(node, "conv") else node)
