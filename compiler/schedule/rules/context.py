"""What every rule works with."""

from collections import Counter
from collections.abc import Callable, Iterable, Sequence
from dataclasses import dataclass, field
from math import prod
from typing import TypeAlias

from tunewell.compiler.schedule.schedule import Schedule
from tunewell.compiler.schedule.state import Loop, Stage, State
from tunewell.compiler.target.target import Target

Chooser: TypeAlias = Callable[[str, tuple[int, ...]], int]

L1_BYTES = 32 << 10
# Handing a loop to other threads costs about a microsecond, and moves its data between cores.
_MIN_PARALLEL_POINTS = 16384
_TASKS_PER_THREAD = 16
# A symbolic dimension may well be this much larger or smaller than it was when tuned.
_ROOM_TO_GROW = 4


@dataclass(slots=True)
class RuleContext:
    sch: Schedule
    target: Target
    chooser: Chooser
    bands: list[Loop] = field(default_factory=list)  # Loops made for producers to be computed at.
    _uses: Counter[str] = field(default_factory=Counter)

    @property
    def state(self) -> State:
        return self.sch.state

    @property
    def l2_bytes(self) -> int:
        """The least that processors with these vectors have for each core."""
        return 1 << 20 if self.target.vector_bytes == 64 else 1 << 19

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

    def parallelize(self, stage: Stage, loops: Sequence[Loop], points: int) -> None:
        """Share out enough of a stage's leading loops to keep threads evenly busy.

        A schedule for one thread does so too, since its program may be loaded with more.
        """
        count = prod(loop.typical for loop in loops)
        if any(not isinstance(loop.extent, int) for loop in loops):
            points *= _ROOM_TO_GROW
        if (
            stage.at
            or points < _MIN_PARALLEL_POINTS
            or count == 1
            or loops[0] is not stage.loops[0]
        ):
            return
        wanted = _TASKS_PER_THREAD * max(self.target.threads, 2)
        count = 1
        while count < len(loops) and prod(map(_assured, loops[:count])) < wanted:
            count += 1
        self.sch.parallel(self.sch.fuse(loops[:count]) if count > 1 else loops[0])


def _assured(loop: Loop) -> int:
    return loop.extent if isinstance(loop.extent, int) else max(loop.typical // _ROOM_TO_GROW, 1)
