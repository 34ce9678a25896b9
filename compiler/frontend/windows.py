"""The window of a convolution or a pool, from its node's attributes."""

from collections.abc import Sequence
from typing import Any

from tunewell.compiler.errors import Error
from tunewell.compiler.frontend.onnx_node import OnnxNode
from tunewell.compiler.graph.matching import shape_of
from tunewell.compiler.graph.nodes import Node
from tunewell.compiler.ops.checks import Ints, Pads, Shape, check_choice, check_ints, least, most
from tunewell.compiler.ops.window import CHANNELS_FIRST, checked_window
from tunewell.compiler.tir.index import Dim, dim


def _attributes(op: OnnxNode, kernel: Sequence[Dim], count: int) -> tuple[Ints, Ints, Shape, str]:
    """The strides, the dilations, the pads and `auto_pad`."""
    strides, dilations = (tuple(op.attr(name) or [1] * count) for name in ("strides", "dilations"))
    amounts = tuple(op.attr("pads") or [0] * 2 * count)
    mode = op.attr("auto_pad") or "NOTSET"
    for name, values in ("kernel", tuple(kernel)), ("strides", strides), ("dilations", dilations):
        check_ints(name, values, count, 1)
    check_ints("pads", amounts, 2 * count, 0)
    check_choice("auto_pad", mode, ("NOTSET", "VALID", "SAME_UPPER", "SAME_LOWER"))
    return strides, dilations, amounts if mode == "NOTSET" else (0,) * 2 * count, mode


def sliding_window(op: OnnxNode, kernel: Sequence[Dim]) -> tuple[dict[str, Any], Pads]:
    """A window's attributes, and its pads without what `ceil_mode` adds to them."""
    space = op.shape[2:]
    count = len(space)
    strides, dilations, amounts, mode = _attributes(op, kernel, count)
    ceil_mode = op.attr("ceil_mode")
    stated, pads = [], []
    for axis, (size, stride) in enumerate(zip(space, strides, strict=True)):
        span = (kernel[axis] - 1) * dilations[axis] + 1
        before, after = amounts[axis], amounts[axis + count]
        if mode.startswith("SAME"):
            total = most(dim((size - 1) // stride * stride + span - size), 0)
            before = (total + (mode == "SAME_LOWER")) // 2
            after = total - before
        stated.append((before, after))
        if ceil_mode and not mode.startswith("SAME"):
            # One more window may hang over the end, unless it would start in the padding.
            last = -((span - before - size - after) // stride) * stride
            last = least(last, (before + size - 1) // stride * stride)
            after = most(last + span - before - size, 0)
        pads.append((before, after))
    return {"strides": strides, "dilations": dilations, "pads": pads}, tuple(stated)


def pool_window(op: OnnxNode, kernel: Sequence[Dim]) -> tuple[dict[str, Any], Pads]:
    """As in ONNX Runtime, an axis that is shorter than the window by less than a stride still has
    one place. A fixed one gets pads for that, and a symbolic one makes the pool `partial`."""
    window, stated = sliding_window(op, kernel)
    for axis, (size, stride) in enumerate(zip(op.shape[2:], window["strides"], strict=True)):
        before, after = window["pads"][axis]
        margin = (kernel[axis] - 1) * window["dilations"][axis] + 1 - before - after
        if isinstance(short := dim(margin - size), int):
            window["pads"][axis] = before, after + short * (0 < short < stride)
        elif stride > 1 and isinstance(margin := dim(margin), int) and margin > 1:
            window["partial"] = True
    return window, stated


def kernel_of(op: OnnxNode, weights: Node) -> Shape:
    if not (kernel := shape_of(weights)[2:]):
        raise Error(f"its weights, {weights.type}, need at least three dimensions")
    if tuple(op.attr("kernel_shape", kernel)) != kernel:
        raise Error(f"its kernel_shape does not fit its weights, {weights.type}")
    return kernel


def conv_attributes(op: OnnxNode, weights: Node) -> dict[str, Any]:
    return {"groups": op.attr("group"), **sliding_window(op, kernel_of(op, weights))[0]}


def transposed_window(op: OnnxNode, kernel: Shape) -> tuple[list[Dim], dict[str, Any]]:
    """The result's spatial sizes, and the window. Only its front pads, of either sign, count."""
    count = len(op.shape) - 2
    strides, dilations, amounts, mode = _attributes(op, kernel, count)
    extras, wanted = tuple(op.attr("output_padding") or [0] * count), op.attr("output_shape")
    check_ints("output_padding", extras, count, 0)
    if wanted:  # Some exporters put the batch and the channels in front.
        wanted = tuple(wanted[2:] if len(wanted) == count + 2 else wanted)
        check_ints("output_shape", wanted, count, 0)
    sizes, pads = [], []
    for axis, (size, stride) in enumerate(zip(op.shape[2:], strides, strict=True)):
        whole = (size - 1) * stride + (kernel[axis] - 1) * dilations[axis] + 1 + extras[axis]
        if wanted or mode.startswith("SAME"):
            sizes.append(wanted[axis] if wanted else size * stride)
            total = dim(whole - sizes[-1])
            total = total if mode.startswith("SAME") else most(total, 0)
            before = dim((total + (mode != "SAME_UPPER")) // 2)
        else:
            before = amounts[axis]
            sizes.append(whole - before - amounts[axis + count])
        pads.append((before, 0))
    return sizes, {"strides": strides, "dilations": dilations, "pads": pads}


def places(op: OnnxNode, kernel: Shape, space: Sequence[Dim]) -> tuple[list[Dim], dict[str, Any]]:
    """How many places a window with explicit pads has along each axis, and the window."""
    strides, dilations, amounts, _ = _attributes(op, kernel, len(space))
    pads = tuple(zip(amounts, amounts[len(space) :], strict=False))
    window = checked_window(len(space) + 2, kernel, strides, dilations, pads, CHANNELS_FIRST)
    counts = list(window.result((1, 1, *space), 1)[2:])
    return counts, {"strides": strides, "dilations": dilations, "pads": pads}
