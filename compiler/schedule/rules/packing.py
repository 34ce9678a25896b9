"""Laying a tiled reduction's operands out in the order in which its loops read them."""

from collections.abc import Mapping, Sequence
from math import prod
from typing import NamedTuple

from tunewell.compiler.dtypes import ITEMSIZE
from tunewell.compiler.schedule.loops import MAX_PREFETCH_TURNS
from tunewell.compiler.schedule.rules.access import Access, accesses, points
from tunewell.compiler.schedule.rules.context import RuleContext
from tunewell.compiler.schedule.rules.elementwise import schedule_elementwise, split_line
from tunewell.compiler.schedule.rules.locality import place
from tunewell.compiler.schedule.rules.register_model import is_packed_weight
from tunewell.compiler.schedule.staging import MAX_TILE, can_cache, used_axes
from tunewell.compiler.schedule.state import Loop, Stage
from tunewell.compiler.tir import expr as ex
from tunewell.compiler.tir.index import Index, Var, index

_PREFETCH_BYTES = (4160, 0, 16448)  # Whole lines, and an odd number of them, unlike most panels.
_MIN_REUSE = 32  # How often a copy must be read to pay for itself, when the original would do.


class Sweep(NamedTuple):
    """How tiles pass over a reduction: `turns` of them in a row use one panel, and a `band` of
    the vector axis is finished before the next begins. An instruction takes `depth` steps
    of the innermost reduction axis. `blocks` are the axis and the loop of a sum in blocks."""

    turns: int
    band: int
    depth: int
    blocks: tuple[Var, Loop] | None = None
    panels: int = 1  # side by side in a tile


def pack_operands(
    ctx: RuleContext, stage: Stage, sizes: Mapping[Var, int], reducing: Sequence[Var], sweep: Sweep
) -> None:
    """A weight is packed once, when compiling. Anything else is copied on each run, if it pays."""
    (*row_axes, vector_axis), packed = sizes, set[ex.Buffer]()
    for position in range(len(accesses(stage.block))):
        access = accesses(stage.block)[position]
        buffer = access.load.buffer
        tiled = vector_axis if access.uses(vector_axis) else row_axes[-1] if row_axes else None
        if tiled is None or not access.uses(tiled) or buffer in packed:
            continue
        depth = sweep.depth if tiled is vector_axis else 1
        if is_packed_weight(ctx, access, tiled) and buffer not in ctx.state.layouts:
            where = (stage.block.writes + stage.block.reads).index(buffer)
            width = sizes[tiled] // (sweep.panels if tiled is vector_axis else 1)
            band = sweep.band if tiled is vector_axis else tiled.typical
            if ctx.is_dynamic and tiled is vector_axis and not sweep.blocks:
                # All sizes share one layout, whatever their bands: each panel's weights together.
                stacked = any(map(access.uses, set(stage.block.axes) - {tiled}))
                band = width if stacked and ctx.may_cut_channels else tiled.typical
            cuts = band, width, depth
            blocks = sweep.blocks and sweep.blocks[0]
            _tile(ctx, stage, where, ex.indices(access.load), tiled, cuts, reducing, blocks)
            packed.add(buffer)
            if tiled is vector_axis and buffer.nbytes > ctx.l1_bytes:
                panel = prod(axis.typical for axis in reducing if access.uses(axis)) * sizes[tiled]
                panel *= sum(load.buffer is buffer for load in stage.block.loads)
                turns = sweep.turns if sweep.panels == 1 else 1  # Such a tile has all the rows.
                _prefetch_weights(ctx, stage, panel * ITEMSIZE[buffer.dtype], turns)
        elif sweep.blocks and tiled is not vector_axis and access.stride(reducing[-1]) == 1:
            _pack_rows(ctx, stage, access, sweep.blocks[1])
        elif (
            not suits_dot(access, tiled, reducing[-1], depth)
            if depth > 1
            else _should_copy(ctx, stage, access, tiled, tiled is vector_axis, reducing)
        ):
            _copy(ctx, stage, access, tiled, (sizes[tiled], depth), reducing)


def _pack_rows(ctx: RuleContext, stage: Stage, access: Access, block: Loop) -> None:
    """A dense copy of a block's rows spreads over the cache's sets, wherever the rows lie."""
    if can_cache(ctx.state, access.load) and ctx.decide("pack_rows", (0, 1)):
        copy = ctx.sch.cache_read(stage, access.number)
        ctx.sch.compute_at(copy, block)
        *_, depth = copy.typical_extents
        ctx.sch.pad(copy, 0, len(copy.extents) - 1, depth + 16)
        schedule_elementwise(ctx, copy)


def suits_dot(access: Access, lanes: Var, summed: Var, depth: int) -> bool:
    """Whether each lane's steps of one instruction lie together in memory."""
    return (access.stride(lanes), access.stride(summed)) == (depth, 1)


def _prefetch_weights(ctx: RuleContext, stage: Stage, panel_bytes: int, turns: int) -> None:
    """Only a panel's first tile waits for memory, unless all of them fetch the next panel."""
    shared = [panel_bytes] * (turns > 1 and panel_bytes <= ctx.l2_bytes // 2)
    distance = ctx.decide("prefetch", (*shared, *_PREFETCH_BYTES))
    ctx.sch.annotate(stage, "prefetch", distance)
    if distance in shared:
        ctx.sch.annotate(stage, "prefetch_turns", min(turns, MAX_PREFETCH_TURNS))


def pack_panels(ctx: RuleContext, stage: Stage) -> None:
    """A block that reads a narrow panel of a large weight gets each panel in one piece."""
    axis, width = stage.block.axes[-1], stage.typical_extents[-1]
    for buffer in stage.block.reads:
        reads = [access for access in accesses(stage.block) if access.load.buffer is buffer]
        if (
            width < min(axis.typical, MAX_TILE)
            and not ctx.is_dynamic
            and buffer.nbytes > ctx.l1_bytes
            and buffer not in ctx.state.layouts
            and all(is_packed_weight(ctx, a, axis) and a.stride(axis) == 1 for a in reads)
        ):
            *others, _ = ex.indices(reads[0].load)
            last = len(others)
            order = sorted(range(last), key=lambda dimension: not others[dimension].terms)
            where = (stage.block.writes + stage.block.reads).index(buffer)
            ctx.sch.transform_layout(stage, where, (last, width), (last, *order, last + 1))
            ctx.sch.annotate(stage, "prefetch", ctx.decide("prefetch", _PREFETCH_BYTES))


def _should_copy(
    ctx: RuleContext,
    stage: Stage,
    access: Access,
    tiled: Var,
    as_vector: bool,
    reducing: Sequence[Var],
) -> bool:
    size = prod(axis.typical for axis in used_axes(stage.block, access.load))
    reuse = points(stage.block) // size
    # A sliding window would grow when copied, since its steps overlap.
    if reuse == 1 or size > access.load.buffer.size or not can_cache(ctx.state, access.load):
        return False
    if as_vector and access.stride(tiled) != 1:
        return True
    # A temporary can be computed close to where it is read, which a copy would undo.
    if ctx.state.producer(access.load.buffer):
        return False
    nbytes = size * ITEMSIZE[access.load.dtype]
    if nbytes <= ctx.l1_bytes or reuse < _MIN_REUSE // 4:
        return False
    if not as_vector and access.stride(reducing[-1]) == 1:
        return False
    pays = reuse >= _MIN_REUSE * (1 if as_vector else 4) and nbytes > 8 * ctx.l1_bytes
    return bool(ctx.decide("copy_operand", (1, 0) if pays else (0, 1)))


def _copy(
    ctx: RuleContext,
    stage: Stage,
    access: Access,
    tiled: Var,
    sizes: tuple[int, int],
    reducing: Sequence[Var],
) -> None:
    sch, size = ctx.sch, sizes[0]
    axes = used_axes(stage.block, access.load)
    copy = sch.cache_read(stage, access.number)
    place(ctx, copy, coarse=True)
    _tile(ctx, copy, 0, list(map(index, axes)), tiled, (tiled.typical, *sizes), reducing)
    loops = dict(zip(axes, copy.loops, strict=True))
    loops[tiled], inner = sch.split(loops[tiled], size)

    def step(axis: Var) -> int:
        return abs(access.stride(axis) or 1 << 40) * (size if axis is tiled else 1)

    # Walk the source in its own order. Where lanes come from far apart, finish their lines first.
    order = sorted(axes, key=step, reverse=True)
    lines = []
    if step(order[-1]) == 1 and order[-1] is not tiled:
        loops[order[-1]], *lines = split_line(ctx, loops[order[-1]], -(-size // ctx.lanes(copy)))
    outer = [loops[axis] for axis in order]
    sch.reorder([*outer, *lines, inner])
    for line in lines:
        sch.unroll(line)
    sch.vectorize(inner)
    ctx.parallelize(copy, outer, points(copy.block))


def _tile(
    ctx: RuleContext,
    stage: Stage,
    buffer: int,
    element: Sequence[Index],
    tiled: Var,
    sizes: tuple[int, int, int],
    reducing: Sequence[Var],
    blocks: Var | None = None,
) -> None:
    """Lay a buffer out as `[band][others][panel][reduction axes][lanes][steps]`, given the element
    that is read, the sizes of a band and a panel, and the steps of one instruction. The blocks of
    a sum count among the others."""
    dimensions = [at.leaves for at in element]

    def depth(dimension: int) -> int:
        inside = [n for n, axis in enumerate(reducing, 2) if axis in dimensions[dimension]]
        return 1 if tiled in dimensions[dimension] else max(inside, default=0)

    def cut(dimension: int, size: int) -> int:
        tiles.extend((dimension, size))
        return len(element) + len(tiles) // 2 - 1

    along = next(n for n, axes in enumerate(dimensions) if tiled in axes)
    (band, size, steps), tiles = sizes, list[int]()
    order = sorted(range(len(element)), key=depth)
    summed = next((n for n, axes in enumerate(dimensions) if reducing[-1] in axes), 0)
    for dimension, at in enumerate(element):
        if blocks and (rows := at.terms.get(blocks, 0)) > 1:
            order[order.index(dimension)] = inner = cut(dimension, rows)
            order, summed = [dimension, *order], inner if summed == dimension else summed
    if band < min(tiled.typical, MAX_TILE + 1) and band % size == 0:
        order[order.index(along)] = inner = cut(along, band)
        order, along = [along, *order], inner
    order.append(cut(along, size))
    if steps > 1:
        order.append(cut(summed, steps))
    ctx.sch.transform_layout(stage, buffer, tiles, order)
