"""Convolution and pooling."""

from collections.abc import Callable, Sequence
from math import prod
from typing import Any

from tunewell.compiler.errors import Error
from tunewell.compiler.frontend.converters.layers import per_channel
from tunewell.compiler.frontend.onnx_node import OnnxNode, converts
from tunewell.compiler.graph.nodes import Node
from tunewell.compiler.graph.passes.matching import shape_of
from tunewell.compiler.ops import call
from tunewell.compiler.ops.checks import (
    Ints,
    Pads,
    Shape,
    check_choice,
    check_ints,
    check_shape,
    least,
    most,
)
from tunewell.compiler.ops.window import CHANNELS_FIRST, checked_window
from tunewell.compiler.tir.facts import Facts
from tunewell.compiler.tir.index import Dim, dim


def known_sizes(op: OnnxNode, position: int, name: str) -> list[Dim]:
    """A list that must follow from constants and shapes."""
    if (entries := op.sizes(position, name)) is None:
        raise Error(f"its input {name!r} is missing; export the model again")
    known = [entry for entry in entries if entry is not None]
    return known if len(known) == len(entries) else list(op.ints(position, name) or ())


def _steps(op: OnnxNode, kernel: Sequence[Dim], count: int) -> tuple[Ints, Ints, Shape, str]:
    """The strides, the dilations, the pads and `auto_pad`."""
    strides, dilations = (tuple(op.attr(name) or [1] * count) for name in ("strides", "dilations"))
    amounts = tuple(op.attr("pads") or [0] * 2 * count)
    mode = op.attr("auto_pad", "NOTSET")
    for name, values in ("kernel", tuple(kernel)), ("strides", strides), ("dilations", dilations):
        check_ints(name, values, count, 1)
    check_ints("pads", amounts, 2 * count, 0)
    check_choice("auto_pad", mode, ("NOTSET", "VALID", "SAME_UPPER", "SAME_LOWER"))
    if mode != "NOTSET" and any(amounts):
        raise Error("it has both auto_pad and pads; export the model with one of them")
    return strides, dilations, amounts, mode


def _window(op: OnnxNode, kernel: Sequence[Dim]) -> tuple[dict[str, Any], Pads]:
    """A window's attributes, and its pads without what `ceil_mode` adds to them."""
    space = op.shape[2:]
    count = len(space)
    strides, dilations, amounts, mode = _steps(op, kernel, count)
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
        if ceil_mode and mode == "NOTSET":
            # One more window may hang over the end, unless it would start in the padding.
            last = -((span - before - size - after) // stride) * stride
            last = least(last, (before + size - 1) // stride * stride)
            after = most(last + span - before - size, 0)
        pads.append((before, after))
    return {"strides": strides, "dilations": dilations, "pads": pads}, tuple(stated)


def kernel_of(op: OnnxNode, weights: Node) -> Shape:
    kernel = shape_of(weights)[2:]
    if tuple(op.attr("kernel_shape", kernel)) != kernel:
        raise Error(f"its kernel_shape does not fit its weights, {weights.type}")
    return kernel


def conv_attributes(op: OnnxNode, weights: Node) -> dict[str, Any]:
    return {"groups": op.attr("group"), **_window(op, kernel_of(op, weights))[0]}


def biased(result: Node, bias: Node | None) -> Node:
    return result if bias is None else call("add", result, per_channel(bias, result))


@converts("Conv")
def _conv(op: OnnxNode) -> Node:
    return biased(call("conv", op[0], op[1], **conv_attributes(op, op[1])), op.optional(2))


@converts("ConvTranspose")
def _conv_transpose(op: OnnxNode) -> Node:
    kernel, groups = kernel_of(op, op[1]), op.attr("group")
    check_ints("group", (groups,), 1, 1)
    sizes, window = _transposed_window(op, kernel)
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


def _transposed_window(op: OnnxNode, kernel: Shape) -> tuple[list[Dim], dict[str, Any]]:
    """The result's spatial sizes, and the window. Only its front pads, of either sign, count."""
    count = len(op.shape) - 2
    strides, dilations, amounts, mode = _steps(op, kernel, count)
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
    strides, dilations, amounts, _ = _steps(op, kernel, len(space))
    pads = tuple(zip(amounts, amounts[len(space) :], strict=False))
    window = checked_window(len(space) + 2, kernel, strides, dilations, pads, CHANNELS_FIRST)
    counts = list(window.result((1, 1, *space), 1)[2:])
    return counts, {"strides": strides, "dilations": dilations, "pads": pads}


@converts("Col2Im")
def _col2im(op: OnnxNode) -> Node:
    sizes, kernel = known_sizes(op, 1, "image_shape"), tuple(known_sizes(op, 2, "block_shape"))
    if len(op.shape) != 3:
        raise Error("its input needs three dimensions")
    counts, window = places(op, kernel, sizes)
    windows = call("reshape", op[0], shape=(*op.shape[:2], *counts))
    return call("overlap_add", windows, kernel=kernel, sizes=sizes, **window)


@converts("MaxPool")
def _max_pool(op: OnnxNode) -> list[Node]:
    kernel, column_major = op.attr("kernel_shape"), bool(op.attr("storage_order"))
    window = {"kernel": kernel, **_window(op, kernel)[0]}
    maxima = call("max_pool", op[0], **window)
    if op.output_count == 1:
        return [maxima]
    return [maxima, call("max_pool_positions", op[0], column_major=column_major, **window)]


@converts("MaxUnpool")
def _max_unpool(op: OnnxNode) -> Node:
    kernel = tuple(op.attr("kernel_shape"))
    shape = [*op.shape[:2], *_transposed_window(op, kernel)[0]]
    if op.optional(2):
        shape = known_sizes(op, 2, "output_shape")
    if len(shape) != len(op.shape):
        raise Error(f"its output_shape must have {len(op.shape)} entries, not {len(shape)}")
    check_shape(tuple(shape), 0)
    rows = call("reshape", call("expect_shape", op[1], shape=op.shape), shape=(prod(op.shape),))
    zeros = call("broadcast_to", op.like(0), shape=(prod(shape), 1))
    values = call("reshape", op[0], shape=(prod(op.shape), 1))
    return call("reshape", call("scatter", zeros, rows, values), shape=shape)


@converts("AveragePool")
def _average_pool(op: OnnxNode) -> Node:
    kernel = op.attr("kernel_shape")
    window, stated = _window(op, kernel)
    counted = stated if op.attr("count_include_pad") else ()
    # PyTorch, which settles the question for other windows, has no dilated average.
    for axis, (_, after) in enumerate(counted):
        if window["dilations"][axis] > 1 and not Facts().holds(after - window["pads"][axis][1]):
            raise Error(
                "runtimes differ on the divisor of a dilated window that ceil_mode lets hang over "
                "the end; export it with explicit pads, or without count_include_pad"
            )
    return call("average_pool", op[0], kernel=kernel, counted=counted, **window)


def _norm(op: OnnxNode, total: Callable[[Node], Node]) -> Node:
    if (p := op.attr("p")) < 1:
        raise Error(f"its p must be at least 1, not {p}")
    powers = total(call("power", call("abs", op[0]), op.like(p)))
    return call("sqrt", powers) if p == 2 else call("power", powers, op.like(1 / p))


@converts("LpPool")
def _lp_pool(op: OnnxNode) -> Node:
    kernel = op.attr("kernel_shape")
    window = _window(op, kernel)[0]

    def total(x: Node) -> Node:
        mean = call("average_pool", x, kernel=kernel, counted=window["pads"], **window)
        return call("multiply", mean, op.like(prod(kernel)))

    return _norm(op, total)


@converts("GlobalLpPool")
def _global_lp_pool(op: OnnxNode) -> Node:
    return _norm(op, lambda x: call("sum", x, axes=range(2, len(op.shape)), keepdims=True))


@converts("LRN")
def _local_response_norm(op: OnnxNode) -> Node:
    size, beta, rank = op.attr("size"), op.attr("beta"), len(op.shape)
    if rank < 2:
        raise Error("its input needs a batch and channels")
    x = call("transpose", op[0], order=(0, *range(2, rank), 1))
    rows = call("reshape", call("multiply", x, x), shape=(prod(shape_of(x)[:-1]), 1, op.shape[1]))
    pads = [((size - 1) // 2, size // 2)]
    mean = call("average_pool", rows, kernel=[size], pads=pads, counted=pads)
    base = call("multiply", call("reshape", mean, shape=shape_of(x)), op.like(op.attr("alpha")))
    base = call("add", base, op.like(op.attr("bias")))
    if beta == 0.75:  # The usual one, for which roots are far faster than a power.
        root = call("sqrt", base)
        divisor = call("multiply", root, call("sqrt", root))
    else:
        divisor = call("power", base, op.like(beta))
    return call("transpose", call("divide", x, divisor), order=(0, rank - 1, *range(1, rank - 1)))
