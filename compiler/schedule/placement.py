"""Primitives that choose where a block is computed."""

from dataclasses import replace

from tunewell.compiler.errors import ScheduleError
from tunewell.compiler.schedule.state import Loop, Stage, State, reads_in_place
from tunewell.compiler.tir import expr as ex
from tunewell.compiler.tir.index import Index, Var, index
from tunewell.compiler.tir.nodes import Block
from tunewell.compiler.tir.verify import MAX_EXPRESSION_DEPTH, depth

MAX_INLINED_NODES = 2000


def compute_at(state: State, stage: Stage, loop: Loop) -> None:
    """`for i: b[i] = ...; for i0: for i1: use(b[i0 * 4 + i1])` becomes
    `for i0: (for i in 4: b[i0 * 4 + i] = ...; for i1: use(...))`, and `b` shrinks to 4.

    Schedule consumers first: the block gets new loops, over the region that they read.
    """
    state.require(stage, fresh=True, temporary=True)
    owner, consumers = state.owner(loop), state.consumers(stage)
    if loop.kind in ("vector", "tensorized"):
        raise ScheduleError("nothing can be computed inside a vectorised loop")
    if stage.block.time is not owner.block.time:
        raise ScheduleError(f"{stage.block.name!r} cannot move into a scan")
    if not consumers or not set(consumers) <= set(state.under(loop)):
        raise ScheduleError(f"{stage.block.name!r} is also needed outside {loop.var.name!r}")
    stage.cover(*state.needed_region(stage, loop))
    # Where the owner skips an iteration, nobody reads this stage.
    outer = {*(enclosing.var for enclosing in state.path(loop)), *state.workload.symbols}
    stage.guards[:0] = [g for g in owner.guards if g.leaves <= outer and g not in stage.guards]
    stage.at, stage.fresh, owner.fresh = loop, False, False


def reverse_compute_at(state: State, stage: Stage, loop: Loop) -> None:
    """`for i0: for i1: b[..] = ...; for i: c[i] = f(b[i])` becomes
    `for i0: (for i1: b[..] = ...; for i1: c[..] = f(b[..]))`, and `b` shrinks to one tile."""
    state.require(stage, fresh=True)
    producer = state.owner(loop)
    state.require(producer, temporary=True)
    cut = producer.loops.index(loop) + 1
    outer, inner = producer.loops[:cut], producer.loops[cut:]
    if state.consumers(producer) != [stage] or not reads_in_place(stage, producer):
        raise ScheduleError(f"{stage.block.name!r} must be the one, elementwise consumer")
    if any(each.reduces or each.kind == "vector" or each is producer.init_before for each in outer):
        raise ScheduleError(f"{producer.block.name!r} is not finished inside {loop.var.name!r}")

    copies = {each.var: Loop(replace(each.var), False) for each in inner if not each.reduces}
    reducing = {each.var for each in inner if each.reduces}
    axes = zip(stage.block.axes, producer.block.axes, strict=True)
    stage.loops, stage.fresh = outer + list(copies.values()), False
    stage.bindings = {own: producer.bindings[theirs] for own, theirs in axes}
    stage.guards = [guard for guard in producer.guards if guard.leaves.isdisjoint(reducing)]
    stage.substitute({var: index(copy.var) for var, copy in copies.items()})
    producer.loops, producer.at, producer.fresh = inner, loop, False
    producer.origin, producer.extents = state.needed_region(producer, loop)


def inline(state: State, stage: Stage) -> None:
    """`b[i] = f(a[i]); c[i] = g(b[i + 1])` becomes `c[i] = g(f(a[i + 1]))`."""
    for consumer, block in inlined(state, stage).items():
        consumer.block = block
    state.stages.remove(stage)


def reverse_inline(state: State, stage: Stage, producer: Stage) -> None:
    """`b[i] = f(a[i]); c[i] = g(b[i])` becomes one block, `c[i] = g(f(a[i]))`, in `producer`."""
    state.require(stage, fresh=True)
    merged = inlined(state, producer)
    if list(merged) != [stage] or not reads_in_place(stage, producer):
        raise ScheduleError(f"{stage.block.name!r} must be the one, elementwise consumer")
    producer.define(merged[stage])
    state.stages.remove(producer)
    state.stages[state.stages.index(stage)] = producer


def inlined(state: State, stage: Stage) -> dict[Stage, Block]:
    """What each consumer's block would be with `stage` inlined."""
    state.require(stage, fresh=True, temporary=True)
    source = stage.block
    if source.reducer or not source.writes[0].size:
        raise ScheduleError(f"{source.name!r} is a reduction or empty, and cannot be inlined")
    copies: dict[tuple[Index | ex.Expr, ...], tuple[ex.Expr, ...]] = {}

    def rule(expr: ex.Expr) -> ex.Expr:
        if not isinstance(expr, ex.Load) or expr.buffer not in source.writes:
            return expr
        if expr.indices not in copies:
            at: dict[Var, Index] = {}
            for axis, position in zip(source.axes, expr.indices, strict=True):
                if not isinstance(position, Index):
                    raise ScheduleError(f"{source.name!r} is indexed by data, so it must be stored")
                at[axis] = position
            copies[expr.indices] = ex.substitute(source.values, at)
        return copies[expr.indices][source.writes.index(expr.buffer)]

    blocks = {}
    for consumer in state.consumers(stage):
        copies.clear()
        values = ex.rewrite(consumer.block.values, rule)
        if len(ex.walk(values)) > MAX_INLINED_NODES or depth(values) > MAX_EXPRESSION_DEPTH:
            raise ScheduleError(f"inlining {source.name!r} makes too large an expression")
        blocks[consumer] = replace(consumer.block, values=values)
    return blocks
