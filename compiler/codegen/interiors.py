"""Separate code for a window's tiles that touch no border, and so need no test on any load."""

from collections.abc import Sequence
from dataclasses import dataclass, replace
from functools import reduce

from tunewell.compiler.tir import expr as ex
from tunewell.compiler.tir.facts import Facts
from tunewell.compiler.tir.index import Index, Leaf, atom_leaves, minimum
from tunewell.compiler.tir.nodes import For, If, Realize, Stmt

_LEAST_SHARE = 0.75  # of the tiles, for the interior to be worth its code


@dataclass(frozen=True, slots=True, eq=False)
class Interior(If):
    """Its condition is the least of `margins`, none of which is negative in its first case."""

    margins: tuple[Index, ...]


def separate_interiors(body: Sequence[Stmt]) -> tuple[Stmt, ...]:
    return tuple(map(_separated, body))


def _separated(stmt: Stmt) -> Stmt:
    match stmt:
        case If(condition, then, otherwise):
            return If(condition, separate_interiors(then), separate_interiors(otherwise))
        case For(var, "serial" | "parallel" as kind, body):
            margins = tuple(margin for nest in body for margin in _margins(nest))
            if not margins:
                return replace(stmt, body=separate_interiors(body))
            test = reduce(minimum, margins)
            if kind == "serial" and not any(var in margin.leaves for margin in margins):
                return Interior(test, (stmt,), (stmt,), margins)
            return replace(stmt, body=(Interior(test, body, body, margins),))
    return stmt


def _margins(nest: Stmt) -> tuple[Index, ...]:
    """Of a reduction's unrolled tile: how far its outermost loads lie inside each border."""
    inner: set[Leaf] = set()
    while isinstance(nest, For) and nest.kind in ("unrolled", "vector") and len(nest.body) == 1:
        inner.add(nest.var)
        [nest] = nest.body
    if not (isinstance(nest, Realize) and nest.part == "update"):
        return ()
    bindings = dict(zip(nest.block.all_axes, nest.bindings, strict=True))
    selects = (expr for expr in ex.walk(nest.block.values) if isinstance(expr, ex.Select))
    margins, share = dict[Index, None](), 1.0
    for test in (test for select in selects for test in ex.implied(select.condition, True)):
        whole = test.substitute(bindings)
        outer = Index({a: s for a, s in whole.terms.items() if inner.isdisjoint(atom_leaves(a))})
        if whole.is_dynamic or not (whole - outer).leaves <= inner:
            return ()
        margin = outer + (whole - outer).bounds[0]
        if outer.terms and margin not in margins and not Facts().holds(margin):
            low, high = margin.bounds
            share *= max(high + 1, 0) / (high - low + 1)
            margins[margin] = None
    return tuple(margins) if share >= _LEAST_SHARE else ()
