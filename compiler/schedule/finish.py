"""From a schedule's state to TIR, within the limits that hold for every trace."""

from collections.abc import Mapping, Sequence
from dataclasses import replace
from math import prod

from tunewell.compiler.errors import ScheduleError
from tunewell.compiler.schedule.loops import MAX_LOOP_DEPTH
from tunewell.compiler.schedule.state import Loop, Stage, State, may_fail
from tunewell.compiler.tir import expr as ex
from tunewell.compiler.tir.dots import find_dot
from tunewell.compiler.tir.expr import Buffer
from tunewell.compiler.tir.index import Index, index
from tunewell.compiler.tir.nodes import (
    Allocate,
    Block,
    For,
    Function,
    Realize,
    Stmt,
    in_time,
    statements,
    whole,
)

MAX_UNROLLED_STATEMENTS = 8192
# Scratch memory may reach this, plus a multiple of the buffers that the workload itself has.
SCRATCH_ALLOWANCE = 2**26
SCRATCH_MULTIPLE = 64


def finish(state: State) -> Function:
    """The scheduled function. Re-tiled weights are parameters in their packed shape."""
    workload = state.workload
    packed = {
        weight: replace(
            weight,
            shape=layout.shape(weight.sized_shape),
            packing=ex.Packing(weight.sized_shape, layout),
            data=None,
        )
        for weight, layout in state.layouts.items()
        if weight in workload.inputs
    }
    for stage in state.stages:
        _check_size(state.around(stage))
        _check_runs(stage)
    body = in_time((s.block, _nest(state, s, packed)) for s in state.stages if not s.at)

    limit = SCRATCH_ALLOWANCE + SCRATCH_MULTIPLE * sum(buffer.nbytes for buffer in workload.buffers)
    if sum(stmt.nbytes for stmt in statements(body) if isinstance(stmt, Allocate)) > limit:
        raise ScheduleError(f"the schedule needs more than {limit >> 20} MiB of scratch memory")
    inputs = tuple(packed.get(buffer, buffer) for buffer in workload.inputs)
    return Function(workload.name, inputs, workload.outputs, body, None, workload.symbols)


def _check_size(loops: Sequence[Loop]) -> None:
    if len(loops) > MAX_LOOP_DEPTH:
        raise ScheduleError(f"the schedule nests more than {MAX_LOOP_DEPTH} loops")
    if prod(loop.typical for loop in loops if loop.kind == "unrolled") > MAX_UNROLLED_STATEMENTS:
        raise ScheduleError(f"the schedule unrolls more than {MAX_UNROLLED_STATEMENTS} times")


def _check_runs(stage: Stage) -> None:
    """A weight's class bounds whole runs of words, so an instruction must take exactly those. A
    later primitive may change what a tensorized block reads, which is why this comes last."""
    steps = next((loop.var for loop in stage.loops if loop.kind == "tensorized"), None)
    if not steps:
        return
    if not (found := find_dot(stage.block)):
        raise ScheduleError(f"{stage.block.name!r} no longer computes its intrinsic")
    *others, along = (at.substitute(stage.bindings) for at in _summed_last(found.right))
    first = along - index(steps)
    is_aligned = first % found.dot.depth == index(0)
    if steps.extent != found.dot.depth or (
        found.dot.pairs
        and not found.shift
        and not (is_aligned and all(steps not in at.leaves for at in (first, *others)))
    ):
        raise ScheduleError(f"{found.dot.name} must take whole runs of its weights")


def _summed_last(weight: ex.Load) -> list[Index]:
    element = ex.indices(weight) or (index(0),)
    return [*element[:-2], *element[:-3:-1]]


def _nest(state: State, stage: Stage, packed: Mapping[Buffer, Buffer]) -> list[Stmt]:
    """A stage's storage and loops, with the stages that are computed at those loops."""
    block = _read_packed(stage.block, packed)
    bindings = tuple(stage.bindings[axis] for axis in block.all_axes)
    domain = [condition.substitute(stage.bindings) for condition in stage.domain]
    guards = tuple(guard for guard in (*stage.guards, *domain) if may_fail(guard))
    body: list[Stmt] = [
        *map(whole, block.locals),
        Realize(block, bindings, guards, "update" if block.reducer else "whole", stage.prefetch),
    ]

    start = stage.init_before or next((loop for loop in stage.loops if loop.reduces), None)
    if block.reducer and not start:
        body.insert(0, _init(stage, block, bindings, []))
    for depth, loop in reversed(list(enumerate(stage.loops))):
        inside = [stmt for each in state.attached(loop) for stmt in _nest(state, each, packed)]
        if inside or loop.extent != 1:
            body = [For(loop.var, loop.kind, (*inside, *body))]
        if loop is start:
            body.insert(0, _init(stage, block, bindings, stage.loops[depth:]))
    storage = [
        whole(b)  # A routine's axes say nothing of its buffers' shapes.
        if block.routine
        else Allocate(
            b, stage.origin, stage.extents, state.layouts.get(b), state.multiples.get(b, ())
        )
        for b in block.writes
        if b not in state.workload.outputs and state.producer(b) is stage
    ]
    return [*storage, *body]


def _init(stage: Stage, block: Block, bindings: tuple[Index, ...], loops: Sequence[Loop]) -> Stmt:
    reducing = {loop.var for loop in loops if loop.reduces}
    guards = tuple(g for g in stage.guards if g.leaves.isdisjoint(reducing) and may_fail(g))
    stmt: Stmt = Realize(block, bindings, guards, "init")
    for loop in reversed(loops):
        if not loop.reduces and loop.extent != 1:
            stmt = For(loop.var, loop.kind, (stmt,))
    return stmt


def _read_packed(block: Block, packed: Mapping[Buffer, Buffer]) -> Block:
    def rule(expr: ex.Expr) -> ex.Expr:
        if isinstance(expr, ex.Load) and (new := packed.get(expr.buffer)) and new.packing:
            return ex.Load(new, new.packing.layout.locate(ex.indices(expr)))
        return expr

    return replace(block, values=ex.rewrite(block.values, rule)) if packed else block
