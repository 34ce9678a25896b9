"""Routines: the bodies of blocks that store element by element, in the order written."""

from __future__ import annotations

from collections.abc import Callable, Iterator, Sequence
from dataclasses import dataclass, field
from typing import TypeAlias

from tunewell.compiler.tir.expr import Buffer, Expr, Load
from tunewell.compiler.tir.index import Index, Var


@dataclass(frozen=True, slots=True, eq=False)
class Store:
    """`place = value`. The place's indices are proved or checked as a load's are."""

    place: Load
    value: Expr


@dataclass(frozen=True, slots=True, eq=False)
class Clear:
    """Fills a buffer with zeros."""

    buffer: Buffer


@dataclass(frozen=True, slots=True, eq=False)
class Splice:
    """`buffer[row] = source`, or `buffer[row:row + len(source)] = source` if their ranks agree."""

    buffer: Buffer
    row: Index
    source: Buffer


@dataclass(frozen=True, slots=True, eq=False)
class Extern:
    """An opaque call on whole buffers: of the built-in function `name`, or a user's `function`."""

    name: str
    inputs: tuple[Buffer, ...]
    outputs: tuple[Buffer, ...]
    function: Callable[..., object] | None = field(default=None, repr=False)


@dataclass(frozen=True, slots=True, eq=False)
class Each:
    var: Var
    body: tuple[Step, ...]


@dataclass(frozen=True, slots=True, eq=False)
class While:
    condition: Expr
    body: tuple[Step, ...]


@dataclass(frozen=True, slots=True, eq=False)
class When:
    condition: Expr
    body: tuple[Step, ...]
    otherwise: tuple[Step, ...] = ()


Step: TypeAlias = Store | Clear | Splice | Extern | Each | While | When


def steps(routine: Sequence[Step]) -> Iterator[Step]:
    """Every step, each before those inside it."""
    for step in routine:
        yield step
        if isinstance(step, Each | While | When):
            yield from steps(step.body)
        if isinstance(step, When):
            yield from steps(step.otherwise)


def own_exprs(step: Step) -> tuple[Expr, ...]:
    if isinstance(step, Store):
        return step.place, step.value
    return (step.condition,) if isinstance(step, While | When) else ()


def read_whole(step: Step) -> tuple[Buffer, ...]:
    if isinstance(step, Extern):
        return step.inputs
    return (step.source,) if isinstance(step, Splice) else ()


def written(step: Step) -> tuple[Buffer, ...]:
    match step:
        case Store(place):
            return (place.buffer,)
        case Clear(buffer) | Splice(buffer):
            return (buffer,)
        case Extern():
            return step.outputs
    return ()
