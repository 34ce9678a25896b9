"""Workloads and records like a team's, for the database's benchmark."""

import itertools
import random
from collections.abc import Iterator
from typing import Any

import numpy as np

from tunewell import te
from tunewell.compiler.records.record import TIMING_VERSION, Record, Status
from tunewell.compiler.records.workload import Workload
from tunewell.compiler.schedule.generate import generate
from tunewell.compiler.schedule.trace import Trace
from tunewell.compiler.target.target import Target
from tunewell.compiler.te.lower import lower

_AVX2 = ("avx", "avx2", "bmi", "bmi2", "f16c", "fma", "popcnt", "sse3", "sse4.1", "sse4.2", "ssse3")
TARGETS = [
    Target("x86_64", cpu, _AVX2, f"Example {cpu}", threads)
    for cpu in ("haswell", "znver2")
    for threads in (8, 1)
]


class Population:
    """Convolutions of distinct sizes, in pairs that share an anchor.

    Records draw from a pool of the rules' own traces with random decisions, since generating a
    million would take hours and a store never replays one.
    """

    def __init__(self, workloads: int) -> None:
        self._rng = random.Random(0)
        self._numbers = itertools.count()
        self.workloads = [self.new_workload() for _ in range(workloads)]
        kinds = self.workloads[0], _softmax(after_dense=False), _softmax(after_dense=True)
        traces = (self._trace(kind) for kind in kinds for _ in range(30))
        self._pool = [trace for trace in traces if 25 <= len(trace.instructions) <= 60]

    def new_workload(self) -> Workload:
        size, fused = divmod(next(self._numbers), 2)
        return _convolution(size, relu=fused == 0)

    def record(self, workload: Workload, turn: int, *, may_fail: bool = True) -> Record:
        """The targets take turns."""
        chance = self._rng.random
        failed = may_fail and chance() < 0.05
        seconds = round(1e-4 + chance() * 1e-3, 9)
        return Record(
            workload=workload.hash,
            target=TARGETS[turn % len(TARGETS)],
            trace=self._rng.choice(self._pool),
            run_secs=() if failed else (seconds, seconds * 1.01, seconds * 0.98),
            status=Status.TIMEOUT if failed else Status.OK,
            arg_types=workload.arg_types,
            dims=(),
            compiler_version="0.1.0",
            timing_version=TIMING_VERSION,
            author="someone@build-7",
            created=1.7e9 + chance() * 1e7,
            final=not failed and chance() < 0.05,
        )

    def records(self, count: int) -> Iterator[Record]:
        """In batches of four for a workload, as tunes commit them."""
        for turn in range(count):
            workload = self.workloads[turn // 4 % len(self.workloads)]
            yield self.record(workload, turn % 4, may_fail=turn >= 4 * len(self.workloads))

    def _trace(self, workload: Workload) -> Trace:
        def choose(name: str, choices: tuple[int, ...]) -> int:
            return self._rng.choice(choices)

        return generate(workload.function, TARGETS[0], choose).trace


def _convolution(number: int, relu: bool) -> Workload:
    height, width, depth, filters = 14 + number % 80, 14 + number // 80, 8, 32
    x = te.placeholder((1, height, width, depth), name="x")
    weight = te.constant(np.ones((3, 3, depth, filters), np.float32), "weight")
    bias = te.constant(np.ones(filters, np.float32), "bias")
    r, s, c = te.reduce_axis(3, "r"), te.reduce_axis(3, "s"), te.reduce_axis(depth, "c")

    def pad(n: te.Value, i: te.Value, j: te.Value, k: te.Value) -> te.Value:
        inside = (i >= 1) & (i <= height) & (j >= 1) & (j <= width)
        return te.select(inside, x[n, i - 1, j - 1, k], 0.0)

    def convolve(n: te.Value, i: te.Value, j: te.Value, f: te.Value) -> Any:
        return te.sum(padded[n, i + r, j + s, c] * weight[r, s, c, f], axis=[r, s, c])

    def finish(n: te.Value, i: te.Value, j: te.Value, f: te.Value) -> te.Value:
        biased = y[n, i, j, f] + bias[f]
        return te.maximum(biased, 0) if relu else biased

    padded = te.compute((1, height + 2, width + 2, depth), pad, "padded")
    y = te.compute((1, height, width, filters), convolve, "conv")
    return Workload(lower(te.function([x], [te.compute(y.shape, finish, "out")])))


def _softmax(*, after_dense: bool) -> Workload:
    x = te.placeholder((128, 384), name="x")
    weight = te.constant(np.ones((384, 384), np.float32), "weight")
    k, m, n = (te.reduce_axis(384, name) for name in "kmn")
    dense = te.compute(x.shape, lambda i, j: te.sum(x[i, k] * weight[k, j], axis=k), "dense")
    scores = dense if after_dense else x
    top = te.compute((128,), lambda i: te.max(scores[i, m], axis=m), "top")
    exp = te.compute(x.shape, lambda i, j: te.exp(scores[i, j] - top[i]), "exp")
    total = te.compute((128,), lambda i: te.sum(exp[i, n], axis=n), "total")
    out = te.compute(x.shape, lambda i, j: exp[i, j] / total[i], "out")
    return Workload(lower(te.function([x], [out])))
