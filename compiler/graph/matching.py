"""Questions that passes ask about a node."""

from collections import Counter
from collections.abc import Callable
from functools import cache
from typing import TypeAlias, TypeGuard

from tunewell.compiler.dtypes import HALVES
from tunewell.compiler.graph.nodes import (
    Call,
    Constant,
    Function,
    Node,
    operands,
    post_order,
    rewrite,
    with_operands,
)
from tunewell.compiler.graph.registry import Operator
from tunewell.compiler.graph.types import TensorType
from tunewell.compiler.tir.index import Dim

IsShared: TypeAlias = Callable[[Node], bool]


def operator_name(node: Node) -> str | None:
    if isinstance(node, Call) and isinstance(node.callee, Operator):
        return node.callee.name
    return None


def is_call(node: Node, *names: str) -> TypeGuard[Call]:
    return operator_name(node) in names


def tensor_type(node: Node) -> TensorType:
    assert isinstance(node.type, TensorType)
    return node.type


def shape_of(node: Node) -> tuple[Dim, ...]:
    return tensor_type(node).shape


def scalar(node: Node) -> float | None:
    """The value of a constant of rank 0. One of shape [1] may be a trained weight, so has none."""
    return node.data.item() if isinstance(node, Constant) and not node.data.ndim else None


def narrow_weights(node: Node) -> Constant | None:
    """The constant of 16-bit floats, if the node widens one to float32."""
    while is_call(node, "cast") and tensor_type(node).dtype == "float32":
        [node] = node.args
        if isinstance(node, Constant) and node.type.dtype in HALVES:
            return node
    return None


def either_way(node: Node, name: str) -> list[tuple[Node, Node]]:
    """Both orders of the arguments, if the node calls this commutative operator."""
    if not is_call(node, name):
        return []
    left, right = node.args
    return [(left, right), (right, left)]


def rewrite_with_uses(function: Function, rule: Callable[[Node, IsShared], Node]) -> Function:
    """`rewrite`, for a rule that must not repeat the work of a node that something else uses."""
    order = post_order([function.body])
    uses = Counter(operand for node in order for operand in operands(node))
    originals = iter(order)
    shared: set[Node] = set()

    def counted(node: Node) -> Node:
        result = rule(node, shared.__contains__)
        if uses[next(originals)] > 1:
            shared.add(result)
        return result

    return rewrite(function, counted)


def before_views(convert: Callable[[Node], Node]) -> Callable[[Node], Node]:
    """An elementwise conversion that is made once for each value, ahead of any view or transpose,
    so that it joins the kernel that makes the value."""

    @cache
    def converted(node: Node) -> Node:
        if is_call(node, "reshape", "transpose"):
            return with_operands(node, [converted(node.args[0])])
        return convert(node)

    return converted
