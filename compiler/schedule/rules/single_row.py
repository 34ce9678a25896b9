"""A merge of blocks for a single row, as when a language model decodes a token.

Its contractions read each key and each value once, so they are bound by memory. Each is a nest of
its own, in which threads share the heads and the blocks, and a tile holds the heads that share an
operand. What lies between them is small, and is stored.
"""

from math import inf, prod

from tunewell.compiler.dtypes import ITEMSIZE
from tunewell.compiler.schedule.loops import MAX_PREFETCH_BYTES
from tunewell.compiler.schedule.rules.access import Access, accesses, points
from tunewell.compiler.schedule.rules.bands import is_contraction, upstream
from tunewell.compiler.schedule.rules.context import RuleContext
from tunewell.compiler.schedule.rules.register_model import idle
from tunewell.compiler.schedule.state import Loop, Stage
from tunewell.compiler.tir.index import Var, size_of

_MOST_HEADS, _MOST_UNROLLED, _ROWS = 4, 16, 16
_MOST_IDLE = 1.25
_ROWS_AHEAD = (16, 8, 32)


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
    """A few rows at a time are summed for one tile after another, and added to the results."""
    sch, [summed] = ctx.sch, stage.block.reduce_axes
    part = sch.split_reduction(stage, 0, _ROWS)
    outer, inner, heads, group = _loops(ctx, stage, streamed, summed)
    *_, columns, chunks = stage.loops
    count = heads.typical if heads else 1  # Several heads keep what they share in registers too.
    room = (ctx.target.vector_registers - 1) // (count + (count > 1))
    vectors = ctx.decide("tile_vectors", (n for n in (8, 4, 2, 1) if n <= room))
    tiles, vector = sch.split(columns, vectors * ctx.lanes(stage))
    sch.reorder([*outer, chunks, *inner, tiles, *filter(None, [heads]), vector])
    _spread(ctx, heads, vector)
    ctx.parallelize(stage, outer, points(part.block) * 4)
    _sum_tile(ctx, part, tiles, None if group is None else group + 1)
    _prefetch(ctx, part, streamed, summed)


def _along(ctx: RuleContext, stage: Stage, streamed: Access) -> None:
    """Each row's products are summed in a vector, and then across its lanes."""
    sch, block = ctx.sch, stage.block
    partial = sch.rfactor(stage, 0, min(ctx.lanes(stage), block.reduce_axes[0].typical))
    outer, inner, heads, group = _loops(ctx, stage, streamed, block.axes[-1])
    *_, rows, vector = stage.loops
    sch.reorder([*outer, rows, *inner, *filter(None, [heads]), vector])
    _spread(ctx, heads, vector)
    ctx.parallelize(stage, outer, points(block) * 4)
    if (steps := _sum_tile(ctx, partial, [rows, *inner][-1], group)).typical <= _MOST_UNROLLED:
        sch.unroll(steps)
    _prefetch(ctx, partial, streamed, block.axes[-1])


def _sum_tile(ctx: RuleContext, stage: Stage, at: Loop, group: int | None) -> Loop:
    """Gives the loop of the sum."""
    ctx.sch.compute_at(stage, at)
    *spatial, vector, steps = stage.loops
    heads = None if group is None else spatial.pop(group)
    ctx.sch.reorder([*spatial, steps, *filter(None, [heads]), vector])
    _spread(ctx, heads, vector)
    return steps


def _loops(
    ctx: RuleContext, stage: Stage, streamed: Access, rows: Var
) -> tuple[list[Loop], list[Loop], Loop | None, int | None]:
    """Of the loops outside the last spatial one: the tasks, those that go inside the rows, and a
    tile's heads, with the number of their axis."""
    *axes, _ = stage.block.axes
    loops, heads = dict(zip(axes, stage.loops, strict=False)), None
    shared = [a for a in axes if a.extent == a.typical > 1 and not streamed.uses(a)]
    for axis in shared[-1:]:
        even = (-(-axis.typical // -(-axis.typical // most)) for most in (_MOST_HEADS, 2, 1))
        loops[axis], heads = ctx.sch.split(loops[axis], ctx.decide("tile_heads", even))
    order = sorted(axes, key=lambda axis: (axis in shared[-1:], -_step(streamed, axis)))
    # Heads whose rows alternate in memory are taken together, in one pass, if threads allow.
    inner = [a for a in order if 0 < _step(streamed, a) < _step(streamed, rows)] + shared[-1:]
    tasks = prod(size_of(axis.extent) for axis in axes if axis not in inner)
    is_even = idle(tasks, ctx.target.threads) <= _MOST_IDLE
    inner = inner if ctx.decide("one_pass", (1, 0) if is_even else (0, 1)) else []
    outer = [loops[axis] for axis in order if axis not in inner]
    group = axes.index(shared[-1]) if shared else None
    return outer, [loops[axis] for axis in inner], heads, group


def _step(streamed: Access, axis: Var) -> float:
    stride = streamed.stride(axis)
    return inf if stride is None else abs(stride)


def _spread(ctx: RuleContext, heads: Loop | None, vector: Loop) -> None:
    if heads:
        ctx.sch.unroll(heads)
    ctx.sch.vectorize(vector)


def _prefetch(ctx: RuleContext, stage: Stage, streamed: Access, rows: Var) -> None:
    """The processor finds no stream in rows that are read a piece at a time."""
    step = abs(streamed.stride(rows) or 0) * ITEMSIZE[streamed.load.dtype]
    ahead = ctx.decide("prefetch_rows", _ROWS_AHEAD)
    ctx.sch.annotate(stage, "prefetch", min(ahead * step, MAX_PREFETCH_BYTES))
