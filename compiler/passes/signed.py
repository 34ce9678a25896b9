"""Signed activations, for processors that cannot multiply unsigned bytes by signed ones."""

import numpy as np

from tunewell.compiler.graph.matching import before_views, is_call, shape_of, tensor_type
from tunewell.compiler.graph.nodes import Call, Constant, Function, Node, rewrite, with_operands
from tunewell.compiler.ops import call
from tunewell.compiler.ops.window import CHANNELS_LAST
from tunewell.compiler.passes.integer_layers import as_bytes, folded
from tunewell.compiler.tir.dots import DOTS
from tunewell.compiler.tir.index import size_of


def use_signed_bytes(function: Function) -> Function:
    """sum(x * w) = sum((x - 128) * w) + 128 * sum(w), whose last term joins the bias."""
    signed = before_views(lambda node: as_bytes(node, "int8"))
    shifted: set[Node] = set()

    def rule(node: Node) -> Node:
        if is_call(node, "matmul", "conv") and _has_mixed_dots(node):
            x, weights, *border = node.args
            rank = len(shape_of(weights))
            axes = tuple(range(rank - 1)) if is_call(node, "conv") else (rank - 2,)
            if is_call(node, "conv") and any(map(any, node.attrs["pads"])):
                border = border or [Constant(np.zeros(1, "uint8"))]
            products = with_operands(node, [signed(x), weights, *map(signed, border)])
            sums = folded("sum", folded("cast", weights, dtype="int32"), axes=axes, keepdims=True)
            shift = folded("multiply", sums, Constant(np.array(128, "int32")))
            shifted.add(node := call("add", products, shift))
        elif is_call(node, "add", "requantize") and (inner := node.args[0]) in shifted:
            assert isinstance(inner, Call)
            products, shift = inner.args
            if is_call(node, "requantize"):
                bias = folded("add", shift, node.args[3]) if node.args[3:] else shift
                return call("requantize", products, *node.args[1:3], bias, *node.args[4:])
            if isinstance(node.args[1], Constant):
                return call("add", products, folded("add", shift, node.args[1]))
        return node

    return rewrite(function, rule)


def _has_mixed_dots(layer: Call) -> bool:
    (x, weights, *_), dot = layer.args, DOTS["dot_u8s8"]
    return (
        isinstance(weights, Constant)
        and (tensor_type(x).dtype, tensor_type(weights).dtype) == (dot.left, dot.right)
        and layer.attrs.get("layout", CHANNELS_LAST) == CHANNELS_LAST
        and size_of(shape_of(weights)[-2]) >= dot.depth
    )
