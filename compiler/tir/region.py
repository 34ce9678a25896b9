"""The box of a buffer that some blocks read."""

from collections.abc import Collection, Iterable, Mapping, Sequence, Set
from typing import NamedTuple

from tunewell.compiler.tir import routine as rt
from tunewell.compiler.tir.expr import Buffer
from tunewell.compiler.tir.facts import Facts
from tunewell.compiler.tir.index import (
    Dim,
    Div,
    Index,
    Leaf,
    Mod,
    Var,
    atom_bounds,
    atom_leaves,
    dim,
    index,
    linear_factor,
)
from tunewell.compiler.tir.nodes import Block


class Box(NamedTuple):
    origin: tuple[Index, ...]
    extents: tuple[Dim, ...]


def read_box(
    readers: Iterable[tuple[Block, Mapping[Var, Index]]],
    buffers: Sequence[Buffer],
    fixed: Set[Leaf],
) -> Box:
    """Around all that blocks, each with bindings for its axes, read of some buffers of one shape,
    while the `fixed` variables keep their values."""
    shape, reads = buffers[0].shape, list[Sequence[Index | None]]()
    for block, bindings in readers:
        reads += (
            [at.substitute(bindings) if isinstance(at, Index) else None for at in load.indices]
            for load in block.loads
            if load.buffer in buffers
        )
        if any(b in buffers for step in rt.steps(block.routine) for b in rt.read_whole(step)):
            reads.append([None] * len(shape))
    spans = [_span([read[n] for read in reads], size, fixed) for n, size in enumerate(shape)]
    return Box(tuple(start for start, _ in spans), tuple(extent for _, extent in spans))


def _span(positions: Collection[Index | None], size: Dim, fixed: Set[Leaf]) -> tuple[Index, Dim]:
    whole = index(0), size
    hulls = [hull for at in positions if at is not None and (hull := _hull(at, fixed))]
    if len(hulls) < len(positions) or any(low.terms != hulls[0][0].terms for low, _ in hulls):
        return whole
    first = min(low.const for low, _ in hulls)
    ends = [index(reach) + low.const for low, reach in hulls]
    if any(end.terms != ends[0].terms for end in ends):
        return whole
    extent = dim(max(ends, key=lambda end: end.const) - first + 1)
    if isinstance(extent, int):
        smaller = not isinstance(size, int) or extent < size
    else:
        smaller = not (isinstance(size, int) or Facts().holds(extent - size))
        smaller = smaller and Facts().holds(extent)
    return (Index(hulls[0][0].terms, first), extent) if smaller else whole


def _hull(position: Index, fixed: Set[Leaf]) -> tuple[Index, Dim] | None:
    """`low, reach`: `position` stays within `[low, low + reach]`."""
    low, reach = index(position.const), index(0)
    for atom, scale in position.terms.items():
        width: Dim
        if all(leaf in fixed or not isinstance(leaf, Var) for leaf in atom_leaves(atom)):
            start, width = index(atom), 0
        elif (linear := linear_factor(atom)) and linear[1].bounds[0] >= 0:
            start, width = index(0), linear[1] * (linear[0].extent - 1 if linear[0].extent else 0)
        elif isinstance(atom, Div) and isinstance(atom.divisor, int):
            if not (inner := _hull(atom.value, fixed)):
                return None
            start = inner[0] // atom.divisor
            width = ((inner[0] % atom.divisor).bounds[1] + inner[1]) // atom.divisor
        elif index(atom).is_dynamic and not (isinstance(atom, Mod) and type(atom.divisor) is int):
            return None
        else:
            first, last = atom_bounds(atom)
            start, width = index(first), last - first
        low += (start if scale > 0 else start + width) * scale
        reach += width * abs(scale)
    return low, dim(reach)
