"""A model of the vector registers and ports, which ranks register tiles."""

from collections.abc import Callable, Sequence
from dataclasses import dataclass
from functools import partial
from math import gcd, prod

from tunewell.compiler.dtypes import ITEMSIZE
from tunewell.compiler.schedule.rules.access import Access, accesses, operations, points
from tunewell.compiler.schedule.rules.case_axes import case_periods
from tunewell.compiler.schedule.rules.context import RuleContext
from tunewell.compiler.schedule.staging import can_cache, is_layout_free
from tunewell.compiler.schedule.state import Stage
from tunewell.compiler.tir import expr as ex
from tunewell.compiler.tir.dots import added_products, find_dot
from tunewell.compiler.tir.index import Var, index

_IN_FLIGHT = 8  # Two ports, each with a latency of four cycles.
_MAX_VECTORS = 6
_WIDENING_REGISTERS = 4  # A dot product of several instructions keeps its halves apart.
# Along a symbolic axis, each possible remainder has code of its own.
_MAX_VARYING_ROWS = 12
NOMINAL, _OTHER_SIZES = 168, 0.2  # A size that stands for those not tuned at, and their weight.
_MAX_TILE_OPERATIONS = 1600  # Code size sets the time to compile.
_L1_WAYS, _L1_WAY_BYTES = 7, 4096  # One way is left for the other operand.
_ROW_CYCLES = 4  # Each row of a tile is one more stream of memory to follow.
_MOVE_CYCLES = 1.0  # For one element that is gathered or scattered.
# Loads overlap with arithmetic, but each is also a chance to wait for a cache.
_VECTOR_LOAD_CYCLES, _BROADCAST_CYCLES = 0.25, 0.1


@dataclass(frozen=True, slots=True)
class Tile:
    """`rows` steps of `row_axis` by `vectors` vectors, and the block's cycles with that tile."""

    row_axis: Var | None
    rows: int
    vectors: int
    cycles: float


def cost_across(ctx: RuleContext, stage: Stage, axis: Var) -> float:
    """Estimated cycles with vectors along a spatial axis."""
    block = stage.block
    cycles = ranked_tiles(ctx, stage, axis, {a: a.typical for a in block.axes}, 0)[0].cycles
    for access in accesses(block):
        if access.stride(axis) not in (0, 1) and not is_packed_weight(ctx, access, axis):
            once = can_cache(ctx.state, access.load)
            used = prod(a.typical for a in block.all_axes if access.uses(a))
            cycles += _MOVE_CYCLES * (used if once else points(block))
    if any(later.typical > 1 for later in block.axes[block.axes.index(axis) + 1 :]):
        cycles += 2 * _MOVE_CYCLES * block.writes[0].size
    return cycles


def is_packed_weight(ctx: RuleContext, access: Access, axis: Var) -> bool:
    """Whether a load is from a weight that can be laid out in panels along an axis."""
    along = [at for at in ex.indices(access.load) if axis in at.leaves]
    return along == [index(axis)] and is_layout_free(ctx.state, access.load.buffer)


def idle(tasks: int, threads: int) -> float:
    """How many times longer equal tasks take than if they could be cut finer."""
    return -(-tasks // threads) * threads / tasks


def is_window(reads: Sequence[Access], axis: Var) -> bool:
    """Whether every operand is a vector, as in a pool or a depthwise convolution."""
    return all(access.uses(axis) or ex.is_uniform(access.load) for access in reads)


def accumulators(ctx: RuleContext, stage: Stage, extra_operations: int) -> int:
    """How many vectors of results a tile may hold at most."""
    by_registers = (ctx.target.vector_registers - 2) // len(stage.block.writes)
    by_size = _MAX_TILE_OPERATIONS // (operations(stage.block) + extra_operations)
    return max(min(by_registers, by_size), 1)


def ranked_tiles(
    ctx: RuleContext,
    stage: Stage,
    axis: Var,
    extents: dict[Var, int],
    extra_operations: int,
    threads: int = 1,
) -> list[Tile]:
    """The tiles that fit the registers, fastest first if so many threads share them."""
    block, reads = stage.block, accesses(stage.block)
    total_vectors = -(-extents[axis] // ctx.lanes(stage))
    others = [each for each in block.axes if each is not axis and extents[each] > 1]
    sharing = [a for a in others if any(r.uses(axis) and not r.uses(a) for r in reads)]
    row_axes: Sequence[Var | None] = sharing[::-1] or others[-1:] or [None]
    budget = accumulators(ctx, stage, extra_operations)
    if is_window(reads, axis):
        budget = min(budget, 2 * _IN_FLIGHT)
    spare = ctx.target.vector_registers - (1 if ctx.target.has_fma else 2)
    steps = prod(each.typical for each in block.reduce_axes)
    step_cycles: Callable[..., float] = _step_cycles
    rereads = False
    if found := find_dot(block):
        dot = found.dot
        steps = -(-steps // dot.word)
        if rereads := ctx.target.rereads_weights(dot.left, dot.right, bool(dot.pairs)):
            # The data, the products, the ones that widen pairs, and the window that is shuffled.
            spare -= 2 * min(dot.pairs, 2) + 2 * bool(found.window) + (dot.pairs > 2) * 2 or 1
            step_cycles = partial(_rereading_cycles, 2 + 1 / dot.pairs if dot.pairs else 2)
        elif not ctx.target.has_dot(dot.left, dot.right):
            spare -= _WIDENING_REGISTERS

    held = 1  # Operands that take a register for each vector of a row
    if added_products(block):
        held = sum(read.uses(axis) for read in reads)
        spare -= len(reads) - held + 1
        step_cycles = _paired_cycles

    fixed = [read for read in reads if not _is_staggered(ctx, read)]

    # A window's tile shares its loads along the rows, so it is best tall, if no row needs memory.
    is_near = is_window(reads, axis) and sum(r.load.buffer.nbytes for r in reads) <= ctx.l2_bytes
    is_near &= all(
        ITEMSIZE[r.load.dtype] > 1 for r in reads
    )  # Bytes are stored several vectors wide.
    cycles_of = partial(
        _cycles, step=step_cycles, steps=steps, each_row=1 if is_near else _ROW_CYCLES
    )

    tiles = []
    for preference, row_axis in enumerate(row_axes):
        total_rows = extents[row_axis] if row_axis else 1
        varying = bool(row_axis and not isinstance(row_axis.extent, int))
        repeats = prod(extents[each] for each in others if each is not row_axis)
        uses = [(bool(row_axis and r.uses(row_axis)), r.uses(axis)) for r in reads]
        crowding = _crowding(fixed, row_axis) if row_axis else 0
        for vectors in range(1, min(total_vectors, _MAX_VECTORS, budget) + 1):
            periods = (read.period for read in reads if read.period < axis.typical)
            if any(period % (vectors * ctx.lanes(stage)) for period in periods):
                continue
            most = min(budget // vectors, (spare - vectors * held * (not rereads)) // vectors)
            most = min(most, _MAX_VARYING_ROWS if varying else total_rows)
            # Lanes past a symbolic end are masked, and cost as much as the others.
            width = total_vectors + (
                0 if isinstance(axis.extent, int) else -total_vectors % vectors
            )
            for rows in range(1, max(most, 1) + 1):
                cycles = cycles_of(total_rows, rows, width, vectors, uses)
                if varying:
                    others_too = cycles_of(NOMINAL, rows, width, vectors, uses) / NOMINAL
                    cycles += _OTHER_SIZES * (others_too * total_rows - cycles)
                # Later axes lie closer in memory, and a remainder costs code.
                ragged = bool(total_rows % rows) + bool(total_vectors % vectors)
                bias = 1 + 0.03 * preference + 0.005 * ragged
                if rows * crowding > _L1_WAYS:
                    bias *= 1.5
                if is_window(reads, axis) and rows * vectors > _IN_FLIGHT:
                    bias *= 1.3  # The registers are better spent on loads that steps share.
                count = repeats * -(-total_rows // rows) * -(-total_vectors // vectors)
                bias *= idle(count, threads)
                tiles.append(Tile(row_axis, rows, vectors, cycles * repeats * bias))
    return sorted(tiles, key=lambda tile: tile.cycles)


def _is_staggered(ctx: RuleContext, access: Access) -> bool:
    producer = ctx.state.producer(access.load.buffer)
    return bool(producer and case_periods(ctx.state, producer))


def _crowding(reads: list[Access], row_axis: Var) -> float:
    """The share of a tile's rows that fall into one set of the first-level cache."""
    strides = [(r.stride(row_axis) or 0) * ITEMSIZE[r.load.dtype] for r in reads]
    return max(
        (gcd(stride, _L1_WAY_BYTES) / _L1_WAY_BYTES for stride in strides if stride), default=0
    )


def _cycles(
    total_rows: int,
    rows: int,
    width: int,
    vectors: int,
    uses: list[tuple[bool, bool]],
    step: Callable[[int, int, list[tuple[bool, bool]]], float],
    steps: int,
    each_row: int,
) -> float:
    return sum(
        row_count * count * (steps * step(m, n, uses) + m * (n + each_row))
        for m, row_count in _pieces(total_rows, rows)
        for n, count in _pieces(width, vectors)
    )


def _pieces(total: int, size: int) -> list[tuple[int, int]]:
    """The sizes that cutting gives, each with its count."""
    return [(size, total // size)] + [(total % size, 1)] * bool(total % size)


def _step_cycles(rows: int, vectors: int, uses: list[tuple[bool, bool]]) -> float:
    whole = sum((rows if by_row else 1) * vectors for by_row, by_lane in uses if by_lane)
    broadcast = sum(rows if by_row else 1 for by_row, by_lane in uses if not by_lane)
    busy = max(rows * vectors, whole + broadcast, _IN_FLIGHT) / 2
    return busy + whole * _VECTOR_LOAD_CYCLES + broadcast * _BROADCAST_CYCLES


def _paired_cycles(rows: int, vectors: int, uses: list[tuple[bool, bool]]) -> float:
    """Each result takes two FMAs. Weights pass by faster, so they are likelier to be waited for."""
    whole = sum(by_lane for _, by_lane in uses) * vectors
    broadcast = sum(not by_lane for _, by_lane in uses) * rows
    busy = max(rows * vectors, (whole + broadcast) / 2, _IN_FLIGHT)
    return busy + 2 * whole * _VECTOR_LOAD_CYCLES + broadcast * _BROADCAST_CYCLES / 2


def _rereading_cycles(each: float, rows: int, vectors: int, _: object) -> float:
    """Four instructions a cycle, of which a vector takes `each`, and a row a few more."""
    return max(rows * (vectors * each + 1.25) / 4, 1) + vectors * _BROADCAST_CYCLES
