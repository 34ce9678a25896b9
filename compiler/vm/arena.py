"""Places tensors in one block of memory, so that those alive at the same time do not overlap."""

from collections import OrderedDict, defaultdict
from collections.abc import Sequence
from dataclasses import dataclass
from itertools import islice

from tunewell.compiler.runtime.memory import round_up
from tunewell.compiler.target.abi import ALIGNMENT

# Holes of a request's own size class may be too small. Looking at a few keeps planning linear.
_HOLES_TRIED = 8


@dataclass(frozen=True, slots=True)
class Lifetime:
    """`size` bytes that are in use from step `first` to step `last`, both included."""

    size: int
    first: int
    last: int


def plan_arena(lifetimes: Sequence[Lifetime]) -> tuple[list[int], int]:
    """An aligned offset for each lifetime, and the arena's size.

    A tensor takes the most recently freed memory that fits, which is likely to be in cache.
    """
    sizes = [round_up(lifetime.size, ALIGNMENT) for lifetime in lifetimes]
    events = sorted(
        (step, ends, position)
        for position, lifetime in enumerate(lifetimes)
        if lifetime.size
        for step, ends in ((lifetime.first, False), (lifetime.last, True))
    )
    arena = _Arena()
    offsets = [0] * len(lifetimes)
    for _, ends, position in events:
        if ends:
            arena.free(offsets[position], sizes[position])
        else:
            offsets[position] = arena.allocate(sizes[position])
    return offsets, arena.size


@dataclass(frozen=True, slots=True)
class _Hole:
    """Free memory. Its newest part lies around `warm`, and was freed at `time`."""

    start: int
    end: int
    warm: int
    time: int

    @property
    def size(self) -> int:
        return self.end - self.start


class _Arena:
    def __init__(self) -> None:
        self.size = 0
        self._frees = 0
        self._starting: dict[int, _Hole] = {}
        self._ending: dict[int, _Hole] = {}
        # Holes by the bit length of their size, newest last.
        self._classes: defaultdict[int, OrderedDict[int, _Hole]] = defaultdict(OrderedDict)

    def allocate(self, size: int) -> int:
        fitting = [
            hole
            for size_class, holes in self._classes.items()
            if size_class >= size.bit_length()
            for hole in islice(reversed(holes.values()), _HOLES_TRIED)
            if hole.size >= size
        ]
        if not fitting:
            return self._grow(size)
        hole = max(fitting, key=lambda hole: hole.time)
        self._remove(hole)
        # Taking from one end leaves the rest in one piece.
        if hole.warm - hole.start <= hole.end - hole.warm:
            self._add(_Hole(hole.start + size, hole.end, hole.warm, hole.time))
            return hole.start
        self._add(_Hole(hole.start, hole.end - size, hole.warm, hole.time))
        return hole.end - size

    def free(self, offset: int, size: int) -> None:
        start, end = offset, offset + size
        if before := self._ending.get(start):
            start = self._remove(before).start
        if after := self._starting.get(end):
            end = self._remove(after).end
        self._frees += 1
        self._add(_Hole(start, end, offset + size // 2, self._frees))

    def _grow(self, size: int) -> int:
        start = self.size
        if last := self._ending.get(self.size):
            start = self._remove(last).start
            self._add(_Hole(start + size, last.end, last.warm, last.time))
        self.size = max(self.size, start + size)
        return start

    def _add(self, hole: _Hole) -> None:
        if hole.size > 0:
            self._starting[hole.start] = self._ending[hole.end] = hole
            self._classes[hole.size.bit_length()][hole.start] = hole

    def _remove(self, hole: _Hole) -> _Hole:
        del self._starting[hole.start], self._ending[hole.end]
        return self._classes[hole.size.bit_length()].pop(hole.start)
