"""A kernel's space of schedules, learnt from the candidates that have been through it."""

from __future__ import annotations

from collections.abc import Mapping, Sequence
from dataclasses import dataclass, field
from math import log1p
from random import Random
from typing import NamedTuple, TypeAlias, TypeVar

from tunewell.compiler.errors import ScheduleError
from tunewell.compiler.schedule.trace import Trace

T = TypeVar("T")


class Decision(NamedTuple):
    name: str
    choices: tuple[int, ...]
    taken: int


# Every decision that the schedule rules met, in order. Each has at least two choices.
Path: TypeAlias = tuple[Decision, ...]
# What to take where it fits, as `following` does. Other decisions take their first choice.
Overrides: TypeAlias = Mapping[str, int]


def path_of(trace: Trace) -> Path:
    """Anyone may have stored a trace, so what is not a sound decision is left out."""
    try:
        choices, taken = trace.choices, trace.decisions
    except ScheduleError:
        return ()
    decisions = (Decision(name, choices[name], taken[name]) for name in taken)
    return tuple(d for d in decisions if len(set(d.choices)) > 1 and d.taken in d.choices)


def overrides_of(path: Path) -> dict[str, int]:
    return {name: taken for name, _, taken in path}


def nearest_overrides(overrides: Overrides, path: Path) -> Overrides:
    """Each override of one of the path's decisions becomes its nearest choice, as sizes go."""

    def nearest(override: int, choices: Sequence[int]) -> int:
        return min(choices, key=lambda choice: abs(log1p(abs(choice)) - log1p(abs(override))))

    moved = {name: nearest(overrides[name], among) for name, among, _ in path if name in overrides}
    return {**overrides, **moved}


def near_front(rng: Random, options: Sequence[T], bias: float) -> T:
    """A random option. The first of n has the chance `n ** (-1 / bias)`."""
    return options[int(len(options) * rng.random() ** bias)]


@dataclass(slots=True)
class _Node:
    name: str = ""
    choices: tuple[int, ...] = ()
    children: dict[int, _Node] = field(default_factory=dict)
    exhausted: bool = False

    def open_choices(self) -> list[int]:
        return [c for c in self.choices if c not in self.children or not self.children[c].exhausted]


class SearchSpace:
    """The visited paths, merged at their common beginnings.

    The rules are deterministic, so the same first decisions always lead to the same next one.
    The tree can therefore tell a repeat, and that nothing is left, without running them.
    """

    def __init__(self) -> None:
        self._root = _Node()
        self._latest_choices: dict[str, tuple[int, ...]] = {}

    @property
    def exhausted(self) -> bool:
        return self._root.exhausted

    def visit(self, path: Path) -> None:
        """Note that this path has been tried, whatever came of it."""
        nodes = [self._root]
        for name, choices, taken in path:
            node = nodes[-1]
            if (node.name, node.choices) != (name, choices):  # new, or known from older rules
                node.name, node.choices, node.children = name, choices, {}
            nodes.append(node.children.setdefault(taken, _Node()))
            self._latest_choices[name] = choices
        nodes[-1].choices = ()
        for node in reversed(nodes):
            node.exhausted = not node.open_choices()

    def is_new(self, overrides: Overrides) -> bool:
        node: _Node | None = self._root
        while node and node.choices:
            override = overrides.get(node.name)
            node = node.children.get(override if override in node.choices else node.choices[0])
        return not (node and node.exhausted)

    def sample(self, rng: Random, bias: float = 4.0) -> Overrides:
        """Overrides that are new. Above a `bias` of 1 they lean to the most promising choices."""
        # Past the known part of the tree, guess that decisions are as they were elsewhere.
        overrides = {
            name: near_front(rng, choices, bias) for name, choices in self._latest_choices.items()
        }
        node: _Node | None = self._root
        while node and (choices := node.open_choices()):
            overrides[node.name] = near_front(rng, choices, bias)
            node = node.children.get(overrides[node.name])
        return overrides
