"""Predict the speed-up on many cores, from the time of each parallel task on one."""

import heapq
from collections.abc import Iterator, Mapping, Sequence
from dataclasses import dataclass
from itertools import pairwise

import numpy as np

import tunewell
from benchmarks import models
from benchmarks.results import Options, Row, significant
from benchmarks.timing import check, relative_error
from tunewell.compiler.dtypes import Array
from tunewell.compiler.runtime.context import CLOCK, field
from tunewell.compiler.runtime.jit import Image
from tunewell.compiler.runtime.stealing import GRAINS_PER_THREAD
from tunewell.compiler.target.host import host_target
from tunewell.compiler.target.llvm import compile_module

NETWORKS = "resnet-50", "bert-base", "vit-b16", "minilm", "mobilenet-v2"
THREADS = 16, 64
LOOP_SECONDS = 3e-6  # What starting and ending a parallel loop is taken to cost.
_RUNS, _LOG_WORDS = 9, 1 << 22
_MOST_TASKS = 4096  # A longer loop's are timed several at a time, as the pool runs them.

# It stands in for the pool. The log's first word counts the others. Each loop adds its kernel's
# number, its count, and the clock before its first task and after each.
_RECORDER = f"""
define internal void @note(i64 %word) #0 {{
  %log = inttoptr i64 LOG to ptr
  %used = load i64, ptr %log
  %more = add i64 %used, 1
  store i64 %more, ptr %log
  %place = and i64 %more, {_LOG_WORDS - 1}
  %at = getelementptr i64, ptr %log, i64 %place
  store i64 %word, ptr %at
  ret void
}}

define void @recorder(ptr %context, ptr %task, ptr %closure, i64 %count) #0 {{
entry:
  %step.at = {field("step")}
  %step = load i64, ptr %step.at
  call void @note(i64 %step)
  %spare = lshr i64 %count, {_MOST_TASKS.bit_length() - 1}
  %stride = add i64 %spare, 1
  %raised = add i64 %count, %spare
  %tasks = udiv i64 %raised, %stride
  call void @note(i64 %tasks)
  br label %tick
tick:
  %begin = phi i64 [0, %entry], [%end, %run]
  %now = call i64 @nanoseconds()
  call void @note(i64 %now)
  %left = icmp slt i64 %begin, %count
  br i1 %left, label %run, label %done
run:
  %far = add i64 %begin, %stride
  %end = call i64 @llvm.smin.i64(i64 %far, i64 %count)
  call void %task(ptr %closure, i64 %begin, i64 %end, i64 0)
  br label %tick
done:
  ret void
}}
"""


@dataclass(frozen=True, slots=True)
class Tasks:
    """A run's seconds: for each kernel, those outside any loop, and each loop's tasks'."""

    serial: Array
    loops: Sequence[tuple[int, Array]]

    def by_kernel(self, threads: int) -> Array:
        seconds = self.serial.copy()
        for step, tasks in self.loops:
            seconds[step] += loop_seconds(tasks, threads)
        return seconds


def loop_seconds(tasks: Array, threads: int) -> float:
    """When the last thread ends, if they take their ranges' grains and steal as the pool does."""
    if (threads := min(threads, len(tasks))) < 2:
        return float(tasks.sum())
    grains = min(len(tasks), threads * GRAINS_PER_THREAD)
    sums = np.add.reduceat(tasks, -(-np.arange(grains) * len(tasks) // grains))
    ranges = [list(sums[a:b]) for a, b in pairwise(-(-np.arange(threads + 1) * grains // threads))]
    free, end = [(0.0, thread) for thread in range(threads)], 0.0
    while free:
        now, thread = heapq.heappop(free)
        end = max(end, now)
        if owners := [n for n, left in enumerate(ranges) if left]:
            owner = min(owners, key=lambda n: n ^ thread)
            bite = (len(ranges[owner]) + 3) // 4
            spent = sum(ranges[owner].pop(0 if owner == thread else -1) for _ in range(bite))
            heapq.heappush(free, (now + spent, thread))
    return end + LOOP_SECONDS


def time_tasks(programs: Sequence[tunewell.Program], inputs: Mapping[str, Array]) -> list[Tasks]:
    """The programs take turns. Each task gets its least time, since noise only adds."""
    log, image = np.zeros(_LOG_WORDS, "int64"), Image()
    code = compile_module(CLOCK + _RECORDER.replace("LOG", str(log.ctypes.data)), host_target(1))
    [recorder] = image.add(code, ["recorder"])
    expected, runs = list(programs[0].run(inputs).values()), [[] for _ in programs]
    for program in programs:
        check("a program", relative_error(list(program.run(inputs).values()), expected))
        [frame] = program._instance._idle
        frame.context.parallel = recorder
    for _ in range(_RUNS):
        for program, own in zip(programs, runs, strict=True):
            log[0], readings = 0, np.zeros(len(program.report["kernels"]) + 1, "int64")
            program._run(inputs, readings)
            own.append(_tasks(log[1 : log[0] + 1], readings[1:] * 1e-9))
    return list(map(_least, runs))


def _tasks(log: Array, kernels: Array) -> Tasks:
    loops = []
    while len(log):
        step, count = log[:2]
        loops.append((step, tasks := np.diff(log[2 : count + 3]) * 1e-9))
        kernels[step] -= tasks.sum()
        log = log[count + 3 :]
    return Tasks(kernels, loops)


def _least(runs: Sequence[Tasks]) -> Tasks:
    alike = zip(*(run.loops for run in runs), strict=True)
    loops = [(each[0][0], np.min([tasks for _, tasks in each], axis=0)) for each in alike]
    return Tasks(np.min([run.serial for run in runs], axis=0), loops)


def programs_for(name: str, counts: Sequence[int]) -> list[tunewell.Program]:
    common = {"db": ":memory:", "dims": models.dims(name)}
    return [tunewell.compile(models.fetch(name), **common, threads=n) for n in counts]


def measure(_: str, options: Options) -> Iterator[Row]:
    for name in NETWORKS:
        alone, *shared = time_tasks(programs_for(name, (1, *THREADS)), models.inputs(name))
        seconds = alone.by_kernel(1).sum()
        speedups = {
            str(threads): significant(seconds / tasks.by_kernel(threads).sum(), 3)
            for threads, tasks in zip(THREADS, shared, strict=True)
        }
        yield {
            "table": "scaling",
            "name": name,
            "ms": significant(seconds * 1e3),
            "speedup": speedups,
        }
