"""Dead code.

A function holds only the nodes that its body reaches, so one that nothing uses is already gone.
What is left to cut are the links that keep a node alive though its value is never read.
"""

from tunewell.compiler.graph.nodes import Constant, Function, If, Node, Projection, Tuple, rewrite


def remove_dead_code(function: Function) -> Function:
    """Drop the fields of a tuple that are never taken, and the branches that are never chosen."""
    return rewrite(function, _live_part)


def _live_part(node: Node) -> Node:
    match node:
        case Projection(Tuple(fields), position):
            return fields[position]
        case If(Constant(data), then, otherwise) if (then if data else otherwise).type == node.type:
            return then if data else otherwise
    return node
