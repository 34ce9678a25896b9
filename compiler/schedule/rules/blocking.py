"""Cache blocking, for a contraction whose sum is too deep for its operands to stay in cache.

for block of rows, block of columns:          the epilogue's loops, shared among threads
    for block of the sum:                     its rows stay in L2
        for panel, row tile:                  its panel of weights stays in L1
            tile[rows][vectors] = sum(...)    in registers
            partial[rows][vectors] += tile
    output = epilogue(partial)
"""

from collections.abc import Mapping, Sequence
from itertools import product
from math import prod
from typing import NamedTuple

from tunewell.compiler.dtypes import ITEMSIZE, MAX_SUM_DEPTH, SUM_BLOCK
from tunewell.compiler.schedule.rules.access import accesses, points
from tunewell.compiler.schedule.rules.context import RuleContext
from tunewell.compiler.schedule.rules.packing import Sweep
from tunewell.compiler.schedule.rules.register_model import is_packed_weight
from tunewell.compiler.schedule.staging import MAX_TILE
from tunewell.compiler.schedule.state import Loop, Stage
from tunewell.compiler.tir.dots import Dot, find_dot
from tunewell.compiler.tir.index import Var

_LEAST_STEPS, _USUAL_STEPS, _MOST_STEPS = (
    64,
    300,
    800,
)  # of the register tile, in a block of the sum
_ROWS, _MOST_COLUMNS = 128, 1024
_DEEP_BYTES = 5 << 18
_TASKS_PER_THREAD = 2


class Blocked(NamedTuple):
    """`stage` sums one block for one tile. It belongs at the loop `at`."""

    stage: Stage
    at: Loop
    sweep: Sweep


def choose_sum_block(
    ctx: RuleContext, stage: Stage, epilogue: Stage, sizes: Mapping[Var, int]
) -> int:
    """How many steps of the first reduction axis make a block, or 0 for no blocking."""
    block, (*rows, axis) = stage.block, sizes
    (first, *others), found = block.reduce_axes, find_dot(block)
    weights = [read for read in accesses(block) if read.uses(axis)]
    if (
        epilogue.at
        or ctx.bands
        or block.intrinsic
        or not 0 < len(weights) < len(accesses(block))
        or [*rows, axis] != [each for each in block.axes if each.extent != 1]
        or len(rows) != 1
        or any(each.typical != each.extent for each in (axis, *block.reduce_axes))
        or (found and not found.dot.pairs)
        or block.time
        or not all(is_packed_weight(ctx, w, axis) and not w.uses(rows[0]) for w in weights)
    ):
        return 0
    if found:
        return _block_in_first_cache(ctx, stage, found.dot, sizes)
    inner = prod(each.typical for each in others)
    each_step = inner * sum(read.load.buffer is weights[0].load.buffer for read in weights)
    fitting = [
        size
        for size in range(min(first.typical // 2, _MOST_STEPS // each_step), 0, -1)
        if first.typical % size == 0
        and size * each_step >= _LEAST_STEPS
        and _depth(size * inner) + first.typical // size <= MAX_SUM_DEPTH
    ]
    fitting.sort(key=lambda size: abs(size * each_step - _USUAL_STEPS))
    # Rows that are this deep make a block too low to pay for reading the weights once more.
    is_deep = first.typical * each_step * ITEMSIZE[weights[0].load.dtype] * _ROWS >= min(
        ctx.l2_bytes * 2, _DEEP_BYTES
    )
    if ctx.is_dynamic:  # All sizes' variants share the packed weights.
        return fitting[0] if fitting and is_deep else 0
    pays = is_deep and rows[0].typical * 2 > _ROWS
    return ctx.decide("sum_block", (*fitting[:4], 0) if pays else (0, *fitting[:2]))


def _block_in_first_cache(
    ctx: RuleContext, stage: Stage, dot: Dot, sizes: Mapping[Var, int]
) -> int:
    """Each row reads the weights of such a tile again, so a panel should stay in L1."""
    (summed, *others), (height, width) = stage.block.reduce_axes, sizes.values()
    most = ctx.l1_bytes * 5 // 8 // width
    if others or summed.typical <= most or ctx.is_dynamic:
        return 0
    fitting = [n for n in range(dot.depth, MAX_TILE + 1, dot.depth) if summed.typical % n == 0]
    fitting = [n for n in fitting if most // 4 <= n < summed.typical]
    fitting.sort(key=lambda size: (size > most, abs(size - most)))
    pays = next(iter(sizes)).typical >= 8 * height and summed.typical > 3 * most and dot.pairs > 1
    return ctx.decide("sum_block", (*fitting[:3], 0) if pays else (0, *fitting[:1]))


def _depth(terms: int) -> int:
    """The most additions that a term of such a sum goes through."""
    return terms if terms <= MAX_SUM_DEPTH else SUM_BLOCK + terms // (SUM_BLOCK // 2) + 1


def block_tiles(
    ctx: RuleContext, stage: Stage, epilogue: Stage, sizes: Mapping[Var, int], steps: int
) -> Blocked:
    """Schedule the epilogue and the partial sums, with `steps` in each block of the sum."""
    sch, block, ((row, height), (column, width)) = ctx.sch, stage.block, sizes.items()
    rows, columns = _block_sizes(ctx, stage, sizes, steps)
    part = sch.split_reduction(stage, 0, steps)

    loops = dict(zip(block.axes, epilogue.loops, strict=True))
    units = [loop for axis, loop in loops.items() if axis not in sizes]
    down, line = sch.split(loops[row], rows)
    across, rest = sch.split(loops[column], columns)
    panel, lanes = sch.split(rest, width)
    sch.reorder([*units, down, across, line, panel, lanes])
    sch.vectorize(lanes)
    ctx.parallelize(epilogue, [*units, down, across], points(block), _TASKS_PER_THREAD)

    sch.compute_at(stage, epilogue.loops[-4])
    own = dict(zip(stage.block.all_axes, stage.loops, strict=True))
    tiles, line = sch.split(own.pop(row), height)
    panel, lanes = sch.split(own.pop(column), width)
    sch.reorder([*own.values(), panel, tiles, line, lanes])
    sch.unroll(line)
    sch.vectorize(lanes)
    for number, buffer in enumerate(block.writes):
        if columns * ITEMSIZE[buffer.dtype] % 256 == 0:  # Rows would share a few cache sets.
            sch.pad(stage, number, len(block.axes) - 1, columns + 16)
    blocks = part.block.axes[0], own[stage.block.reduce_axes[0]]
    return Blocked(part, tiles, Sweep(-(-rows // height), columns, 1, blocks))


def _block_sizes(
    ctx: RuleContext, stage: Stage, sizes: Mapping[Var, int], steps: int
) -> tuple[int, int]:
    """The rows and columns of a block, whose data and partial sums share half of the L2 cache."""
    block, ((row, height), (column, width)) = stage.block, sizes.items()
    data = next(read for read in accesses(block) if not read.uses(column))
    row_bytes = data.load.buffer.nbytes // row.typical * steps // block.reduce_axes[0].typical
    room, threads = ctx.l2_bytes // 2, ctx.threads

    def cuts(extent: int, unit: int, most: int) -> Sequence[int]:
        count = -(-extent // unit)
        even = {-(-count // parts) * unit for parts in range(1, count + 1)}
        return [size for size in sorted(even) if size <= max(most, unit)]

    def cost(rows: int, columns: int, height_in_all: int) -> float:
        """The bytes fetched from beyond L2 for each product, and what idle threads would cost."""
        tasks = -(-height_in_all // rows) * -(-column.typical // columns)
        idle = -(-tasks // threads) * threads * rows * columns / (height_in_all * column.typical)
        spilled = max(rows * (row_bytes + 4 * columns) / room - 1, 0)
        return idle * (1 + 2 / rows + 1.5 / columns + 0.02 * spilled + 0.05 * threads / tasks / 2)

    heights, widths = cuts(row.typical, height, 1024), cuts(column.typical, width, _MOST_COLUMNS)
    if ctx.is_dynamic:
        widths = [min(widths, key=lambda columns: cost(128, columns, 128))]
    ranked = sorted(product(heights, widths), key=lambda pair: cost(pair[0], pair[1], row.typical))
    columns = ctx.decide("column_block", list(dict.fromkeys(c for _, c in ranked))[:6])
    rows = ctx.decide("row_block", [r for r, c in ranked if c == columns][:5])
    return rows, columns
