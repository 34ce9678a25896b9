"""Primitives on one block's loops."""

from collections.abc import Mapping, Sequence
from itertools import pairwise

from tunewell.compiler.errors import ScheduleError
from tunewell.compiler.schedule.state import Loop, Stage, State
from tunewell.compiler.tir.dots import find_dot
from tunewell.compiler.tir.index import Index, Var, ceil_div, index, unflatten, volume

MAX_VECTOR_EXTENT = 1024
MAX_UNROLL_EXTENT = 512
MAX_LOOP_DEPTH = 64
MAX_PREFETCH_BYTES = 2**24
MAX_PREFETCH_TURNS = 64


def split(state: State, loop: Loop, factor: int) -> tuple[Loop, Loop]:
    """`for i in 10` becomes `for i0 in 3: for i1 in 4: if i0 * 4 + i1 < 10`."""
    stage = _serial_owner(state, [loop])
    if factor < 1:
        raise ScheduleError(f"a loop cannot be split by {factor}")
    factor = min(factor, loop.extent) if isinstance(loop.extent, int) else factor
    outer = Loop(Var(f"{loop.var.name}0", ceil_div(loop.extent, factor)), loop.reduces)
    inner = Loop(Var(f"{loop.var.name}1", factor), loop.reduces)
    position = index(outer.var) * factor + index(inner.var)
    for nested in state.under(loop):
        nested.add_guards([loop.extent - 1 - position])
    _replace(state, stage, [loop], [outer, inner], {loop.var: position})
    return outer, inner


def fuse(state: State, loops: Sequence[Loop]) -> Loop:
    """`for i in 3: for j in 4` becomes `for f in 12`, with `i = f // 4` and `j = f % 4`."""
    stage = _serial_owner(state, loops)
    for outer, inner in pairwise(loops):
        if stage.loops.index(inner) != stage.loops.index(outer) + 1:
            raise ScheduleError("only loops directly inside one another can be fused")
        if outer.reduces != inner.reduces:
            raise ScheduleError("a reduction loop cannot be fused with a spatial one")
        if state.attached(outer) or stage.init_before is inner:
            raise ScheduleError("something is computed between the loops to fuse")
    extents = [loop.extent for loop in loops]
    name = "_".join(loop.var.name for loop in loops if loop.extent != 1)[:24] or "unit"
    fused = Loop(Var(name, volume(extents)), loops[0].reduces)
    parts = unflatten(index(fused.var), extents)
    _replace(state, stage, loops, [fused], {loop.var: parts[n] for n, loop in enumerate(loops)})
    return fused


def reorder(state: State, loops: Sequence[Loop]) -> None:
    """`for i: for j: for k` with `[k, i]` becomes `for k: for j: for i`."""
    stage = _serial_owner(state, loops)
    incoming = iter(loops)
    order = [next(incoming) if loop in loops else loop for loop in stage.loops]
    for depth, loop in enumerate(stage.loops):
        if (state.attached(loop) or loop is stage.init_before) and (
            order[depth] is not loop or set(order[:depth]) != set(stage.loops[:depth])
        ):
            raise ScheduleError(f"something is computed at {loop.var.name!r}; no loop may cross it")
    stage.loops, stage.fresh = order, False


def parallel(state: State, loop: Loop) -> None:
    """Share a loop's iterations among threads. They write different elements."""
    stage = _serial_owner(state, [loop])
    if loop.reduces or stage.at or loop is not stage.loops[0]:
        raise ScheduleError("only an outermost spatial loop can be parallel")
    loop.kind, stage.fresh = "parallel", False


def vectorize(state: State, loop: Loop) -> None:
    """Run a loop as whole vectors and one masked one. A reduction's lanes combine as a tree."""
    stage = _serial_owner(state, [loop])
    if loop is not stage.loops[-1] or state.attached(loop):
        raise ScheduleError("only an innermost loop can be vectorised")
    if stage.block.routine:
        raise ScheduleError("a routine cannot be vectorised")
    _require_short(loop, "a vectorised", MAX_VECTOR_EXTENT)
    loop.kind, stage.fresh = "vector", False


def unroll(state: State, loop: Loop) -> None:
    """Repeat a loop's body once for each iteration."""
    stage = _serial_owner(state, [loop])
    _require_short(loop, "an unrolled", MAX_UNROLL_EXTENT)
    loop.kind, stage.fresh = "unrolled", False


def tensorize(state: State, loop: Loop, intrinsic: str) -> None:
    """`for k in 4: vector j: c[j] += int32(a[k]) * int32(b[j, k])` becomes a dot product's
    instruction, wherever its operands lie so in memory. Elsewhere the loop is unrolled."""
    stage = _serial_owner(state, [loop])
    found = find_dot(stage.block)
    if not found or found[0].name != intrinsic:
        raise ScheduleError(f"{stage.block.name!r} does not compute the intrinsic {intrinsic!r}")
    *outer, lanes = stage.loops
    if outer[-1:] != [loop] or lanes.kind != "vector" or lanes.reduces or not loop.reduces:
        raise ScheduleError("only a reduction loop directly around a spatial vector is tensorized")
    if loop.extent != found[0].depth or state.attached(loop):
        raise ScheduleError(f"{intrinsic} takes {found[0].depth} steps, with nothing between them")
    loop.kind, stage.fresh = "tensorized", False


def decompose_reduction(state: State, loop: Loop) -> None:
    """Store a reduction's identity before this loop, not before its first reduction loop."""
    stage = state.owner(loop)
    if stage.block.reducer is None:
        raise ScheduleError(f"{stage.block.name!r} is no reduction")
    if any(outer.reduces for outer in stage.loops[: stage.loops.index(loop)]):
        raise ScheduleError("a reduction cannot start anew inside one of its own loops")
    stage.init_before, stage.fresh = loop, False


def annotate(state: State, stage: Stage, key: str, value: int) -> None:
    """Give the code generator a hint: the distance or the turns of a `Prefetch`."""
    state.require(stage)
    if key == "prefetch" and 0 <= value <= MAX_PREFETCH_BYTES:
        stage.prefetch = stage.prefetch._replace(distance=value)
    elif key == "prefetch_turns" and 1 <= value <= MAX_PREFETCH_TURNS:
        stage.prefetch = stage.prefetch._replace(turns=value)
    else:
        raise ScheduleError(f"there is no annotation {key!r} with the value {value}")


def _require_short(loop: Loop, what: str, most: int) -> None:
    if not isinstance(loop.extent, int) or loop.extent > most:
        raise ScheduleError(f"{what} loop has at most {most} iterations")


def _serial_owner(state: State, loops: Sequence[Loop]) -> Stage:
    if not loops or len(set(loops)) != len(loops):
        raise ScheduleError("name at least one loop, and each only once")
    stage = state.owner(loops[0])
    for loop in loops:
        if loop not in stage.loops:
            raise ScheduleError(f"the loop {loop.var.name!r} is not one of {stage.block.name!r}")
        if loop.kind != "serial":
            raise ScheduleError(f"the loop {loop.var.name!r} is already {loop.kind}")
        if not loop.extent:
            raise ScheduleError(f"the loop {loop.var.name!r} is empty")
    return stage


def _replace(
    state: State, stage: Stage, old: Sequence[Loop], new: list[Loop], values: Mapping[Var, Index]
) -> None:
    for nested in list(state.under(old[0])):
        nested.substitute(values)
    for attached in state.attached(old[-1]):
        attached.at = new[-1]
    if stage.init_before is old[0]:
        stage.init_before = new[0]
    start = stage.loops.index(old[0])
    stage.loops[start : start + len(old)] = new
    stage.fresh = False
