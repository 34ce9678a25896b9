"""The box of a buffer that one iteration of a loop needs."""

from collections.abc import Sequence, Set

from tunewell.compiler.schedule.state import Loop, Stage, State
from tunewell.compiler.tir.index import Div, Index, Leaf, atom_bounds, atom_leaves, index


def needed_region(state: State, producer: Stage, loop: Loop) -> tuple[list[Index], list[int]]:
    """The origin and extents of a box around all that `producer`'s consumers read in `loop`."""
    outer = {enclosing.var for enclosing in state.path(loop)}
    reads = [
        [at.substitute(consumer.bindings) if isinstance(at, Index) else None for at in load.indices]
        for consumer in state.consumers(producer)
        for load in consumer.loads_of(producer)
    ]
    spans = [
        _span([read[dimension] for read in reads], axis.extent, outer)
        for dimension, axis in enumerate(producer.block.axes)
    ]
    return [start for start, _ in spans], [extent for _, extent in spans]


def _span(positions: Sequence[Index | None], size: int, outer: Set[Leaf]) -> tuple[Index, int]:
    whole = index(0), size
    hulls = [_hull(position, outer) for position in positions if position is not None]
    if len(hulls) < len(positions) or any(low.terms != hulls[0][0].terms for low, _ in hulls):
        return whole
    first = min(low.const for low, _ in hulls)
    extent = max(low.const + reach for low, reach in hulls) - first + 1
    return (Index(hulls[0][0].terms, first), extent) if extent < size else whole


def _hull(position: Index, outer: Set[Leaf]) -> tuple[Index, int]:
    """`low, reach`: `position` stays within `[low, low + reach]` while `outer` is fixed."""
    low, reach = index(position.const), 0
    for atom, scale in position.terms.items():
        leaves = atom_leaves(atom)
        if leaves <= outer:
            start, width = index(atom), 0
        elif isinstance(atom, Div):
            inner_low, inner_reach = _hull(atom.value, outer)
            start = inner_low // atom.divisor
            width = ((inner_low % atom.divisor).bounds[1] + inner_reach) // atom.divisor
        else:
            first, last = atom_bounds(atom)
            start, width = index(first), last - first
        low += (start if scale > 0 else start + width) * scale
        reach += width * abs(scale)
    return low, reach
