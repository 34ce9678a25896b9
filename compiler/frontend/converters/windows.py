"""Convolution and pooling."""

from collections.abc import Sequence
from typing import Any

from tunewell.compiler.errors import Error
from tunewell.compiler.frontend.converters.layers import per_channel
from tunewell.compiler.frontend.onnx_node import OnnxNode, converts
from tunewell.compiler.graph.nodes import Node
from tunewell.compiler.graph.passes.matching import shape_of
from tunewell.compiler.ops import call
from tunewell.compiler.ops.checks import Pads, check_choice, check_ints, least, most
from tunewell.compiler.tir.index import Dim, dim


def _window(op: OnnxNode, kernel: Sequence[Dim]) -> tuple[dict[str, Any], Pads]:
    """A window's attributes, and its pads without what `ceil_mode` adds to them."""
    space = op.shape[2:]
    count = len(space)
    strides, dilations = (tuple(op.attr(name) or [1] * count) for name in ("strides", "dilations"))
    amounts = tuple(op.attr("pads") or [0] * 2 * count)
    mode, ceil_mode = op.attr("auto_pad"), op.attr("ceil_mode")
    for name, values in ("kernel", tuple(kernel)), ("strides", strides), ("dilations", dilations):
        check_ints(name, values, count, 1)
    check_ints("pads", amounts, 2 * count, 0)
    check_choice("auto_pad", mode, ("NOTSET", "VALID", "SAME_UPPER", "SAME_LOWER"))
    if mode != "NOTSET" and any(amounts):
        raise Error("it has both auto_pad and pads; export the model with one of them")

    stated, pads = [], []
    for axis, (size, stride) in enumerate(zip(space, strides, strict=True)):
        span = (kernel[axis] - 1) * dilations[axis] + 1
        before, after = amounts[axis], amounts[axis + count]
        if mode.startswith("SAME"):
            total = most(dim((size - 1) // stride * stride + span - size), 0)
            before = (total + (mode == "SAME_LOWER")) // 2
            after = total - before
        stated.append((before, after))
        if ceil_mode and mode == "NOTSET":
            # One more window may hang over the end, unless it would start in the padding.
            last = -((span - before - size - after) // stride) * stride
            last = least(last, (before + size - 1) // stride * stride)
            after = most(last + span - before - size, 0)
        pads.append((before, after))
    return {"strides": strides, "dilations": dilations, "pads": pads}, tuple(stated)


@converts("Conv")
def _conv(op: OnnxNode) -> Node:
    kernel = shape_of(op[1])[2:]
    if tuple(op.attr("kernel_shape", kernel)) != kernel:
        raise Error(f"its kernel_shape does not fit its weights, {op[1].type}")
    result = call("conv", op[0], op[1], groups=op.attr("group"), **_window(op, kernel)[0])
    return call("add", result, per_channel(op[2], result)) if op.optional(2) else result


@converts("MaxPool")
def _max_pool(op: OnnxNode) -> Node:
    op.attr("storage_order")  # It applies only to the output Indices, which is refused.
    kernel = op.attr("kernel_shape")
    return call("max_pool", op[0], kernel=kernel, **_window(op, kernel)[0])


@converts("AveragePool")
def _average_pool(op: OnnxNode) -> Node:
    kernel = op.attr("kernel_shape")
    window, stated = _window(op, kernel)
    counted = stated if op.attr("count_include_pad") else ()
    return call("average_pool", op[0], kernel=kernel, counted=counted, **window)
