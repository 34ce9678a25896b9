"""Dot products in bfloat16, for those who ask."""

from tunewell.compiler.graph.matching import before_views, is_call, shape_of, tensor_type
from tunewell.compiler.graph.nodes import Call, Constant, Function, Node, rewrite, with_operands
from tunewell.compiler.ops import call
from tunewell.compiler.passes.fold import fold
from tunewell.compiler.tir.index import size_of

_LEAST_DEPTH = 16


def use_bfloat16(function: Function) -> Function:
    """Round both operands of each float32 layer with constant weights. Sums stay float32."""
    narrow = before_views(lambda node: fold(call("cast", node, dtype="bfloat16")))

    def rule(node: Node) -> Node:
        if is_call(node, "matmul", "conv") and gains_from_bfloat16(node):
            return with_operands(node, list(map(narrow, node.args)))
        return node

    return rewrite(function, rule)


def gains_from_bfloat16(layer: Call) -> bool:
    """Winograd's algorithm saves more than bfloat16 would, and needs float32's precision."""
    data, weights, *_ = layer.args
    if not isinstance(weights, Constant) or tensor_type(data).dtype != "float32":
        return False
    *window, depth, _ = map(size_of, shape_of(weights))
    if is_call(layer, "conv"):
        plain = {*layer.attrs["strides"], *layer.attrs["dilations"]} <= {1}
        if layer.attrs["groups"] > 1 or (window == [3, 3] and plain):
            return False
    return depth >= _LEAST_DEPTH and depth % 2 == 0
