"""How well the cost model ranks the schedules of workloads that it never saw."""

import time
from collections import defaultdict
from collections.abc import Sequence
from itertools import combinations
from pathlib import Path
from statistics import mean, median

from tunewell.compiler.records.ranking import spread
from tunewell.compiler.records.record import Status
from tunewell.compiler.records.workload import Workload
from tunewell.compiler.target.target import Target
from tunewell.database import open_store
from tunewell.tuner.builder import Candidate, Sketch
from tunewell.tuner.cost_model import BoostedRanker, departure
from tunewell.tuner.space import path_of
from tunewell.tuner.tune import child_processes
from tunewell.tuner.verdict import ratio

Examples = dict[Workload, list[tuple[Sketch, float]]]

_FOLDS = 4
_WORKLOADS, _SCHEDULES = 10, 32  # of each model, and of each workload
_RACES = 5  # of three rounds each
_CLEAR = 1.05  # Only pairs whose times differ by this much have a right order.


def examples(workloads: Sequence[Workload], dbs: Sequence[Path], target: Target) -> Examples:
    """Schedules that the tunes tried. Stored times drift with the machine, so each is timed again
    in turns with its workload's default."""
    traces = defaultdict(dict)
    for db in dbs:
        with open_store(db) as store:
            for key, records in store.history(workloads, target).items():
                traces[key] |= dict.fromkeys(r.trace for r in records if r.status == Status.OK)
    found, deadline = {}, time.monotonic() + 3600
    busiest = sorted(workloads, key=lambda workload: -len(traces[workload.hash]))[:_WORKLOADS]
    with child_processes(target, 60) as (builder, runner):
        for workload in busiest:
            recipes = [{}, *spread(list(traces[workload.hash]), _SCHEDULES)]
            default, *builds = builder.build([Candidate(workload, r) for r in recipes], deadline)
            found[workload] = []
            for build in builds:
                field = [(workload, build.binary), (workload, default.binary)]
                races = (runner.race(field, 0, deadline) for _ in range(_RACES))
                slowdown = median(ratio(own.run_secs, other.run_secs) for own, other in races)
                found[workload].append((Sketch(path_of(build.trace), build.features), slowdown))
    return found


def held_out(found: Examples) -> dict[str, dict[str, float]]:
    """Workloads that share an anchor are held out together."""
    anchors = sorted({workload.anchor for workload in found})
    scores = defaultdict(list)
    for fold in range(_FOLDS):
        model, unseen = BoostedRanker(), set(anchors[fold::_FOLDS])
        for workload in (w for w in found if w.anchor not in unseen):
            for sketch, seconds in found[workload]:
                model.learn(workload.hash, sketch, seconds)
        model.update()
        for workload in (w for w in found if w.anchor in unseen):
            sketches, times = zip(*found[workload], strict=True)
            scores["Cost model"].append(_score(model.predict(sketches), times))
            scores["Hardware model"].append(_score(list(map(departure, sketches)), times))
    return {
        name: {"workloads": len(each), **{k: mean(score[k] for score in each) for k in each[0]}}
        for name, each in scores.items()
    }


def _score(costs: Sequence[float], times: Sequence[float]) -> dict[str, float]:
    by_time = sorted(zip(times, costs, strict=True))
    pairs = [(a, b) for (t, a), (u, b) in combinations(by_time, 2) if u > _CLEAR * t]
    picks = sorted(zip(costs, times, strict=True), key=lambda pair: pair[0])[:4]
    return {
        "pairs": mean([(a < b) + (a == b) / 2 for a, b in pairs] or [0.5]),
        "top_4": min(times) / min(seconds for _, seconds in picks),
    }
