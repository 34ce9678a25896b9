"""What an operator declares, and the table of all of them."""

from __future__ import annotations

from collections.abc import Callable, Mapping, Sequence
from dataclasses import dataclass, field
from enum import IntEnum
from typing import Any, TypeAlias

from tunewell.compiler.graph.types import Type
from tunewell.compiler.te.tensor import Tensor

TypeRule: TypeAlias = Callable[[Sequence[Type], Mapping[str, Any]], Type]
# Takes the arguments with tuples flattened, and the attributes. Gives the flattened results.
Implementation: TypeAlias = Callable[[Sequence[Tensor], Mapping[str, Any]], Sequence[Tensor]]


class Kind(IntEnum):
    """How an operator fuses. A sub-graph has the highest kind inside it."""

    ELEMENTWISE = 0
    BROADCAST = 1
    INJECTIVE = 2
    REDUCTION = 3
    OUTPUT_FUSABLE = 4
    OPAQUE = 5


@dataclass(frozen=True, slots=True, eq=False)
class Operator:
    """`infer` is the type rule. It works on symbolic dimensions, so it is also the shape
    function; `shape_needs` lists the arguments whose values the output's shape depends on.
    The first of the `implementations` is the default. A `view` only changes the shape."""

    name: str
    kind: Kind
    infer: TypeRule = field(repr=False)
    implementations: Mapping[str, Implementation] = field(repr=False)
    shape_needs: tuple[int, ...] = ()
    view: bool = False


OPERATORS: dict[str, Operator] = {}


def register(operator: Operator) -> Operator:
    assert operator.name not in OPERATORS, f"{operator.name} is declared twice"
    OPERATORS[operator.name] = operator
    return operator
