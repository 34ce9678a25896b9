"""What similar kernels have taught, in this tune and in the database."""

from collections.abc import Sequence
from dataclasses import dataclass, field

from tunewell.compiler.records.ranking import distances
from tunewell.compiler.records.workload import Workload
from tunewell.compiler.schedule.trace import Trace
from tunewell.compiler.target.target import Target
from tunewell.database.store import SimilarWorkload
from tunewell.tuner.space import Overrides, path_of
from tunewell.tuner.task_state import TaskState

_NEIGHBOURS = 3


@dataclass(slots=True)
class WarmStart:
    states: Sequence[TaskState]
    similar: Sequence[SimilarWorkload]
    target: Target
    _offered: set[tuple[str, Trace]] = field(default_factory=set)

    def seeds(self, state: TaskState, count: int, *, stored: bool = False) -> list[Overrides]:
        """From the nearest similar workloads' best traces, or only the `stored` ones. Each comes
        once.

        A seed holds the decisions that left the hardware model, which takes the others anew.
        """
        known = [(p.workload, p.target, p.records[0].trace) for p in self.similar]
        if not stored:
            searched = (k for k in self.states if k is not state and k.best and k.searched)
            known += [(k.workload, self.target, k.best[0].trace) for k in searched]
        own, seeds = state.workload, list[Overrides]()
        for n in self._nearest(own, [each[:2] for each in known])[
            : count if stored else _NEIGHBOURS
        ]:
            if len(seeds) < count and (key := (own.key, known[n][2])) not in self._offered:
                self._offered.add(key)
                if overrides := _departures(known[n][2]):
                    seeds.append(overrides)
        return seeds

    def _nearest(self, own: Workload, others: Sequence[tuple[Workload, Target]]) -> list[int]:
        """The positions of those in its family, the nearest first."""
        family = [n for n, (workload, _) in enumerate(others) if workload.family == own.family]
        if not family:
            return []
        far = distances([(others[n][0].extents, others[n][1]) for n in family], self.target)
        return [family[n] for n in far(own.extents).argsort(kind="stable")]


def _departures(trace: Trace) -> Overrides:
    return {name: taken for name, choices, taken in path_of(trace) if taken != choices[0]}
