"""Blocks with no reduction: one vector loop, under loops that threads share."""

from math import prod

from tunewell.compiler.schedule.rules.access import accesses, operations, points, tested_axes
from tunewell.compiler.schedule.rules.context import PART_POINTS, RuleContext
from tunewell.compiler.schedule.state import Loop, Stage
from tunewell.compiler.tir.index import Var, dim
from tunewell.compiler.tir.nodes import Block

_MAX_VECTOR_OPERATIONS, _MAX_LINE_OPERATIONS = 80, 200
_STRIP_ELEMENTS = 2048


def schedule_elementwise(ctx: RuleContext, stage: Stage) -> None:
    sch, block = ctx.sch, stage.block
    axes = dict(zip(stage.loops, block.axes, strict=True))
    outer = [loop for loop in stage.loops if loop.extent != 1]
    if not outer:
        return
    reads = accesses(block)
    # A few channels that a condition tells apart are unrolled, and vectors run along the pixels.
    few = [outer.pop()] if len(outer) > 1 and _is_few(outer[-1], axes[outer[-1]], block) else []
    run = [outer.pop()]
    while outer and _continues(ctx, stage, outer[-1], run[0]):
        run.insert(0, outer.pop())
    last = axes[run[-1]]

    # A transposing copy touches a cache line for each lane: use up those lines before moving on.
    gathers = [access for access in reads if access.stride(last) not in (0, 1, None)]
    across = [loop for loop in outer if any(access.stride(axes[loop]) == 1 for access in gathers)]
    lanes = ctx.lanes(stage)
    cheap = operations(block) <= _MAX_VECTOR_OPERATIONS and all(
        access.stride(last) in (0, 1) for access in reads
    )
    vectors = ctx.decide("vectors", (4, 2, 1, 8) if cheap and not few else (1, 2))
    lines = []
    units = [loop for loop in stage.loops if loop.extent == 1]
    if stage.loops != [*units, *outer, *run, *few]:
        sch.reorder([*units, *outer, *run, *few])
    tiles, vector = sch.split(sch.fuse(run) if len(run) > 1 else run[0], lanes * vectors)
    if across and axes[run[0]].typical > lanes:
        outer = [loop for loop in outer if loop is not across[0]]
        along, *lines = [across[0]] if few else split_line(ctx, across[0], operations(block))
        outer += [tiles, along]
        sch.reorder([*outer, *lines])
    else:
        outer.append(tiles)
    if unrolled := few + lines:
        sch.reorder([*unrolled, vector])
        sch.unroll(*unrolled)
    sch.vectorize(vector)

    # Whole rows stay together where other blocks may be computed for each of them.
    feeds = any(ctx.state.producer(buffer) for buffer in block.reads)
    rows = prod(loop.typical for loop in outer[:-1])
    are_few = rows < ctx.threads and points(block) >= 4 * PART_POINTS
    shared = outer[:-1] if feeds and len(outer) > 1 and not are_few else outer
    height = _strip_rows(ctx, stage, shared[-1]) if shared != outer and not across else 1
    if height > 1:
        shared[-1], line = sch.split(shared[-1], height)
    ctx.parallelize(stage, [*units, *shared], points(block) * max(operations(block) // 4, 1))
    if height > 1:
        ctx.strips.append(stage.loops[stage.loops.index(line) - 1])


def _strip_rows(ctx: RuleContext, stage: Stage, rows: Loop) -> int:
    """Each pass over a short row waits for the last one's result, unless rows take turns."""
    block, stages = stage.block, ctx.state.stages
    outer = tuple(axis.extent for axis in block.axes[:-1])
    by_row = (tuple(axis.extent for axis in s.block.axes) for s in stages if s.block.reducer)
    if stage.at or outer not in by_row or not outer or rows.extent != outer[-1]:
        return 1
    most = min(_STRIP_ELEMENTS // block.axes[-1].typical, rows.typical // (2 * ctx.threads))
    return ctx.decide("strip_rows", (*(n for n in (8, 4, 2) if n <= most), 1))


def split_line(ctx: RuleContext, loop: Loop, cost: int) -> list[Loop]:
    """Split off the steps of a transposing loop that are to be unrolled, so that they share their
    loads. Rows may lie in one cache set, so a whole line is best."""
    fitting = [n for n in (16, 8, 4) if n <= loop.typical and n * cost <= _MAX_LINE_OPERATIONS]
    steps = ctx.decide("line_steps", (*fitting, 1))
    return list(ctx.sch.split(loop, steps)) if steps > 1 else [loop]


def _is_few(loop: Loop, axis: Var, block: Block) -> bool:
    return loop.extent in (2, 3, 4) and axis in tested_axes(block)


def _continues(ctx: RuleContext, stage: Stage, outer: Loop, inner: Loop) -> bool:
    """Whether two loops walk every buffer as one longer loop would."""
    block = stage.block
    first, second = (block.axes[stage.loops.index(loop)] for loop in (outer, inner))
    if (
        stage.at
        or not tested_axes(block).isdisjoint((first, second))
        or any(ctx.state.producer(buffer) for buffer in block.reads)
    ):
        return False
    return all(
        access.scattered.isdisjoint((first, second))
        and access.steps.get(first, 0) == dim(access.steps.get(second, 0) * second.extent)
        for access in accesses(block)
    )
