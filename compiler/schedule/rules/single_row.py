"""A merge of blocks for a single row, as when a language model decodes a token.

for block, and head if blocks are few:        shared among threads
    the producers, for this block             each key and each value is read once
    part[block] = their results
merged = merge(part)

The contractions are bound by memory. A tile holds the heads that share an operand.
"""

from math import inf

from tunewell.compiler.dtypes import ITEMSIZE
from tunewell.compiler.schedule.loops import MAX_PREFETCH_BYTES
from tunewell.compiler.schedule.rules.access import Access, accesses
from tunewell.compiler.schedule.rules.bands import is_contraction
from tunewell.compiler.schedule.rules.context import RuleContext
from tunewell.compiler.schedule.rules.register_model import idle
from tunewell.compiler.schedule.state import Loop, Stage
from tunewell.compiler.tir.index import Var, size_of
from tunewell.compiler.tir.nodes import Block

_MOST_HEADS, _MOST_UNROLLED, _ROWS = 4, 16, 16
_MOST_IDLE = 1.25
_ROWS_AHEAD = (16, 8, 32)


def split_blocks(ctx: RuleContext, merge: Stage, contraction: Block) -> None:
    """Give each block a result of its own, at whose loop the producers are then computed."""
    sch, (*rows, _, last) = ctx.sch, contraction.axes
    part = sch.split_reduction(merge, 0, 1)
    ctx.at_root += part.block.writes
    blocks, *outer, columns, one = part.loops
    shared = [read for read in accesses(contraction) if read.uses(last)]
    own = [
        loop for axis, loop in zip(rows, outer, strict=True) if any(x.uses(axis) for x in shared)
    ]
    # Heads whose rows alternate in memory are best taken together, in one pass.
    is_even = idle(size_of(blocks.extent), ctx.target.threads) <= _MOST_IDLE
    apart = own if own and not ctx.decide("one_pass", (1, 0) if is_even else (0, 1)) else []
    vectors, vector = sch.split(columns, ctx.lanes(part))
    rest = [loop for loop in outer if loop not in apart]
    sch.reorder([blocks, *apart, *rest, vectors, one, vector])
    sch.vectorize(vector)
    ctx.streams = sch.fuse([blocks, *apart]) if apart else blocks
    if ctx.decide("share_blocks", (1, 0) if ctx.target.threads > 1 else (1,)):
        sch.parallel(ctx.streams)
    ctx.bands.append(ctx.streams)
    ctx.strips.append(ctx.streams)


def schedule_stream(ctx: RuleContext, stage: Stage) -> bool:
    """False for a block that is no such contraction."""
    block = stage.block
    if not (ctx.streams and block.axes and is_contraction(stage) and len(block.reduce_axes) == 1):
        return False
    [summed], last = block.reduce_axes, block.axes[-1]
    streamed = next((read for read in accesses(block) if read.uses(last)), None)
    nests = map(ctx.state.around, ctx.state.consumers(stage))
    if not streamed or ctx.state.is_output(stage) or not all(ctx.streams in nest for nest in nests):
        return False
    if streamed.stride(summed) == 1 and summed.extent == summed.typical > 0:
        _along(ctx, stage, streamed, ctx.streams)
    elif streamed.stride(last) == 1:
        _across(ctx, stage, streamed, ctx.streams)
    return not stage.fresh


def _across(ctx: RuleContext, stage: Stage, streamed: Access, at: Loop) -> None:
    """A few rows at a time are summed for one tile after another, and added to the results."""
    sch, [summed] = ctx.sch, stage.block.reduce_axes
    part = sch.split_reduction(stage, 0, _ROWS)
    sch.compute_at(stage, at)
    outer, inner, heads, group = _loops(ctx, stage, streamed, summed)
    *_, columns, chunks = stage.loops
    count = heads.typical if heads else 1  # Several heads keep what they share in registers too.
    room = (ctx.target.vector_registers - 1) // (count + (count > 1))
    vectors = ctx.decide("tile_vectors", (n for n in (8, 4, 2, 1) if n <= room))
    tiles, vector = sch.split(columns, vectors * ctx.lanes(stage))
    sch.reorder([*outer, chunks, *inner, tiles, *filter(None, [heads]), vector])
    _spread(ctx, heads, vector)
    _sum_tile(ctx, part, tiles, None if group is None else group + 1)
    _prefetch(ctx, part, streamed, summed)


def _along(ctx: RuleContext, stage: Stage, streamed: Access, at: Loop) -> None:
    """Each row's products are summed in a vector, and then across its lanes."""
    sch, block = ctx.sch, stage.block
    partial = sch.rfactor(stage, 0, min(ctx.lanes(stage), block.reduce_axes[0].typical))
    sch.compute_at(stage, at)
    outer, inner, heads, group = _loops(ctx, stage, streamed, block.axes[-1])
    *_, rows, vector = stage.loops
    sch.reorder([*outer, rows, *inner, *filter(None, [heads]), vector])
    _spread(ctx, heads, vector)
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
    """Of the loops outside the last spatial one: those outside the rows, those inside, and a
    tile's heads, with the number of their axis."""
    *axes, _ = stage.block.axes
    loops, heads = dict(zip(axes, stage.loops, strict=False)), None
    shared = [a for a in axes if a.extent == a.typical > 1 and not streamed.uses(a)]
    for axis in shared[-1:]:
        even = (-(-axis.typical // -(-axis.typical // most)) for most in (_MOST_HEADS, 2, 1))
        loops[axis], heads = ctx.sch.split(loops[axis], ctx.decide("tile_heads", even))
    order = sorted(axes, key=lambda axis: (axis in shared[-1:], -_step(streamed, axis)))
    inner = [a for a in order if 0 < _step(streamed, a) < _step(streamed, rows)] + shared[-1:]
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
