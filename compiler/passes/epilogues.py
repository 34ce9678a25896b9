"""Moving elementwise work to just behind a matmul or convolution, where it needs no pass."""

from math import prod

import numpy as np

from tunewell.compiler.dtypes import FLOATS
from tunewell.compiler.graph.dataflow import kind_of
from tunewell.compiler.graph.matching import (
    IsShared,
    either_way,
    is_call,
    rewrite_with_uses,
    scalar,
    shape_of,
    tensor_type,
)
from tunewell.compiler.graph.nodes import Call, Constant, Function, Node
from tunewell.compiler.graph.registry import Kind
from tunewell.compiler.ops import call
from tunewell.compiler.ops.checks import Shape
from tunewell.compiler.passes.fold import fold

_MAX_EPILOGUE = 8


def gather_epilogues(function: Function) -> Function:
    def rule(node: Node, is_shared: IsShared) -> Node:
        if is_call(node, "matmul"):
            return _scale_afterwards(node, is_shared)
        if is_call(node, "divide") and is_call(node.args[0], "matmul"):
            return _reciprocal_scale(node)
        if isinstance(node, Call) and kind_of(node) <= Kind.BROADCAST and "shape" not in node.attrs:
            return _before_view(node, is_shared)
        return node

    return rewrite_with_uses(function, rule)


def _scale_afterwards(product: Call, is_shared: IsShared) -> Node:
    """(a * s) @ (b * t) = (a @ b) * (s * t), which is how attention is often exported."""
    dtype = tensor_type(product).dtype
    args, scale = list(product.args), 1.0
    for position, arg in enumerate(args):
        for x, other in either_way(arg, "multiply"):
            factor = scalar(other) or 0
            if dtype in FLOATS and _is_moderate(factor) and not is_shared(arg):
                args[position], scale = x, scale * factor
    if tuple(args) == product.args:
        return product
    return call("multiply", call("matmul", *args), Constant(np.array(scale, dtype)))


def _reciprocal_scale(quotient: Call) -> Node:
    """A division takes longer than a short sum, whose own rounding is larger than this one's."""
    (product, divisor), dtype = quotient.args, tensor_type(quotient).dtype
    if dtype not in FLOATS or not _is_moderate(number := scalar(divisor) or 0):
        return quotient
    return call("multiply", product, Constant(np.array(1 / number, dtype)))


def _is_moderate(factor: float) -> bool:
    """A factor far from 1 may be there to keep a sum from overflowing."""
    return 2**-8 <= abs(factor) <= 2**8


def _before_view(node: Call, is_shared: IsShared) -> Node:
    """f(reshape(matmul), y) = reshape(f(matmul, reshape(y)))."""
    shape = shape_of(node)
    for view in node.args:
        if is_call(view, "reshape") and shape_of(view) == shape and not is_shared(view):
            [source] = view.args
            if _ends_epilogue(source, is_shared):
                args = [
                    source if arg is view else _like(arg, shape, shape_of(source))
                    for arg in node.args
                ]
                if all(args):
                    inner = Call(node.callee, tuple(filter(None, args)), node.attrs)
                    return call("reshape", inner, shape=shape)
    return node


def _ends_epilogue(node: Node, is_shared: IsShared, room: int = _MAX_EPILOGUE) -> bool:
    if not isinstance(node, Call) or is_shared(node) or not room:
        return False
    if kind_of(node) > Kind.BROADCAST:
        return kind_of(node) is Kind.OUTPUT_FUSABLE
    return any(_ends_epilogue(arg, is_shared, room - 1) for arg in node.args)


def _like(arg: Node, old: Shape, new: Shape) -> Node | None:
    """An operand of a result of shape `old`, fitted to the same result in shape `new`."""
    shape = shape_of(arg)
    if not shape:
        return arg
    if shape == old:
        return fold(call("reshape", *(arg.args if is_call(arg, "reshape") else [arg]), shape=new))
    if prod(shape[:-1]) == 1 and old[-1:] == new[-1:]:
        return fold(call("reshape", arg, shape=shape[-1:]))
    return None
