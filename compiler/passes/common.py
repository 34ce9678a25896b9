"""Common subexpressions."""

from collections.abc import Hashable

from tunewell.compiler.graph.dataflow import number_nodes
from tunewell.compiler.graph.nodes import Call, Constant, Function, Node, Projection, Tuple, rewrite


def merge_common(function: Function) -> Function:
    """Keep one of the nodes that do the same to the same operands, in the same basic block.

    One that two branches shared would run when neither does, and might fail the run.
    """
    first: dict[Hashable, Node] = {}
    blocks = iter(number_nodes(function).blocks)

    def rule(node: Node) -> Node:
        block = next(blocks)
        return first.setdefault((_meaning(node), isinstance(node, Constant) or block), node)

    return rewrite(function, rule)


def _meaning(node: Node) -> Hashable:
    match node:
        case Call(callee, args, attrs):
            # As text, 0.0 is not -0.0.
            return callee, args, frozenset(attrs.items()), repr(sorted(attrs.items()))
        case Constant(data) if not data.ndim:
            return data.dtype.name, data.tobytes()
        case Tuple(fields):
            return Tuple, fields
        case Projection(source, position):
            return source, position
    return node
