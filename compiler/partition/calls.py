"""Putting an implementation's kernel into a graph."""

from collections.abc import Callable, Mapping, Sequence

import numpy as np

from tunewell.compiler.graph.dataflow import is_scalar
from tunewell.compiler.graph.matching import is_call, tensor_type
from tunewell.compiler.graph.nodes import (
    Call,
    Constant,
    Function,
    Node,
    Var,
    operands,
    post_order,
    with_operands,
)
from tunewell.compiler.ops.inner_product import INNER_PRODUCT_PART
from tunewell.compiler.ops.winograd import WINOGRAD_WEIGHTS
from tunewell.compiler.partition.implementations import Implementation


def call_implementation(
    implementation: Implementation, args: Sequence[Node], fold: Callable[[Call], Node]
) -> tuple[Call, Node]:
    """The call of an implementation's kernel, and the value that it stands for.

    Views of arguments and of the result stay outside the kernel, where they cost nothing. So
    does the transform of a weight, which `fold` turns into a constant, and any weight that the
    implementation brings along.
    """
    function = implementation.function
    root = function.body.args[0] if is_call(function.body, "reshape") else function.body
    outside: dict[Node, Node] = dict(zip(function.params, args, strict=True))
    params: dict[Node, Var] = {}
    inside: dict[Node, Node] = {}
    for node in post_order([root]):
        if isinstance(node, Constant) and not is_scalar(node):
            outside[node] = node
        if node in outside:
            continue
        if node is not root and isinstance(node, Call) and _stays_outside(node, outside):
            moved = Call(node.callee, (outside[node.args[0]],), node.attrs, node.origin)
            outside[node] = fold(moved) if isinstance(moved.args[0], Constant) else moved
            continue
        for operand in operands(node):
            if operand in outside and operand not in params:
                inside[operand] = params[operand] = Var(f"p{len(params)}", operand.type)
        inside[node] = with_operands(node, [inside[operand] for operand in operands(node)])
    kernel = Function(tuple(params.values()), inside[root], function.attrs)
    call = Call(kernel, tuple(outside[node] for node in params))
    return call, call if root is function.body else with_operands(function.body, [call])


def _stays_outside(node: Call, outside: Mapping[Node, Node]) -> bool:
    is_folded = node.callee in (WINOGRAD_WEIGHTS, INNER_PRODUCT_PART)
    return (is_folded or is_call(node, "reshape")) and node.args[0] in outside


def blank(node: Call) -> Node:
    """A constant of the right type that takes no memory, since a workload needs no values."""
    kind = tensor_type(node)
    return Constant(np.broadcast_to(np.zeros((), kind.dtype), kind.fixed_shape))
