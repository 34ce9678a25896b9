"""A reduction that merges what contractions give block by block, as an online softmax does.

for band of rows:                shared among threads
    for block:                   its operands stay in L2
        for strip of rows:       what passes between the producers stays in L1
            the producers, for this strip and this block
            merged[strip] = merge(merged[strip], their results)
    output[band] = epilogue(merged[band])
"""

from math import prod

from tunewell.compiler.schedule.rules.bands import is_contraction
from tunewell.compiler.schedule.rules.context import RuleContext
from tunewell.compiler.schedule.state import Stage
from tunewell.compiler.tir.index import index

_STRIPS = 24, 12, 48, 6  # Most register tiles' rows divide these.
_BANDS = 192, 96, 384, 48, 24
_TASKS_PER_THREAD = 4


def merges_blocks(ctx: RuleContext, stage: Stage) -> bool:
    """Whether its one reduction axis only picks among the results of a contraction."""
    block = stage.block
    if len(block.reduce_axes) != 1 or len(block.axes) < 2 or block.time:
        return False
    element = tuple(map(index, (*block.axes[:-1], *block.reduce_axes, block.axes[-1])))
    producers = (ctx.state.producer(x.buffer) for x in block.loads if x.indices == element)
    return any(each and each.fresh and is_contraction(each) for each in producers)


def schedule_merge(ctx: RuleContext, stage: Stage, epilogue: Stage) -> None:
    sch, lanes, (*batch, rows, columns) = ctx.sch, ctx.lanes(stage), epilogue.loops
    others, wanted = prod(loop.typical for loop in batch), _TASKS_PER_THREAD * ctx.threads
    heights = sorted(_BANDS, key=lambda n: max(wanted - others * -(-rows.typical // n), 0))
    band, _ = sch.split(rows, ctx.decide("band_size", heights))
    sch.vectorize(sch.split(columns, lanes)[1])
    tasks = sch.fuse([*batch, band]) if batch else band
    sch.parallel(tasks)

    sch.compute_at(stage, tasks)
    *_, rows, columns, blocks = stage.loops
    strips, line = sch.split(rows, ctx.decide("strip_rows", _STRIPS))
    vectors, vector = sch.split(columns, 4 * lanes)
    sch.reorder([blocks, strips, line, vectors, vector])
    sch.vectorize(vector)
    ctx.bands += [tasks, blocks, strips]
    ctx.strips.append(strips)
