"""The child process that checks and times candidates."""

import time
from dataclasses import dataclass
from functools import lru_cache
from math import ceil
from statistics import median
from typing import Any

from tunewell.compiler.dtypes import Array
from tunewell.compiler.runtime.kernel import LoadedKernel
from tunewell.compiler.runtime.memory import aligned_empty
from tunewell.compiler.tir.deserialize import from_json
from tunewell.compiler.tir.layout import Layout
from tunewell.tuner.cold import Ring, ordinary_numbers
from tunewell.tuner.inputs import index_bounds
from tunewell.tuner.process import Message, serve
from tunewell.tuner.reference import Reference
from tunewell.tuner.wire import decode_arrays, decode_binary

_SAMPLE_SECONDS = 0.5e-3
_MOST_CALLS = 32
_WARM_UP_BELOW = 0.05

# After each round of a duel, how much slower than its rival a candidate may be and go on.
_DUEL_MARGINS = (1.5, 1.2, 1.1, 1.05, 1.0, 1.0, 1.0, 1.0)
_DUEL_SECONDS = 0.25

_LEAST_RACE_ROUNDS = 3
_RACE_MARGIN = 1.5


@dataclass(slots=True)
class Contender:
    """A kernel that passed its check. `weights` has each one's ring and packed shape,
    unless it is an outside back end's, and `keeps_weights` of its own.
    """

    kernel: LoadedKernel
    weights: dict[int, tuple[Ring, tuple[int, ...]]]
    fastest: float
    keeps_weights: bool


class Bench:
    """Holds one workload at a time, and the contenders that have been checked against it."""

    def __init__(self) -> None:
        self._ring = ordinary_numbers()

    def open(
        self,
        workload: Message,
        threads: int,
        payload: bytes,
        tolerances: list[float],
        seconds: float,
    ) -> Message:
        self._function, self._threads = from_json(workload), threads
        arrays, split = decode_arrays(payload), len(self._function.inputs)
        self._inputs = list(map(_aligned, arrays[:split]))
        self._outputs = list(map(_aligned, arrays[split:]))
        self._reference = Reference(self._inputs, arrays[split:], tolerances, seconds)
        self._indices = index_bounds(self._function)
        self._packed = lru_cache(8)(self._pack)
        self._index_ring = lru_cache(4)(lambda *key: Ring(self._packed(*key)))
        self._contenders: dict[str, Contender] = {}
        return {}

    def check(self, **fields: Any) -> Message:
        binary = decode_binary(**fields)
        kernel = LoadedKernel(binary.code, self._threads)
        inputs = [self._packed(n, binary.layouts.get(n)) for n in range(len(self._inputs))]
        self._reference.poison(self._outputs)
        seconds = kernel.time([[*inputs, *self._outputs]], 1)
        if mismatch := self._reference.mismatch(self._outputs):
            return {"mismatch": mismatch}
        weights = {}
        outside = binary.code.backend is not None
        for n, buffer in enumerate(() if outside else self._function.inputs):
            if buffer.constant and buffer in self._indices:
                weights[n] = self._index_ring(n, binary.layouts.get(n)), inputs[n].shape
            elif buffer.constant:
                if inputs[n].nbytes > self._ring.nbytes:
                    self._ring = ordinary_numbers(2 * inputs[n].nbytes)
                weights[n] = self._ring, inputs[n].shape
        self._contenders[binary.digest] = Contender(kernel, weights, seconds, outside)
        return {"seconds": seconds}

    def duel(self, digests: list[str]) -> Message:
        """Time the first in turns with the rest, for as long as it might be the fastest."""
        contenders, end = self._line_up(digests), time.monotonic() + _DUEL_SECONDS
        times: list[list[float]] = [[] for _ in contenders]
        for margin in _DUEL_MARGINS:
            for contender, own in zip(contenders, times, strict=True):
                own.append(self._sample(contender))
            if contenders[0].fastest > margin * min(map(min, times)) or time.monotonic() > end:
                break
        return {"times": times}

    def race(self, digests: list[str], rounds: int, seconds: float) -> Message:
        """Time all in turns. One that is far behind drops out."""
        contenders, end = self._line_up(digests), time.monotonic() + seconds
        times: list[list[float]] = [[] for _ in contenders]
        running = list(range(len(contenders)))
        for lap in range(1, rounds + 1):
            for n in running:
                times[n].append(self._sample(contenders[n]))
            running = running[1:] + running[:1]  # so that none always goes first
            if lap >= _LEAST_RACE_ROUNDS and time.monotonic() > end:
                break
            if lap > _LEAST_RACE_ROUNDS:
                best = min(median(times[n]) for n in running)
                running = [n for n in running if min(times[n]) <= _RACE_MARGIN * best]
        return {"times": times}

    def _line_up(self, digests: list[str]) -> list[Contender]:
        """Forget all other contenders, and warm the activations. `time` wakes the threads."""
        self._contenders = {digest: self._contenders[digest] for digest in digests}
        quickest = min(self._contenders.values(), key=lambda contender: contender.fastest)
        if quickest.fastest < _WARM_UP_BELOW:
            quickest.kernel.run(self._arguments(quickest))
        return [self._contenders[digest] for digest in digests]

    def _sample(self, contender: Contender) -> float:
        if contender.keeps_weights:  # They cannot be swapped for cold ones, so push them out.
            self._ring.sweep()
            for array in self._arguments(contender):
                array.sum()
            contender.fastest = contender.kernel.time([self._arguments(contender)], 1)
            return contender.fastest
        calls = ceil(_SAMPLE_SECONDS / max(contender.fastest, _SAMPLE_SECONDS / _MOST_CALLS))
        arg_sets = [self._arguments(contender) for _ in range(calls)]
        if calls > 1:  # Fetching the code would show in so short a time.
            contender.kernel.run(self._arguments(contender))
        seconds = contender.kernel.time(arg_sets, calls)
        contender.fastest = min(contender.fastest, seconds)
        return seconds

    def _arguments(self, contender: Contender) -> list[Array]:
        arguments = [*self._inputs, *self._outputs]
        for position, (ring, shape) in contender.weights.items():
            arguments[position] = ring.take(shape, self._function.inputs[position].dtype)
        return arguments

    def _pack(self, position: int, layout: Layout | None) -> Array:
        return _aligned(layout.pack(self._inputs[position])) if layout else self._inputs[position]


def _aligned(array: Array) -> Array:
    copy = aligned_empty(array.shape, array.dtype)
    copy[...] = array
    return copy


if __name__ == "__main__":
    bench = Bench()
    serve({"open": bench.open, "check": bench.check, "duel": bench.duel, "race": bench.race})
