"""A reduction that merges what contractions give block by block, as an online softmax does.

for band of rows:                shared among threads
    for block:                   its operands stay in L2
        for strip of rows:       what passes between the producers stays in L1
            the producers, for this strip and this block
            merged[strip] = merge(merged[strip], their results)
    output[band] = epilogue(merged[band])
"""

from math import prod

from tunewell.compiler.schedule.rules.access import accesses
from tunewell.compiler.schedule.rules.bands import is_contraction
from tunewell.compiler.schedule.rules.context import RuleContext
from tunewell.compiler.schedule.rules.register_model import idle
from tunewell.compiler.schedule.state import Stage
from tunewell.compiler.tir.index import index
from tunewell.compiler.tir.nodes import Block

_STRIPS = 24, 12, 48, 6  # Most register tiles' rows divide these.
_BANDS = 192, 96, 384, 48, 24


def merged_contraction(ctx: RuleContext, stage: Stage) -> Stage | None:
    """The contraction among whose results this block's one reduction axis only picks."""
    block = stage.block
    if len(block.reduce_axes) != 1 or len(block.axes) < 2 or block.time:
        return None
    element = tuple(map(index, (*block.axes[:-1], *block.reduce_axes, block.axes[-1])))
    producers = (ctx.state.producer(x.buffer) for x in block.loads if x.indices == element)
    return next((each for each in producers if each and each.fresh and is_contraction(each)), None)


def schedule_merge(ctx: RuleContext, stage: Stage, epilogue: Stage, contraction: Block) -> None:
    sch, lanes, (*batch, rows, columns) = ctx.sch, ctx.lanes(stage), epilogue.loops
    # A few rows are joined by those of the heads that share their operands, if threads allow.
    shared = [read for read in accesses(contraction) if read.uses(contraction.axes[-1])]
    is_group = bool(batch) and not any(x.uses(contraction.axes[len(batch) - 1]) for x in shared)
    can_spare = prod(loop.typical for loop in batch[:-1]) >= ctx.target.threads
    group = [batch.pop()] if is_group and can_spare and rows.typical < min(_STRIPS) else []
    others = prod(loop.typical for loop in batch)
    heights = sorted(
        _BANDS, key=lambda n: max(idle(others * -(-rows.typical // n), ctx.threads), 1.1)
    )
    band, line = sch.split(rows, ctx.decide("band_size", heights))
    sch.reorder([band, *group, line])
    sch.vectorize(sch.split(columns, lanes)[1])
    tasks = sch.fuse([*batch, band]) if batch else band
    sch.parallel(tasks)

    sch.compute_at(stage, tasks)
    *group, rows, columns, blocks = stage.loops[len(batch) :]
    strips, line = sch.split(rows, ctx.decide("strip_rows", _STRIPS))
    vectors, vector = sch.split(columns, 4 * lanes)
    sch.reorder([blocks, strips, *group, line, vectors, vector])
    sch.vectorize(vector)
    ctx.bands += [tasks, blocks, strips]
    ctx.strips.append(strips)
