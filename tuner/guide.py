"""Finding out where one kernel's overrides lead, without building them."""

from collections.abc import Sequence
from dataclasses import dataclass

from tunewell.compiler.records.workload import Workload
from tunewell.tuner.builder import CandidateBuilder, Proposal, Rejected
from tunewell.tuner.space import (
    Overrides,
    Path,
    SearchSpace,
    nearest_overrides,
    overrides_of,
    path_of,
)


@dataclass(frozen=True, slots=True)
class Guide:
    workload: Workload
    space: SearchSpace
    builder: CandidateBuilder
    deadline: float

    def schedule(self, proposals: Sequence[Overrides]) -> list[Path]:
        """The distinct schedules that these lead to, if they are new."""
        return self._new(self._paths(proposals))

    def adapt(self, seeds: Sequence[Overrides]) -> list[Path]:
        """Like `schedule`, but an override that is no choice here becomes the nearest one that
        is."""
        near, moved = [], []
        for seed, path in zip(seeds, self._paths(seeds), strict=True):
            if path and (overrides := nearest_overrides(seed, path)) != seed:
                moved.append(overrides)
            else:
                near.append(path)
        return self._new([*near, *self._paths(moved)])

    def _new(self, paths: Sequence[Path | None]) -> list[Path]:
        distinct = (path for path in dict.fromkeys(paths) if path is not None)
        return [path for path in distinct if self.space.is_new(overrides_of(path))]

    def _paths(self, proposals: Sequence[Overrides]) -> list[Path | None]:
        candidates = [Proposal(self.workload, overrides) for overrides in proposals]
        outcomes = self.builder.schedule(candidates, self.deadline)
        for outcome in outcomes:
            if isinstance(outcome, Rejected) and outcome.path is not None:
                self.space.visit(outcome.path)
        return [None if isinstance(each, Rejected) else path_of(each) for each in outcomes]
