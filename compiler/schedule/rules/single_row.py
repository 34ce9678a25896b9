"""A merge of blocks for a single row, as when a language model decodes a token.

Its contractions read each key and each value once, so they are bound by memory. Each is a nest of
its own, in which threads share the heads and the blocks, and a tile holds the heads that share an
operand. What lies between them is small, and is stored.
"""

from math import inf

from tunewell.compiler.dtypes import ITEMSIZE
from tunewell.compiler.schedule.loops import MAX_PREFETCH_BYTES
from tunewell.compiler.schedule.rules.access import Access, accesses, points
from tunewell.compiler.schedule.rules.bands import is_contraction, upstream
from tunewell.compiler.schedule.rules.context import RuleContext
from tunewell.compiler.schedule.state import Loop, Stage
from tunewell.compiler.tir.index import Var, size_of

_MOST_HEADS, _MOST_UNROLLED = 4, 16
_ROWS_AHEAD = (8, 16, 32, 4)


def schedule_streams(ctx: RuleContext, merge: Stage) -> None:
    """Schedule the contractions behind a merge, which then stay where they are."""
    for stage in upstream(ctx, merge):
        block = stage.block
        if not (stage.fresh and is_contraction(stage) and len(block.reduce_axes) == 1):
            continue
        [summed], last = block.reduce_axes, block.axes[-1]
        streamed = next((read for read in accesses(block) if read.uses(last)), None)
        if streamed and streamed.stride(summed) == 1 and isinstance(summed.extent, int):
            _along(ctx, stage, streamed)
        elif streamed and streamed.stride(last) == 1:
            _across(ctx, stage, streamed)


def _across(ctx: RuleContext, stage: Stage, streamed: Access) -> None:
    sch, lanes, [summed] = ctx.sch, ctx.lanes(stage), stage.block.reduce_axes
    copy = sch.cache_write(stage)
    outer, heads, group = _tasks(ctx, copy, stage, streamed)
    count = heads.typical if heads else 1  # Several heads keep what they share in registers too.
    room = (ctx.target.vector_registers - 1) // (count + (count > 1))
    vectors = ctx.decide("tile_vectors", (n for n in (8, 4, 2, 1) if n <= room))
    tiles, vector = sch.split(copy.loops[-1], vectors * lanes)
    sch.reorder([*outer, tiles, *filter(None, [heads]), vector])
    _spread(ctx, heads, vector)
    ctx.parallelize(copy, outer, points(stage.block) * 4)

    sch.compute_at(stage, tiles)
    *spatial, vector, steps = stage.loops
    heads = None if group is None else spatial.pop(group)
    sch.reorder([*spatial, steps, *filter(None, [heads]), vector])
    _spread(ctx, heads, vector)
    _prefetch(ctx, stage, streamed, summed)


def _along(ctx: RuleContext, stage: Stage, streamed: Access) -> None:
    sch, block = ctx.sch, stage.block
    partial = sch.rfactor(stage, 0, min(ctx.lanes(stage), block.reduce_axes[0].typical))
    outer, heads, group = _tasks(ctx, stage, stage, streamed)
    *_, rows, vector = stage.loops
    sch.reorder([*outer, rows, *filter(None, [heads]), vector])
    _spread(ctx, heads, vector)
    ctx.parallelize(stage, outer, points(block) * 4)

    sch.compute_at(partial, rows)
    *spatial, vector, steps = partial.loops
    heads = None if group is None else spatial.pop(group)
    sch.reorder([*spatial, steps, *filter(None, [heads]), vector])
    _spread(ctx, heads, vector)
    if steps.typical <= _MOST_UNROLLED:
        sch.unroll(steps)
    _prefetch(ctx, partial, streamed, block.axes[-1])


def _tasks(
    ctx: RuleContext, stage: Stage, contraction: Stage, streamed: Access
) -> tuple[list[Loop], Loop | None, int | None]:
    """A stage's loops outside its last spatial one, a tile's heads, and their axis's number."""
    *axes, _ = contraction.block.axes
    outer = stage.loops[: len(axes)]
    fixed = (n for n, axis in enumerate(axes) if isinstance(axis.extent, int) and axis.extent > 1)
    group = max((n for n in fixed if not streamed.uses(axes[n])), default=None)
    # Tasks follow each other in memory, so that a thread finishes the pages that it opens.
    order = sorted(
        (n for n in range(len(axes)) if n != group), key=lambda n: -_step(streamed, axes[n])
    )
    if group is None:
        return [outer[n] for n in order], None, None
    count = size_of(axes[group].extent)
    even = (-(-count // -(-count // most)) for most in (_MOST_HEADS, 2, 1))
    rest, heads = ctx.sch.split(outer[group], ctx.decide("tile_heads", even))
    return [*(outer[n] for n in order), rest], heads, group


def _step(streamed: Access, axis: Var) -> float:
    stride = streamed.stride(axis)
    return inf if stride is None else abs(stride)


def _spread(ctx: RuleContext, heads: Loop | None, vector: Loop) -> None:
    if heads:
        ctx.sch.unroll(heads)
    ctx.sch.vectorize(vector)


def _prefetch(ctx: RuleContext, stage: Stage, streamed: Access, rows: Var) -> None:
    """Other heads' rows lie between these, which hides the stream from the processor."""
    step = abs(streamed.stride(rows) or 0) * ITEMSIZE[streamed.load.dtype]
    ahead = ctx.decide("prefetch_rows", _ROWS_AHEAD)
    ctx.sch.annotate(stage, "prefetch", min(ahead * step, MAX_PREFETCH_BYTES))
