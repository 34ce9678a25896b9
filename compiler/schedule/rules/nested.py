"""A sum whose terms are short sums of their own, as a product with block-quantised weights is.

for panel, row tile:                  the epilogue's loops, shared among threads
    for block:
        part[rows][vectors] = sum(...)        in registers, with the weights unpacked once
        tile[rows][vectors] += f(part)
    output[rows][vectors] = epilogue(tile)
"""

from tunewell.compiler.schedule.rules.access import points
from tunewell.compiler.schedule.rules.context import RuleContext
from tunewell.compiler.schedule.state import Loop, Stage
from tunewell.compiler.tir import expr as ex
from tunewell.compiler.tir.dots import find_dot
from tunewell.compiler.tir.index import Div, index, size_of

_PREFETCH_BYTES = (2112, 4160, 1088, 8256, 0)
_ROW_BLOCKS = (256, 64)


def nested_sum(ctx: RuleContext, stage: Stage) -> Stage | None:
    """The sum that gives each term of this matrix's, from weights that several steps share."""
    block = stage.block
    is_matrix = len(block.axes) >= 2 and all(axis.extent == 1 for axis in block.axes[:-2])
    if not is_matrix or len(block.reduce_axes) != 1 or block.time:
        return None
    element = tuple(map(index, (block.axes[-2], *block.reduce_axes, block.axes[-1])))
    producers = (ctx.state.producer(x.buffer) for x in block.loads if x.indices == element)
    for inner in filter(None, producers):
        is_own = inner.fresh and ctx.state.consumers(inner) == [stage]
        if is_own and not ctx.state.is_output(inner) and _steps_in_a_word(inner):
            return inner
    return None


def _steps_in_a_word(stage: Stage) -> int:
    """How many steps of a sum read one element of a weight, or 0."""
    summed = [index(axis) for axis in stage.block.reduce_axes]
    weights = (load for load in stage.block.loads if load.buffer.constant)
    atoms = (atom for load in weights for at in ex.indices(load) for atom in at.terms)
    shared = (a for a in atoms if isinstance(a, Div) and [a.value] == summed)
    return next((size_of(atom.divisor) for atom in shared), _whole_word(stage))


def _whole_word(stage: Stage) -> int:
    """A sum that is one word long leaves no division in the index."""
    found = find_dot(stage.block)
    return found.dot.depth if found and found.shift else 0


def schedule_nested(ctx: RuleContext, stage: Stage, inner: Stage, epilogue: Stage) -> None:
    sch, lanes, (*units, rows, columns) = ctx.sch, ctx.lanes(stage), epilogue.loops
    height, width = _tile(ctx, inner, size_of(rows.extent), -(-columns.typical // lanes))
    tiles, line = sch.split(rows, height)
    panels, vector = sch.split(columns, width * lanes)
    outer = [panels, tiles]
    if rows.typical > min(_ROW_BLOCKS):  # Rows stay in cache while the weights pass by.
        bands, tiles = sch.split(tiles, ctx.decide("row_block", (n // height for n in _ROW_BLOCKS)))
        outer = [bands, panels, tiles]
    sch.reorder([*outer, line, vector])
    _spread(ctx, line, vector)
    ctx.parallelize(epilogue, [*units, *outer], points(inner.block) // 4)

    sch.compute_at(stage, epilogue.loops[-3])
    *_, line, vector, blocks = stage.loops
    sch.reorder([blocks, line, vector])
    _spread(ctx, line, vector)

    sch.compute_at(inner, blocks)
    line, block, vector, k = inner.loops
    found = find_dot(inner.block)
    k, steps = sch.split(k, found.dot.depth if found else _steps_in_a_word(inner))
    sch.reorder([block, k, *((line, steps) if found else (steps, line)), vector])
    _spread(ctx, line, vector)
    if found:
        sch.tensorize(steps, found.dot.name)
    else:
        sch.unroll(steps)
    if distance := ctx.decide("prefetch", _PREFETCH_BYTES):
        sch.annotate(inner, "prefetch", distance)
        sch.annotate(stage, "prefetch", distance // 256 * 64)


def _tile(ctx: RuleContext, inner: Stage, rows: int, vectors: int) -> tuple[int, int]:
    """One row is bound by memory, so it reads whole lines. More share what they unpack."""
    line = max(64 // ctx.target.vector_bytes, 1)
    room = ctx.target.vector_registers // 16
    if rows == 1:
        return 1, ctx.decide(
            "tile_vectors", (n for n in (line, 2 * line) if n <= max(vectors, line))
        )
    # A dot product keeps a block's weights in registers, and floats keep more sums there.
    widths = (1, 2) if find_dot(inner.block) and room == 1 else (2, 1)
    width = ctx.decide("tile_vectors", widths)
    heights = (4 * room, 6, 8, 3, 2) if width == widths[0] else (4, 2, 3)
    return ctx.decide("tile_rows", (min(height, max(rows, 1)) for height in heights)), width


def _spread(ctx: RuleContext, line: Loop, vector: Loop) -> None:
    ctx.sch.unroll(line)
    ctx.sch.vectorize(vector)
