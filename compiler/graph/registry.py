"""What an operator declares, and the table of all of them."""

from __future__ import annotations

import inspect
from collections.abc import Callable, Mapping, Sequence
from dataclasses import dataclass, field, replace
from enum import IntEnum
from functools import cache
from typing import Any, TypeAlias

from tunewell.compiler.errors import Error
from tunewell.compiler.graph.types import TensorType, Type
from tunewell.compiler.graph.types import tensors as flattened
from tunewell.compiler.te.tensor import Tensor

TypeRule: TypeAlias = Callable[[Sequence[Type], Mapping[str, Any]], Type]
# Takes the arguments with tuples flattened, and the attributes. Gives the flattened results.
Lowering: TypeAlias = Callable[[Sequence[Tensor], Mapping[str, Any]], Sequence[Tensor]]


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
    function, unless the output's shape depends on the values of the arguments in `shape_needs`.
    Then `shape_function` computes that shape from them. `lower` gives its TE, if it has one. A
    `view` only changes the shape. `defaults` holds the attributes that a caller may leave out, and
    `parameters` are the arguments and attributes as the type rule names them."""

    name: str
    kind: Kind
    infer: TypeRule = field(repr=False)
    lower: Lowering = field(default=lambda tensors, attrs: (), repr=False)
    shape_needs: tuple[int, ...] = ()
    view: bool = False
    defaults: Mapping[str, Any] = field(default_factory=dict, repr=False)
    shape_function: Callable[..., Tensor] | None = field(default=None, repr=False)
    parameters: tuple[inspect.Parameter, ...] = field(default=(), repr=False)


OPERATORS: dict[str, Operator] = {}


def declare(
    name: str, kind: Kind, rule: Callable[..., Type], build: Callable[..., Any], **fields: Any
) -> None:
    """Register an operator that graphs may name. `fields` are further ones of `Operator`."""
    assert name not in OPERATORS, f"{name} is declared twice"
    OPERATORS[name] = replace(define(name, kind, rule, build), **fields)


def define(name: str, kind: Kind, rule: Callable[..., Type], build: Callable[..., Any]) -> Operator:
    """An operator from tensors to one tensor, or to a tuple of them.

    `rule(*types, **attrs)` is its type rule, whose signature declares the arguments and the
    attributes. `build(result_shape, *tensors, **attrs)` is its TE, which gets the first
    result's shape.
    """
    signature = inspect.signature(rule)
    parameters = tuple(signature.parameters.values())
    defaults = {
        p.name: p.default
        for p in parameters
        if p.kind is p.KEYWORD_ONLY and p.default is not p.empty
    }

    @cache  # Binding takes longer than most type rules.
    def check_call(count: int, names: tuple[str, ...]) -> None:
        signature.bind(*range(count), **dict.fromkeys(names))

    def infer(types: Sequence[Type], attrs: Mapping[str, Any]) -> Type:
        try:
            check_call(len(types), tuple(attrs))
        except TypeError as error:
            raise Error(f"{name}: {error}; it takes {', '.join(signature.parameters)}") from None
        try:
            if not all(isinstance(each, TensorType) for each in types):
                raise Error("its arguments must be tensors, not tuples")
            return rule(*types, **attrs)
        except Error as error:
            raise Error(f"{name}({', '.join(map(str, types))}): {error}") from None

    def lower(tensors: Sequence[Tensor], attrs: Mapping[str, Any]) -> list[Tensor]:
        result = rule(*(TensorType(tensor.shape, tensor.dtype) for tensor in tensors), **attrs)
        built = build(flattened(result)[0].shape, *tensors, **{**defaults, **attrs})
        return [built] if isinstance(result, TensorType) else list(built)

    return Operator(name, kind, infer, lower, defaults=defaults, parameters=parameters)
