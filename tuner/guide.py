"""Judging one kernel's candidates without building them."""

from collections.abc import Sequence
from dataclasses import dataclass

from tunewell.compiler.records.workload import Workload
from tunewell.tuner.builder import CandidateBuilder, Proposal, ScheduleCandidate
from tunewell.tuner.cost_model import CostModel
from tunewell.tuner.space import Overrides, SearchSpace, nearest_overrides


@dataclass(frozen=True, slots=True)
class Guide:
    workload: Workload
    space: SearchSpace
    builder: CandidateBuilder
    model: CostModel
    deadline: float

    def schedule(self, proposals: Sequence[Overrides]) -> list[ScheduleCandidate]:
        """The distinct schedules that these lead to, if they are new and fit the registers."""
        return self._new(self._outline(proposals))

    def adapt(self, seeds: Sequence[Overrides]) -> list[ScheduleCandidate]:
        """Like `schedule`, but an override that is no choice here becomes the nearest one that
        is."""
        near, moved = [], []
        for seed, candidate in zip(seeds, self._outline(seeds), strict=True):
            if candidate and (overrides := nearest_overrides(seed, candidate.path)) != seed:
                moved.append(overrides)
            else:
                near.append(candidate)
        return self._new([*near, *self._outline(moved)])

    def rank(self, candidates: Sequence[ScheduleCandidate]) -> list[ScheduleCandidate]:
        """The most promising first."""
        costs = self.model.predict(candidates)
        return [candidates[n] for n in sorted(range(len(costs)), key=costs.__getitem__)]

    def _new(self, candidates: Sequence[ScheduleCandidate | None]) -> list[ScheduleCandidate]:
        return list(
            {s.path: s for s in candidates if s and self.space.is_new(s.overrides)}.values()
        )

    def _outline(self, proposals: Sequence[Overrides]) -> list[ScheduleCandidate | None]:
        candidates = [Proposal(self.workload, overrides) for overrides in proposals]
        outlines: list[ScheduleCandidate | None] = []
        for outcome in self.builder.schedule(candidates, self.deadline):
            usable = outcome if isinstance(outcome, ScheduleCandidate) and outcome.fits else None
            if not usable and outcome.path is not None:
                self.space.visit(outcome.path)
            outlines.append(usable)
        return outlines
