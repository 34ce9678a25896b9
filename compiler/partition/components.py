"""Choosing among candidates by their costs.

Every candidate has one exit, so any disjoint ones can run in the order of those exits: a cover
never has a cycle.
"""

from collections import Counter
from collections.abc import Mapping, Sequence
from dataclasses import dataclass
from typing import NamedTuple

from tunewell.compiler.partition.candidates import Candidate
from tunewell.compiler.partition.cover import Option, cheapest_cover

# Costs are whole picoseconds, and each step of doubt outweighs any time.
_PER_SECOND = 10**12
_DOUBT = 10**20
_ESTIMATED = 10**9
# A loser this much slower than it would need to be gets no more tuning.
_HOPELESS = 1.4
# Each selection's runner-up takes a search, so a component costs the square of its groups.
_MAX_GROUPS = 64


class Timing(NamedTuple):
    """A measured time. `doubt` is 0 for this very workload and target, and grows with distance."""

    seconds: float
    doubt: int = 0


class TaskWeight(NamedTuple):
    """How often the cheapest cover calls a workload, and how many calls' tuning it merits."""

    calls: int
    weight: float


@dataclass(frozen=True, slots=True)
class Selection:
    """A chosen candidate. `runner_up` is what would take over its nodes without it, and `margin`
    how many seconds that would cost the model. Unless `measured`, an estimate is in that."""

    candidate: Candidate
    seconds: float
    runner_up: tuple[Candidate, ...]
    margin: float
    measured: bool


@dataclass(frozen=True, slots=True)
class Component:
    """Candidates that overlap only one another. `units` holds each one's groups as bits."""

    candidates: tuple[Candidate, ...]
    units: tuple[int, ...]

    def decide(self, timings: Mapping[str, Timing]) -> list[Selection]:
        """A measured cover always beats one that needs an estimate."""
        options = self._options(timings)
        chosen = cheapest_cover(options, self.all_units)
        assert chosen is not None
        selections = []
        for n in chosen:
            rest = [Option(0, 0) if m == n else option for m, option in enumerate(options)]
            second = cheapest_cover(rest, self.all_units) or chosen
            alternatives = (m for m in second if m != n and self.units[m] & self.units[n])
            margin = self._seconds(second, timings) - self._seconds(chosen, timings)
            runner_up = tuple(self.candidates[m] for m in alternatives)
            measured = all(
                _timing(c, timings).doubt < _ESTIMATED for c in (self.candidates[n], *runner_up)
            )
            seconds = self._seconds([n], timings)
            selections.append(Selection(self.candidates[n], seconds, runner_up, margin, measured))
        return selections

    def task_weights(self, timings: Mapping[str, Timing]) -> list[TaskWeight]:
        """Each candidate's. A loser's weight falls with the gain that it would need to win."""
        options = self._options(timings)
        chosen = cheapest_cover(options, self.all_units) or []
        best = self._seconds(chosen, timings)
        task_weights = []
        for n, candidate in enumerate(self.candidates):
            weight = 1.0
            if n not in chosen and _timing(candidate, timings).doubt < _ESTIMATED:
                around = cheapest_cover(options, self.all_units & ~self.units[n]) or []
                room = max(best - self._seconds(around, timings), 1e-12)
                needed = self._seconds([n], timings) / room
                weight = min(max((_HOPELESS - needed) / (_HOPELESS - 1), 0), 1) ** 2
            task_weights.append(TaskWeight(int(n in chosen), weight))
        return task_weights

    @property
    def all_units(self) -> int:
        return (1 << max(self.units).bit_length()) - 1

    def _options(self, timings: Mapping[str, Timing]) -> list[Option]:
        options = []
        for candidate, units in zip(self.candidates, self.units, strict=True):
            seconds, doubt = _timing(candidate, timings)
            cost = round(seconds * _PER_SECOND) + doubt * units.bit_count() * _DOUBT
            options.append(Option(units, cost))
        return options

    def _seconds(self, positions: Sequence[int], timings: Mapping[str, Timing]) -> float:
        chosen = (self.candidates[n] for n in positions)
        return sum(_timing(c, timings).seconds for c in chosen)


def _timing(candidate: Candidate, timings: Mapping[str, Timing]) -> Timing:
    """Its variants' times by their shares, if all are measured, and else its estimate."""
    own = [(timings.get(each.key), share) for each, share in candidate.variants.items()]
    known = [(timing, share) for timing, share in own if timing]
    if len(known) < len(own):
        return Timing(candidate.estimate, _ESTIMATED)
    return Timing(sum(t.seconds * share for t, share in known), max(t.doubt for t, _ in known))


def components(candidates: Sequence[Candidate]) -> list[Component]:
    """Split the search into its independent parts, which keeps it linear in the graph.

    A candidate that would join parts into too large a one is dropped.
    """
    sizes: dict[int, int] = {}
    leaders: dict[int, int] = {}

    def leader(group: int) -> int:
        while (above := leaders.get(group, group)) != group:
            leaders[group] = leaders.get(above, above)
            group = above
        return group

    kept = []
    for candidate in candidates:
        first, *others = joined = dict.fromkeys(map(leader, candidate.groups))
        if (size := sum(sizes.get(each, 1) for each in joined)) <= _MAX_GROUPS:
            leaders.update(dict.fromkeys(others, first))
            sizes[first] = size
            kept.append(candidate)
    parts: dict[int, list[Candidate]] = {}
    for candidate in kept:
        parts.setdefault(leader(candidate.groups[0]), []).append(candidate)

    found = []
    for members in parts.values():
        bits = {g: 1 << n for n, g in enumerate(sorted({g for c in members for g in c.groups}))}
        found.append(
            Component(tuple(members), tuple(sum(map(bits.__getitem__, c.groups)) for c in members))
        )
    return found


def total_task_weights(
    every: Sequence[Component], timings: Mapping[str, Timing]
) -> dict[str, TaskWeight]:
    """The task weights of all candidates, summed for each workload."""
    counts: Counter[str] = Counter()
    weights: dict[str, float] = {}
    for component in every:
        own = component.task_weights(timings)
        for candidate, task_weight in zip(component.candidates, own, strict=True):
            for workload, share in candidate.variants.items():
                counts[key := workload.key] += task_weight.calls
                weights[key] = weights.get(key, 0) + task_weight.weight * share
    return {key: TaskWeight(counts[key], weight) for key, weight in weights.items()}
