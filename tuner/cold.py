"""Weights that are in no cache, as a model meets them."""

import time
from functools import cache
from math import prod
from pathlib import Path

import numpy as np

from tunewell.compiler.dtypes import Array
from tunewell.compiler.runtime.memory import aligned_empty, round_up
from tunewell.compiler.target.abi import ALIGNMENT

_LEAST_BYTES = 64 << 20
_MOST_BYTES = 512 << 20  # A larger cache is shared by many cores.
_PARTS = 8


class Ring:
    """Copies of a pattern, handed out in rotation. Each has left the caches by its next turn."""

    def __init__(self, pattern: Array, at_least: int = 0) -> None:
        stride = round_up(max(pattern.nbytes, 1), ALIGNMENT)
        copies = aligned_empty((-(-max(_ring_bytes(), at_least) // stride), stride), "uint8")
        copies[:, : pattern.nbytes] = pattern.reshape(-1).view("uint8")
        self._memory = copies.reshape(-1)
        self._next = 0

    @property
    def nbytes(self) -> int:
        return self._memory.size

    def sweep(self) -> None:
        """Read every line, which leaves nothing else in the caches."""
        self._memory[::ALIGNMENT].sum()

    def bytes_per_second(self) -> float:
        """How fast one core reads it, at best."""
        times = []
        for part in np.array_split(self._memory.view("uint32"), _PARTS):
            started = time.perf_counter()
            part.max()
            times.append(time.perf_counter() - started)
        return self.nbytes / _PARTS / min(times)

    def take(self, shape: tuple[int, ...], dtype: str) -> Array:
        """The next stretch. If it has the pattern's size, it holds the pattern."""
        size = round_up(prod(shape) * np.dtype(dtype).itemsize, ALIGNMENT)
        start = self._next if self._next + size <= self.nbytes else 0
        self._next = start + size
        return np.ndarray(shape, dtype, self._memory, start)


def ordinary_numbers(at_least: int = 0) -> Ring:
    """A ring that can stand in for any weights but indices, so that it is filled only once.

    Its bytes are small, normal numbers both as float32 and as float64.
    """
    return Ring(np.linspace(0.01, 0.1, 1024, dtype="float32"), at_least)


@cache
def _ring_bytes() -> int:
    """Caches do not always drop the oldest line, so the ring is several times the largest."""
    files = Path("/sys/devices/system/cpu/cpu0/cache").glob("index*/size")
    largest = max((int(file.read_text().strip().removesuffix("K")) for file in files), default=0)
    return min(max(3 * (largest << 10), _LEAST_BYTES), _MOST_BYTES)
