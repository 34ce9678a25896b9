"""Cast canonicalisation."""

from typing import TypeGuard

from tunewell.compiler.dtypes import ITEMSIZE
from tunewell.compiler.graph.dataflow import kind_of
from tunewell.compiler.graph.matching import IsShared, is_call, rewrite_with_uses, tensor_type
from tunewell.compiler.graph.nodes import Call, Function, Node, with_operands
from tunewell.compiler.graph.registry import Kind


def canonicalise_casts(function: Function) -> Function:
    """Give each elementwise or broadcast reader of a shared, widening cast a copy of its own.

    The copy fuses with its reader, so what crosses kernels is the narrow tensor. This must come
    after the merging of common subexpressions, which would undo it.
    """

    def rule(node: Node, is_shared: IsShared) -> Node:
        if not isinstance(node, Call) or kind_of(node) > Kind.BROADCAST:
            return node
        copies: dict[Node, Node] = {
            arg: Call(arg.callee, arg.args, arg.attrs)
            for arg in node.args
            if is_widening(arg) and is_shared(arg)
        }
        return with_operands(node, [copies.get(arg, arg) for arg in node.args])

    return rewrite_with_uses(function, rule)


def is_widening(node: Node) -> TypeGuard[Call]:
    if not is_call(node, "cast", "dequantize"):
        return False
    return ITEMSIZE[tensor_type(node).dtype] > ITEMSIZE[tensor_type(node.args[0]).dtype]
