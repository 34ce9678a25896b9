"""The cheapest way to cover numbered units with disjoint sets of them."""

from collections.abc import Iterable, Sequence
from typing import NamedTuple

# States kept at each unit. Below this the search is exact.
FRONTIER = 256


class Option(NamedTuple):
    """Bit n of `units` stands for unit n."""

    units: int
    cost: int


class _Path(NamedTuple):
    cost: int
    excess: int  # The cost, less what the covered units are worth alone: comparable between states.
    last: int
    before: "_Path | None"


def cheapest_cover(options: Sequence[Option], wanted: int) -> list[int] | None:
    """The positions of the options that cover each unit of `wanted` once, or None if none do.

    A shortest-path search. A state is the set of units still open, and each step takes an option
    that holds the lowest of them, so that every cover has just one path. Ties go to the options
    that come first.
    """
    usable = [n for n, option in enumerate(options) if not option.units & ~wanted]
    starting: dict[int, list[int]] = {}
    worth: dict[int, int] = {}
    for n in usable:
        units, cost = options[n]
        starting.setdefault(units & -units, []).append(n)
        for unit in _bits(units):
            share = cost // units.bit_count()
            worth[unit] = min(worth.get(unit, share), share)

    waiting: dict[int, dict[int, _Path]] = {wanted & -wanted: {wanted: _Path(0, 0, -1, None)}}
    for unit in _bits(wanted):
        states = sorted(waiting.pop(unit, {}).items(), key=lambda state: state[1].excess)
        for left, path in states[:FRONTIER]:
            for n in starting.get(unit, ()):
                units, cost = options[n]
                if units & ~left:
                    continue
                rest = left & ~units
                alternatives = waiting.setdefault(rest & -rest, {})
                if rest not in alternatives or path.cost + cost < alternatives[rest].cost:
                    excess = path.excess + cost - sum(worth[each] for each in _bits(units))
                    alternatives[rest] = _Path(path.cost + cost, excess, n, path)

    end, taken = waiting.get(0, {}).get(0), []
    if end is None:
        return None
    while end.before:
        taken.append(end.last)
        end = end.before
    return taken[::-1]


def _bits(mask: int) -> Iterable[int]:
    while mask:
        yield mask & -mask
        mask &= mask - 1
