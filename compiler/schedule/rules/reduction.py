"""Reductions: the choice of a vector axis, and the form that runs along a reduction axis."""

from tunewell.compiler.schedule.loops import MAX_VECTOR_EXTENT
from tunewell.compiler.schedule.rules.access import accesses, operations, points
from tunewell.compiler.schedule.rules.bands import is_contraction, split_bands
from tunewell.compiler.schedule.rules.context import PART_POINTS, RuleContext
from tunewell.compiler.schedule.rules.elementwise import schedule_elementwise
from tunewell.compiler.schedule.rules.locality import place
from tunewell.compiler.schedule.rules.merging import merged_contraction, schedule_merge
from tunewell.compiler.schedule.rules.nested import nested_sum, schedule_nested
from tunewell.compiler.schedule.rules.register_model import cost_across, is_packed_weight
from tunewell.compiler.schedule.rules.register_tile import schedule_tiles
from tunewell.compiler.schedule.rules.single_row import schedule_stream, split_blocks
from tunewell.compiler.schedule.state import Stage, reads_in_place
from tunewell.compiler.tir.index import Var, size_of

_HORIZONTAL_CYCLES = 20
_WORTH_TRYING = 2  # Times the best estimate.


def trailed_reduction(ctx: RuleContext, epilogue: Stage) -> Stage | None:
    """The heaviest reduction whose results only this block reads, element by element."""
    state = ctx.state
    candidates = [
        stage
        for stage in filter(None, map(state.producer, epilogue.block.reads))
        if stage.block.reduce_axes
        and not (ctx.streams and is_contraction(stage))
        and points(stage.block)
        and not state.is_output(stage)
        and state.consumers(stage) == [epilogue]
        and reads_in_place(epilogue, stage)
    ]
    return max(candidates, key=lambda stage: points(stage.block), default=None)


def schedule_reduction(
    ctx: RuleContext, stage: Stage, epilogue: Stage | None, *, may_split: bool = True
) -> None:
    """Vectors run across neighbouring outputs, or along a reduction axis."""
    block = stage.block
    if not epilogue and schedule_stream(ctx, stage):
        return
    if inner := nested_sum(ctx, stage):
        schedule_nested(ctx, stage, inner, epilogue or ctx.sch.cache_write(stage))
        return
    contraction = merged_contraction(ctx, stage)
    # With symbolic blocks, one nest has no tile that suits a single row.
    ways = (1, 0) if ctx.is_dynamic else (0, 1)
    if contraction and size_of(block.axes[-2].extent) == 1 and ctx.decide("stream_rows", ways):
        split_blocks(ctx, stage, contraction.block)
        _schedule_by_cost(ctx, stage, epilogue, may_split=False)
    elif contraction:
        schedule_merge(ctx, stage, epilogue or ctx.sch.cache_write(stage), contraction.block)
    else:
        _schedule_by_cost(ctx, stage, epilogue, may_split)


def _schedule_by_cost(
    ctx: RuleContext, stage: Stage, epilogue: Stage | None, may_split: bool
) -> None:
    block = stage.block
    in_strips = is_contraction(stage) and not set(ctx.strips).isdisjoint(ctx.bands)
    costs = {
        number: cost_along(ctx, stage, axis)
        if axis in block.reduce_axes
        else cost_across(ctx, stage, axis)
        for number, axis in enumerate(block.all_axes)
        # Strips hold only a few steps of any other spatial axis.
        if axis.typical > 1 and not (in_strips and axis in block.axes[:-1])
    }
    if not costs:
        if epilogue:
            place(ctx, epilogue)
        return
    best = min(costs.values())
    ranked = sorted(costs, key=lambda number: (costs[number], -number))
    # Across any axis but the last, a tile is stored lane by lane, which is slow to build and run.
    last = max((n for n in costs if n < len(block.axes)), default=0)
    worthy = (n for n in ranked if costs[n] <= best * _WORTH_TRYING)
    choices = [n for n in worthy if n >= last or ranked[0] != last]
    chosen = ctx.decide("vector_axis", [last] if _must_take(ctx, stage, last) else choices)
    tasks = block.writes[0].size // (ctx.lanes(stage) if chosen < len(block.axes) else 1)
    if tasks < ctx.threads and may_split and (part := _split_among_threads(ctx, stage)):
        schedule_reduction(ctx, stage, epilogue, may_split=False)
        schedule_reduction(ctx, part, None, may_split=False)
        return
    if chosen < len(block.axes):
        epilogue = epilogue or ctx.sch.cache_write(stage)
        place(ctx, epilogue, coarse=True)
        loops = split_bands(ctx, epilogue, epilogue.loops, stage)
        schedule_tiles(ctx, stage, epilogue, loops, block.axes[chosen])
        return
    if epilogue:
        place(ctx, epilogue)
        schedule_elementwise(ctx, epilogue)
    _schedule_along(ctx, stage, chosen - len(block.axes))


def _split_among_threads(ctx: RuleContext, stage: Stage) -> Stage | None:
    """A long reduction with few results is taken in parts. Their size is in the schedule and they
    are combined in order, so the result does not depend on which thread took which."""
    block = stage.block
    long = next((axis for axis in block.reduce_axes if axis.typical > 1), None)
    if not long or block.intrinsic or points(block) < 4 * PART_POINTS or ctx.bands:
        return None
    least = -(-PART_POINTS * long.typical // points(block))
    sizes = (max(least, -(-long.typical // parts)) for parts in (64, 16, 256))
    whole = [-(-size // 64) * 64 if size > 16 else size for size in sizes]
    if size := ctx.decide("part_size", (*(n for n in whole if n < long.typical), 0)):
        part = ctx.sch.split_reduction(stage, block.reduce_axes.index(long), size)
        ctx.at_root += part.block.writes
        return part
    return None


def _must_take(ctx: RuleContext, stage: Stage, number: int) -> bool:
    """An intrinsic's lanes are given. So are a weight's, where variants will share its layout."""
    block = stage.block
    if number >= len(block.axes) or block.axes[number].typical < ctx.lanes(stage) // 2:
        return False
    packed = any(is_packed_weight(ctx, read, block.axes[number]) for read in accesses(block))
    return bool(block.intrinsic and block.intrinsic[0]) or (packed and ctx.is_dynamic)


def cost_along(ctx: RuleContext, stage: Stage, axis: Var) -> float:
    """Estimated cycles with vectors along a reduction axis."""
    block, lanes = stage.block, ctx.lanes(stage)
    steps = points(block) // axis.typical * -(-axis.typical // lanes)
    each = sum(1 if access.stride(axis) in (0, 1) else lanes for access in accesses(block))
    return steps * max(each, 1) + block.writes[0].size * _HORIZONTAL_CYCLES


def _schedule_along(ctx: RuleContext, stage: Stage, axis: int) -> None:
    """Each output keeps a few vectors of partial results, and combines them at the end."""
    sch, block, lanes = ctx.sch, stage.block, ctx.lanes(stage)
    extent = block.reduce_axes[axis].typical
    fitting = [n for n in (4, 2, 1, 8) if n * lanes * 2 <= extent and n * operations(block) <= 400]
    partial = None
    fixed = extent == block.reduce_axes[axis].extent
    if fitting or len(block.reduce_axes) > 1 or not fixed:
        width = ctx.decide("partial_vectors", fitting or [1]) * lanes
        partial = sch.rfactor(stage, axis, min(width, extent) if fixed else width)
    elif extent > MAX_VECTOR_EXTENT:
        partial = sch.rfactor(stage, axis, lanes)
    if not _would_run_alone(ctx, stage, points(block)):
        place(ctx, stage)
    ctx.parallelize(stage, stage.loops[:-1], points(block))
    sch.vectorize(stage.loops[-1])
    if partial:
        if len(stage.loops) > 1:
            sch.compute_at(partial, stage.loops[-2])
        elif stage.at:
            sch.compute_at(partial, stage.at)
        lane, *reducing = partial.loops[len(block.axes) :]
        sch.reorder([*reducing, lane])
        sch.vectorize(lane)


def _would_run_alone(ctx: RuleContext, stage: Stage, work: int) -> bool:
    """Whether many rows are worth sharing out, and their few results go to loops of one thread."""
    loops = [loop for each in ctx.state.consumers(stage) for loop in ctx.state.around(each)]
    return (
        ctx.target.threads > 1
        and not stage.block.time
        and work >= PART_POINTS
        and stage.block.writes[0].size >= ctx.threads
        and not any(loop.kind == "parallel" for loop in loops)
    )
