"""What a number of trials buys with each search, on the kernels that have the most to gain.

python -m benchmarks.search.trials [--model NAME] [--trials N...] [--seeds N]
"""

import argparse
import time
from collections import defaultdict
from collections.abc import Mapping, Sequence
from contextlib import nullcontext
from dataclasses import replace
from math import sqrt
from statistics import mean, median, stdev

from benchmarks import models
from benchmarks.search.runs import LEARNED, RANDOM
from benchmarks.tables import markdown
from tunewell.compiler.pipeline import extract_tasks, prepare
from tunewell.compiler.records.workload import Workload
from tunewell.compiler.schedule.trace import Trace
from tunewell.compiler.target.host import host_target
from tunewell.database import MemoryStore
from tunewell.tuner.builder import Builder, Candidate, Sketch
from tunewell.tuner.cost_model import BoostedRanker
from tunewell.tuner.ledger import Ledger
from tunewell.tuner.progress import Progress, TuneResult
from tunewell.tuner.runner import Runner
from tunewell.tuner.transfer import Transfer
from tunewell.tuner.tune import Parts, Task, child_processes, tune_tasks
from tunewell.tuner.verdict import ratio

Leaders = Mapping[Workload, Trace]

_KERNELS = 6
_RACES = 12
_HOUR = 3600.0
_TARGET = host_target(1)


class _Untaught(BoostedRanker):
    def learn(self, group: object, sketch: Sketch, seconds: float) -> None:
        pass


_SEARCHES = {
    "Learned": LEARNED,
    "Without the cost model": replace(LEARNED, model=_Untaught),
    "Random": RANDOM,
}


def main() -> None:
    parser = argparse.ArgumentParser(prog="python -m benchmarks.search.trials", description=__doc__)
    parser.add_argument("--model", choices=models.MODELS, default="mobilenet-v2")
    parser.add_argument("--trials", type=int, nargs="+", default=[72, 144, 288, 576])
    parser.add_argument("--seeds", type=int, default=4, help="at least 2; default: 4")
    options = parser.parse_args()
    plan = prepare(models.fetch(options.model), models.dims(options.model))
    speeds = defaultdict(list)
    with child_processes(_TARGET, _HOUR) as workers:

        def shared(parts: Parts) -> Parts:
            return replace(parts, workers=lambda *_: nullcontext(workers))

        tasks = _most_to_gain([task for task in extract_tasks(plan) if task.count], shared(LEARNED))
        for seed in range(options.seeds):
            found = {
                (name, trials): leaders
                for name, parts in _SEARCHES.items()
                for trials, leaders in _tune(tasks, shared(parts), options.trials, seed)[1].items()
            }
            measured = _speeds(tasks, list(found.values()), *workers)
            for key, speed in zip(found, measured, strict=True):
                speeds[key].append(speed)

    def summary(values: Sequence[float]) -> str:
        return f"{mean(values):.3f}x ± {stdev(values) / sqrt(len(values)):.3f}"

    rows = [
        {"Search": name, **{f"{n} trials": summary(speeds[name, n]) for n in options.trials}}
        for name in _SEARCHES
    ]
    print(f"{_TARGET.cpu_model}\n{markdown(rows)}")


def _tune(
    tasks: Sequence[Task], parts: Parts, marks: Sequence[int], seed: int
) -> tuple[TuneResult, dict[int, Leaders]]:
    """Also gives each kernel's leader at the end of the last batch within each mark of trials."""
    ledgers, leaders = list[Ledger](), dict[int, Leaders]()

    def watching(opened: Sequence[Ledger], *rest: object) -> Transfer:
        ledgers.extend(opened)
        return parts.transfer(opened, *rest)

    def note(progress: Progress) -> None:
        for mark in marks:
            if progress.stage == "search" and progress.trials <= mark:
                leaders[mark] = {k.workload: k.best[0].trace for k in ledgers if k.best}

    limits = {"seconds": _HOUR, "trials": max(marks), "seed": seed, "started": time.monotonic()}
    watched = replace(parts, transfer=watching)
    result = tune_tasks(tasks, _TARGET, MemoryStore(), **limits, progress=note, parts=watched)
    return result, leaders


def _most_to_gain(tasks: Sequence[Task], parts: Parts) -> list[Task]:
    """By the time that their defaults take above their limits."""
    kernels = _tune(tasks, parts, [len(tasks)], 0)[0].kernels
    room = {k.workload: k.count * (k.seconds - (k.limit_seconds or 0)) for k in kernels}
    return sorted(tasks, key=lambda task: -room[task.workload.hash])[:_KERNELS]


def _speeds(
    tasks: Sequence[Task], found: Sequence[Leaders], builder: Builder, runner: Runner
) -> list[float]:
    """Over the defaults, with which all are timed again in turns."""
    deadline, before, after = time.monotonic() + _HOUR, 0.0, [0.0] * len(found)
    for task in tasks:
        own = [leaders[task.workload] for leaders in found]
        traces = list(dict.fromkeys(own))
        candidates = [Candidate(task.workload, recipe) for recipe in ({}, *traces)]
        plain, *builds = ((task.workload, b.binary) for b in builder.build(candidates, deadline))
        shares, defaults = {}, []
        for trace, entrant in zip(traces, builds, strict=True):
            # The shortest races end before anyone drops out, so both meet in every round.
            races = [runner.race([plain, entrant], 0, deadline) for _ in range(_RACES)]
            default, times = ([s for race in races for s in race[n].run_secs] for n in (0, 1))
            shares[trace] = ratio(times, default)
            defaults += default
        before += (seconds := task.count * median(defaults))
        after = [total + seconds * shares[trace] for total, trace in zip(after, own, strict=True)]
    return [before / seconds for seconds in after]


if __name__ == "__main__":
    main()
