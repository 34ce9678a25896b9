"""Common subexpressions."""

from collections.abc import Hashable

from tunewell.compiler.graph.nodes import (
    Call,
    Constant,
    Function,
    Node,
    Projection,
    Tuple,
    rewrite,
)


def merge_common(function: Function) -> Function:
    """Keep one of the nodes that do the same to the same operands."""
    first: dict[Hashable, Node] = {}
    return rewrite(function, lambda node: first.setdefault(_meaning(node), node))


def _meaning(node: Node) -> Hashable:
    match node:
        case Call(callee, args, attrs):
            return callee, args, repr(sorted(attrs.items()))  # As text, 0.0 is not -0.0.
        case Constant(data) if not data.ndim:
            return data.dtype.name, data.tobytes()
        case Tuple(fields):
            return Tuple, fields
        case Projection(source, position):
            return source, position
    return node
