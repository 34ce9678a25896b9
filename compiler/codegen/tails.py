"""Separate code for whole tiles and for the last one, so that no inner loop holds a test."""

from collections.abc import Set

from tunewell.compiler.tir.facts import Facts
from tunewell.compiler.tir.index import Index, Leaf, atom_leaves
from tunewell.compiler.tir.nodes import For, If, Realize, Stmt, statements

_MAX_NESTED_CASES = 8  # Past this, guards are left to be tested where they stand.


def separate_tails(body: tuple[Stmt, ...]) -> tuple[Stmt, ...]:
    """Branch on each guard as soon as only unrolled and vector loops are left to decide it.

    `for i0: for k: unrolled i1 in 4: if i0 * 4 + i1 < 10` becomes `for i0: if i0 < 2: ... else`.
    Inside each case the guard has a known value for every unrolled step and lane.
    """
    loops = (stmt for stmt in statements(body) if isinstance(stmt, For))
    expanded = frozenset(loop.var for loop in loops if loop.kind in ("unrolled", "vector"))

    def descend(body: tuple[Stmt, ...], bound: Set[Leaf], facts: Facts) -> tuple[Stmt, ...]:
        result = []
        for stmt in body:
            if isinstance(stmt, For) and stmt.var not in expanded:
                stmt = For(stmt.var, stmt.kind, cases(stmt.body, bound | {stmt.var}, facts))
            elif isinstance(stmt, For):
                stmt = For(stmt.var, stmt.kind, descend(stmt.body, bound, facts))
            result.append(stmt)
        return tuple(result)

    def cases(body: tuple[Stmt, ...], bound: Set[Leaf], facts: Facts) -> tuple[Stmt, ...]:
        body = _prune(body, facts)
        if len(facts.known) < _MAX_NESTED_CASES:
            for guard in _guards(body):
                if (test := _open_question(guard, bound, expanded, facts)) is not None:
                    then = cases(body, bound, facts.assume(test))
                    return (If(test, then, cases(body, bound, facts.assume(-test - 1))),)
        return descend(body, bound, facts)

    return descend(body, frozenset(), Facts())


def _guards(body: tuple[Stmt, ...]) -> list[Index]:
    guards = (g for stmt in statements(body) if isinstance(stmt, Realize) for g in stmt.guards)
    return list(dict.fromkeys(guards))


def _open_question(
    guard: Index, bound: Set[Leaf], expanded: Set[Leaf], facts: Facts
) -> Index | None:
    """Whether a guard holds for all expanded steps, or else for any, if that is not known yet."""
    outer = Index({a: s for a, s in guard.terms.items() if atom_leaves(a) <= bound})
    inner = guard - outer
    if not inner.leaves <= expanded:
        return None
    return next((outer + edge for edge in inner.bounds if facts.decide(outer + edge) is None), None)


def _prune(body: tuple[Stmt, ...], facts: Facts) -> tuple[Stmt, ...]:
    """Drop what cannot run."""
    kept = []
    for stmt in body:
        if isinstance(stmt, For):
            stmt = For(stmt.var, stmt.kind, _prune(stmt.body, facts))
            if not stmt.body:
                continue
        elif isinstance(stmt, Realize) and any(facts.highest(g) < 0 for g in stmt.guards):
            continue
        kept.append(stmt)
    return tuple(kept) if any(isinstance(stmt, For | Realize) for stmt in kept) else ()
