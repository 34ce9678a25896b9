"""Small workloads, and a toy space with deterministic stand-ins for building and timing."""

import json
import time
from collections.abc import Callable
from contextlib import nullcontext
from dataclasses import dataclass, field

import numpy as np

from tunewell import te
from tunewell.compiler.records.record import Status
from tunewell.compiler.records.workload import Workload
from tunewell.compiler.schedule.generate import following
from tunewell.compiler.schedule.trace import Instruction, Trace
from tunewell.compiler.target.abi import KernelCode
from tunewell.compiler.target.host import host_target
from tunewell.compiler.te.lower import lower
from tunewell.tuner.builder import Broken, Built, Rejected
from tunewell.tuner.calibration import HardwareLimits
from tunewell.tuner.runner import Measurement
from tunewell.tuner.space import path_of
from tunewell.tuner.tune import TunerParts, tune_tasks
from tunewell.tuner.wire import Binary

TARGET = host_target(1)


@dataclass(frozen=True)
class Task:
    workload: Workload
    count: int = 1


def workload(inputs, *outputs):
    return Workload(lower(te.function(inputs, outputs)))


def matmul(rows=24, depth=48, columns=80, name="matmul"):
    a = te.placeholder((rows, depth), name="a")
    b = te.constant(np.ones((depth, columns), "float32"))
    k = te.reduce_axis(depth)
    return workload(
        [a], te.compute((rows, columns), lambda i, j: te.sum(a[i, k] * b[k, j], axis=k), name)
    )


def tune(tasks, store, parts, *, seconds=120, trials=None, seed=0, target=TARGET, progress=None):
    limits = {"seconds": seconds, "trials": trials, "seed": seed, "started": time.monotonic()}
    return tune_tasks(tasks, target, store, **limits, progress=progress, parts=parts)


def history(store, kernel, target=TARGET):
    return store.history([kernel], target).get(kernel.hash, [])


def trials_of(store, kernel, target=TARGET):
    return [record for record in history(store, kernel, target) if not record.final]


def toy_trace(choose, width):
    """`c` exists only after an odd `a`, and `b`'s choices depend on `a`."""
    steps = []

    def decide(name, choices):
        taken = choose(name, tuple(choices))
        steps.append(Instruction("sample", (name, tuple(choices), taken), 1))
        return taken

    a = decide("a", range(width))
    decide("b", range(a % 2, width + a % 2))
    if a % 2:
        decide("c", range(width))
    return Trace(tuple(steps))


def toy_size(width):
    return (width - width // 2) * width + width // 2 * width**2


def bowl(kernel, decisions):
    """Fastest at a=3, b=2, c=1, where it takes a nanosecond for each flop."""
    away = abs(decisions["a"] - 3) + abs(decisions["b"] - 2) + abs(decisions.get("c", 0) - 1)
    return kernel.flops * 1e-9 * (1 + 0.1 * away)


@dataclass
class Toy:
    """Builder and runner. The machine code is the decisions that `matter`, as JSON."""

    width: int = 12
    matter: str = "abc"
    refuse: Callable = lambda decisions: False
    breaks: Callable = lambda decisions: False
    seconds: Callable = bowl
    comparison_seconds: Callable | None = None
    busy: Callable = lambda: False
    peak: float = 1e10
    measured: list = field(default_factory=list)
    compared: list = field(default_factory=list)

    def parts(self, folder, **others):
        return TunerParts(
            workers=lambda *_: nullcontext((self, self)), lock=folder / "lock", **others
        )

    def limits(self, deadline):
        return HardwareLimits(self.peak, 1e15)

    def schedule(self, candidates, deadline):
        builds = self.build(candidates, deadline)
        return [b if isinstance(b, Rejected) else b.trace for b in builds]

    def build(self, candidates, deadline):
        return [self._build(candidate.recipe) for candidate in candidates]

    def keep(self, builds):
        self.kept = list(builds)

    def _build(self, recipe):
        trace = recipe if isinstance(recipe, Trace) else toy_trace(following(recipe), self.width)
        if self.refuse(trace.decisions):
            return Rejected(path_of(trace), "refused")
        if self.breaks(trace.decisions):
            return Broken(trace, "too much code")
        code = json.dumps({k: v * (k in self.matter) for k, v in trace.decisions.items()})
        return Built(trace, Binary(KernelCode("kernel", code.encode(), 0, 0), {}))

    def prepare(self, workloads, deadline):
        pass

    def measure(self, kernel, binary, baseline, deadline):
        self.measured.append((kernel.name, _decisions(binary)))
        busy = self.busy()
        own = (self.seconds(kernel, _decisions(binary)) * (1 + 2 * busy),)
        others = (self.seconds(kernel, _decisions(baseline)),) if baseline else ()
        return Measurement(Status.OK, own, baseline_secs=others, calm_secs=own * (not busy))

    def compare(self, field, seconds, deadline):
        self.compared.append([_decisions(binary) for _, binary in field])
        clock, busy = self.comparison_seconds or self.seconds, self.busy()
        times = (clock(kernel, _decisions(binary)) * (1 + 2 * busy) for kernel, binary in field)
        return [Measurement(Status.OK, (s,) * 9, calm_secs=(s,) * 9 * (not busy)) for s in times]


def _decisions(binary):
    return json.loads(binary.code.object_code)
