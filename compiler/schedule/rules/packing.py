"""Laying a tiled reduction's operands out in the order in which its loops read them."""

from collections.abc import Mapping, Sequence
from math import prod

from tunewell.compiler.schedule.rules.access import Access, accesses, points
from tunewell.compiler.schedule.rules.context import L1_BYTES, Context
from tunewell.compiler.schedule.rules.register_model import is_packed_weight
from tunewell.compiler.schedule.staging import can_cache, used_axes
from tunewell.compiler.schedule.state import Stage
from tunewell.compiler.tir import expr as ex
from tunewell.compiler.tir.index import Var

_PREFETCH_BYTES = (0, 1024, 4096, 16384)
_MIN_REUSE = 32  # How often a copy must be read to pay for itself, when the original would do.


def pack_operands(
    ctx: Context, stage: Stage, sizes: Mapping[Var, int], reducing: Sequence[Var]
) -> None:
    """A weight is packed once, when compiling. Anything else is copied on each run, if it pays."""
    *row_axes, vector_axis = sizes
    for number in range(len(accesses(stage.block))):
        access = accesses(stage.block)[number]
        buffer = access.load.buffer
        tiled = vector_axis if access.uses(vector_axis) else row_axes[-1] if row_axes else None
        if tiled is None or not access.uses(tiled):
            continue
        if is_packed_weight(ctx, access, tiled) and buffer not in ctx.state.layouts:
            dimensions = [at.leaves for at in ex.indices(access.load)]
            where = (stage.block.writes + stage.block.reads).index(buffer)
            _tile(ctx, stage, where, dimensions, tiled, sizes[tiled], reducing)
            if tiled is vector_axis and buffer.nbytes > L1_BYTES:
                ctx.sch.annotate(stage, "prefetch", ctx.decide("prefetch", _PREFETCH_BYTES))
        elif _should_copy(ctx, stage, access, tiled, tiled is vector_axis, reducing):
            _copy(ctx, stage, access, tiled, sizes[tiled], reducing)


def _should_copy(
    ctx: Context, stage: Stage, access: Access, tiled: Var, as_vector: bool, reducing: Sequence[Var]
) -> bool:
    size = prod(axis.extent for axis in used_axes(stage.block, access.load))
    reuse = points(stage.block) // size
    # A sliding window would grow when copied, since its steps overlap.
    if reuse == 1 or size > access.load.buffer.size or not can_cache(ctx.state, access.load):
        return False
    if as_vector and access.stride(tiled) != 1:
        return True
    if access.load.buffer.nbytes <= L1_BYTES or reuse < _MIN_REUSE // 4:
        return False
    if not as_vector and access.stride(reducing[-1]) == 1:
        return False
    pays = (
        reuse >= _MIN_REUSE * (1 if as_vector else 4) and access.load.buffer.nbytes > 8 * L1_BYTES
    )
    return bool(ctx.decide("copy_operand", (1, 0) if pays else (0, 1)))


def _copy(
    ctx: Context, stage: Stage, access: Access, tiled: Var, size: int, reducing: Sequence[Var]
) -> None:
    sch = ctx.sch
    axes = used_axes(stage.block, access.load)
    copy = sch.cache_read(stage, access.number)
    _tile(ctx, copy, 0, [frozenset([axis]) for axis in axes], tiled, size, reducing)
    loops = dict(zip(axes, copy.loops, strict=True))
    loops[tiled], inner = sch.split(loops[tiled], size)

    def step(axis: Var) -> int:
        return abs(access.stride(axis) or 1 << 40) * (size if axis is tiled else 1)

    # Walk the source in its own order. Where lanes come from far apart, finish their lines first.
    order = sorted(axes, key=step, reverse=True)
    sch.reorder([*(loops[axis] for axis in order), inner])
    sch.vectorize(inner)
    ctx.parallelize(copy, copy.loops[:-1], points(copy.block))


def _tile(
    ctx: Context,
    stage: Stage,
    buffer: int,
    dimensions: Sequence[frozenset[object]],
    tiled: Var,
    size: int,
    reducing: Sequence[Var],
) -> None:
    """Lay a buffer out as `[others][panel][reduction axes][size]`, given each dimension's axes."""

    def depth(dimension: int) -> int:
        inside = [n for n, axis in enumerate(reducing, 2) if axis in dimensions[dimension]]
        return 1 if tiled in dimensions[dimension] else max(inside, default=0)

    along = next(n for n, axes in enumerate(dimensions) if tiled in axes)
    order = [*sorted(range(len(dimensions)), key=depth), len(dimensions)]
    ctx.sch.transform_layout(stage, buffer, (along, size), order)
