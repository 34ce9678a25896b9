"""A fixed kernel, which shows what the machine can do and whether it is busy."""

import time
from collections.abc import Callable
from dataclasses import dataclass
from math import inf

import numpy as np

from tunewell.compiler import te
from tunewell.compiler.codegen.kernel import build_kernel
from tunewell.compiler.records.workload import Workload
from tunewell.compiler.runtime.kernel import LoadedKernel
from tunewell.compiler.runtime.memory import aligned_empty
from tunewell.compiler.schedule.generate import generate
from tunewell.compiler.target.target import Target
from tunewell.compiler.te.lower import lower
from tunewell.compiler.tir.dots import float_flops

_ROWS, _DEPTH, _COLUMNS = 48, 96, 64  # for each thread: whole tiles that stay in the nearest caches
_CALLS = 12
_CALIBRATIONS = 100
_SLOWED = 1.3
_OFF_CORE = 0.1  # of a timing's wall time


@dataclass(frozen=True, slots=True)
class HardwareLimits:
    """What all of a target's threads reach together, at best."""

    flops_per_second: float
    bytes_per_second: float

    def seconds(self, workload: Workload) -> float:
        """No schedule beats its arithmetic, or the fetching of the weights that it sums over."""
        blocks = [block for block in workload.function.blocks if block.reduce_axes]
        weights = {buffer for block in blocks for buffer in block.reads if buffer.constant}
        fetching = sum(buffer.nbytes for buffer in weights) / self.bytes_per_second
        return max(
            sum(map(float_flops, workload.function.blocks)) / self.flops_per_second, fetching
        )


class Calibration:
    """A small matmul on all threads, which runs at the arithmetic peak."""

    def __init__(self, target: Target) -> None:
        a = te.placeholder((_ROWS * target.threads, _DEPTH))
        b = te.constant(np.ones((_DEPTH, _COLUMNS), "float32"))
        k = te.reduce_axis(_DEPTH)
        c = te.compute((a.shape[0], _COLUMNS), lambda i, j: te.sum(a[i, k] * b[k, j], axis=k))
        function = generate(lower(te.function([a], [c])), target).function
        self._kernel = LoadedKernel(build_kernel(function, target), target.threads)
        self._arrays = [
            aligned_empty(buffer.sized_shape, buffer.dtype) for buffer in function.params
        ]
        for array in self._arrays:
            array[...] = 1
        self._flops, self._fastest = function.flops, inf
        for _ in range(_CALIBRATIONS):
            self._was_calm = self._is_calm()

    @property
    def flops_per_second(self) -> float:
        return self._flops / self._fastest

    def watch(self, timing: Callable[[], float]) -> tuple[float, bool]:
        """The timing's result, and whether the machine was calm before, during and after it."""
        wall, own = time.perf_counter(), time.thread_time()
        seconds = timing()
        wall, own = time.perf_counter() - wall, time.thread_time() - own
        before, self._was_calm = self._was_calm, self._is_calm()
        return seconds, before and self._was_calm and wall - own <= _OFF_CORE * wall

    def _is_calm(self) -> bool:
        self._kernel.run(self._arrays)
        seconds = self._kernel.time([self._arrays], _CALLS)
        self._fastest = min(self._fastest, seconds)
        return seconds <= _SLOWED * self._fastest
