"""Which of a block's indices can be proved to stay inside their buffers."""

from collections.abc import Iterable, Iterator, Sequence, Set
from functools import reduce
from operator import or_

from tunewell.compiler.errors import Error
from tunewell.compiler.tir import expr as ex
from tunewell.compiler.tir import routine as rt
from tunewell.compiler.tir.expr import Expr, Load
from tunewell.compiler.tir.facts import Facts
from tunewell.compiler.tir.index import Index, Var, index
from tunewell.compiler.tir.nodes import Block
from tunewell.compiler.tir.rename import Renaming

_MAX_GUARDED_NODES = 200_000


def out_of_bounds(load: Load, facts: Facts) -> list[int]:
    """The dimensions in which a load may leave its buffer. Data indices check themselves."""
    parts = enumerate(zip(load.indices, load.buffer.shape, strict=True))
    return [n for n, (at, size) in parts if isinstance(at, Index) and not facts.within(at, size)]


def conditional_nodes(roots: Iterable[Expr]) -> set[Expr]:
    """The nodes that hold a load which is not safe everywhere, so that a guard must choose it."""
    found: set[Expr] = set()
    for expr in ex.walk(roots):
        unsafe = isinstance(expr, Load) and (ex.children(expr) or out_of_bounds(expr, Facts()))
        if unsafe or not found.isdisjoint(ex.children(expr)):
            found.add(expr)
    return found


def needed_either_way(roots: Iterable[Expr], conditional: Set[Expr]) -> dict[Expr, list[Expr]]:
    """For each select, the conditional nodes that both of its sides need, operands first."""
    nodes = [expr for expr in ex.walk(roots) if expr in conditional] if conditional else []
    needs: dict[Expr, int] = {}  # Bit n stands for node n.
    shared: dict[Expr, list[Expr]] = {}
    for n, expr in enumerate(nodes):
        parts = [needs.get(child, 0) for child in ex.children(expr)]
        if isinstance(expr, ex.Select):
            tested, both = parts[0], parts[1] & parts[2]
            parts = [tested, both]
            if fresh := both & ~tested:
                shared[expr] = [nodes[k] for k in range(n) if fresh >> k & 1]
        needs[expr] = reduce(or_, parts, 1 << n)
    return shared


def unproved(block: Block) -> Iterator[tuple[Load, int]]:
    """Each load and dimension whose index may be out of range where it is evaluated."""
    if facts := _inside(Facts(), block.variables):
        yield from _in_exprs(block.values, facts)
        yield from _in_routine(block.routine, facts)


def with_checks(block: Block) -> Block:
    """The block, with each index that cannot be proved checked at run time instead."""
    if not (doubtful := set(unproved(block))):
        return block

    def rule(old: Expr, new: Expr) -> Expr:
        if not isinstance(new, Load):
            return new
        indices = (
            ex.IndexValue(at) if (old, n) in doubtful and isinstance(at, Index) else at
            for n, at in enumerate(new.indices)
        )
        return Load(new.buffer, tuple(indices))

    same = {buffer: buffer for buffer in (*block.reads, *block.writes, *block.locals)}
    return Renaming(same, rule=rule).block(block)


def _inside(facts: Facts, variables: Iterable[Var]) -> Facts | None:
    """None if these loops never run."""
    for var in variables:
        if var.extent == 0:
            return None
        facts = facts.assume(index(var.extent) - 1)
    return facts


def _given(facts: Facts, condition: Expr, holds: bool) -> Facts | None:
    """None if the condition cannot have this value."""
    for implied in ex.implied(condition, holds):
        if facts.decide(implied) is False:
            return None
        facts = facts.assume(implied)
    return facts


def _in_routine(routine: Sequence[rt.Step], facts: Facts) -> Iterator[tuple[Load, int]]:
    for step in routine:
        yield from _in_exprs(rt.own_exprs(step), facts)
        match step:
            case rt.Each(var, body):
                parts = [(body, _inside(facts, [var]))]
            case rt.While(_, body):
                parts = [(body, facts)]
            case rt.When(test, body, otherwise):
                parts = [(body, _given(facts, test, True)), (otherwise, _given(facts, test, False))]
            case _:
                parts = []
        for inner, known in parts:
            yield from _in_routine(inner, known) if known else ()


def _in_exprs(roots: Sequence[Expr], given: Facts) -> Iterator[tuple[Load, int]]:
    stack = [(root, given) for root in roots]
    seen, doubtful = set(), conditional_nodes(roots)
    while stack:
        expr, facts = item = stack.pop()
        if item in seen or expr not in doubtful:
            continue
        seen.add(item)
        if len(seen) > _MAX_GUARDED_NODES:
            raise Error("it has too many nested conditions; split it in two")
        if isinstance(expr, ex.Select):
            stack.append((expr.condition, facts))
            for branch, holds in ((expr.then, True), (expr.otherwise, False)):
                if known := _given(facts, expr.condition, holds):
                    stack.append((branch, known))
            continue
        stack.extend((child, facts) for child in ex.children(expr))
        if isinstance(expr, Load):
            yield from ((expr, dimension) for dimension in out_of_bounds(expr, facts))
