"""TIR: loops around blocks.

A workload is a function in plain form: each block stands alone in a nest with one serial loop
for each axis, writes whole buffers that nothing else writes, and comes after the blocks that it
reads. A schedule turns that into any other arrangement of the same statements.
"""

from __future__ import annotations

from collections.abc import Callable, Iterator, Sequence
from dataclasses import dataclass, field
from functools import cached_property, wraps
from math import prod
from typing import Literal, NamedTuple, TypeAlias, TypeVar
from weakref import WeakKeyDictionary

from tunewell.compiler.dtypes import ITEMSIZE
from tunewell.compiler.tir.expr import (
    Apply,
    Buffer,
    Expr,
    Load,
    NonNegative,
    Reducer,
    Select,
    loads,
    rewrite,
    walk,
)
from tunewell.compiler.tir.index import Index, Var, index
from tunewell.compiler.tir.layout import Layout

T = TypeVar("T")

LoopKind: TypeAlias = Literal["serial", "parallel", "vector", "unrolled"]


@dataclass(frozen=True, eq=False)
class Block:
    """`writes[n][axes] = values[n]`, combined over `reduce_axes` if there is a reducer."""

    name: str
    axes: tuple[Var, ...]
    reduce_axes: tuple[Var, ...]
    writes: tuple[Buffer, ...]
    values: tuple[Expr, ...]
    reducer: Reducer | None = None

    @property
    def all_axes(self) -> tuple[Var, ...]:
        return self.axes + self.reduce_axes

    @cached_property
    def loads(self) -> tuple[Load, ...]:
        return tuple(loads(self.values))

    @cached_property
    def reads(self) -> tuple[Buffer, ...]:
        return tuple(dict.fromkeys(load.buffer for load in self.loads))

    @cached_property
    def flops(self) -> int:
        """Arithmetic operations over the whole domain. A function such as exp counts as one, and
        of the cases that a position chooses among, only the first counts."""

        def first_case(expr: Expr) -> Expr:
            match expr:
                case Select(NonNegative(), then):
                    return then
            return expr

        values = rewrite(self.values, first_case)
        exprs = walk(values + (self.reducer.combine if self.reducer else ()))
        each = sum(isinstance(expr, Apply) and expr.dtype != "bool" for expr in exprs)
        return each * prod(axis.extent for axis in self.all_axes)


def per_block(analysis: Callable[[Block], T]) -> Callable[[Block], T]:
    """Keeps each result for as long as its block lives. Callers must not change it."""
    results: WeakKeyDictionary[Block, T] = WeakKeyDictionary()

    @wraps(analysis)
    def remembered(block: Block) -> T:
        if block not in results:
            results[block] = analysis(block)
        return results[block]

    return remembered


class Prefetch(NamedTuple):
    """Ask the cache for what lies `distance` bytes ahead of a block's vector loads and stores.

    Where `turns` tiles in a row read the same weights, each asks for its share of the next ones.
    """

    distance: int = 0
    turns: int = 1


@dataclass(frozen=True, slots=True, eq=False)
class Realize:
    """One point of a block: its axes take `bindings`, provided that no guard is negative.

    In a plain function a reduction starts from its reducer's identity by itself. A scheduled
    function says when: its `"init"` part stores the identity, and its `"update"` part combines.
    """

    block: Block
    bindings: tuple[Index, ...]
    guards: tuple[Index, ...] = ()
    part: Literal["whole", "init", "update"] = "whole"
    prefetch: Prefetch = field(default_factory=Prefetch)


@dataclass(frozen=True, slots=True, eq=False)
class For:
    var: Var
    kind: LoopKind
    body: tuple[Stmt, ...]


@dataclass(frozen=True, slots=True, eq=False)
class Allocate:
    """Storage for a temporary buffer, until the end of the enclosing body.

    Only the box of `extents` at `origin` is held, in `layout` if there is one, and then with
    each dimension rounded up to its entry in `multiples`.
    """

    buffer: Buffer
    origin: tuple[Index, ...]
    extents: tuple[int, ...]
    layout: Layout | None = None
    multiples: tuple[int, ...] = ()

    @property
    def shape(self) -> tuple[int, ...]:
        """The shape in memory."""
        shape = self.layout.shape(self.extents) if self.layout else self.extents
        multiples = self.multiples or (1,) * len(shape)
        return tuple(size + -size % step for size, step in zip(shape, multiples, strict=True))

    @property
    def nbytes(self) -> int:
        return prod(self.shape) * ITEMSIZE[self.buffer.dtype]


@dataclass(frozen=True, slots=True, eq=False)
class If:
    """Runs `then` where `condition >= 0`, else `otherwise`."""

    condition: Index
    then: tuple[Stmt, ...]
    otherwise: tuple[Stmt, ...]


Stmt: TypeAlias = Realize | For | Allocate | If


@dataclass(frozen=True, slots=True, eq=False)
class Function:
    """A kernel. It is called with its inputs, then its outputs, none of which overlap.

    With a `backend`, that outside back end computes it, and the body only says what.
    """

    name: str
    inputs: tuple[Buffer, ...]
    outputs: tuple[Buffer, ...]
    body: tuple[Stmt, ...]
    backend: str | None = None

    @property
    def params(self) -> tuple[Buffer, ...]:
        return self.inputs + self.outputs

    @property
    def blocks(self) -> tuple[Block, ...]:
        realized = (stmt.block for stmt in statements(self.body) if isinstance(stmt, Realize))
        return tuple(dict.fromkeys(realized))

    @property
    def flops(self) -> int:
        return sum(block.flops for block in self.blocks)


def statements(body: Sequence[Stmt]) -> Iterator[Stmt]:
    """Every statement, each before those inside it."""
    for stmt in body:
        yield stmt
        if isinstance(stmt, For):
            yield from statements(stmt.body)
        elif isinstance(stmt, If):
            yield from statements(stmt.then + stmt.otherwise)


def plain_function(
    name: str, inputs: Sequence[Buffer], outputs: Sequence[Buffer], blocks: Sequence[Block]
) -> Function:
    """The workload that runs these blocks one after another."""
    body: list[Stmt] = []
    for block in blocks:
        for buffer in block.writes:
            if buffer not in outputs:
                body.append(Allocate(buffer, (index(0),) * len(buffer.shape), buffer.shape))
        nest: Stmt = Realize(block, tuple(map(index, block.all_axes)))
        for axis in reversed(block.all_axes):
            nest = For(axis, "serial", (nest,))
        body.append(nest)
    return Function(name, tuple(inputs), tuple(outputs), tuple(body))
