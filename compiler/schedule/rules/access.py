"""How a block moves through the buffers that it reads."""

from collections.abc import Mapping
from dataclasses import dataclass
from math import prod

from tunewell.compiler.tir import expr as ex
from tunewell.compiler.tir.dots import Product, Window, find_dot
from tunewell.compiler.tir.index import (
    Dim,
    Div,
    Index,
    Var,
    atom_leaves,
    dim,
    flatten,
    index,
    linear_factor,
    typical,
)
from tunewell.compiler.tir.nodes import Block, per_block


@dataclass(frozen=True, slots=True)
class Access:
    """Load `number` of a block. `scattered` holds the axes that its offset is not linear in.

    The block's last axis may move it only once in every `period` steps, as a group's input is.
    Within a tile whose width divides that, it does not use the axis at all.
    """

    number: int
    load: ex.Load
    offset: Index
    scattered: frozenset[Var]
    period: int
    steps: Mapping[Var, Dim]  # How far each axis that it is linear in moves it.

    def uses(self, axis: Var) -> bool:
        return axis in self.offset.leaves or axis in self.scattered

    def stride(self, axis: Var) -> int | None:
        """Elements moved by one step of an axis, or None if that varies."""
        return None if axis in self.scattered else typical(self.steps.get(axis, 0))


@per_block
def accesses(block: Block) -> list[Access]:
    """A dot product's shuffles stay within 16 bytes, so its data counts as read in order."""
    found, dot = [], find_dot(block)
    window = dot and dot.window
    for number, load in enumerate(block.loads):
        if window and load in window:
            continue
        if dot and window and load is dot.left:
            found.append(_through_window(block, number, dot, window))
            continue
        element = [at if isinstance(at, Index) else index(0) for at in load.indices]
        offset = flatten(element, load.buffer.shape)
        period = 0
        for atom, scale in offset.terms.items():
            if isinstance(atom, Div) and block.reduce_axes and _steps_slowly(atom, block):
                period, offset = typical(atom.divisor), offset - index(atom) * scale
        steps: dict[Var, Dim] = {}
        irregular = []
        for atom, scale in offset.terms.items():
            if linear := linear_factor(atom):
                steps[linear[0]] = dim(linear[1] * scale + steps.get(linear[0], 0))
            else:
                irregular.append(atom_leaves(atom))
        irregular += [at.leaves for e in ex.walk(ex.children(load)) for at in ex.indices(e)]
        scattered = frozenset(block.all_axes) & frozenset().union(*irregular)
        found.append(Access(number, load, offset, scattered, period, steps))
    return found


def _through_window(block: Block, number: int, dot: Product, window: Window) -> Access:
    channel = index(block.reduce_axes[-1]) if block.reduce_axes else index(0)
    offset = flatten([*ex.indices(dot.left), channel], dot.left.buffer.shape)
    steps = {
        found[0]: dim(found[1] * n) for a, n in offset.terms.items() if (found := linear_factor(a))
    }
    panels = (a for at in ex.indices(window.start) for a in at.terms if isinstance(a, Div))
    period = next((typical(a.divisor) for a in panels if _steps_slowly(a, block)), 0)
    return Access(number, dot.left, offset, frozenset(), period, steps)


def _steps_slowly(atom: Div, block: Block) -> bool:
    return [atom.value] == [index(axis) for axis in block.axes[-1:]] and atom.divisor % 16 == 0


def points(block: Block) -> int:
    return prod(axis.typical for axis in block.all_axes)


@per_block
def operations(block: Block) -> int:
    """Roughly how many vector instructions one point costs."""
    exprs = ex.walk(block.exprs + (block.reducer.combine if block.reducer else ()))
    return sum(_COSTS.get(expr.op, 1) if isinstance(expr, ex.Apply) else 1 for expr in exprs)


@per_block
def tested_axes(block: Block) -> frozenset[Var]:
    """The axes that a block uses as numbers or in conditions, apart from loads."""
    exprs = (expr for expr in ex.walk(block.values) if not isinstance(expr, ex.Load))
    leaves = frozenset().union(*(at.leaves for expr in exprs for at in ex.indices(expr)))
    return frozenset(block.all_axes) & leaves


_COSTS = dict.fromkeys(ex.ELEMENTARY, 50) | {"sqrt": 1, "exp": 20, "erf": 20, "tanh": 20, "pow": 60}
