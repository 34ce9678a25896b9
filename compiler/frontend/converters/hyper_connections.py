"""Hyper-connections: a residual stream in several branches, which each layer reads and updates."""

from tunewell.compiler.errors import Error
from tunewell.compiler.frontend.building import shaped, transposed
from tunewell.compiler.frontend.converters.microsoft import check_inputs, in_groups
from tunewell.compiler.frontend.onnx_node import OnnxNode, converts
from tunewell.compiler.frontend.signatures import MICROSOFT
from tunewell.compiler.graph.matching import shape_of
from tunewell.compiler.graph.nodes import Node
from tunewell.compiler.ops import call
from tunewell.compiler.ops.checks import Shape


def _streams(op: OnnxNode) -> Node:
    """The first input, as `[..., branch, feature]`."""
    if count := op.attr("num_branches"):
        return in_groups(op[0], "streams", count)
    if len(op.shape) < 2:
        raise Error(f"{op[0].type} has no axis of branches, so it needs num_branches")
    return op[0]


def _gates(x: Node, name: str, streams: Shape) -> Node:
    """One for each branch or for each of its features, shaped to broadcast against the streams."""
    *outer, branches, size = streams
    own = shape_of(x)[len(outer) :]
    if own == (branches * size,):
        return call("reshape", shaped(x, name, *outer, *own), shape=streams)
    if len(own) == 1:
        return call("reshape", shaped(x, name, *outer, branches), shape=(*outer, branches, 1))
    return shaped(x, name, *outer, branches, 1 if own[-1:] == (1,) else size)


@converts(MICROSOFT + "BranchwiseRMSNorm")
def _branchwise_norm(op: OnnxNode) -> Node:
    check_inputs(op, 2)
    x, scales = _streams(op), []
    branches, size = shape_of(x)[-2:]
    if scale := op.optional(1):
        if shape_of(scale) == (branches * size,):
            scale = call("reshape", scale, shape=(branches, size))
        wanted = (size,) if len(shape_of(scale)) == 1 else (branches, size)
        scales.append(shaped(scale, "scale", *wanted))
    normed = call("rms_norm", x, *scales, epsilon=op.attr("epsilon", 1e-5))
    return call("reshape", normed, shape=op.shape)


@converts(MICROSOFT + "HyperConnectionPreMix")
def _pre_mix(op: OnnxNode) -> Node:
    check_inputs(op, 2)
    x = _streams(op)
    total = call("sum", call("multiply", x, _gates(op[1], "pre_mix", shape_of(x))), axes=[-2])
    return call("multiply", total, op.like(op.attr("reduction_scale", 1.0)))


@converts(MICROSOFT + "HyperConnectionPostMix")
def _post_mix(op: OnnxNode) -> Node:
    check_inputs(op, 4)
    x = _streams(op)
    *outer, branches, size = shape_of(x)
    block = call("reshape", shaped(op[1], "block_output", *outer, size), shape=(*outer, 1, size))
    added = call("multiply", _gates(op[2], "post_mix", shape_of(x)), block)
    if mix := op.optional(3):
        x = call("matmul", transposed(shaped(mix, "stream_mix", *outer, branches, branches)), x)
    return call("reshape", call("add", x, added), shape=op.shape)
