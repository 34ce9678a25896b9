"""How well the cost model ranks the schedules of workloads that it never saw."""

import time
from collections import defaultdict
from collections.abc import Sequence
from itertools import combinations
from pathlib import Path
from statistics import mean

from tunewell.compiler.ranking import spread
from tunewell.compiler.records import Status, Workload
from tunewell.compiler.target import Target
from tunewell.database import open_store
from tunewell.tuner.builder import Candidate, Sketch
from tunewell.tuner.cost_model import BoostedRanker, departure
from tunewell.tuner.tune import child_processes

Examples = dict[Workload, list[tuple[Sketch, float]]]

_FOLDS = 4
_LEAST, _MOST = 24, 80  # records of a workload
_CLEAR = 1.05  # Only pairs whose times differ by this much have a right order.


def examples(workloads: Sequence[Workload], dbs: Sequence[Path], target: Target) -> Examples:
    times = defaultdict(dict)
    for db in dbs:
        with open_store(db) as store:
            for key, records in store.history(workloads, target).items():
                times[key] |= {r.trace: r.seconds for r in records if r.status == Status.OK}
    found = {}
    with child_processes(target, 60) as (builder, _):
        for workload in (w for w in workloads if len(times[w.hash]) >= _LEAST):
            chosen = spread(list(times[workload.hash].items()), _MOST)
            candidates = [Candidate(workload, trace) for trace, _ in chosen]
            sketches = builder.sketch(candidates, time.monotonic() + 60)
            found[workload] = [
                (s, seconds) for s, (_, seconds) in zip(sketches, chosen, strict=True)
            ]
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
