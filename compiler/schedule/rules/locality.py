"""Computing a block inside its consumers' loops, so that it is read while still in cache."""

from math import prod

from tunewell.compiler.schedule.region import needed_region
from tunewell.compiler.schedule.rules.context import Context
from tunewell.compiler.schedule.state import Loop, Stage

_ROOT = 0
_MAX_DEPTH = 24
_FREE, _BEARABLE = 1.05, 2.1  # How many times over a block is computed.


def place(ctx: Context, stage: Stage, *, prefer_root: bool = False) -> None:
    """By default, go as deep as repeats no work and leaves whole vectors to compute."""
    state = ctx.state
    consumers = state.consumers(stage)
    if state.is_output(stage) or not consumers:
        return
    nests = [state.around(consumer) for consumer in consumers]
    shared = [loop for loop in nests[0][:_MAX_DEPTH] if all(loop in nest for nest in nests)]
    size = stage.block.writes[0].size
    free: list[int] = []
    bearable: list[int] = []
    for depth, loop in enumerate(shared, 1):
        if loop.kind in ("vector", "unrolled") or not loop.extent:
            break
        if loop.extent > 1:
            repeats = (
                _iterations(shared[:depth]) * prod(needed_region(state, stage, loop)[1]) / size
            )
            if repeats <= _BEARABLE:
                (free if repeats <= _FREE else bearable).insert(0, depth)
    order = [_ROOT, *free] if prefer_root else [*free, _ROOT]
    if depth := ctx.decide("place", order + bearable):
        ctx.sch.compute_at(stage, shared[depth - 1])


def _iterations(loops: list[Loop]) -> int:
    return prod(loop.extent for loop in loops)
