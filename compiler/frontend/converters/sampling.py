"""Operators that read images at places, or over boxes, that come from data."""

from collections.abc import Callable
from functools import partial
from math import prod

from tunewell.compiler.dtypes import FLOATS
from tunewell.compiler.errors import Error
from tunewell.compiler.frontend.building import (
    biased,
    channels_first,
    channels_last,
    expected,
    number,
    picked,
    refused_below,
    table_rows,
    with_number,
)
from tunewell.compiler.frontend.onnx_node import OnnxNode, converts
from tunewell.compiler.frontend.signatures import MICROSOFT
from tunewell.compiler.frontend.windows import kernel_of, places
from tunewell.compiler.graph.matching import shape_of
from tunewell.compiler.graph.nodes import Node
from tunewell.compiler.ops import call
from tunewell.compiler.ops.checks import check_choice, check_ints, most
from tunewell.compiler.tir.index import Dim

_OLD_MODES = {"nearest": "nearest", "bilinear": "linear", "bicubic": "cubic"}
_NO_CORNERS = (
    "runtimes differ on where AffineGrid's align_corners puts an axis of size 1; export it without "
    "align_corners"
)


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
        at = with_number("add", picked(grid, count + 1, count - 1 - axis), 1)
        at = with_number("multiply", at, size - align)
        pixels.append(with_number("multiply", at if align else with_number("subtract", at, 1), 0.5))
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
        at = with_number("multiply", _positions(op, size, count - axis), 2)
        at = with_number("divide", with_number("add", at, 1 - align), most(size - align, 1))
        column = picked(theta, count + 2, count - 1 - axis)
        grid = call("add", grid, call("multiply", with_number("subtract", at, 1), column))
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
        start = with_number("multiply", start, window["strides"][axis])
        start = with_number("subtract", start, window["pads"][axis][0])
        tap = _positions(op, kernel[axis], 2 * rank - 1 - axis)
        at = call("add", start, with_number("multiply", tap, window["dilations"][axis]))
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
    boxes = with_number("multiply", op[1], op.attr("spatial_scale"))
    if shifts := transform == "half_pixel":
        boxes = with_number("subtract", boxes, 0.5)
    bins = op.attr("output_height"), op.attr("output_width")
    how = {"mode": op.attr("mode"), "samples": op.attr("sampling_ratio"), "smallest": 1.0 - shifts}
    return channels_first(call("roi_align", channels_last(op[0]), boxes, op[2], bins=bins, **how))


@converts("MaxRoiPool")
def _max_roi_pool(op: OnnxNode) -> Node:
    rois = call("expect_shape", op[1], shape=(*shape_of(op[1])[:1], 5))
    boxes = with_number("multiply", call("slice", rois, axis=1, start=1), op.attr("spatial_scale"))
    nearest = call("floor", with_number("add", call("abs", boxes), 0.5))
    boxes = call("multiply", call("sign", boxes), nearest)
    images, bins = call("cast", picked(rois, 1, 0), dtype="int64"), op.attr("pooled_shape")
    return channels_first(call("roi_max_pool", channels_last(op[0]), boxes, images, bins=bins))


@converts(MICROSOFT + "CropAndResize")
def _crop_and_resize(op: OnnxNode) -> Node:
    check_choice("mode", mode := op.attr("mode", "bilinear").lower(), ("bilinear", "nearest"))
    check_ints("crop_size", sizes := tuple(op.known_sizes(3, "crop_size")), 2, 1)
    if len(op.shape) != 4 or len(shape_of(op[1])) != 2:
        raise Error("it takes images of 4 dimensions, and a row for each box")
    (batch, channels, height, width), count = op.shape, shape_of(op[1])[0]
    boxes = call("reshape", expected(op[1], (count, 4)), shape=(count, 1, 1, 1, 4))
    images = table_rows(call("arange", count=batch), expected(op[2], (count,)))
    pixels = call("reshape", channels_last(op[0]), shape=(batch * height * width, channels))
    (ys, has_row), (xs, has_column) = (_crop_places(op, boxes, n, sizes[n]) for n in (0, 1))

    def read(y: Node, x: Node) -> Node:
        at: Node = call("reshape", images, shape=(count, 1, 1, 1))
        for place, size in (y, height), (x, width):
            at = call("add", with_number("multiply", at, size), call("cast", place, dtype="int64"))
        return call("gather", pixels, call("reshape", at, shape=(count, *sizes)))

    def between(at: Node, value: Callable[[Node], Node]) -> Node:
        share = call("subtract", at, before := call("floor", at))
        if mode == "nearest":
            return value(call("add", before, call("floor", call("add", share, share))))
        low, high = value(before), value(call("ceil", at))
        return call("add", low, call("multiply", call("subtract", high, low), share))

    values = between(ys, lambda y: between(xs, partial(read, y)))
    outside = op.like(op.attr("extrapolation_value", 0))
    return channels_first(call("where", call("logical_and", has_row, has_column), values, outside))


def _crop_places(op: OnnxNode, boxes: Node, axis: int, count: Dim) -> tuple[Node, Node]:
    """Along one axis, with 0 for those outside the image; and which are inside."""
    start, stop, last = picked(boxes, 4, axis), picked(boxes, 4, axis + 2), op.shape[2 + axis] - 1
    first, end = (with_number("multiply", each, last) for each in (start, stop))
    step = with_number("multiply", call("subtract", stop, start), last)
    numbers, step = _positions(op, count, 2 - axis), with_number("divide", step, most(count - 1, 1))
    at = call("add", first, call("multiply", numbers, step))
    at = call("where", with_number("equal", numbers, count - 1), end, at)
    middle = with_number("multiply", call("add", first, end), 0.5)
    at = call("where", with_number("equal", number(count, op.dtype), 1), middle, at)
    bounds = call("less_equal", op.like(0), at), with_number("less_equal", at, last)
    is_inside = call("logical_and", *bounds)
    return call("where", is_inside, at, op.like(0)), is_inside
