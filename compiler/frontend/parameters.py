"""Which of a model's inputs are parameters, such as axes, that a converter needs by value."""

from collections.abc import Iterable, Mapping, Sequence
from math import prod

from tunewell.compiler.errors import Error
from tunewell.compiler.graph.matching import is_call, tensor_type
from tunewell.compiler.graph.nodes import Node, Var, operands, post_order

_MAX_ELEMENTS = 64  # Anything larger is data.


class ValueNeeded(Error):
    """A converter needs the value of `node`, which only a run can tell."""

    def __init__(self, message: str, node: Node) -> None:
        super().__init__(message)
        self.node = node


class InputsNeeded(Error):
    """The model could be imported further with the values of `inputs`, and with fixed shapes."""

    def __init__(self, message: str, inputs: Iterable[str] = ()) -> None:
        super().__init__(message)
        self.inputs = frozenset(inputs)


def parameters_behind(
    root: Node, params: Sequence[Var], outside: Mapping[Node, Node]
) -> list[str] | None:
    """The inputs whose values decide the node's. None if data or a loop's state has a part in it.

    `outside` gives the value that each variable of a loop's body was captured from.
    """

    def sources(node: Node) -> Sequence[Node]:
        if node in outside:
            return [outside[node]]
        return () if is_call(node, "shape_of") else operands(node)

    found = [n for n in post_order([root], sources) if isinstance(n, Var) and n not in outside]
    return [each.name for each in found] if all(_is_parameter(n, params) for n in found) else None


def _is_parameter(node: Var, params: Sequence[Var]) -> bool:
    sizes = [size for size in tensor_type(node).shape if isinstance(size, int)]
    return node in params and prod(sizes) <= _MAX_ELEMENTS
