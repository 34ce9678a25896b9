"""Separate code for whole tiles and for the last one, so that no inner loop holds a test."""

from collections.abc import Callable, Iterator, Set
from dataclasses import replace
from functools import partial, reduce

from tunewell.compiler.tir.facts import Facts
from tunewell.compiler.tir.index import Dim, Index, Leaf, Symbol, atom_leaves, dim, index, minimum
from tunewell.compiler.tir.nodes import Allocate, For, If, Realize, Stmt, statements


def separate_tails(body: tuple[Stmt, ...], symbols: Set[Leaf], nesting: int) -> tuple[Stmt, ...]:
    """Branch on each guard as soon as only unrolled and vector loops are left to decide it.

    `for i0: for k: unrolled i1 in 4: if i0 * 4 + i1 < 10` becomes `for i0: if i0 < 2: ... else`.
    Inside each case the guard has a known value for every unrolled step and lane.

    A symbolic extent leaves the last tile's size open. A reduction then gets a loop for each
    number of rows, and all else is masked. Its cases copy only the statements that they decide.

    Past `nesting` cases, one inside another, guards are left to be tested where they stand.
    """
    kinds = {stmt.var: stmt.kind for stmt in statements(body) if isinstance(stmt, For)}
    expanded = frozenset(var for var, kind in kinds.items() if kind not in ("serial", "parallel"))
    unrolled = frozenset(var for var, kind in kinds.items() if kind == "unrolled")

    def descend(body: tuple[Stmt, ...], bound: Set[Leaf], facts: Facts) -> tuple[Stmt, ...]:
        result: list[Stmt] = []
        for stmt in body:
            if isinstance(stmt, For) and stmt.var not in expanded:
                test = _row_question(stmt, bound, unrolled, facts)
                if test is not None and len(facts.known) < 2 * nesting:
                    sides = map(facts.assume, (test, -test - 1))
                    then, otherwise = (descend(_prune((stmt,), s), bound, s) for s in sides)
                    result.append(If(test, then, otherwise))
                    continue
                stmt = replace(stmt, body=cases(stmt.body, bound | {stmt.var}, facts))
            elif isinstance(stmt, For):
                stmt = replace(stmt, body=descend(stmt.body, bound, facts))
            result.append(stmt)
        return tuple(result)

    def cases(body: tuple[Stmt, ...], bound: Set[Leaf], facts: Facts) -> tuple[Stmt, ...]:
        body = _prune(body, facts)
        for guard in _guards(body) if len(facts.known) < nesting else ():
            if (test := _open_question(guard, bound, expanded, facts)) is None:
                continue
            is_decided = partial(_is_decided, test, bound)
            held, before, span, after = _around(body, is_decided)
            if _asks_inside(span, is_decided):
                continue
            then, otherwise = (cases(span, bound, facts.assume(t)) for t in (test, -test - 1))
            branch = If(test, then, otherwise)
            return (*held, *cases(before, bound, facts), branch, *cases(after, bound, facts))
        return descend(body, bound, facts)

    return descend(body, symbols, Facts(thorough=False))


def needed_steps(loop: For) -> Dim:
    """A tile at a symbolic end may be nearly empty, so its loops stop once nothing more is written
    outside them."""
    inside = list(statements(loop.body))
    inner = {loop.var, *(stmt.var for stmt in inside if isinstance(stmt, For))}
    own = {stmt.buffer for stmt in inside if isinstance(stmt, Allocate)}

    def ends(stmt: Realize) -> Iterator[Index]:
        for guard in (guard for guard in stmt.guards if guard.terms.get(loop.var, 0) < 0):
            step = guard.terms[loop.var]
            outer, rest = _parts(guard - index(loop.var) * step, guard.leaves - inner)
            if any(isinstance(x, Symbol) for x in outer.leaves) and rest.leaves <= inner:
                yield (outer + rest.bounds[1]) // -step + 1

    writers = (s for s in inside if isinstance(s, Realize) and not own.issuperset(s.block.writes))
    first, *others = [list(ends(stmt)) for stmt in writers] or [[]]
    shared = (end for end in first if all(end in each for each in others))
    return dim(reduce(minimum, shared, index(loop.var.extent)))


def _guards(body: tuple[Stmt, ...]) -> list[Index]:
    guards = (g for stmt in statements(body) if isinstance(stmt, Realize) for g in stmt.guards)
    return list(dict.fromkeys(guards))


def _is_decided(test: Index, bound: Set[Leaf], stmt: Stmt) -> bool:
    """Whether a case tells a statement anything. One of fixed sizes also narrows its indices."""
    if not test.is_dynamic:
        return True
    return any(_parts(guard, bound)[0].terms == test.terms for guard in _guards((stmt,)))


def _around(body: tuple[Stmt, ...], picks: Callable[[Stmt], bool]) -> tuple[tuple[Stmt, ...], ...]:
    """A body's allocations, and its other statements before, among and after the picked ones."""
    work = tuple(stmt for stmt in body if not isinstance(stmt, Allocate))
    picked = [n for n, stmt in enumerate(work) if picks(stmt)]
    if len(picked) == len(work) or any(map(_starts_sums, work)):
        return (), (), body, ()
    first, end = picked[0], picked[-1] + 1
    held = tuple(stmt for stmt in body if isinstance(stmt, Allocate))
    return held, work[:first], work[first:end], work[end:]


def _starts_sums(stmt: Stmt) -> bool:
    """Sums leave their registers where two cases meet, so a tile's statements stay together."""
    return {each.part for each in statements((stmt,)) if isinstance(each, Realize)} == {"init"}


def _asks_inside(span: tuple[Stmt, ...], is_decided: Callable[[Stmt], bool]) -> bool:
    """Whether it is one loop, and some of that loop's statements need not be copied."""
    match span:
        case [For(_, "serial", body)] if not any(map(_starts_sums, body)):
            return not all(is_decided(s) for s in statements(body) if isinstance(s, Realize))
    return False


def _open_question(
    guard: Index, bound: Set[Leaf], expanded: Set[Leaf], facts: Facts
) -> Index | None:
    """Whether a guard holds for all expanded steps, or else for any, if that is not known yet."""
    outer, inner = _parts(guard, bound)
    if not inner.leaves <= expanded:
        return None
    edges = inner.bounds[:1] if outer.is_dynamic else inner.bounds
    return next((outer + edge for edge in edges if facts.decide(outer + edge) is None), None)


def _row_question(loop: For, bound: Set[Leaf], unrolled: Set[Leaf], facts: Facts) -> Index | None:
    """Halves the numbers of rows that a tile may have, before the loop that sums into them."""
    inside = [stmt for stmt in statements(loop.body) if isinstance(stmt, Realize)]
    if len(inside) != 1 or inside[0].part != "update":
        return None
    for outer, inner in (_parts(guard, bound) for guard in inside[0].guards):
        if outer.is_dynamic and inner.terms and inner.leaves <= unrolled:
            tests = (outer + edge for edge in range(inner.bounds[0], inner.bounds[1] + 1))
            if undecided := [test for test in tests if facts.decide(test) is None]:
                return undecided[len(undecided) // 2]
    return None


def _parts(guard: Index, bound: Set[Leaf]) -> tuple[Index, Index]:
    outer = Index({a: s for a, s in guard.terms.items() if atom_leaves(a) <= bound})
    return outer, guard - outer


def _prune(body: tuple[Stmt, ...], facts: Facts) -> tuple[Stmt, ...]:
    """Drop what cannot run."""
    kept = []
    for stmt in body:
        if isinstance(stmt, For):
            stmt = replace(stmt, body=_prune(stmt.body, facts))
            if not stmt.body:
                continue
        elif isinstance(stmt, Realize) and any(facts.decide(g) is False for g in stmt.guards):
            continue
        kept.append(stmt)
    return tuple(kept) if any(isinstance(stmt, For | Realize) for stmt in kept) else ()
