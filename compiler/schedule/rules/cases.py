"""Blocks with case axes. Those are unrolled around one vector, so no choice is left at run time,
and the cases share their loads and their common terms."""

from collections.abc import Mapping
from math import prod

from tunewell.compiler.dtypes import ITEMSIZE
from tunewell.compiler.schedule.rules.access import operations, points
from tunewell.compiler.schedule.rules.bands import split_bands
from tunewell.compiler.schedule.rules.case_axes import MAX_CASES, case_periods
from tunewell.compiler.schedule.rules.context import RuleContext
from tunewell.compiler.schedule.rules.elementwise import schedule_elementwise
from tunewell.compiler.schedule.rules.packing import pack_panels
from tunewell.compiler.schedule.state import Stage
from tunewell.compiler.tir.index import Var

_MAX_UNROLLED = MAX_CASES**2
_MAX_OPERATIONS = 16_000
_SMALL_BYTES = 4096


def schedule_cases(ctx: RuleContext, stage: Stage, periods: Mapping[Var, int]) -> None:
    sch, block = ctx.sch, stage.block
    steps = prod(periods.values())
    if steps > _MAX_UNROLLED or steps * operations(block) > _MAX_OPERATIONS:
        schedule_elementwise(ctx, stage)
        return
    loops = dict(zip(block.axes, stage.loops, strict=True))
    # A block that is computed for one vector of one tile stays in registers, if wholly unrolled.
    if (
        stage.at
        and stage.extents == stage.typical_extents
        and prod(stage.typical_extents[:-1]) <= _MAX_UNROLLED
        and stage.typical_extents[-1] <= ctx.lanes(stage)
    ):
        periods = {a: loops[a].typical for a in block.axes[:-1] if a not in periods} | dict(periods)
    inner = []
    for axis, period in periods.items():
        loops[axis], phase = sch.split(loops[axis], period)
        inner.append(phase)
    sch.reorder([*loops.values(), *inner])
    *outer, last = split_bands(ctx, stage, list(loops.values()), None)
    vectors, vector = sch.split(last, ctx.lanes(stage))
    sch.reorder([*inner, vector])
    for loop in inner:
        sch.unroll(loop)
    sch.vectorize(vector)
    ctx.parallelize(stage, [*outer, vectors], points(block))
    if stage.at:
        pack_panels(ctx, stage)


def stagger_temporaries(ctx: RuleContext) -> None:
    """Cases touch many rows at once. Pad those so that they do not all share a few cache sets."""
    state = ctx.state
    unrolled = [stage for stage in state.stages if case_periods(state, stage)]
    for stage in state.stages:
        buffer = stage.block.writes[0]
        stride = ITEMSIZE[buffer.dtype]
        if (
            state.is_output(stage)
            or buffer in state.layouts
            or prod(stage.typical_extents) * stride <= _SMALL_BYTES
        ):
            continue
        if not any(other is stage or buffer in other.block.reads for other in unrolled):
            continue
        for dimension in reversed(range(1, len(stage.extents))):
            size, last = stage.typical_extents[dimension], dimension == len(stage.extents) - 1
            if (
                prod(stage.typical_extents[:dimension]) > 1
                and size == stage.extents[dimension]
                and size > 1
                and stride * size % (256 if last else 1024) == 0
            ):
                size += ctx.lanes(stage) if last else 1
                ctx.sch.pad(stage, 0, dimension, size)
            stride *= size
