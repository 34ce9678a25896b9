"""Which candidates to try next for one kernel."""

from collections.abc import Iterator, Sequence
from itertools import islice
from random import Random
from typing import Protocol

from tunewell.tuner.builder import ScheduleCandidate
from tunewell.tuner.guide import Guide
from tunewell.tuner.space import Overrides, Path, near_front, overrides_of


class Search(Protocol):
    def propose(self, guide: Guide, ranked: Sequence[Path], count: int) -> list[Overrides]:
        """At most `count` new candidates, given the best so far, the fastest first.

        An empty list means that nothing is left to try.
        """


class EvolutionarySearch:
    """Breeds a population under the cost model, and proposes its most promising members."""

    _OFFSPRING = (1, 1)  # in each generation, for each candidate that is proposed
    _POPULATION = 48
    _PARENTS = 4
    _BIAS = 2.0
    _FRESH, _CROSSED, _SECOND_CHANGE = 0.15, 0.15, 0.35
    _EXPLORATION = 0.1
    _ATTEMPTS = 20

    def __init__(self, rng: Random) -> None:
        self._rng = rng
        self._population: list[ScheduleCandidate] = []
        self._seen: set[frozenset[tuple[str, int]]] = set()

    def propose(self, guide: Guide, ranked: Sequence[Path], count: int) -> list[Overrides]:
        self._evolve(guide, ranked, count)
        waiting, chosen = list(self._population), list[ScheduleCandidate]()
        while waiting and len(chosen) < count:
            exploring = self._rng.random() < self._EXPLORATION
            chosen.append(waiting.pop(self._rng.randrange(len(waiting)) if exploring else 0))
        # What breeding does not reach is still part of the space.
        for _ in range(self._ATTEMPTS):
            if chosen or guide.space.exhausted:
                break
            chosen = guide.schedule([guide.space.sample(self._rng) for _ in range(count)])
        return [candidate.overrides for candidate in chosen]

    def _evolve(self, guide: Guide, ranked: Sequence[Path], count: int) -> None:
        alive = {s.path: s for s in self._population if guide.space.is_new(s.overrides)}
        parents = list(ranked[: self._PARENTS])
        for offspring in self._OFFSPRING:
            children = self._new(guide, parents)
            alive |= {s.path: s for s in guide.schedule(list(islice(children, offspring * count)))}
            self._population = guide.rank(list(alive.values()))[: self._POPULATION]
            parents = [*ranked[:1], *(s.path for s in self._population[: self._PARENTS])]

    def _new(self, guide: Guide, parents: Sequence[Path]) -> Iterator[Overrides]:
        repeats = 0
        while repeats < self._ATTEMPTS:
            overrides, repeats = self._child(guide, parents), repeats + 1
            key = frozenset(overrides.items())
            if key not in self._seen and guide.space.is_new(overrides):
                self._seen.add(key)
                repeats = 0
                yield overrides

    def _child(self, guide: Guide, parents: Sequence[Path]) -> Overrides:
        rng, chance = self._rng, self._rng.random()
        if not parents or chance < self._FRESH:
            return guide.space.sample(rng)
        parent = near_front(rng, parents, self._BIAS)
        overrides = overrides_of(parent)
        if chance < self._FRESH + self._CROSSED:
            return overrides | {d.name: d.taken for d in rng.choice(parents) if rng.random() < 0.5}
        if parent:
            changes = 2 if rng.random() < self._SECOND_CHANGE else 1
            weights = [len(decision.choices) for decision in parent]
            for name, choices, taken in rng.choices(parent, weights, k=changes):
                overrides[name] = near_front(rng, [c for c in choices if c != taken], self._BIAS)
        return overrides
