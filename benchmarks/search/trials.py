"""What a number of trials buys with each search, on the kernels that have the most to gain.

python -m benchmarks.search.trials [--model NAME] [--trials N] [--seeds N]
"""

import argparse
import time
from collections import defaultdict
from collections.abc import Sequence
from contextlib import nullcontext
from dataclasses import replace
from statistics import mean, median

from benchmarks import models
from benchmarks.search.runs import LEARNED, RANDOM
from benchmarks.tables import markdown
from tunewell.compiler.host import host_target
from tunewell.compiler.pipeline import extract_tasks, prepare
from tunewell.compiler.records import Workload
from tunewell.compiler.schedule.trace import Trace
from tunewell.database import MemoryStore
from tunewell.tuner.builder import Builder, Candidate, Sketch
from tunewell.tuner.cost_model import BoostedRanker
from tunewell.tuner.progress import TuneResult
from tunewell.tuner.runner import Runner
from tunewell.tuner.tune import Parts, Task, child_processes, tune_tasks
from tunewell.tuner.verdict import ratio

_KERNELS = 6
_RACES = 40
_HOUR = 3600.0
_TARGET = host_target(1)


class _Untaught(BoostedRanker):
    def learn(self, group: object, sketch: Sketch, seconds: float) -> None:
        pass


# Each with its multiple of the trials.
_SEARCHES = {
    "Learned": (LEARNED, 1),
    "Random": (RANDOM, 1),
    "Random, twice the trials": (RANDOM, 2),
    "Learned, without the cost model": (replace(LEARNED, model=_Untaught), 1),
}


def main() -> None:
    parser = argparse.ArgumentParser(prog="python -m benchmarks.search.trials", description=__doc__)
    parser.add_argument("--model", choices=models.MODELS, default="mobilenet-v2")
    parser.add_argument("--trials", type=int, default=144, help="in all; default: 144")
    parser.add_argument("--seeds", type=int, default=6, help="default: 6")
    options = parser.parse_args()
    plan = prepare(models.fetch(options.model), models.dims(options.model))
    speeds = defaultdict(list)
    with child_processes(_TARGET, _HOUR) as workers:

        def shared(parts: Parts) -> Parts:
            return replace(parts, workers=lambda *_: nullcontext(workers))

        tasks = _most_to_gain([task for task in extract_tasks(plan) if task.count], shared(LEARNED))
        for seed in range(options.seeds):
            winners = [
                _tune(tasks, shared(parts), multiple * options.trials, seed)[1]
                for parts, multiple in _SEARCHES.values()
            ]
            for name, speed in zip(_SEARCHES, _speeds(tasks, winners, *workers), strict=True):
                speeds[name].append(speed)
    rows = [
        {
            "Search": name,
            "Trials": str(_SEARCHES[name][1] * options.trials),
            "Speed over the defaults, by seed": ", ".join(f"{speed:.3f}x" for speed in each),
            "Mean": f"{mean(each):.3f}x",
        }
        for name, each in speeds.items()
    ]
    print(f"{_TARGET.cpu_model}\n{markdown(rows)}")


def _tune(
    tasks: Sequence[Task], parts: Parts, trials: int, seed: int
) -> tuple[TuneResult, dict[Workload, Trace]]:
    store, workloads = MemoryStore(), [task.workload for task in tasks]
    limits = {"seconds": _HOUR, "trials": trials, "seed": seed, "started": time.monotonic()}
    result = tune_tasks(tasks, _TARGET, store, **limits, parts=parts)
    best = store.best(workloads, _TARGET)
    return result, {workload: best[workload.hash][0].trace for workload in workloads}


def _most_to_gain(tasks: Sequence[Task], parts: Parts) -> list[Task]:
    """By the time that their defaults take above their limits."""
    kernels = _tune(tasks, parts, len(tasks), 0)[0].kernels
    room = {k.workload: k.count * (k.seconds - (k.limit_seconds or 0)) for k in kernels}
    return sorted(tasks, key=lambda task: -room[task.workload.hash])[:_KERNELS]


def _speeds(
    tasks: Sequence[Task],
    winners: Sequence[dict[Workload, Trace]],
    builder: Builder,
    runner: Runner,
) -> list[float]:
    """Each search's winners and the defaults, all timed again in turns."""
    deadline, field, counts = time.monotonic() + _HOUR, [], []
    for task in tasks:
        recipes = [{}, *(each[task.workload] for each in winners)]
        builds = builder.build([Candidate(task.workload, recipe) for recipe in recipes], deadline)
        field += [(task.workload, build.binary) for build in builds]
        counts += [task.count] * len(builds)
    # The shortest races end before anyone drops out, so all meet in every round.
    races = [runner.race(field, 0, deadline) for _ in range(_RACES)]
    times = [[s for results in races for s in results[n].run_secs] for n in range(len(field))]
    width = len(winners) + 1
    totals = [0.0] * width
    for n, own in enumerate(times):
        default = times[n - n % width]
        totals[n % width] += counts[n] * median(default) * ratio(own, default)
    return [totals[0] / seconds for seconds in totals[1:]]


if __name__ == "__main__":
    main()
