"""Computing a block inside its consumers' loops, so that it is read while still in cache."""

from math import prod

from tunewell.compiler.schedule.rules.case_axes import case_periods
from tunewell.compiler.schedule.rules.context import Context
from tunewell.compiler.schedule.state import Loop, Stage
from tunewell.compiler.tir.index import typical

_ROOT = 0
_MAX_DEPTH = 32
_FREE, _BEARABLE = 1.05, 2.1  # How many times over a block is computed.


def place(ctx: Context, stage: Stage, *, coarse: bool = False) -> None:
    """By default, go as deep as repeats no work and keeps a block's cases together.

    A `coarse` block has register tiles of its own to fill, so it goes no deeper than a band.
    """
    state, block = ctx.state, stage.block
    consumers = state.consumers(stage)
    if state.is_output(stage) or {each.block.time for each in consumers} != {block.time}:
        return
    nests = [state.around(consumer) for consumer in consumers]
    shared = [loop for loop in nests[0][:_MAX_DEPTH] if all(loop in nest for nest in nests)]
    least = case_periods(state, stage)

    bands, free, bearable = list[int](), list[int](), list[int]()
    for depth, loop in enumerate(shared, 1):
        if loop.kind in ("vector", "unrolled", "tensorized") or loop.reduces or not loop.typical:
            break
        if loop.typical == 1:
            continue
        extents = dict(
            zip(block.axes, map(typical, state.needed_region(stage, loop).extents), strict=True)
        )
        # A ragged last iteration does less than the others, so it is not counted in full.
        iterations = prod(each.typical for each in shared[:depth])
        repeats = iterations * prod(extents.values()) / block.writes[0].size / _slack(ctx, loop)
        if repeats <= _BEARABLE and all(extents[axis] >= size for axis, size in least.items()):
            if loop in ctx.bands and (repeats <= _FREE or coarse):
                bands.insert(0, depth)
            (free if repeats <= _FREE else bearable).insert(0, depth)
    order = [*bands, _ROOT] if coarse else [*free, _ROOT, *bearable]
    if depth := ctx.decide("place", order):
        ctx.sch.compute_at(stage, shared[depth - 1])


def _slack(ctx: Context, loop: Loop) -> float:
    """How many times over the loops of the nest cover their own block, guards aside."""
    owner = ctx.state.owner(loop)
    spatial = prod(each.typical for each in ctx.state.around(owner) if not each.reduces)
    return max(spatial / owner.block.writes[0].size, 1)
