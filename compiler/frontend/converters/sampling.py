"""Operators that read images at places, or over boxes, that come from data."""

from math import prod

from tunewell.compiler.dtypes import FLOATS
from tunewell.compiler.errors import Error
from tunewell.compiler.frontend.building import (
    biased,
    channels_first,
    channels_last,
    number,
    picked,
    refused_below,
)
from tunewell.compiler.frontend.onnx_node import OnnxNode, converts
from tunewell.compiler.frontend.windows import kernel_of, places
from tunewell.compiler.graph.matching import shape_of, tensor_type
from tunewell.compiler.graph.nodes import Node
from tunewell.compiler.ops import call
from tunewell.compiler.ops.checks import check_choice, check_ints, most
from tunewell.compiler.tir.index import Dim

_OLD_MODES = {"nearest": "nearest", "bilinear": "linear", "bicubic": "cubic"}
_NO_CORNERS = (
    "runtimes differ on where AffineGrid's align_corners puts an axis of size 1; export it without "
    "align_corners"
)


def _with(operator: str, x: Node, value: float | Dim) -> Node:
    """Arithmetic between a tensor and a number or a size."""
    return call(operator, x, number(value, tensor_type(x).dtype))


def _positions(op: OnnxNode, count: Dim, behind: int) -> Node:
    """0, 1, 2 and so on, along an axis that has some more behind it."""
    numbers = call("cast", call("arange", count=count), dtype=op.dtype)
    return call("reshape", numbers, shape=(count, *[1] * behind))


@converts("GridSample")
def _grid_sample(op: OnnxNode) -> Node:
    mode, align = op.attr("mode"), bool(op.attr("align_corners"))
    if op.version < 20:
        check_choice("mode", mode, tuple(_OLD_MODES))
        mode = _OLD_MODES[mode]
    x, count = channels_last(op[0]), len(op.shape) - 2
    if len(shape_of(op[1])) != count + 2:
        raise Error(f"its grid must have {count + 2} dimensions, as its data has")
    grid = call("expect_shape", op[1], shape=(*shape_of(op[1])[:-1], count))
    pixels = []
    for axis, size in enumerate(op.shape[2:]):
        at = _with("add", picked(grid, count + 1, count - 1 - axis), 1)
        at = _with("multiply", at, size - align)
        pixels.append(_with("multiply", at if align else _with("subtract", at, 1), 0.5))
    if mode != "nearest" and op.dtype not in FLOATS:
        x = call("cast", x, dtype="float64")
    how = {"mode": mode, "padding": op.attr("padding_mode"), "align_corners": align}
    return channels_first(call("cast", call("sample", x, *pixels, **how), dtype=op.dtype))


@converts("AffineGrid")
def _affine_grid(op: OnnxNode) -> Node:
    sizes, align = op.known_sizes(1, "size"), bool(op.attr("align_corners"))
    if (count := len(sizes) - 2) not in (2, 3):
        raise Error(f"its size must have 4 or 5 entries, not {len(sizes)}")
    theta = call("expect_shape", op[0], shape=(sizes[0], count, count + 1))
    theta = call("reshape", theta, shape=(sizes[0], *[1] * count, count, count + 1))
    grid = picked(theta, count + 2, count)
    for axis, size in enumerate(sizes[2:]):
        if align:
            grid = refused_below(grid, most(size - 1, 1 - size), 1, _NO_CORNERS)
        at = _with("multiply", _positions(op, size, count - axis), 2)
        at = _with("divide", _with("add", at, 1 - align), most(size - align, 1))
        column = picked(theta, count + 2, count - 1 - axis)
        grid = call("add", grid, call("multiply", _with("subtract", at, 1), column))
    return grid


@converts("DeformConv")
def _deform_conv(op: OnnxNode) -> Node:
    """Each window is sampled into channels, which a convolution of one tap then multiplies."""
    kernel, groups, bands = kernel_of(op, op[1]), op.attr("group"), op.attr("offset_group")
    check_ints("group and offset_group", (groups, bands), 2, 1)
    counts, window = places(op, kernel, op.shape[2:])
    (batch, channels, *space), rank, taps = op.shape, len(kernel), prod(kernel)
    outputs, inputs = shape_of(op[1])[:2]

    def by_tap(node: Node, each: int) -> Node:
        node = call("expect_shape", node, shape=(batch, bands * taps * each, *counts))
        return call("reshape", node, shape=(batch * bands, *kernel, each, *counts))

    offsets, pixels = by_tap(op[2], rank), []
    for axis in range(rank):
        start = _positions(op, counts[axis], rank - 1 - axis)
        start = _with("multiply", start, window["strides"][axis])
        start = _with("subtract", start, window["pads"][axis][0])
        tap = _positions(op, kernel[axis], 2 * rank - 1 - axis)
        at = call("add", start, _with("multiply", tap, window["dilations"][axis]))
        at = call("add", at, picked(offsets, rank + 1, axis))
        pixels.append(channels_last(call("reshape", at, shape=(batch * bands, taps, *counts))))
    x = call("reshape", op[0], shape=(batch * bands, channels // bands, *space))
    values = call("sample", channels_last(x), *pixels)
    if mask := op.optional(4):
        mask = call("reshape", by_tap(mask, 1), shape=(batch * bands, taps, *counts))
        mask = call("reshape", channels_last(mask), shape=(*shape_of(values)[:-1], 1))
        values = call("multiply", values, mask)
    values = call("reshape", values, shape=(batch, bands, prod(counts), taps, channels // bands))
    values = call("transpose", values, order=(0, 2, 3, 1, 4))
    values = call("reshape", values, shape=(batch, prod(counts), taps, groups, inputs))
    values = call("transpose", values, order=(0, 1, 3, 2, 4))
    values = call("reshape", values, shape=(batch, *counts, channels * taps))
    weights = call("reshape", channels_last(op[1]), shape=(outputs, inputs * taps, *[1] * rank))
    return biased(call("conv", channels_first(values), weights, groups=groups), op.optional(3))


@converts("RoiAlign")
def _roi_align(op: OnnxNode) -> Node:
    transform = op.attr("coordinate_transformation_mode", "output_half_pixel")
    check_choice("coordinate_transformation_mode", transform, ("half_pixel", "output_half_pixel"))
    boxes = _with("multiply", op[1], op.attr("spatial_scale"))
    if shifts := transform == "half_pixel":
        boxes = _with("subtract", boxes, 0.5)
    bins = op.attr("output_height"), op.attr("output_width")
    how = {"mode": op.attr("mode"), "samples": op.attr("sampling_ratio"), "smallest": 1.0 - shifts}
    return channels_first(call("roi_align", channels_last(op[0]), boxes, op[2], bins=bins, **how))


@converts("MaxRoiPool")
def _max_roi_pool(op: OnnxNode) -> Node:
    rois = call("expect_shape", op[1], shape=(*shape_of(op[1])[:1], 5))
    boxes = _with("multiply", call("slice", rois, axis=1, start=1), op.attr("spatial_scale"))
    nearest = call("floor", _with("add", call("abs", boxes), 0.5))
    boxes = call("multiply", call("sign", boxes), nearest)
    images, bins = call("cast", picked(rois, 1, 0), dtype="int64"), op.attr("pooled_shape")
    return channels_first(call("roi_max_pool", channels_last(op[0]), boxes, images, bins=bins))
