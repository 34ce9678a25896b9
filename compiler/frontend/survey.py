"""A look over a whole model, so that what is hopeless is refused before any work is done."""

from collections.abc import Iterable, Sequence

import onnx

from tunewell.compiler.errors import Error
from tunewell.compiler.frontend.converters import CONVERTERS
from tunewell.compiler.frontend.custom import is_custom
from tunewell.compiler.frontend.functions import (
    Functions,
    local_body,
    local_functions,
    operators_with_bodies,
)
from tunewell.compiler.frontend.scope import needed_nodes, subgraphs
from tunewell.compiler.frontend.signatures import full_name
from tunewell.compiler.limits import MAX_CALL_DEPTH, MAX_NESTING, check_node_count

_FREE_VALUES = 16  # Past this many, each of a node's inputs and outputs is as much work as a node.


def check_size(model: onnx.ModelProto) -> None:
    """The limits hold for the model with its functions expanded, which this never does."""
    functions = local_functions(model)
    counts: dict[tuple[int, int, int], int] = {}

    def count(nodes: Iterable[onnx.NodeProto], nesting: int, calls: int) -> int:
        if nesting > MAX_NESTING:
            raise Error(f"the model nests graphs more than {MAX_NESTING} deep; flatten it")
        total = 0
        for node in nodes:
            total += 1 + max(len(node.input) + len(node.output) - _FREE_VALUES, 0)
            if body := local_body(node, functions):
                if calls == MAX_CALL_DEPTH:
                    raise Error(
                        f"the function {body.name!r} is recursive, or is called more than "
                        f"{MAX_CALL_DEPTH} deep; export the model with its functions inlined"
                    )
                if (key := (id(body), nesting, calls)) not in counts:
                    counts[key] = count(body.node, nesting, calls + 1)
                total += counts[key]
            total += sum(count(graph.node, nesting + 1, calls) for graph in subgraphs(node))
            check_node_count(total)
        return total

    count(model.graph.node, 0, 0)


def operator_nodes(graph: onnx.GraphProto, functions: Functions) -> list[onnx.NodeProto]:
    """The nodes in the graph, its sub-graphs and the functions that it calls, apart from those
    calls. Each function is visited once."""
    found, pending, visited = [], needed_nodes(graph), set()
    while pending:
        node = pending.pop()
        if (body := local_body(node, functions)) is None:
            found.append(node)
            pending += (inner for each in subgraphs(node) for inner in needed_nodes(each))
        elif id(body) not in visited:
            visited.add(id(body))
            pending += body.node
    return found


def refuse_unsupported(nodes: Sequence[onnx.NodeProto]) -> None:
    if any(node.domain == "com.microsoft.nchwc" for node in nodes):
        raise Error(
            "the model was saved by ONNX Runtime in a layout for one processor "
            "(com.microsoft.nchwc); save it again at ORT_ENABLE_EXTENDED"
        )
    names = {full_name(node) for node in nodes if not is_custom(node)}.difference(CONVERTERS)
    if names and (unsupported := sorted(names - operators_with_bodies())):
        raise Error(
            f"the model has unsupported operators: {', '.join(unsupported)}; export it without "
            "them (docs/reference/operators.md lists those that are supported), write them with "
            'te.register, or leave them to ONNX Runtime with external=["onnxruntime"]'
        )
