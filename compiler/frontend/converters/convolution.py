"""Convolution, its transpose, and Col2Im."""

from math import prod
from typing import Any

from tunewell.compiler.errors import Error
from tunewell.compiler.frontend.building import biased
from tunewell.compiler.frontend.onnx_node import OnnxNode, converts
from tunewell.compiler.frontend.windows import conv_attributes, kernel_of, places, transposed_window
from tunewell.compiler.graph.matching import shape_of
from tunewell.compiler.graph.nodes import Node
from tunewell.compiler.ops import call
from tunewell.compiler.ops.checks import check_ints, most
from tunewell.compiler.tir.facts import Facts
from tunewell.compiler.tir.index import Dim, dim


@converts("Conv")
def _conv(op: OnnxNode) -> Node:
    return biased(call("conv", op[0], op[1], **conv_attributes(op, op[1])), op.optional(2))


@converts("ConvTranspose")
def _conv_transpose(op: OnnxNode) -> Node:
    kernel, groups = kernel_of(op, op[1]), op.attr("group")
    check_ints("group", (groups,), 1, 1)
    sizes, window = transposed_window(op, kernel)
    margins = [(most(-before, 0), 0) for before, _ in window["pads"]]
    window["pads"] = [(most(before, 0), 0) for before, _ in window["pads"]]
    sizes = [dim(size - margin) for size, (margin, _) in zip(sizes, margins, strict=True)]
    image = _transposed_conv(op[0], op[1], groups, sizes, window)
    return biased(call("pad", image, pads=[(0, 0), (0, 0), *margins]), op.optional(2))


def _transposed_conv(
    x: Node, weights: Node, groups: int, sizes: list[Dim], window: dict[str, Any]
) -> Node:
    """Each place's channels are multiplied into a window, and the windows are added together."""
    inputs, run, *kernel = shape_of(weights)
    if inputs == groups and run == 1:
        return call("spread", x, weights, sizes=sizes, **window)
    taps = range(3, 3 + len(kernel))
    weights = call("reshape", weights, shape=(groups, inputs // groups, run, *kernel))
    borders = []
    for axis, (size, (before, _)) in enumerate(zip(shape_of(x)[2:], window["pads"], strict=True)):
        reach = (kernel[axis] - 1) * window["dilations"][axis]
        borders.append((reach - before, dim(sizes[axis] - size + before)))
    if set(window["strides"]) == {1} and all(Facts().holds(n) for pair in borders for n in pair):
        # Without a stride it is a convolution, with the kernel back to front.
        for axis in taps:
            weights = call("slice", weights, axis=axis, step=-1)
        weights = call("transpose", weights, order=(0, 2, 1, *taps))
        weights = call("reshape", weights, shape=(groups * run, inputs // groups, *kernel))
        return call("conv", x, weights, **{**window, "pads": borders, "groups": groups})
    weights = call("transpose", weights, order=(0, *taps, 2, 1))
    shape = (groups * prod(kernel) * run, inputs // groups, *[1] * len(kernel))
    windows = call("conv", x, call("reshape", weights, shape=shape), groups=groups)
    return call("overlap_add", windows, kernel=kernel, sizes=sizes, run=run, **window)


@converts("Col2Im")
def _col2im(op: OnnxNode) -> Node:
    sizes, kernel = op.known_sizes(1, "image_shape"), tuple(op.known_sizes(2, "block_shape"))
    if len(op.shape) != 3:
        raise Error("its input needs three dimensions")
    counts, window = places(op, kernel, sizes)
    windows = call("reshape", op[0], shape=(*op.shape[:2], *counts))
    return call("overlap_add", windows, kernel=kernel, sizes=sizes, **window)
