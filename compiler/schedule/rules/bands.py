"""Bands: outer loops for a kernel with several heavy blocks, so that what passes between those is
made and used a piece at a time, in cache.

    for band of rows, panel of channels:        shared among threads
        the producers, over what this piece needs
        the block's own loops, over this piece
"""

from collections.abc import Sequence
from math import log, prod

from tunewell.compiler.dtypes import ITEMSIZE
from tunewell.compiler.schedule.rules.access import accesses, points
from tunewell.compiler.schedule.rules.context import RuleContext, assured_steps
from tunewell.compiler.schedule.rules.register_model import idle
from tunewell.compiler.schedule.state import Loop, Stage
from tunewell.compiler.tir.index import index

_CHOICES = 7
_MOST_IDLE = 1.3
_LEAST_ROWS = 8  # Fewer positions than this in a band cannot fill a register tile.


def split_bands(
    ctx: RuleContext, stage: Stage, loops: Sequence[Loop], own: Stage | None
) -> list[Loop]:
    """Split bands off `loops`, the stage's leading ones, one for each axis. Gives what is left of
    each. `own` is the reduction that the stage computes anyway, tile by tile."""
    loops = list(loops)
    upstream = _upstream(ctx, stage)
    heavy = [each for each in upstream if each is not own and is_contraction(each)]
    heavy = [each for each in heavy if not _sums_rows(each, stage)]
    if stage.at or ctx.streams or not heavy or len(loops) < 2:
        return loops
    sch, (*rows, channels) = ctx.sch, loops
    read = {buffer for each in upstream for buffer in each.block.reads}
    weights = sum(buffer.nbytes for buffer in read if buffer.constant)
    written = (buffer for each in heavy for buffer in each.block.writes)
    passing = sum(prod(b.sized_shape) * ITEMSIZE[b.dtype] for b in written) * 2

    # Weights that do not stay in cache are read again for each band, so those had better be few.
    streaming = weights > ctx.l2_bytes * 3 // 4
    wanted = passing / (ctx.l2_bytes * (4 if streaming else 0.5))
    panel_sizes = _panel_sizes(ctx, stage, own, channels.typical, streaming)
    ctx.may_cut_channels |= len(panel_sizes) > 1
    threads, across = ctx.target.threads, -(-channels.typical // panel_sizes[0])
    wanted = max(wanted, threads / across)
    cuts = _bandings(rows, bounded=not streaming)
    options = sorted(cuts, key=lambda cut: _misfit(ctx, rows, cut, wanted, across))
    # With too few pieces for the threads, each block had better be shared out on its own.
    are_few = idle(_count(rows, options[0]) * across, threads) > _MOST_IDLE
    if threads > 2 and not ctx.decide("bands", (0, 1) if are_few and streaming else (1, 0)):
        return loops
    depth = ctx.decide("band_axis", (depth for depth, _ in options[:_CHOICES]))
    size = ctx.decide("band_size", [size for at, size in options if at == depth][:_CHOICES])
    panel = ctx.decide("band_channels", panel_sizes)
    if streaming and (depth, size) == (0, rows[0].steps) and not isinstance(rows[0].extent, int):
        size *= max(int(1 / wanted), 1)  # A larger batch then shares each pass over the weights.

    outer = []
    for n in range(depth + 1):
        band, loops[n] = sch.split(loops[n], size if n == depth else 1)
        outer.append(band)
    panels, loops[-1] = sch.split(channels, panel)
    sch.reorder([*outer, panels, *loops])
    count = prod(loop.steps for loop in outer)
    # What a band's panels have in common is then computed beforehand, for all bands.
    pays = idle(count, threads) > 1.1 * idle(count * panels.typical, threads)
    pays |= threads > 1 and prod(map(assured_steps, outer)) < min(count, threads)
    ways = (1, 0) if pays else (0, 1) if threads > 1 and panels.typical > 1 else (0,)
    if count == 1 or ctx.decide("share_panels", ways):
        bands = [sch.fuse([*outer, panels])]
    else:
        bands = [sch.fuse(outer), panels]
    if bands[0].typical > 1:
        sch.parallel(bands[0])
    ctx.bands += bands
    return loops


def _upstream(ctx: RuleContext, stage: Stage) -> list[Stage]:
    """The temporaries that a stage depends on."""
    found, needed = [], set(stage.block.reads)
    for each in reversed(ctx.state.stages):
        if not needed.isdisjoint(each.block.writes) and _may_move(ctx, each, stage):
            found.append(each)
            needed.update(each.block.reads)
    return found


def _may_move(ctx: RuleContext, producer: Stage, stage: Stage) -> bool:
    return producer.block.time is stage.block.time and not ctx.state.is_output(producer)


def is_contraction(stage: Stage) -> bool:
    reduced, reducer = stage.block.reduce_axes, stage.block.reducer
    operands = sum(any(map(access.uses, reduced)) for access in accesses(stage.block))
    return bool(reducer and reducer.op == "add") and operands > 1


def _sums_rows(producer: Stage, stage: Stage) -> bool:
    """Whether it makes one number of each row of some data, in one pass."""
    block, sizes = producer.block, (b.size for b in producer.block.reads if not b.constant)
    return len(block.axes) < len(stage.block.axes) and points(block) <= max(sizes, default=0)


def _bandings(rows: Sequence[Loop], bounded: bool) -> list[tuple[int, int]]:
    """Each way to cut: a loop's position and a size, with the loops outside it taken singly.

    Where a batch's images may be far taller than they were when tuned, `bounded` cuts their rows.
    """
    first = int(bounded and len(rows) > 1 and not isinstance(rows[1].extent, int))
    found = [(first, rows[first].steps)]
    for depth, loop in enumerate(rows[first:], first):
        counts = {2**n * odd for n in range(12) for odd in (1, 3, 7)} | {loop.steps}
        sizes = {-(-loop.steps // count) for count in counts if 1 < count <= loop.steps}
        found += [(depth, size) for size in sorted(sizes)]
    return found


def _count(rows: Sequence[Loop], cut: tuple[int, int]) -> int:
    depth, size = cut
    return prod(loop.steps for loop in rows[:depth]) * -(-rows[depth].steps // size)


def _misfit(
    ctx: RuleContext, rows: Sequence[Loop], cut: tuple[int, int], wanted: float, panels: int
) -> float:
    """How far a cut is from the wanted number of bands, with what unevenness would cost."""
    (depth, size), extents, count = cut, [loop.steps for loop in rows], _count(rows, cut)
    turns = count * idle(count * panels, ctx.target.threads)
    waste = turns * size / prod(extents[: depth + 1]) - 1
    thin = size * prod(extents[depth + 1 :]) < _LEAST_ROWS
    return abs(log(count / max(wanted, 1))) + 4 * waste + thin


def _panel_sizes(
    ctx: RuleContext, stage: Stage, own: Stage | None, extent: int, streaming: bool
) -> list[int]:
    """Channels can be cut too, where each one needs only the same channel of the producers."""
    block = (own or stage).block
    reads = (load for load in block.loads if ctx.state.producer(load.buffer))
    if not all(load.indices[-1:] == (index(block.axes[-1]),) for load in reads):
        return [extent]
    sizes = [n * ctx.lanes(stage) for n in (4, 2, 3, 1, 8) if n * ctx.lanes(stage) < extent]
    if extent < 16 * ctx.lanes(stage):
        sizes.sort(key=lambda size: size * 4 > extent)
    narrowest = ctx.lanes(stage) * (1 if ctx.target.vector_bytes == 64 else 2)
    # A narrower panel costs less than a band more, which reads the weights again.
    sizes.sort(key=lambda size: size * ctx.target.threads > extent and size != narrowest)
    return [*sizes, extent] if streaming else [extent, *sizes]
