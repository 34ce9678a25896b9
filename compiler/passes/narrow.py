"""Weights that fit 16 bits, which kernels then widen in registers."""

import numpy as np

from tunewell.compiler.dtypes import HALVES, Array, canonical
from tunewell.compiler.graph.matching import is_call, narrow_weights, shape_of, tensor_type
from tunewell.compiler.graph.nodes import Call, Constant, Function, Node, rewrite, with_operands
from tunewell.compiler.ops import call, winograd
from tunewell.compiler.ops.indexing import replaced
from tunewell.compiler.ops.recurrent import MATRICES
from tunewell.compiler.ops.window import split_weights
from tunewell.compiler.passes.fold import fold
from tunewell.compiler.tir.index import size_of

_MOVES = ("reshape", "expect_shape", "transpose", "slice", "concat")
_GATHERS = ("gather", "gather_elements", "gather_nd")
_LEAST_ELEMENTS, _SAMPLE = 2**16, 2**10


def find_narrow_weights(function: Function) -> Function:
    """Hold a decoder's float32 matrices in 16 bits, where that changes no value.

    Most language models are published in 16 bits and exported in 32, and a token's time is that of
    reading them. Other models read a weight for many rows, and would gain nothing.
    """

    def rule(node: Node) -> Node:
        if not isinstance(node, Constant) or node.type.dtype != "float32":
            return node
        data = node.data
        for dtype in HALVES if data.ndim == 2 and data.size >= _LEAST_ELEMENTS else ():
            if _fits(data.flat[:_SAMPLE], dtype) and _fits(data, dtype):
                return call("cast", Constant(data.astype(dtype)), dtype="float32")
        return node

    return rewrite(function, rule) if "caches" in function.attrs else function


def _fits(data: Array, dtype: str) -> bool:
    with np.errstate(all="ignore"):
        pieces = np.array_split(data, min(len(data), data.size // 2**20 + 1))
        return all(np.array_equal(each.astype(canonical(dtype)), each) for each in pieces)


def keep_weights_narrow(function: Function) -> Function:
    """Give layers and gathers the 16-bit constants behind their float32 weights.

    This must come before any constant folding, which widens all that are left.
    """
    return rewrite(function, _narrowed)


def _narrowed(node: Node) -> Node:
    if not isinstance(node, Call):
        return node
    stored = list(map(narrow_weights, node.args))
    if is_call(node, "cast"):
        cast = with_operands(node, [stored[0] or node.args[0]])
        return fold(cast) if tensor_type(cast).dtype in HALVES else cast
    if not any(stored):
        return node
    if is_call(node, *_MOVES) and len({each and each.type.dtype for each in stored}) == 1:
        moved = fold(with_operands(node, list(filter(None, stored))))
        return call("cast", moved, dtype="float32") if isinstance(moved, Constant) else node
    if is_call(node, *_GATHERS) and stored[0]:
        return call("cast", with_operands(node, [stored[0], node.args[1]]), dtype="float32")
    if is_call(node, "matmul", "conv") and stored[1] and not _is_better_wide(node):
        return with_operands(node, replaced(node.args, 1, stored[1]))
    if is_call(node, "matmul") and stored[0] and not isinstance(node.args[1], Constant):
        return with_operands(node, [stored[0], node.args[1]])
    if is_call(node, "recurrent"):
        named = zip(("x", "weights", *node.attrs["given"]), stored, node.args, strict=True)
        return with_operands(node, [own if own and n in MATRICES else arg for n, own, arg in named])
    return node


def _is_better_wide(layer: Call) -> bool:
    """A depthwise convolution has few weights, and would widen one for each product. Winograd's
    algorithm transforms its weights, which 16 bits would then round."""
    if not is_call(layer, "conv"):
        return False
    shape, groups = tuple(map(size_of, shape_of(layer.args[1]))), layer.attrs["groups"]
    outputs, inputs, kernel = split_weights(shape, layer.attrs["layout"])
    return winograd.suits(outputs, inputs, kernel, layer.attrs) or (inputs == 1 and groups > 1)
