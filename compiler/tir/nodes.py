"""TIR: loops around blocks.

A workload is a function in plain form: each block stands alone in a nest with one serial loop
for each axis, writes whole buffers that nothing else writes, and comes after the blocks that it
reads. Only routines may write a buffer again, and the blocks of a scan's step stand together in
one loop over its time. A schedule turns that into any other arrangement of the same statements.
"""

from __future__ import annotations

from collections.abc import Callable, Iterable, Iterator, Sequence
from dataclasses import dataclass, field
from functools import cached_property, wraps
from itertools import groupby
from math import prod
from typing import Literal, NamedTuple, TypeAlias, TypeVar
from weakref import WeakKeyDictionary

from tunewell.compiler.dtypes import ITEMSIZE
from tunewell.compiler.tir import routine as rt
from tunewell.compiler.tir.expr import (
    Apply,
    Buffer,
    Const,
    Expr,
    Load,
    NonNegative,
    Reducer,
    Select,
    loads,
    rewrite,
    walk,
)
from tunewell.compiler.tir.externs import DRAWS
from tunewell.compiler.tir.index import Dim, Index, Symbol, Var, ceil_div, dim, index, typical
from tunewell.compiler.tir.layout import Layout

T = TypeVar("T")

LoopKind: TypeAlias = Literal["serial", "parallel", "vector", "unrolled", "tensorized"]


@dataclass(frozen=True, eq=False)
class Block:
    """`writes[n][axes] = values[n]`, combined over `reduce_axes` if there is a reducer.

    A block with a `routine` has no values, and runs that at each point instead, with `locals` of
    its own. Its points are independent. One with a `time` is part of a scan's step, and runs for
    each value of that variable. `intrinsic` counts the last spatial and the last reduction axes,
    which belong to one tensor intrinsic.
    """

    name: str
    axes: tuple[Var, ...]
    reduce_axes: tuple[Var, ...]
    writes: tuple[Buffer, ...]
    values: tuple[Expr, ...]
    reducer: Reducer | None = None
    routine: tuple[rt.Step, ...] = ()
    locals: tuple[Buffer, ...] = ()
    time: Var | None = None
    intrinsic: tuple[int, int] | None = None

    @property
    def all_axes(self) -> tuple[Var, ...]:
        return self.axes + self.reduce_axes

    @property
    def variables(self) -> tuple[Var, ...]:
        """Those that have a value throughout the block."""
        return (self.time, *self.all_axes) if self.time else self.all_axes

    @property
    def exprs(self) -> tuple[Expr, ...]:
        return self.values + tuple(e for step in rt.steps(self.routine) for e in rt.own_exprs(step))

    @cached_property
    def loads(self) -> tuple[Load, ...]:
        return tuple(loads(self.exprs))

    @cached_property
    def reads(self) -> tuple[Buffer, ...]:
        """Apart from its own buffers."""
        whole = (buffer for step in rt.steps(self.routine) for buffer in rt.read_whole(step))
        found = dict.fromkeys((*(load.buffer for load in self.loads), *whole))
        return tuple(buffer for buffer in found if buffer not in self.writes + self.locals)

    @cached_property
    def flops(self) -> int:
        """Arithmetic operations over the whole domain. A function such as exp counts as one, and
        of the cases that a position chooses among, only the first counts. Addresses and
        the unpacking of fields are free."""

        def first_case(expr: Expr) -> Expr:
            match expr:
                case Select(NonNegative(), then):
                    return then
                case Load() | Apply("and", [Apply("shr"), Const()]):
                    return Const(0, expr.dtype)
            return expr

        values = rewrite(self.values, first_case)
        exprs = walk(values + (self.reducer.combine if self.reducer else ()))
        each = sum(isinstance(expr, Apply) and expr.dtype != "bool" for expr in exprs)
        return (each + _routine_flops(self.routine)) * prod(v.typical for v in self.variables)


def _routine_flops(routine: Sequence[rt.Step]) -> int:
    """A loop whose length depends on data counts once."""
    total = 0
    for step in routine:
        total += sum(isinstance(e, Apply) and e.dtype != "bool" for e in walk(rt.own_exprs(step)))
        if isinstance(step, rt.Each | rt.While | rt.When):
            times = step.var.typical if isinstance(step, rt.Each) else 1
            total += times * _routine_flops(step.body)
    return total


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
    extents: tuple[Dim, ...]
    layout: Layout | None = None
    multiples: tuple[int, ...] = ()

    @property
    def shape(self) -> tuple[Dim, ...]:
        """The shape in memory."""
        shape = self.layout.shape(self.extents) if self.layout else self.extents
        multiples = self.multiples or (1,) * len(shape)
        pairs = zip(shape, multiples, strict=True)
        return tuple(dim(ceil_div(size, step) * step) for size, step in pairs)

    @property
    def nbytes(self) -> int:
        """An estimate, where the shape is symbolic."""
        return prod(map(typical, self.shape)) * ITEMSIZE[self.buffer.dtype]


@dataclass(frozen=True, slots=True, eq=False)
class If:
    """Runs `then` where `condition >= 0`, else `otherwise`."""

    condition: Index
    then: tuple[Stmt, ...]
    otherwise: tuple[Stmt, ...]


Stmt: TypeAlias = Realize | For | Allocate | If


@dataclass(frozen=True, eq=False)
class Function:
    """A kernel. It is called with its inputs, then its outputs, none of which overlap.

    If it has `symbols`, a vector of their sizes comes last. No extent may be negative at those.
    With a `backend`, that external back end computes it, and the body only says what.
    """

    name: str
    inputs: tuple[Buffer, ...]
    outputs: tuple[Buffer, ...]
    body: tuple[Stmt, ...]
    backend: str | None = None
    symbols: tuple[Symbol, ...] = ()

    @property
    def params(self) -> tuple[Buffer, ...]:
        return self.inputs + self.outputs

    @cached_property
    def blocks(self) -> tuple[Block, ...]:
        realized = (stmt.block for stmt in statements(self.body) if isinstance(stmt, Realize))
        return tuple(dict.fromkeys(realized))

    @property
    def flops(self) -> int:
        return sum(block.flops for block in self.blocks)

    @property
    def buffers(self) -> tuple[Buffer, ...]:
        """The inputs, and then what each block writes or keeps to itself."""
        own = (buffer for block in self.blocks for buffer in block.writes + block.locals)
        return tuple(dict.fromkeys((*self.inputs, *own)))

    @property
    def externs(self) -> dict[str, Callable[..., object]]:
        """The users' functions that it calls, by name."""
        calls = (step for block in self.blocks for step in rt.steps(block.routine))
        return {c.name: c.function for c in calls if isinstance(c, rt.Extern) and c.function}

    @property
    def is_repeatable(self) -> bool:
        """Whether equal inputs are certain to give equal results."""
        calls = (step for block in self.blocks for step in rt.steps(block.routine))
        return not any(isinstance(c, rt.Extern) and (c.function or c.name in DRAWS) for c in calls)

    @property
    def shapes(self) -> list[tuple[Dim, ...]]:
        """Those of its buffers, and of each group of loops that a schedule may fuse."""
        groups = [group for block in self.blocks for group in (block.axes, block.reduce_axes)]
        groups += ((block.time,) for block in self.blocks if block.time)
        loops = (tuple(var.extent for var in group) for group in groups)
        return list(dict.fromkeys((*(buffer.shape for buffer in self.buffers), *loops)))


def statements(body: Sequence[Stmt]) -> Iterator[Stmt]:
    """Every statement, each before those inside it."""
    for stmt in body:
        yield stmt
        if isinstance(stmt, For):
            yield from statements(stmt.body)
        elif isinstance(stmt, If):
            yield from statements(stmt.then + stmt.otherwise)


def in_time(nests: Iterable[tuple[Block, Sequence[Stmt]]]) -> tuple[Stmt, ...]:
    """Blocks' statements one after another, with each scan's inside a loop over its time."""
    body: list[Stmt] = []
    for time, group in groupby(nests, lambda nest: nest[0].time):
        inside = tuple(stmt for _, own in group for stmt in own)
        body += [For(time, "serial", inside)] if time else inside
    return tuple(body)


def whole(buffer: Buffer) -> Allocate:
    return Allocate(buffer, (index(0),) * len(buffer.shape), buffer.shape)


def plain_function(
    name: str,
    inputs: Sequence[Buffer],
    outputs: Sequence[Buffer],
    blocks: Sequence[Block],
    symbols: Sequence[Symbol] = (),
) -> Function:
    """The workload that runs these blocks one after another."""
    nests, stored = [], set(outputs)
    for block in blocks:
        nest: tuple[Stmt, ...] = (
            *map(whole, block.locals),
            Realize(block, tuple(map(index, block.all_axes))),
        )
        for axis in reversed(block.all_axes):
            nest = (For(axis, "serial", nest),)
        nests.append((block, (*(whole(b) for b in block.writes if b not in stored), *nest)))
        stored.update(block.writes)
    return Function(name, tuple(inputs), tuple(outputs), in_time(nests), None, tuple(symbols))
