"""Reductions with a tile of results in registers: matmuls, convolutions and pools.

for batch, row block, panel, row tile:        the epilogue's loops, shared among threads
    for reduction axes:
        tile[rows][vectors] += ...            unrolled
    output[rows][vectors] = epilogue(tile)    unrolled
"""

from collections.abc import Mapping, Sequence
from itertools import takewhile
from math import prod

from tunewell.compiler.dtypes import ITEMSIZE
from tunewell.compiler.schedule.loops import MAX_PREFETCH_BYTES
from tunewell.compiler.schedule.rules.access import Access, accesses, operations, points
from tunewell.compiler.schedule.rules.blocking import block_tiles, choose_sum_block
from tunewell.compiler.schedule.rules.context import RuleContext
from tunewell.compiler.schedule.rules.packing import Sweep, pack_operands, suits_dot
from tunewell.compiler.schedule.rules.register_model import (
    NOMINAL,
    Tile,
    accumulators,
    is_packed_weight,
    is_window,
    ranked_tiles,
)
from tunewell.compiler.schedule.staging import can_cache
from tunewell.compiler.schedule.state import Loop, Stage
from tunewell.compiler.tir.dots import Dot, find_dot
from tunewell.compiler.tir.index import Var

_WORTH_TRYING = 2  # Times the best tile's estimate.
_USUAL_BODY_OPERATIONS, _MAX_BODY_OPERATIONS = 256, 1600
_MAX_WINDOW = 49
_MOST_TILES = 64  # in a block for rows that may never come, where each is an empty task


def schedule_tiles(
    ctx: RuleContext, stage: Stage, epilogue: Stage, loops: Sequence[Loop], axis: Var
) -> None:
    """Tile `loops`, the epilogue's for each axis, and compute the reduction `stage` for each tile,
    in vectors along `axis`."""
    sch, block, reads = ctx.sch, stage.block, accesses(stage.block)
    outer = dict(zip(block.axes, loops, strict=True))
    extents = {each: loop.typical for each, loop in outer.items()}
    threads = 1 if epilogue.at or loops[0] is not epilogue.loops[0] else ctx.target.threads
    sizes, spanned = _choose_sizes(ctx, stage, operations(epilogue.block), extents, axis, threads)

    if steps := choose_sum_block(ctx, stage, epilogue, sizes):
        stage, at, sweep = block_tiles(ctx, stage, epilogue, sizes, steps)
        _sum_in_registers(ctx, stage, at, sizes, sweep)
        return

    inner = []
    for each, size in sizes.items():
        outer[each], loop = sch.split(outer[each], size)
        inner.append(loop)
    shared = [access for access in reads if access.uses(axis)]
    row_axes = [a for a in block.axes if a is not axis and (a in sizes or not _is_batch(a, shared))]
    # A batch axis that lies inside the rows in memory, such as a group, counts with the panels.
    first_row = min((block.axes.index(a) for a in row_axes if extents[a] > 1), default=len(outer))
    early = [a for a in block.axes[:first_row] if a is not axis and a not in row_axes]
    late = [a for a in block.axes[first_row:] if a is not axis and a not in row_axes]
    batch, rows, panels = ([outer[a] for a in axes] for axes in (early, row_axes, [*late, axis]))
    sch.reorder([*batch, *rows, *panels, *inner])
    local = {a: n for a, n in extents.items() if a not in early} | {
        a: a.typical for a in block.reduce_axes
    }
    by_panel = sum(_footprint(access, local) for access in reads if access.uses(axis))
    local = {a: n for a, n in local.items() if a not in late}  # No panel needs another's rows.
    by_row = sum(_footprint(access, local) for access in reads if not access.uses(axis))
    ordered, turns = _block_rows(ctx, rows, panels, by_row, by_panel, bool(epilogue.at))
    turns = min(turns, prod(-(-a.steps // sizes.get(a, 1)) for a in row_axes))
    _spread(ctx, inner)
    _prefetch_results(ctx, epilogue, stage, sizes)
    ctx.parallelize(epilogue, [*batch, *ordered], points(block) // 4 + block.writes[0].size)
    at = epilogue.loops[-len(inner) - 1]
    _sum_in_registers(ctx, stage, at, sizes, Sweep(turns, extents[axis], 1, panels=spanned))


def _sum_in_registers(
    ctx: RuleContext, stage: Stage, at: Loop, sizes: Mapping[Var, int], sweep: Sweep
) -> None:
    """Compute one tile of a reduction at a loop, and lay its operands out for that."""
    sch, block, lanes, (*_, axis) = ctx.sch, stage.block, ctx.lanes(stage), sizes
    reads = accesses(block)
    sch.compute_at(stage, at)
    own = dict(zip(block.all_axes, stage.loops, strict=True))
    reducing = _reduction_order(block.reduce_axes, axis, reads)
    rest = [each for each in block.axes if each not in sizes]
    *spread, vector = (own[each] for each in sizes)
    dot, steps = _usable_dot(ctx, stage, axis, reducing[-1]), list[Loop]()
    if dot:
        own[reducing[-1]], *steps = sch.split(own[reducing[-1]], dot.depth)
    sch.reorder([*(own[each] for each in (*rest, *reducing)), *spread, *steps, vector])
    _spread(ctx, [*spread, vector])
    if dot:
        sch.tensorize(steps[0], dot.name)
    order = [block.axes.index(each) for each in (*rest, *sizes)]
    for number in range(len(block.writes)):
        if order != sorted(order):
            sch.transform_layout(stage, number, (), order)
        if own[axis].typical % lanes:
            sch.pad(stage, number, len(order) - 1, lanes)

    # A window's data is never packed, so it may take a load for each lane.
    window = is_window(reads, axis)
    data = (read for read in reads if window and not read.load.buffer.constant)
    gathers = sum(read.stride(axis) not in (0, 1) for read in data)
    body = prod(sizes.values()) // lanes * (operations(block) + gathers * lanes)
    given = block.reduce_axes[len(block.reduce_axes) - (block.intrinsic or (0, 0))[1] :]
    for each in given:
        body *= own[each].typical
        sch.unroll(own[each])
    free = [own[each] for each in reducing if each not in given]
    _unroll_reduction(ctx, free, body, window, bool(find_dot(block)))
    pack_operands(ctx, stage, sizes, reducing, sweep._replace(depth=dot.word if dot else 1))


def _choose_sizes(
    ctx: RuleContext, stage: Stage, extra: int, extents: dict[Var, int], axis: Var, threads: int
) -> tuple[dict[Var, int], int]:
    """The register tile's size along each of its axes, of which the vector axis comes last, and
    how many panels of packed weights it spans."""
    block, reads = stage.block, accesses(stage.block)
    ranked = ranked_tiles(ctx, stage, axis, extents, extra, threads)
    if block.intrinsic and block.intrinsic[0]:
        return _around_intrinsic(ctx, stage, block.intrinsic[0], extra), 1
    spans: dict[int, int] = {}
    if ctx.is_dynamic and any(is_packed_weight(ctx, read, axis) for read in reads):
        # The variants for all sizes share the packed weights, and so a panel's width.
        steady = {a: a.extent if isinstance(a.extent, int) else NOMINAL for a in block.axes}
        width = min(
            ranked_tiles(ctx, stage, axis, steady, 0)[0].vectors, max(t.vectors for t in ranked)
        )
        # A scan's weights stay in cache, so a few rows wait for their own sums and not for memory.
        # They may take several panels at once.
        spans = {width * n: n for n in ((1, 2, 3) if block.time else (1,))}
        ranked = [tile for tile in ranked if tile.vectors in spans] or ranked
    tiles = [tile for tile in ranked if tile.cycles <= ranked[0].cycles * _WORTH_TRYING]

    def number(tile: Tile) -> int:
        return block.axes.index(tile.row_axis or axis)

    row_number = ctx.decide("row_axis", map(number, tiles))
    tiles = [tile for tile in tiles if number(tile) == row_number]
    vectors = ctx.decide("tile_vectors", (tile.vectors for tile in tiles))
    rows = ctx.decide("tile_rows", (tile.rows for tile in tiles if tile.vectors == vectors))
    sizes = {}
    if row_axis := tiles[0].row_axis:
        # A short row leaves registers free for a second axis of rows.
        above = [each for each in block.axes[:row_number] if extents[each] > 1 and each is not axis]
        fixed = all(isinstance(each.extent, int) for each in (row_axis, *above[-1:]))
        if (
            above
            and fixed
            and not _is_batch(above[-1], [access for access in reads if access.uses(axis)])
        ):
            room = min(accumulators(ctx, stage, extra), ctx.target.vector_registers - vectors - 1)
            most = min(room // (rows * vectors), extents[above[-1]], 4)
            if (stacked := ctx.decide("stacked_rows", range(1, max(most, 1) + 1))) > 1:
                sizes[above[-1]] = stacked
        sizes[row_axis] = rows
    return sizes | {axis: vectors * ctx.lanes(stage)}, spans.get(vectors, 1)


def _around_intrinsic(ctx: RuleContext, stage: Stage, count: int, extra: int) -> dict[Var, int]:
    """The intrinsic's own axes stay whole. The last two outer ones fill the other registers."""
    outer, inner = stage.block.axes[:-count], stage.block.axes[-count:]
    sizes = {axis: axis.typical for axis in inner}
    room = accumulators(ctx, stage, extra) * 3 // 4 // -(-prod(sizes.values()) // ctx.lanes(stage))
    for axis, most in zip(outer[::-1], (4, 8), strict=False):
        size = ctx.decide("intrinsics", range(max(min(most, room, axis.typical), 1), 0, -1))
        sizes, room = {axis: size, **sizes}, room // size
    return sizes


def _usable_dot(ctx: RuleContext, stage: Stage, lanes: Var, summed: Var) -> Dot | None:
    """One operand is broadcast and dense along `summed`. The other is, or can be, laid out."""
    if not (found := find_dot(stage.block)) or summed.typical < found[0].depth:
        return None
    reads = sorted(accesses(stage.block), key=lambda access: access.uses(lanes))
    dot, shared, own = found[0], reads[0], reads[-1]
    if (
        shared.uses(lanes)
        or shared.stride(summed) != 1
        or not (own.uses(lanes) and own.uses(summed))
    ):
        return None
    packed = is_packed_weight(ctx, own, lanes) and own.load.buffer not in ctx.state.layouts
    movable = packed or can_cache(ctx.state, own.load)
    return dot if movable or suits_dot(own, lanes, summed, dot.word) else None


def _is_batch(axis: Var, vector_reads: Sequence[Access]) -> bool:
    """Whether no vector that is loaded serves more than one step of this axis."""
    return all(access.uses(axis) for access in vector_reads)


def _footprint(access: Access, extents: Mapping[Var, int]) -> int:
    """About how many bytes a load touches while these axes run."""
    points = prod(extent for axis, extent in extents.items() if access.uses(axis))
    return min(points * ITEMSIZE[access.load.dtype], access.load.buffer.nbytes)


def _prefetch_results(
    ctx: RuleContext, epilogue: Stage, stage: Stage, sizes: Mapping[Var, int]
) -> None:
    """Ask for the next tile's lines of a large output, to arrive during its arithmetic."""
    [output, *_], axes = epilogue.block.writes, stage.block.axes
    if (
        len(sizes) > 1
        and output in ctx.state.workload.outputs
        and output.nbytes > ctx.l2_bytes // 2
    ):
        *_, row_axis, axis = sizes
        below, beside = (
            min(
                sizes[a] * prod(output.sized_shape[axes.index(a) + 1 :]) * ITEMSIZE[output.dtype],
                MAX_PREFETCH_BYTES,
            )
            for a in (row_axis, axis)
        )
        ctx.sch.annotate(epilogue, "prefetch", ctx.decide("prefetch_results", (below, 0, beside)))


def _block_rows(
    ctx: RuleContext, rows: list[Loop], panels: list[Loop], by_row: int, by_panel: int, banded: bool
) -> tuple[list[Loop], int]:
    """Order the tiles so that a block of rows stays in cache while every panel passes by it.

    Also gives how many tiles in a row use one panel. Rows that are `banded` are a block already.
    """
    count = prod(loop.typical for loop in rows)
    if count == 1 or prod(loop.typical for loop in panels) == 1:
        return [*rows, *panels], 1
    blocks = -(-by_row // (ctx.l2_bytes // 2))
    best = count if by_panel <= ctx.l2_bytes // 4 or not by_row else blocks
    sizes = [-(-count // n) for n in (best, 1, count, 2, 4, 8, 16, 32, 3, 6, 64) if n <= count]
    size = ctx.decide("row_block", sizes)
    if size == 1:
        return [*rows, *panels], 1
    may_grow = by_row and not banded and not all(isinstance(loop.extent, int) for loop in rows)
    if size == count and not may_grow:
        order = [*panels, *rows]
    else:
        # A run may bring far more rows than it was scheduled for.
        fitting = min(count * (ctx.l2_bytes // 2) // by_row, _MOST_TILES) if size == count else 0
        first, second = ctx.sch.split(ctx.sch.fuse(rows), max(size, fitting))
        order = [first, *panels, second]
    ctx.sch.reorder(order)
    return order, size


def _spread(ctx: RuleContext, loops: Sequence[Loop]) -> None:
    for loop in loops[:-1]:
        ctx.sch.unroll(loop)
    ctx.sch.vectorize(loops[-1])


def _reduction_order(axes: Sequence[Var], axis: Var, reads: list[Access]) -> list[Var]:
    """The axis that the broadcast operand is densest along goes innermost, unless it is short."""
    leader = next((access for access in reads if not access.uses(axis)), None)
    if leader is None:
        return list(axes)
    return sorted(axes, key=lambda each: (each.typical > 1, -abs(leader.stride(each) or 1 << 40)))


def _unroll_reduction(
    ctx: RuleContext, loops: Sequence[Loop], body: int, window: bool, dot: bool
) -> None:
    """Unroll short loops whole, from the inside. A window's steps then share their loads."""
    loops = list(takewhile(lambda loop: isinstance(loop.extent, int), loops[::-1]))[::-1]
    loops = [loop for loop in loops if loop.typical > 1]
    if not loops:
        return
    last = loops[-1].typical
    whole = [prod(loop.typical for loop in loops[start:]) for start in range(len(loops))]
    whole = [n for n in whole if n <= _MAX_WINDOW and n * body <= _MAX_BODY_OPERATIONS]
    partly = [
        n for n in (2, 4, 8) if last % n == 0 and n < last and n * body <= _MAX_BODY_OPERATIONS
    ]
    first = whole if window else [n for n in whole if n <= 4]
    # Counting steps takes slots that a core's other thread competes for.
    if not (window or dot):
        first += [n for n in (4, 2) if n in partly and n * body <= _USUAL_BODY_OPERATIONS]
    steps = ctx.decide("unroll", (*first, 1, *partly, *whole))
    if 1 < steps < last:
        ctx.sch.unroll(ctx.sch.split(loops[-1], steps)[1])
        return
    for loop in reversed(loops):
        if steps >= loop.typical:
            ctx.sch.unroll(loop)
        steps //= loop.typical
