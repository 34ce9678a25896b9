"""The graph IR: immutable, typed dataflow nodes that compare by identity.

A node's type is worked out when it is made, so an ill-typed graph cannot exist.
"""

from __future__ import annotations

from collections.abc import Callable, Iterable, Iterator, Mapping, Sequence
from dataclasses import dataclass, field, replace
from typing import TYPE_CHECKING, Any, TypeAlias

from tunewell.compiler.dtypes import Array, canonical
from tunewell.compiler.errors import Error
from tunewell.compiler.graph.limits import check_tensor
from tunewell.compiler.graph.requirements import Requirement, collecting
from tunewell.compiler.graph.types import TensorType, TupleType, Type, tensors
from tunewell.compiler.tir.index import Index, Symbol, index, symbols
from tunewell.compiler.tir.weight_class import WeightClass

if TYPE_CHECKING:  # The operators' package makes calls, so it imports this module.
    from tunewell.compiler.graph.registry import Operator

Attrs: TypeAlias = Mapping[str, Any]  # Values are hashable: numbers, strings and tuples of them.
_LAYOUTS = ("reshape", "transpose", "expect_shape")
_MOST_ORIGINS = 24


@dataclass(frozen=True, slots=True, eq=False)
class Var:
    name: str
    type: Type

    def __post_init__(self) -> None:
        _check_limits(self.type, repr(self.name))


@dataclass(frozen=True, slots=True, eq=False)
class Constant:
    """A kernel that takes it may rely on its `weight_class`."""

    data: Array = field(repr=False)
    weight_class: WeightClass | None = field(default=None, repr=False)
    type: TensorType = field(init=False)

    def __post_init__(self) -> None:
        object.__setattr__(self, "type", TensorType(self.data.shape, canonical(self.data.dtype)))


@dataclass(frozen=True, slots=True, eq=False)
class Call:
    """`requirements` are what its operator's type rule leaves to be checked at run time. `origin`
    names the ONNX nodes that it comes from. It is only for people, and is filled in afterwards."""

    callee: Operator | Function
    args: tuple[Node, ...] = field(repr=False)
    attrs: Attrs = field(default_factory=dict)
    origin: tuple[str, ...] = field(default=(), repr=False)
    type: Type = field(init=False)
    requirements: tuple[Requirement, ...] = field(init=False, repr=False)

    def __post_init__(self) -> None:
        types = [arg.type for arg in self.args]
        with collecting() as requirements:
            if isinstance(self.callee, Function):
                _check_arguments(self.callee, types)
                result = self.callee.body.type
            else:
                result = self.callee.infer(types, self.attrs)
                _check_limits(result, self.callee.name)
        object.__setattr__(self, "type", result)
        object.__setattr__(self, "requirements", tuple(dict.fromkeys(requirements)))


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
    """Evaluates one branch. What only a branch uses belongs to that branch's basic block.

    Where the branches' sizes differ, `type` has one of the symbols that are `found` here.
    """

    condition: Node = field(repr=False)
    then: Node = field(repr=False)
    otherwise: Node = field(repr=False)
    type: Type
    found: tuple[Symbol, ...] = ()

    def __post_init__(self) -> None:
        if self.condition.type != TensorType((), "bool"):
            raise Error(f"a condition must be a bool scalar, not {self.condition.type}")
        if not (_may_be(self.then.type, self.type) and _may_be(self.otherwise.type, self.type)):
            raise Error(f"the branches differ in type: {self.then.type}, {self.otherwise.type}")


@dataclass(frozen=True, slots=True, eq=False)
class Loop:
    """`go_on, *state, *rows = body(step, *state, *captured)` for each step in `range(count)`, until
    `go_on` is false. It gives the last state, and then each kind of row stacked.

    The first of the symbols that are `found` here counts the steps. The others stand for the sizes
    of states that change from step to step, and for those of rows.
    """

    body: Function
    count: Node = field(repr=False)
    state: tuple[Node, ...] = field(repr=False)
    captured: tuple[Node, ...] = field(repr=False)
    type: TupleType
    found: tuple[Symbol, ...]

    def __post_init__(self) -> None:
        if self.count.type != TensorType((), "int64"):
            raise Error(f"a loop's count must be an int64 scalar, not {self.count.type}")
        state, stacks = self.type.fields[: len(self.state)], tensors(self.type)[len(self.state) :]
        _check_arguments(self.body, [self.count.type, *state, *(n.type for n in self.captured)])
        rows = (TensorType(stack.shape[1:], stack.dtype) for stack in stacks)
        wanted = TupleType((TensorType((), "bool"), *state, *rows))
        if not _may_be(first := Tuple(self.state).type, TupleType(state)):
            raise Error(f"a loop's state starts as {first}, and goes on as {TupleType(state)}")
        if not _may_be(self.body.body.type, wanted):
            raise Error(f"a loop's body must give {wanted}, not {self.body.body.type}")
        if any(stack.shape[:1] != (index(self.found[0]),) for stack in stacks):
            raise Error(f"a loop's stacks must have {self.found[0].name} rows, not {self.type}")


Node: TypeAlias = Var | Constant | Call | Tuple | Projection | If | Loop


@dataclass(frozen=True, slots=True, eq=False)
class Function:
    """A closed function: its body uses no variable but its parameters.

    Attributes: `outputs` (a model's output names, one for each field of its body, which is a
    tuple), `model` (what an ONNX model says of itself), `primitive` (compiled as one kernel),
    `composite` (the name of a recognised pattern), and `backend` (who compiles it).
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
            return node.count, *node.state, *node.captured
    return ()


def found_symbols(node: Node) -> list[Symbol]:
    """Those whose sizes this node works out at run time."""
    if isinstance(node, If | Loop):
        return list(node.found)
    while isinstance(node, Call) and isinstance(node.callee, Function):
        node = node.callee.body
    found = node.attrs.get("found", ()) if isinstance(node, Call) else ()
    return symbols(tensors(node.type)[0].shape[axis] for axis in found)


def symbolic_attributes(call: Call) -> Iterator[Index]:
    pending = list(call.attrs.values())[::-1]
    while pending:
        if isinstance(value := pending.pop(), Index):
            yield value
        elif isinstance(value, tuple):
            pending += value[::-1]


def with_operands(node: Node, new: Sequence[Node]) -> Node:
    """The same node on other operands; itself if they are the same."""
    if tuple(new) == operands(node):
        return node
    match node:
        case Call():
            return Call(node.callee, tuple(new), node.attrs, node.origin)
        case Projection():
            return Projection(new[0], node.position)
        case If():
            return If(new[0], new[1], new[2], node.type, node.found)
        case Loop():
            end = 1 + len(node.state)
            return replace(node, count=new[0], state=tuple(new[1:end]), captured=tuple(new[end:]))
    return Tuple(tuple(new))


def post_order(
    roots: Iterable[Node], needs: Callable[[Node], Sequence[Node]] = operands
) -> list[Node]:
    """Every node that the roots need, once, operands first. It does not enter functions."""
    done: dict[Node, None] = {}
    stack = [(root, False) for root in reversed(list(roots))]
    while stack:
        node, expanded = stack.pop()
        if expanded:
            done[node] = None
        elif node not in done:
            stack.append((node, True))
            stack.extend((operand, False) for operand in reversed(needs(node)))
    return list(done)


def rewrite(function: Function, rule: Callable[[Node], Node]) -> Function:
    """Apply `rule` to each node, after its operands. Returns `function` if nothing changed."""
    new: dict[Node, Node] = {}
    for node in post_order([function.body]):
        old = with_operands(node, [new[operand] for operand in operands(node)])
        new[node] = result = rule(old)
        if result is not old and isinstance(old, Call) and old.origin:
            _inherit_origin(result, old)
    body = new[function.body]
    return function if body is function.body else Function(function.params, body, function.attrs)


def name_origin(root: Node, origin: tuple[str, ...]) -> None:
    """Give an origin to the calls behind `root` that have none yet."""
    for node in post_order([root], _unnamed_operands):
        if isinstance(node, Call) and not node.origin:
            object.__setattr__(node, "origin", origin)


def origins(nodes: Iterable[Node]) -> tuple[str, ...]:
    """Changes of layout come and go, so theirs count only if there is nothing else."""
    calls = [node for node in nodes if isinstance(node, Call)]
    others = [call for call in calls if getattr(call.callee, "name", None) not in _LAYOUTS]
    return tuple(dict.fromkeys(name for call in others or calls for name in call.origin))


def _unnamed_operands(node: Node) -> Sequence[Node]:
    is_new = isinstance(node, Tuple | Projection) or (isinstance(node, Call) and not node.origin)
    return operands(node) if is_new else ()


def _inherit_origin(new: Node, old: Call) -> None:
    """New calls are named after those that they replace."""
    kept, replaced = set(post_order([new], _unnamed_operands)), [old]
    for call in replaced:
        inner = (arg for arg in call.args if isinstance(arg, Call) and arg not in kept)
        replaced += (arg for arg in inner if len(replaced) < _MOST_ORIGINS)
    name_origin(new, origins(replaced[::-1])[-_MOST_ORIGINS:])


def unconditional_nodes(function: Function) -> list[Node]:
    """Those that every run evaluates, in post-order."""
    return post_order([function.body], lambda n: operands(n)[: 1 if isinstance(n, If) else None])


def all_nodes(function: Function) -> Iterator[Node]:
    """In post-order, with the nodes of a loop's body before that loop."""
    for node in post_order([function.body]):
        if isinstance(node, Loop):
            yield from all_nodes(node.body)
        yield node


def everywhere(function: Function, transform: Callable[[Function], Function]) -> Function:
    """Transform the body of each loop, the innermost first, and then the function itself."""

    def rule(node: Node) -> Node:
        if isinstance(node, Loop) and (body := everywhere(node.body, transform)) is not node.body:
            return replace(node, body=body)
        return node

    return transform(rewrite(function, rule))


def _check_limits(whole: Type, place: str) -> None:
    try:
        for tensor in tensors(whole):
            check_tensor(tensor.shape, tensor.dtype)
    except Error as error:
        raise Error(f"{place}: {error}") from None


def _may_be(actual: Type, declared: Type) -> bool:
    """Whether they agree in all but symbolic sizes."""
    if isinstance(actual, TupleType) or isinstance(declared, TupleType):
        return (
            isinstance(actual, TupleType)
            and isinstance(declared, TupleType)
            and len(actual.fields) == len(declared.fields)
            and all(map(_may_be, actual.fields, declared.fields))
        )
    sizes = zip(actual.shape, declared.shape, strict=False)
    return (actual.dtype, len(actual.shape)) == (declared.dtype, len(declared.shape)) and all(
        a == b or not (isinstance(a, int) and isinstance(b, int)) for a, b in sizes
    )


def _check_arguments(function: Function, types: Sequence[Type]) -> None:
    expected = [param.type for param in function.params]
    if expected != list(types):
        raise Error(f"a function takes {TupleType(tuple(expected))}, not {TupleType(tuple(types))}")
