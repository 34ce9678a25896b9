"""Calls with more arguments than one kernel should take."""

from tunewell.compiler.graph.matching import is_call
from tunewell.compiler.graph.nodes import Call, Function, Node, rewrite
from tunewell.compiler.passes.fold import fold

_MAX_PARTS = 64


def split_wide_concats(function: Function) -> Function:
    """A kernel's code grows with its arguments, and LLVM's time faster than that."""
    return rewrite(function, _as_tree)


def _as_tree(node: Node) -> Node:
    while is_call(node, "concat") and len(node.args) > _MAX_PARTS:
        runs = (node.args[n : n + _MAX_PARTS] for n in range(0, len(node.args), _MAX_PARTS))
        parts = [fold(Call(node.callee, run, node.attrs)) for run in runs]
        node = Call(node.callee, tuple(parts), node.attrs)
    return node
