"""Temporaries that a select will not choose are not computed.

    part[i, j] = sum(...)                   needed = any(seen[i] for i)
    y[i, j] = part[i, j] if seen[i] else 0  if needed: part[i, j] = sum(...)
                                            y[i, j] = part[i, j] if seen[i] else 0

It holds for any schedule: the test covers what the reader takes from one allocation.
"""

from collections.abc import Iterator, Sequence, Set
from dataclasses import dataclass, replace
from typing import NamedTuple

from tunewell.compiler.tir import expr as ex
from tunewell.compiler.tir.index import Leaf, Var
from tunewell.compiler.tir.nodes import (
    Allocate,
    Block,
    For,
    Realize,
    Stmt,
    per_block,
    statements,
    whole,
)


@dataclass(frozen=True, slots=True, eq=False)
class Skippable(For):
    """A loop of one step, which runs only if the bool scalar `flag` is set."""

    flag: ex.Buffer


def skip_unread(body: Sequence[Stmt]) -> tuple[Stmt, ...]:
    result = [replace(s, body=skip_unread(s.body)) if isinstance(s, For) else s for s in body]
    for reader in result[::-1]:
        for stmt in _realized([reader]):
            for choice, buffers in _chosen_reads(stmt.block).items() if stmt.part != "init" else ():
                result = _skipping(result, reader, stmt, choice, buffers)
    return tuple(result)


class Choice(NamedTuple):
    """The side of a select on which `condition` has the value `holds`."""

    condition: ex.Expr
    holds: bool

    @property
    def leaves(self) -> frozenset[Leaf]:
        positions = (at for expr in ex.walk([self.condition]) for at in ex.indices(expr))
        return frozenset().union(*(at.leaves for at in positions))


@per_block
def _chosen_reads(block: Block) -> dict[Choice, set[ex.Buffer]]:
    """Only of selects that are always evaluated, and whose condition is alike for a whole row."""
    selects = (expr for expr in _reached(block.values, None) if isinstance(expr, ex.Select))
    found = {}
    for condition in dict.fromkeys(select.condition for select in selects):
        sides = Choice(condition, True), Choice(condition, False)
        if ex.loads([condition]) and sides[0].leaves.isdisjoint(block.axes[-1:]):
            for side in sides:
                others = _reached(block.values, side)
                read = {expr.buffer for expr in others if isinstance(expr, ex.Load)}
                if only := set(block.reads) - read:
                    found[side] = only
    return found


def _reached(roots: Sequence[ex.Expr], without: Choice | None) -> list[ex.Expr]:
    """The nodes that are needed if one side is never chosen, or with None if no side is."""
    seen, pending = dict[ex.Expr, None](), list(roots)
    while pending:
        if (expr := pending.pop()) in seen:
            continue
        seen[expr] = None
        if isinstance(expr, ex.Select) and not without:
            pending.append(expr.condition)
        elif isinstance(expr, ex.Select) and without and expr.condition is without.condition:
            pending += expr.condition, expr.otherwise if without.holds else expr.then
        else:
            pending += ex.children(expr)
    return list(seen)


def _skipping(
    body: list[Stmt], reader: Stmt, use: Realize, choice: Choice, buffers: Set[ex.Buffer]
) -> list[Stmt]:
    """`use` lies in the statement `reader`, and reads `buffers` only where `choice` is taken."""
    if reader not in body:
        return body
    at, held = body.index(reader), {stmt.buffer for stmt in body if isinstance(stmt, Allocate)}
    tested = {load.buffer for load in ex.loads([choice.condition])}
    needed = _reads([each for each in _realized(body[at:]) if each is not use])
    needed |= set(use.block.reads) - buffers
    needed |= {stmt.flag for stmt in statements(body) if isinstance(stmt, Skippable)}
    ready = max((n for n, s in enumerate(body[: at + 1]) if _writes([s]) & tested), default=-1)
    skipped = []
    for stmt in body[ready + 1 : at][::-1]:
        written = _writes([stmt]) - {
            s.buffer for s in statements([stmt]) if isinstance(s, Allocate)
        }
        if (
            written
            and written <= held - needed
            and not any(s.block.routine for s in _realized([stmt]))
        ):
            skipped.append(stmt)
        else:
            needed |= _reads(_realized([stmt])) | written
    if not any(stmt.block.reducer for stmt in _realized(skipped)):
        return body

    flag = ex.Buffer("needed", (), "bool")
    first = body.index(skipped[-1])
    rest = (Skippable(Var("once", 1), "serial", (s,), flag) if s in skipped else s for s in body)
    wrapped = list(rest)
    return [*wrapped[:first], whole(flag), *_any(reader, use, choice, flag), *wrapped[first:]]


def _any(reader: Stmt, use: Realize, choice: Choice, flag: ex.Buffer) -> list[Stmt]:
    """Sets `flag` if the choice is taken at any step of the loops around `use`."""
    value = choice.condition if choice.holds else ex.apply("not", choice.condition)
    bindings = dict(zip(use.block.all_axes, use.bindings, strict=True))
    axes = tuple(axis for axis in bindings if axis in choice.leaves)
    loops = [s for s in statements([reader]) if isinstance(s, For) and use in _realized([s])]
    inner: set[Leaf] = {loop.var for loop in loops}
    moving = inner & set().union(*(bindings[axis].leaves for axis in axes))
    # Other guards only narrow what is read. These may also keep the condition's loads in bounds.
    while more := {v for g in use.guards if g.leaves & moving for v in g.leaves & inner} - moving:
        moving |= more
    guards = tuple(guard for guard in use.guards if guard.leaves & inner <= moving)

    left, right = ex.Operand("bool"), ex.Operand("bool")
    either = ex.Reducer(
        (left,), (right,), (ex.apply("or", left, right),), (ex.Const(False, "bool"),)
    )
    block = Block("needed", (), axes, (flag,), (value,), either, time=use.block.time)
    at = tuple(bindings[axis] for axis in axes)
    nest: Stmt = Realize(block, at, guards, "update")
    for loop in reversed(loops):
        if loop.var in moving:
            nest = For(loop.var, "unrolled" if loop.kind == "unrolled" else "serial", (nest,))
    return [Realize(block, at, (), "init"), nest]


def _realized(body: Sequence[Stmt]) -> Iterator[Realize]:
    return (stmt for stmt in statements(body) if isinstance(stmt, Realize))


def _reads(realized: Sequence[Realize] | Iterator[Realize]) -> set[ex.Buffer]:
    return {buffer for stmt in realized for buffer in stmt.block.reads}


def _writes(body: Sequence[Stmt]) -> set[ex.Buffer]:
    return {buffer for stmt in _realized(body) for buffer in stmt.block.writes}
