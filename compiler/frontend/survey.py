"""A look over a whole model, so that what is hopeless is refused before any work is done."""

from collections.abc import Iterable, Sequence
from dataclasses import dataclass, field

import onnx

from tunewell.compiler.errors import Error
from tunewell.compiler.frontend.converters import CONVERTERS
from tunewell.compiler.frontend.custom import is_custom
from tunewell.compiler.frontend.functions import Functions, local_body, operators_with_bodies
from tunewell.compiler.frontend.scope import needed_nodes, subgraphs
from tunewell.compiler.frontend.signatures import full_name

MAX_NESTING = 8  # A loop's body may be imported several times, and so those inside it too.
MAX_CALL_DEPTH = 32
MAX_EXPANDED_NODES = 200_000


def operator_nodes(graph: onnx.GraphProto, functions: Functions) -> list[onnx.NodeProto]:
    """The nodes in the graph, its sub-graphs and the functions that it calls, apart from those
    calls. Each function is visited once, however large its expansion."""
    survey = _Survey(functions)
    size = survey.measure(needed_nodes(graph), 0, ())
    if survey.sizes and size.nodes > MAX_EXPANDED_NODES:
        raise Error(
            f"the model's functions expand to {size.nodes} nodes, past the limit of "
            f"{MAX_EXPANDED_NODES}; split the model, or use a Loop"
        )
    return survey.nodes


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
            "them (docs/operators.md lists those that are supported), write them with "
            'te.register, or leave them to ONNX Runtime with external=["onnxruntime"]'
        )


@dataclass(frozen=True, slots=True)
class _Size:
    nodes: int = 0
    nesting: int = 0
    calls: int = 0


@dataclass(frozen=True, slots=True)
class _Survey:
    functions: Functions
    nodes: list[onnx.NodeProto] = field(default_factory=list)
    sizes: dict[int, _Size] = field(default_factory=dict)  # By the identity of a function

    def measure(
        self, nodes: Iterable[onnx.NodeProto], nesting: int, callers: tuple[int, ...]
    ) -> _Size:
        """The size of some nodes that lie `nesting` graphs deep, in a call from `callers`."""
        _check_depth(nesting, len(callers))
        count, parts = 0, [_Size()]
        for node in nodes:
            count += 1
            if body := local_body(node, self.functions):
                if id(body) in callers:
                    raise Error(
                        f"the function {full_name(node)} calls itself; export it with a Loop"
                    )
                if id(body) not in self.sizes:
                    self.sizes[id(body)] = self.measure(body.node, nesting, (*callers, id(body)))
                size = self.sizes[id(body)]
                parts.append(_Size(size.nodes, size.nesting, size.calls + 1))
                continue
            self.nodes.append(node)
            for graph in subgraphs(node):
                size = self.measure(needed_nodes(graph), nesting + 1, callers)
                parts.append(_Size(size.nodes, size.nesting + 1, size.calls))
        deepest = max(part.nesting for part in parts), max(part.calls for part in parts)
        _check_depth(*deepest)
        return _Size(count + sum(part.nodes for part in parts), *deepest)


def _check_depth(nesting: int, calls: int) -> None:
    if nesting > MAX_NESTING:
        raise Error(f"the model nests graphs more than {MAX_NESTING} deep; flatten it")
    if calls > MAX_CALL_DEPTH:
        raise Error(
            f"the model's functions call each other more than {MAX_CALL_DEPTH} deep; inline them "
            "(onnx.inliner)"
        )
