"""The graph IR: immutable, typed dataflow nodes that compare by identity.

A node's type is worked out when it is made, so an ill-typed graph cannot exist.
"""

from __future__ import annotations

from collections.abc import Callable, Iterable, Mapping, Sequence
from dataclasses import dataclass, field
from typing import TYPE_CHECKING, Any, TypeAlias

from tunewell.compiler.dtypes import Array, canonical
from tunewell.compiler.errors import Error
from tunewell.compiler.graph.types import TensorType, TupleType, Type

if TYPE_CHECKING:  # The operators' package makes calls, so it imports this module.
    from tunewell.compiler.ops.registry import Operator

Attrs: TypeAlias = Mapping[str, Any]  # Values are hashable: numbers, strings and tuples of them.


@dataclass(frozen=True, slots=True, eq=False)
class Var:
    name: str
    type: Type


@dataclass(frozen=True, slots=True, eq=False)
class Constant:
    data: Array = field(repr=False)

    @property
    def type(self) -> TensorType:
        return TensorType(self.data.shape, canonical(self.data.dtype))


@dataclass(frozen=True, slots=True, eq=False)
class Call:
    callee: Operator | Function
    args: tuple[Node, ...] = field(repr=False)
    attrs: Attrs = field(default_factory=dict)
    type: Type = field(init=False)

    def __post_init__(self) -> None:
        types = [arg.type for arg in self.args]
        if isinstance(self.callee, Function):
            _check_arguments(self.callee, types)
            result = self.callee.body.type
        else:
            result = self.callee.infer(types, self.attrs)
        object.__setattr__(self, "type", result)


@dataclass(frozen=True, slots=True, eq=False)
class Tuple:
    fields: tuple[Node, ...] = field(repr=False)
    type: TupleType = field(init=False)

    def __post_init__(self) -> None:
        object.__setattr__(self, "type", TupleType(tuple(node.type for node in self.fields)))


@dataclass(frozen=True, slots=True, eq=False)
class Projection:
    source: Node = field(repr=False)
    position: int
    type: Type = field(init=False)

    def __post_init__(self) -> None:
        whole = self.source.type
        if not isinstance(whole, TupleType) or not 0 <= self.position < len(whole.fields):
            raise Error(f"a value of type {whole} has no field {self.position}")
        object.__setattr__(self, "type", whole.fields[self.position])


@dataclass(frozen=True, slots=True, eq=False)
class If:
    """Evaluates one branch. What only a branch uses belongs to that branch's basic block."""

    condition: Node = field(repr=False)
    then: Node = field(repr=False)
    otherwise: Node = field(repr=False)
    type: Type = field(init=False)

    def __post_init__(self) -> None:
        if self.condition.type != TensorType((), "bool"):
            raise Error(f"a condition must be a bool scalar, not {self.condition.type}")
        if self.then.type != self.otherwise.type:
            raise Error(f"the branches differ in type: {self.then.type}, {self.otherwise.type}")
        object.__setattr__(self, "type", self.then.type)


@dataclass(frozen=True, slots=True, eq=False)
class Loop:
    """`state = body(step, state, *captured)` for each step in `range(count)`."""

    body: Function
    count: Node = field(repr=False)
    state: Node = field(repr=False)
    captured: tuple[Node, ...] = field(default=(), repr=False)
    type: Type = field(init=False)

    def __post_init__(self) -> None:
        if self.count.type != TensorType((), "int64"):
            raise Error(f"a loop's count must be an int64 scalar, not {self.count.type}")
        _check_arguments(self.body, [node.type for node in operands(self)])
        if self.body.body.type != self.state.type:
            raise Error(f"a loop turns its state {self.state.type} into {self.body.body.type}")
        object.__setattr__(self, "type", self.state.type)


Node: TypeAlias = Var | Constant | Call | Tuple | Projection | If | Loop


@dataclass(frozen=True, slots=True, eq=False)
class Function:
    """A closed function: its body uses no variable but its parameters.

    Attributes: `outputs` (a model's output names, one for each field of its body, which is a
    tuple), `primitive` (compiled as one kernel), `composite` (the name of a recognised pattern),
    and `backend` (who compiles it).
    """

    params: tuple[Var, ...]
    body: Node = field(repr=False)
    attrs: Attrs = field(default_factory=dict)


def operands(node: Node) -> tuple[Node, ...]:
    match node:
        case Call():
            return node.args
        case Tuple():
            return node.fields
        case Projection():
            return (node.source,)
        case If():
            return node.condition, node.then, node.otherwise
        case Loop():
            return node.count, node.state, *node.captured
    return ()


def with_operands(node: Node, new: Sequence[Node]) -> Node:
    """The same node on other operands; itself if they are the same."""
    if tuple(new) == operands(node):
        return node
    match node:
        case Call():
            return Call(node.callee, tuple(new), node.attrs)
        case Projection():
            return Projection(new[0], node.position)
        case If():
            return If(*new)
        case Loop():
            return Loop(node.body, new[0], new[1], tuple(new[2:]))
    return Tuple(tuple(new))


def post_order(roots: Iterable[Node]) -> list[Node]:
    """Every node that the roots need, once, operands first. It does not enter functions."""
    done: dict[Node, None] = {}
    stack = [(root, False) for root in reversed(list(roots))]
    while stack:
        node, expanded = stack.pop()
        if expanded:
            done[node] = None
        elif node not in done:
            stack.append((node, True))
            stack.extend((operand, False) for operand in reversed(operands(node)))
    return list(done)


def rewrite(function: Function, rule: Callable[[Node], Node]) -> Function:
    """Apply `rule` to each node, after its operands. Returns `function` if nothing changed."""
    new: dict[Node, Node] = {}
    for node in post_order([function.body]):
        new[node] = rule(with_operands(node, [new[operand] for operand in operands(node)]))
    body = new[function.body]
    return function if body is function.body else Function(function.params, body, function.attrs)


def _check_arguments(function: Function, types: Sequence[Type]) -> None:
    expected = [param.type for param in function.params]
    if expected != list(types):
        raise Error(f"a function takes {TupleType(tuple(expected))}, not {TupleType(tuple(types))}")
