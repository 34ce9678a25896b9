"""Judging one kernel's candidates without building them."""

from collections.abc import Sequence
from dataclasses import dataclass

from tunewell.compiler.records.workload import Workload
from tunewell.tuner.builder import Builder, Candidate, Sketch
from tunewell.tuner.cost_model import CostModel
from tunewell.tuner.space import Space, Wishes, nearest_wishes


@dataclass(frozen=True, slots=True)
class Guide:
    workload: Workload
    space: Space
    builder: Builder
    model: CostModel
    deadline: float

    def sketch(self, proposals: Sequence[Wishes]) -> list[Sketch]:
        """The distinct schedules that these lead to, if they are new and fit the registers."""
        return self._new(self._outline(proposals))

    def adapt(self, seeds: Sequence[Wishes]) -> list[Sketch]:
        """Like `sketch`, but a wish that is no choice here becomes the nearest one that is."""
        near, moved = [], []
        for seed, sketch in zip(seeds, self._outline(seeds), strict=True):
            if sketch and (wishes := nearest_wishes(seed, sketch.path)) != seed:
                moved.append(wishes)
            else:
                near.append(sketch)
        return self._new([*near, *self._outline(moved)])

    def rank(self, sketches: Sequence[Sketch]) -> list[Sketch]:
        """The most promising first."""
        costs = self.model.predict(sketches)
        return [sketches[n] for n in sorted(range(len(costs)), key=costs.__getitem__)]

    def _new(self, sketches: Sequence[Sketch | None]) -> list[Sketch]:
        return list({s.path: s for s in sketches if s and self.space.is_new(s.wishes)}.values())

    def _outline(self, proposals: Sequence[Wishes]) -> list[Sketch | None]:
        candidates = [Candidate(self.workload, wishes) for wishes in proposals]
        outlines: list[Sketch | None] = []
        for outcome in self.builder.sketch(candidates, self.deadline):
            usable = outcome if isinstance(outcome, Sketch) and outcome.fits else None
            if not usable and outcome.path is not None:
                self.space.visit(outcome.path)
            outlines.append(usable)
        return outlines
