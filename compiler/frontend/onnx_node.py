"""One ONNX node, as its converter sees it."""

from collections.abc import Callable, Sequence
from dataclasses import dataclass, field, replace
from typing import Any, TypeAlias, TypeVar

import numpy.typing as npt

from tunewell.compiler.dtypes import Array
from tunewell.compiler.errors import Error
from tunewell.compiler.frontend.building import constant
from tunewell.compiler.frontend.knowledge import Element, Knowledge
from tunewell.compiler.frontend.labels import Labels
from tunewell.compiler.frontend.nibbles import Nibbles
from tunewell.compiler.frontend.parameters import ValueNeeded
from tunewell.compiler.graph.matching import shape_of, tensor_type
from tunewell.compiler.graph.nodes import Constant, Node, Var
from tunewell.compiler.limits import MAX_RANK
from tunewell.compiler.ops import call
from tunewell.compiler.ops.checks import Shape
from tunewell.compiler.tir.index import Dim, fresh_size, symbols


@dataclass(frozen=True, slots=True)
class OnnxNode:
    """`version` is the opset in which the operator last changed, up to the model's.

    A converter takes each attribute that it honours out of `unread`. Any that is left is refused.
    `subgraph(graph, args, captured)` gives the results of a graph that is one of its attributes.
    `dtypes` are the inputs' element types in the model, where float32 may stand for a 16-bit float.
    A converter puts the `labels` of an output that has any under its position.
    """

    name: str
    version: int
    inputs: Sequence[Node | None]
    output_count: int
    unread: dict[str, Any]
    defaults: dict[str, Any]
    knowledge: Knowledge = field(repr=False)
    subgraph: Callable[[Any, Sequence[Node], dict[Node, Var] | None], list[Node]] = field(
        repr=False
    )
    dtypes: Sequence[str | None]
    labels: dict[int, Labels] = field(default_factory=dict)

    def __getitem__(self, position: int) -> Node:
        if (node := self.optional(position)) is None:
            raise Error(f"its input {position} is missing; export the model again")
        return node

    def optional(self, position: int) -> Node | None:
        return self.inputs[position] if position < len(self.inputs) else None

    @property
    def args(self) -> list[Node]:
        return [self[position] for position in range(len(self.inputs))]

    @property
    def shape(self) -> Shape:
        """The shape of the first input."""
        return shape_of(self[0])

    @property
    def dtype(self) -> str:
        """The element type of the first input."""
        return tensor_type(self[0]).dtype

    def attr(self, name: str, otherwise: Any = None) -> Any:
        """An attribute, else its default in this version of the operator, else `otherwise`."""
        return self.unread.pop(name, self.defaults.get(name, otherwise))

    def value(self, position: int, name: str) -> Array | None:
        """The value of an input that must be known when compiling. None if it is left out."""
        if (node := self.optional(position)) is None:
            return None
        if (data := self.knowledge.value(node)) is None:
            raise ValueNeeded(
                f"its input {name!r} is only known at run time, which is not supported; export "
                "the model with that as a constant",
                node,
            )
        return data

    def nibbles(self, position: int) -> Nibbles | None:
        return self.knowledge.nibbles.get(self.optional(position))

    def widened(self, position: int) -> Node:
        """An input, with a byte for each element if it has 4-bit ones."""
        return Constant(own.widened()) if (own := self.nibbles(position)) else self[position]

    def ints(self, position: int, name: str) -> list[int] | None:
        """A list that is an attribute in early opsets and an input in later ones."""
        if (data := self.value(position, name)) is None:
            listed: list[int] | None = self.attr(name)
            return listed
        if data.ndim > 1 or data.dtype.kind not in "iu":
            raise Error(f"its input {name!r} must be a list of integers")
        return list(map(int, data.reshape(-1)))

    def sizes(self, position: int, name: str) -> list[Element] | None:
        """As `ints`, with entries that may be symbolic, or None where only a run can tell."""
        if (node := self.optional(position)) is None or self.knowledge.value(node) is not None:
            listed = self.ints(position, name)
            return None if listed is None else list(listed)
        kind = tensor_type(node)
        if len(kind.shape) > 1 or "int" not in kind.dtype:
            raise Error(f"its input {name!r} must be a list of integers")
        if not kind.is_fixed or sum(kind.fixed_shape) > MAX_RANK:
            raise Error(f"its input {name!r} must have a fixed length, of at most {MAX_RANK}")
        # A size that is found at run time can only be named behind a value that has it.
        behind = symbols(self.shape)
        return [
            None
            if entry is None or any(s.token and s not in behind for s in symbols([entry]))
            else entry
            for entry in self.knowledge.entries(node).flat
        ]

    def required_sizes(self, position: int, name: str) -> list[Element]:
        if (entries := self.sizes(position, name)) is None:
            raise Error(f"its input {name!r} is missing; export the model again")
        return entries

    def known_sizes(self, position: int, name: str) -> list[Dim]:
        """A list that must follow from constants and shapes."""
        known = all_known(self.required_sizes(position, name))
        return list(self.ints(position, name) or ()) if known is None else known

    def vector(self, position: int) -> Node:
        """An input that is a list of integers, as int64."""
        return call("reshape", call("cast", self[position], dtype="int64"), shape=(-1,))

    def with_shape(
        self, operator: str, known: Sequence[Element], *args: Node, **attrs: Any
    ) -> Node:
        """The call of an operator whose result's shape depends on data, where it is not `known`."""
        shape = [fresh_size(f"{self.name}[{n}]") if s is None else s for n, s in enumerate(known)]
        found = [n for n, size in enumerate(known) if size is None]
        return call(operator, *args, shape=shape, found=found, **attrs)

    def number(self, position: int, name: str) -> Any:
        """The one element of an input that must be known when compiling. None if it is left out."""
        data = self.value(position, name)
        if data is not None and data.size != 1:
            raise Error(f"its input {name!r} must have one element, not {data.size}")
        return None if data is None else data.item()

    def like(self, value: npt.ArrayLike) -> Node:
        """A constant with the element type of the first input."""
        return constant(value, self.dtype)


def from_front(axis: int, rank: int) -> int:
    if not isinstance(axis, int):
        raise Error(f"its axis must be an integer, not {axis}; export the model again")
    if not -rank <= axis < rank:
        raise Error(f"the axis {axis} is outside {rank} dimensions")
    return axis % rank


def all_known(entries: Sequence[Element]) -> list[Dim] | None:
    known = [entry for entry in entries if entry is not None]
    return known if len(known) == len(entries) else None


def distinct(axes: Sequence[int], rank: int) -> list[int]:
    counted = [from_front(axis, rank) for axis in axes]
    if len(set(counted)) != len(counted):
        raise Error(f"the axes {axes} name one twice")
    return counted


# None stands for an output that is not supported, in front of one that is.
Converter: TypeAlias = Callable[[OnnxNode], Node | Sequence[Node | None]]
CONVERTERS: dict[str, Converter] = {}
# A sequence is a `Tuple` of tensors. Only the operators in this set are ever given one.
TAKE_SEQUENCES: set[str] = set()
# Only these are given a constant that stands for an int4 or uint4 tensor, in `Knowledge.nibbles`.
TAKE_NIBBLES: set[str] = set()
_C = TypeVar("_C", bound=Converter)


def converts(*op_types: str) -> Callable[[_C], _C]:
    def register(converter: _C) -> _C:
        CONVERTERS.update(dict.fromkeys(op_types, converter))
        return converter

    return register


def convert_as(op_type: str, op: OnnxNode, **changes: Any) -> Node:
    """The one result of another operator's converter, for a node with some fields changed."""
    result = CONVERTERS[op_type](replace(op, **changes))
    assert isinstance(result, Node)
    return result
