"""Axes that choose among a few expressions, as the rows of a small, written-out matrix do."""

from collections import defaultdict

from tunewell.compiler.schedule.state import Stage, State
from tunewell.compiler.tir import expr as ex
from tunewell.compiler.tir.index import Index, Mod, Var, index
from tunewell.compiler.tir.nodes import Block, per_block

MAX_CASES = 8


def case_periods(state: State, stage: Stage) -> dict[Var, int]:
    """The axes to unroll, each with its number of cases: first those that pick a producer's
    case, then those that pick the block's own. The last axis is left for vectors."""
    periods = {}
    for load in stage.block.loads:
        if (producer := state.producer(load.buffer)) and not producer.block.routine:
            theirs = _own_periods(producer.block)
            for axis, position in zip(producer.block.axes, load.indices, strict=True):
                if axis in theirs and isinstance(position, Index) and (found := _phase(position)):
                    periods[found[0]] = found[1]
    own = _own_periods(stage.block)
    periods = {axis: n for axis, n in periods.items() if axis not in own} | own
    return {axis: n for axis, n in periods.items() if axis in stage.block.axes[:-1]}


@per_block
def _own_periods(block: Block) -> dict[Var, int]:
    thresholds = defaultdict(set)
    for expr in ex.walk(block.values):
        match expr:
            # A choice among numbers is a look-up, which costs nothing outside the inner loop.
            case ex.Select(ex.NonNegative(test), then) if not isinstance(then, ex.Const):
                if found := _phase(Index(dict.fromkeys(test.terms, 1))):
                    thresholds[found].add(test)
    return {axis: n for (axis, n), tests in thresholds.items() if len(tests) >= n - 1}


def _phase(position: Index) -> tuple[Var, int] | None:
    """The axis and the period, if this is a short axis or an axis modulo a small number."""
    match list(position.terms.items()), position.const:
        case [(Var() as axis, 1)], 0 if isinstance(axis.extent, int) and axis.extent <= MAX_CASES:
            return axis, axis.extent
        case [(Mod(value, int(period)), 1)], 0 if period <= MAX_CASES:
            for leaf in value.leaves:
                if isinstance(leaf, Var) and value == index(leaf):
                    return leaf, period
    return None
