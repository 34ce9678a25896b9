"""Guessing which of a kernel's schedules are fast, from those that have been measured."""

from collections.abc import Hashable, Sequence
from math import inf, log, nan
from typing import TYPE_CHECKING, Protocol

import numpy as np

from tunewell.compiler.dtypes import Array
from tunewell.tuner.builder import ScheduleCandidate
from tunewell.tuner.features import Features

if TYPE_CHECKING:
    import xgboost

_LEAST_EXAMPLES = 24
_MOST_EXAMPLES = 2000
_GROWTH = 1.15  # Training again waits until there are this many times the examples.
_PRIOR_WEIGHT = 0.2
# Times are ranked in steps, so that noise orders no pair. All that are far behind rank alike.
_STEP, _STEPS = log(1.015), 60
_ROUNDS = 40
_SETTINGS = {
    "objective": "rank:pairwise",
    "lambdarank_pair_method": "mean",
    "lambdarank_num_pair_per_sample": 4,
    "max_depth": 5,
    "eta": 0.25,
    "min_child_weight": 0.05,
    "colsample_bytree": 0.5,
    "max_bin": 32,
    "nthread": 1,
}


class CostModel(Protocol):
    def learn(self, group: Hashable, candidate: ScheduleCandidate, seconds: float) -> None:
        """Times are compared only within a group. A candidate that failed takes infinitely long."""

    def update(self) -> None:
        """Let what was learnt count. Between updates, several threads may predict at once."""

    def predict(self, candidates: Sequence[ScheduleCandidate]) -> list[float]:
        """Of one kernel's schedules, those with lower numbers should be faster."""


def departure(candidate: ScheduleCandidate) -> float:
    """How far a schedule strays from the hardware model, which puts the best choices first."""
    return sum(log(1 + choices.index(taken)) for _, choices, taken in candidate.path)


class BoostedRanker:
    """Boosted trees that correct the hardware model's ranking, given enough to learn from."""

    def __init__(self) -> None:
        self._groups: dict[Hashable, list[tuple[Features, float]]] = {}
        self._columns: dict[str, int] = {}
        self._booster: xgboost.Booster | None = None
        self._seen = self._trained_on = 0

    def learn(self, group: Hashable, candidate: ScheduleCandidate, seconds: float) -> None:
        self._groups.setdefault(group, []).append((_inputs(candidate), seconds))
        self._seen += 1

    def update(self) -> None:
        if self._seen >= max(_LEAST_EXAMPLES, _GROWTH * self._trained_on):
            self._train()

    def predict(self, candidates: Sequence[ScheduleCandidate]) -> list[float]:
        if not (self._booster and candidates):
            return list(map(departure, candidates))
        rows = list(map(_inputs, candidates))
        merit = self._booster.inplace_predict(self._matrix(rows), base_margin=_margins(rows))
        return [-float(value) for value in merit]

    def _train(self) -> None:
        groups = [group for group in self._groups.values() if len({s for _, s in group}) > 1]
        if (count := sum(map(len, groups))) < _LEAST_EXAMPLES:
            return
        import xgboost  # It takes half a second, which a short tune may never need to spend.

        # Past the limit, each group gives its share of its newest.
        groups = [group[-max(len(group) * _MOST_EXAMPLES // count, 2) :] for group in groups]
        rows = [inputs for group in groups for inputs, _ in group]
        names = dict.fromkeys(name for inputs in rows for name in inputs)
        self._columns = {name: column for column, name in enumerate(names)}
        data = xgboost.DMatrix(
            self._matrix(rows),
            label=[grade for group in groups for grade in _grades([s for _, s in group])],
            group=list(map(len, groups)),
            base_margin=_margins(rows),
            nthread=1,
        )
        self._booster, self._trained_on = xgboost.train(_SETTINGS, data, _ROUNDS), self._seen

    def _matrix(self, rows: Sequence[Features]) -> Array:
        return np.array([[row.get(name, nan) for name in self._columns] for row in rows], "float32")


def _inputs(candidate: ScheduleCandidate) -> Features:
    positions = {f"choice.{name}": choices.index(taken) for name, choices, taken in candidate.path}
    return {**candidate.features, **positions, "departure": departure(candidate)}


def _margins(rows: Sequence[Features]) -> Array:
    return np.array([-_PRIOR_WEIGHT * row["departure"] for row in rows], "float32")


def _grades(times: Sequence[float]) -> list[int]:
    best = max(min(times), 1e-12)
    return [
        0 if seconds == inf else max(_STEPS - round(log(max(seconds / best, 1)) / _STEP), 1)
        for seconds in times
    ]
