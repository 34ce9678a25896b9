"""Computing a block inside its consumers' loops, so that it is read while still in cache."""

from collections.abc import Iterable, Sequence
from math import prod

from tunewell.compiler.schedule.rules.bands import is_contraction
from tunewell.compiler.schedule.rules.case_axes import case_periods
from tunewell.compiler.schedule.rules.context import RuleContext
from tunewell.compiler.schedule.state import Loop, Stage
from tunewell.compiler.tir.index import Dim, index, symbols, typical

_ROOT = 0
_MAX_DEPTH = 32
_FREE, _BEARABLE = 1.05, 2.1  # How many times over a block is computed.
_LEAST_SIZES = 2, 1024  # A dynamic kernel is judged at its own sizes, and at large ones.


def place(ctx: RuleContext, stage: Stage, *, coarse: bool = False) -> None:
    """By default, go as deep as repeats no work and keeps a block's cases together.

    A `coarse` block has register tiles of its own to fill, so it goes no deeper than a band.
    """
    state, block = ctx.state, stage.block
    consumers = state.consumers(stage)
    if state.is_output(stage) or {each.block.time for each in consumers} != {block.time}:
        return
    if not set(ctx.at_root).isdisjoint(block.reads + block.writes):
        return
    nests = [state.around(consumer) for consumer in consumers]
    shared = [loop for loop in nests[0][:_MAX_DEPTH] if all(loop in nest for nest in nests)]
    if (least := case_periods(state, stage)) and any(map(is_contraction, consumers)):
        # Each remainder of a symbolic count of rows gets a copy of all the code in its tile.
        open_ended = [n for n, each in enumerate(shared) if not isinstance(each.extent, int)]
        if open_ended and shared[open_ended[-1]] not in ctx.bands:
            del shared[open_ended[-1] :]

    bands, free, bearable = list[int](), list[int](), list[int]()
    for depth, loop in enumerate(shared, 1):
        if loop.kind in ("vector", "unrolled", "tensorized") or not loop.typical:
            break
        if (loop.reduces and loop not in ctx.bands) or set(shared[: depth - 1]) & set(ctx.strips):
            break
        if loop.typical == 1:
            continue
        region = state.needed_region(stage, loop).extents
        extents = dict(zip(block.axes, map(typical, region), strict=True))
        repeats = _repeats(ctx, stage, shared[:depth], region)
        if repeats <= _BEARABLE and all(extents[axis] >= size for axis, size in least.items()):
            if loop in ctx.bands and (repeats <= _FREE or coarse):
                bands.insert(0, depth)
            (free if repeats <= _FREE else bearable).insert(0, depth)
    order = [*bands, _ROOT] if coarse else [*free, _ROOT, *bearable]
    if depth := ctx.decide("place", order):
        ctx.sch.compute_at(stage, shared[depth - 1])


def _repeats(ctx: RuleContext, stage: Stage, loops: Sequence[Loop], region: Sequence[Dim]) -> float:
    """How many times over a block is computed, as this `region` inside these `loops`."""
    owner = ctx.state.owner(loops[-1])
    spatial = [each.extent for each in ctx.state.around(owner) if not each.reduces]

    def at(least: int) -> float:
        done = grown_volume([*(loop.extent for loop in loops), *region], least)
        # A ragged last iteration does less than the others, so it is not counted in full.
        slack = max(
            grown_volume(spatial, least) / grown_volume(owner.block.writes[0].shape, least), 1
        )
        return done / grown_volume(stage.block.writes[0].shape, least) / slack

    return max(map(at, _LEAST_SIZES if ctx.is_dynamic else _LEAST_SIZES[:1]))


def grown_volume(sizes: Iterable[Dim], least: int) -> int:
    """Unlike `typical`, it is the same for a fused loop as for the loops that it was made of."""
    sizes = list(sizes)
    grown = {symbol: index(max(symbol.size, least)) for symbol in symbols(sizes)}
    return prod(max(n if isinstance(n, int) else n.substitute(grown).const, 1) for n in sizes)
