"""Which candidates to try next for one kernel."""

from collections.abc import Iterator, Sequence
from itertools import islice
from random import Random
from typing import Protocol

from tunewell.tuner.guide import Guide
from tunewell.tuner.space import Overrides, Path, near_front, overrides_of


class Search(Protocol):
    def propose(self, guide: Guide, ranked: Sequence[Path], count: int) -> list[Overrides]:
        """At most `count` new candidates, given the best so far, the fastest first.

        An empty list means that nothing is left to try.
        """


class EvolutionarySearch:
    """Mostly changes the best schedules a little. Some candidates start afresh, anywhere."""

    _PARENTS = 4
    _BIAS = 2.0
    _FRESH, _CROSSED, _SECOND_CHANGE = 0.2, 0.15, 0.35
    _FRESH_BIASES = 4.0, 1.0  # Near the default schedule, or with no regard for it.
    _ATTEMPTS = 20

    def __init__(self, rng: Random) -> None:
        self._rng = rng
        self._seen: set[frozenset[tuple[str, int]]] = set()

    def propose(self, guide: Guide, ranked: Sequence[Path], count: int) -> list[Overrides]:
        children, chosen = self._new(guide, ranked[: self._PARENTS]), dict[Path, None]()
        for _ in range(self._ATTEMPTS):
            if len(chosen) == count or guide.space.exhausted:
                break
            batch = list(islice(children, count - len(chosen)))
            if not batch and chosen:
                break
            # What breeding does not reach is still part of the space.
            batch = batch or [guide.space.sample(self._rng) for _ in range(count)]
            chosen |= dict.fromkeys(guide.schedule(batch))
        return list(map(overrides_of, chosen))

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
            return guide.space.sample(rng, rng.choice(self._FRESH_BIASES))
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
