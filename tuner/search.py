"""Which candidates to try next for one kernel."""

from collections.abc import Sequence
from random import Random
from typing import Protocol

from tunewell.tuner.space import Path, Space, Wishes, near_front


class Search(Protocol):
    def propose(self, space: Space, ranked: Sequence[Path], count: int) -> list[Wishes]:
        """At most `count` new candidates, given the best so far, the fastest first.

        An empty list means that there is nothing left to try.
        """

    def observe(self, path: Path, rival: Path, slowdown: float) -> None:
        """A candidate took `slowdown` times as long as the best so far. Infinite if it failed."""


class MutationSearch:
    """Mostly small changes to the best schedules, with some fresh samples to leave a rut.

    A choice that ruined a schedule is seldom taken again. Such code is slow to build, too.
    """

    _PARENTS = 4
    _MUTATION_SHARE = 0.75
    _SECOND_CHANGE = 0.35
    _BIAS = 2.0
    _RUINOUS = 2.0
    _SECOND_CHANCE = 0.1
    _ATTEMPTS = 20

    def __init__(self, rng: Random) -> None:
        self._rng = rng
        self._proposed: set[frozenset[tuple[str, int]]] = set()
        self._shunned: set[tuple[str, int]] = set()

    def propose(self, space: Space, ranked: Sequence[Path], count: int) -> list[Wishes]:
        found: list[Wishes] = []
        attempts = count * self._ATTEMPTS
        for attempt in range(2 * attempts):
            if len(found) == count or space.exhausted:
                break
            if ranked and self._rng.random() < self._MUTATION_SHARE:
                wishes = self._mutate(near_front(self._rng, ranked[: self._PARENTS], self._BIAS))
            else:
                wishes = space.sample(self._rng)
            key = frozenset(wishes.items())
            # Shunned choices still belong to the space, so they fill what the others cannot.
            shunned = attempt < attempts and not key.isdisjoint(self._shunned)
            welcome = not shunned or self._rng.random() < self._SECOND_CHANCE
            if welcome and key not in self._proposed and space.is_new(wishes):
                self._proposed.add(key)
                found.append(wishes)
        return found

    def observe(self, path: Path, rival: Path, slowdown: float) -> None:
        if slowdown < self._RUINOUS:
            self._shunned -= {(name, taken) for name, _, taken in path}
        else:  # The first difference gets the blame, since the later ones follow from it.
            self._shunned.update([(d.name, d.taken) for d in path if d not in rival][:1])

    def _mutate(self, parent: Path) -> Wishes:
        wishes = {name: taken for name, _, taken in parent}
        if parent:
            changes = 2 if self._rng.random() < self._SECOND_CHANGE else 1
            weights = [len(decision.choices) for decision in parent]
            for name, choices, taken in self._rng.choices(parent, weights, k=changes):
                wishes[name] = near_front(self._rng, [c for c in choices if c != taken], self._BIAS)
        return wishes
