"""Which candidates to try next for one kernel."""

from collections.abc import Sequence
from random import Random
from typing import Protocol

from tunewell.tuner.space import Path, Space, Wishes, near_front


class Search(Protocol):
    def propose(self, space: Space, ranked: Sequence[Path], count: int) -> list[Wishes]:
        """At most `count` new candidates, given those that worked, fastest first.

        An empty list means that there is nothing left to try.
        """


class MutationSearch:
    """Mostly small changes to the best schedules, with some fresh samples to leave a rut."""

    _PARENTS = 4
    _MUTATION_SHARE = 0.75
    _SECOND_CHANGE = 0.35
    _BIAS = 2.0
    _ATTEMPTS = 20

    def __init__(self, rng: Random) -> None:
        self._rng = rng
        self._proposed: set[frozenset[tuple[str, int]]] = set()

    def propose(self, space: Space, ranked: Sequence[Path], count: int) -> list[Wishes]:
        found: list[Wishes] = []
        for _ in range(count * self._ATTEMPTS):
            if len(found) == count or space.exhausted:
                break
            if ranked and self._rng.random() < self._MUTATION_SHARE:
                wishes = self._mutate(near_front(self._rng, ranked[: self._PARENTS], self._BIAS))
            else:
                wishes = space.sample(self._rng)
            key = frozenset(wishes.items())
            if key not in self._proposed and space.is_new(wishes):
                self._proposed.add(key)
                found.append(wishes)
        return found

    def _mutate(self, parent: Path) -> Wishes:
        wishes = {name: taken for name, _, taken in parent}
        changes = 2 if self._rng.random() < self._SECOND_CHANGE else 1
        for name, choices, taken in self._rng.sample(parent, min(changes, len(parent))):
            wishes[name] = near_front(self._rng, [c for c in choices if c != taken], self._BIAS)
        return wishes
