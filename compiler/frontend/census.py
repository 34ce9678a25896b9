"""How large a model is once its functions are expanded, without expanding them."""

from collections.abc import Iterable
from functools import cache

import onnx

from tunewell.compiler.errors import Error
from tunewell.compiler.frontend.scope import subgraphs
from tunewell.compiler.limits import MAX_CALL_DEPTH, check_node_count

_FREE_VALUES = 16  # Past this many, each of a node's inputs and outputs is as much work as a node.


def check_size(model: onnx.ModelProto) -> None:
    bodies = {(f.domain, f.name, f.overload): f.node for f in model.functions}

    @cache
    def called(key: tuple[str, str, str], depth: int) -> int:
        if depth > MAX_CALL_DEPTH:
            raise Error(
                f"the function {key[1]!r} is recursive, or is called more than {MAX_CALL_DEPTH} "
                "deep; export the model with its functions inlined"
            )
        return count(bodies[key], depth)

    def count(nodes: Iterable[onnx.NodeProto], depth: int) -> int:
        total, pending = 0, [nodes]
        while pending:
            for node in pending.pop():
                total += 1 + max(len(node.input) + len(node.output) - _FREE_VALUES, 0)
                if (key := (node.domain, node.op_type, node.overload)) in bodies:
                    total += called(key, depth + 1)
                pending += (graph.node for graph in subgraphs(node))
                check_node_count(total)
        return total

    count(model.graph.node, 0)
