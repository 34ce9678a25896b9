"""What every rule works with."""

from collections import Counter
from collections.abc import Callable, Iterable, Sequence
from dataclasses import dataclass, field
from math import prod
from typing import TypeAlias

from tunewell.compiler.schedule.schedule import Schedule
from tunewell.compiler.schedule.state import Loop, Stage, State
from tunewell.compiler.target.caches import caches_of
from tunewell.compiler.target.target import Target
from tunewell.compiler.tir.expr import Buffer

Chooser: TypeAlias = Callable[[str, tuple[int, ...]], int]

# Handing a loop to other threads costs about a microsecond, and moves its data between cores.
_MIN_PARALLEL_POINTS = 16384
_TASKS_PER_THREAD = 16
PART_POINTS = 32768  # The least in a part of one row or one sum that is a task of its own.
# A symbolic dimension may well be this much larger or smaller than it was when tuned.
_ROOM_TO_GROW = 4
_LONG_TASK_POINTS = 2**24


@dataclass(slots=True)
class RuleContext:
    sch: Schedule
    target: Target
    chooser: Chooser
    bands: list[Loop] = field(default_factory=list)  # Loops made for producers to be computed at.
    may_cut_channels: bool = False  # Into panels of bands, at this size or at another.
    strips: list[Loop] = field(default_factory=list)  # No producer goes deeper than these.
    at_root: list[Buffer] = field(default_factory=list)  # Parts that threads compute, kept whole.
    streams: Loop | None = None  # The loop over blocks at which a single row's producers belong.
    _uses: Counter[str] = field(default_factory=Counter)

    @property
    def state(self) -> State:
        return self.sch.state

    @property
    def l2_bytes(self) -> int:
        return caches_of(self.target).l2

    @property
    def l1_bytes(self) -> int:
        return caches_of(self.target).l1

    @property
    def threads(self) -> int:
        """A schedule for one thread has work for two, since its program may be loaded with more."""
        return max(self.target.threads, 2)

    @property
    def is_dynamic(self) -> bool:
        return bool(self.state.workload.symbols)

    def lanes(self, stage: Stage) -> int:
        return min(self.target.lanes(buffer.dtype) for buffer in stage.block.writes)

    def decide(self, what: str, choices: Iterable[int]) -> int:
        """One of `choices`, which come most promising first.

        A decision is named by its kind and count, not its block, so that it keeps its name in a
        workload with another epilogue.
        """
        options = tuple(dict.fromkeys(map(int, choices)))
        self._uses[what] += 1
        if len(options) == 1:
            return options[0]
        name = what if self._uses[what] == 1 else f"{what}.{self._uses[what]}"
        return self.sch.sample(name, options, self.chooser(name, options))

    def parallelize(
        self, stage: Stage, loops: Sequence[Loop], points: int, tasks: int = _TASKS_PER_THREAD
    ) -> None:
        """Share out enough of a stage's leading loops to keep threads evenly busy."""
        if any(not isinstance(loop.extent, int) for loop in loops):
            points *= _ROOM_TO_GROW
        if (
            stage.at
            or points < _MIN_PARALLEL_POINTS
            or prod(loop.typical for loop in loops) == 1
            or loops[0] is not stage.loops[0]
        ):
            return

        def assured(shared: Sequence[Loop]) -> int:
            """One long step of a symbolic loop, such as a batch's, may be all that a run has."""
            is_long = points > _LONG_TASK_POINTS * prod(loop.typical for loop in shared)
            return prod(
                assured_steps(n) for n in shared if isinstance(n.extent, int) or not is_long
            )

        count = 1
        while count < len(loops) and assured(loops[:count]) < tasks * self.threads:
            count += 1
        if self.target.threads > 1:
            others = (n for n in (count + 1, count - 1) if 0 < n <= len(loops))
            others = (n for n in others if loops[max(n, count) - 1].typical > 1)
            alone = [0] * (points < _MIN_PARALLEL_POINTS * self.target.threads * 4)
            count = self.decide("parallel_loops", (count, *others, *alone))
        if count:
            self.sch.parallel(self.sch.fuse(loops[:count]) if count > 1 else loops[0])


def assured_steps(loop: Loop) -> int:
    return loop.extent if isinstance(loop.extent, int) else max(loop.typical // _ROOM_TO_GROW, 1)
