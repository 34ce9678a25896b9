"""Pooling, and LRN, which is a pool over channels."""

from collections.abc import Callable
from math import prod

import numpy as np

from tunewell.compiler.errors import Error
from tunewell.compiler.frontend.building import channels_first, channels_last, expected, with_number
from tunewell.compiler.frontend.onnx_node import OnnxNode, converts
from tunewell.compiler.frontend.signatures import MICROSOFT
from tunewell.compiler.frontend.windows import pool_window, sliding_window, transposed_window
from tunewell.compiler.graph.matching import shape_of
from tunewell.compiler.graph.nodes import Node
from tunewell.compiler.ops import call
from tunewell.compiler.ops.checks import check_shape
from tunewell.compiler.tir.facts import Facts


@converts("MaxPool")
def _max_pool(op: OnnxNode) -> list[Node]:
    kernel, column_major = op.attr("kernel_shape"), bool(op.attr("storage_order"))
    window = {"kernel": kernel, **pool_window(op, kernel)[0]}
    if op.output_count == 1:
        return [call("max_pool", op[0], **window)]
    window.pop("partial", None)
    maxima = call("max_pool", op[0], **window)
    return [maxima, call("max_pool_positions", op[0], column_major=column_major, **window)]


@converts(MICROSOFT + "MaxpoolWithMask")
def _masked_max_pool(op: OnnxNode) -> Node:
    """Each row of a window ends at the mask's first 0, unless that is an image's first pixel."""
    op.attr("storage_order")
    window = sliding_window(op, kernel := op.attr("kernel_shape", ()))[0]
    if not kernel or shape_of(op[1])[:2] != (1, 1):
        raise Error(f"it takes one mask for all images and channels, not {op[1].type}")
    mask, lowest = expected(op[1], (1, 1, *op.shape[2:])), float(np.finfo("float32").min)
    is_open = with_number("not_equal", mask, 0)
    if len(kernel) > 1:
        places = call("reshape", call("arange", count=prod(op.shape[2:])), shape=shape_of(mask))
        is_open = call("logical_or", is_open, with_number("equal", places, 0))

    def rows(x: Node, border: float) -> Node:
        *outer, length = shape_of(x)
        lines = call("reshape", x, shape=(prod(outer), length, 1))
        lines = call("pad", lines, pads=[(0, 0), window["pads"][-1], (0, 0)], value=border)
        frames = call("frames", lines, length=kernel[-1], step=window["strides"][-1])
        return call("reshape", frames, shape=(*outer, *shape_of(frames)[1:3]))

    counts = call("cumprod", rows(call("cast", is_open, dtype="int32"), 1), axis=-1)
    values = call("where", with_number("equal", counts, 1), rows(op[0], lowest), op.like(lowest))
    others = {"strides": [*window["strides"][:-1], 1], "pads": [*window["pads"][:-1], (0, 0)]}
    return call("max_pool", call("max", values, axes=[-1]), kernel=[*kernel[:-1], 1], **others)


@converts("MaxUnpool")
def _max_unpool(op: OnnxNode) -> Node:
    kernel = tuple(op.attr("kernel_shape"))
    shape = [*op.shape[:2], *transposed_window(op, kernel)[0]]
    if op.optional(2):
        shape = op.known_sizes(2, "output_shape")
    if len(shape) != len(op.shape):
        raise Error(f"its output_shape must have {len(op.shape)} entries, not {len(shape)}")
    check_shape(tuple(shape), 0)
    rows = call("reshape", call("expect_shape", op[1], shape=op.shape), shape=(prod(op.shape),))
    zeros = call("broadcast_to", op.like(0), shape=(prod(shape), 1))
    values = call("reshape", op[0], shape=(prod(op.shape), 1))
    return call("reshape", call("scatter", zeros, rows, values), shape=shape)


def quantised_average(op: OnnxNode) -> Node:
    """QLinearAveragePool's mean. Unlike AveragePool's, it counts what `ceil_mode` adds as pads."""
    kernel = op.attr("kernel_shape", ())  # No schema asks for it.
    window = sliding_window(op, kernel)[0]
    counted = window["pads"] if op.attr("count_include_pad") else ()
    return call("average_pool", op[0], kernel=kernel, counted=counted, **window)


@converts("AveragePool")
def _average_pool(op: OnnxNode) -> Node:
    kernel = op.attr("kernel_shape")
    window, stated = pool_window(op, kernel)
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
    window = pool_window(op, kernel)[0]
    window.pop("partial", None)

    def total(x: Node) -> Node:
        mean = call("average_pool", x, kernel=kernel, counted=window["pads"], **window)
        return call("multiply", mean, op.like(prod(kernel)))

    return _norm(op, total)


@converts("GlobalLpPool")
def _global_lp_pool(op: OnnxNode) -> Node:
    return _norm(op, lambda x: call("sum", x, axes=range(2, len(op.shape)), keepdims=True))


@converts("LRN")
def _local_response_norm(op: OnnxNode) -> Node:
    x, size, beta = channels_last(op[0]), op.attr("size"), op.attr("beta")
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
    return channels_first(call("divide", x, divisor))
