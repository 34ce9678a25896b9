"""Convolutions of each channel over earlier tokens, which carry those from one run to the next."""

from tunewell.compiler.errors import Error
from tunewell.compiler.frontend.building import channels_first, channels_last, shaped, transposed
from tunewell.compiler.frontend.converters.microsoft import (
    check_inputs,
    only,
    plus,
    ranked,
    silu,
)
from tunewell.compiler.frontend.converters.packed_sequences import bounded_by, capture
from tunewell.compiler.frontend.onnx_node import OnnxNode, converts
from tunewell.compiler.frontend.signatures import MICROSOFT
from tunewell.compiler.graph.nodes import Node
from tunewell.compiler.ops import call
from tunewell.compiler.ops.checks import check_choice, check_ints
from tunewell.compiler.tir.index import volume


def _filter(op: OnnxNode) -> tuple[int, int, int]:
    """The numbers of channels and of taps, and the distance between two taps."""
    (channels, depth, taps), step = ranked(op[1], 3, "weight"), op.attr("dilation", 1)
    if not (isinstance(channels, int) and isinstance(taps, int) and depth == 1 and taps > 0):
        raise Error(f"its weight must be [channels, 1, taps], of fixed sizes, not {op[1].type}")
    check_ints("dilation", (step,), 1, 1)
    return channels, taps, step


def _finished(op: OnnxNode, sums: Node, bias: Node | None, channels: int) -> Node:
    """The channels are last."""
    check_choice("the activation", name := op.attr("activation", "none"), ("none", "silu", "swish"))
    sums = plus(sums, bias and shaped(bias, "bias", channels))
    return sums if name == "none" else silu(sums)


@converts(MICROSOFT + "CausalConvWithState")
def _causal_conv(op: OnnxNode) -> list[Node]:
    check_inputs(op, 4)
    only(op, ndim=1, state_window=0, state_update_capacity=0, state_length=0)
    only(op, state_channels_last=-1, input_channels=0, input_channel_offset=0)
    check_choice("channels_last", is_last := op.attr("channels_last", 0), (0, 1))
    channels, taps, step = _filter(op)
    batch, *inner = ranked(op[0], max(len(op.shape), 3) if is_last else 3, "input")
    axis, reach = 1 if is_last else 2, (taps - 1) * step
    length, shape = (
        op.shape[axis],
        (batch, reach, *inner[1:]) if is_last else (batch, inner[0], reach),
    )
    past = op.optional(3) or call("broadcast_to", op.like(0), shape=shape)
    joined = call("concat", shaped(past, "past_state", *shape), op[0], axis=axis)
    x: Node = joined
    if is_last:
        x = channels_first(call("reshape", x, shape=(batch, reach + length, volume(inner[1:]))))
    x = shaped(x, "0", batch, channels, reach + length)
    sums = channels_last(call("conv", x, op[1], dilations=[step], groups=channels))
    y = _finished(op, sums, op.optional(2), channels)
    y = call("reshape", y, shape=op.shape) if is_last else channels_first(y)
    return [y, call("slice", joined, axis=axis, start=length)]


@converts(MICROSOFT + "VarlenCausalConvWithState")
def _packed_causal_conv(op: OnnxNode) -> list[Node]:
    check_inputs(op, 6, "kernel_delta", "previous_mask")
    only(op, delta_offset=0, group_size=1)
    (total, _), (channels, taps, step) = ranked(op[0], 2, "input"), _filter(op)
    sequences = bounded_by(op, 2, "cumulative_sequence_length", total, shortest=1)
    x, first = shaped(op[0], "0", total, channels), capture(op, 5, sequences)
    past = transposed(shaped(op[4], "initial_state", sequences.count, channels, (taps - 1) * step))
    weights = transposed(call("reshape", op[1], shape=(channels, taps)))
    sums = call("sum", call("multiply", sequences.windows(x, past, taps, step), weights), axes=[1])
    return [
        _finished(op, sums, op.optional(3), channels),
        transposed(sequences.trailing(x, past)),
        first.masked(first.tokens(x), op.like(0)),
    ]
