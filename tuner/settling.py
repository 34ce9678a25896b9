"""Settling choices by the kernels' times within whole runs.

A kernel that was the faster one alone may not be in its model, where others have used the caches.
"""

from collections import defaultdict
from collections.abc import Iterator, Mapping, Sequence
from dataclasses import replace
from typing import Any, NamedTuple, TypeAlias

import numpy as np

from tunewell.compiler.lockfile.file import Lock
from tunewell.compiler.partition.plan import Plan
from tunewell.compiler.records.lookup import best_records
from tunewell.compiler.records.record import Evidence, Record, new_record
from tunewell.compiler.records.store import Store
from tunewell.compiler.records.workload import Workload
from tunewell.compiler.schedule.trace import Trace
from tunewell.compiler.target.target import Target
from tunewell.database.store import Database
from tunewell.tuner.comparison import beats, ratio

# The kernels with which a program computes some part of its model, in order.
_Kernels: TypeAlias = tuple[tuple[Workload, Trace], ...]


class Times(NamedTuple):
    """For each round of a program: that of the whole run, and each kernel's."""

    lock: Lock
    whole: list[float]
    kernels: list[list[float]]


class Snapshot:
    """A store whose best records for some workloads stay those that it had at first."""

    def __init__(self, store: Store, workloads: Sequence[Workload], target: Target) -> None:
        self._store, self._records = store, best_records(workloads, target, store)

    def __bool__(self) -> bool:
        return bool(self._records)

    def __getattr__(self, name: str) -> Any:
        return getattr(self._store, name)

    def best(self, workloads: Sequence[Workload], *_: Any, **__: Any) -> dict[str, list[Record]]:
        return {w.hash: [self._records[w.key]] for w in workloads if w.key in self._records}


def settle(
    plan: Plan,
    store: Database,
    points: Sequence[Mapping[str, int]],
    races: Sequence[tuple[Times, Times]],
) -> bool:
    """Store final records for the rival's kernels that won, and tell whether any did. Each point
    has a race of the tuned program and its rival. If the rival won as a whole, any lead counts."""
    target, winners = races[0][0].lock.target, dict[Workload, Record]()
    best = best_records([w for w in plan.workloads if w.tunable], target, store)
    for point, (ours, theirs) in zip(points, races, strict=True):
        has_lost = beats(theirs.whole, ours.whole)
        for (losers, kernels), places in _differences(plan, point, ours.lock, theirs.lock).items():
            lost, won = (
                np.array(times.kernels)[:, list(steps)].mean(axis=1)  # by round and kernel
                for times, steps in zip((ours, theirs), zip(*places, strict=True), strict=True)
            )
            sums = won.sum(axis=1).tolist(), lost.sum(axis=1).tolist()
            least = [workload.least_seconds(target.threads) for workload, _ in kernels]
            is_known = all(workload.key in best for workload, _ in losers) and (won >= least).all()
            if not (is_known and (beats(*sums) or (has_lost and ratio(*sums) < 1))):
                continue
            # They compete with the other records as if they had been timed alone, as those were.
            alone = sum(best[workload.key].cost for workload, _ in losers)
            slowdown = max(float(np.median(sums[0])) / ratio(*sums) / alone, 1)
            for (workload, trace), seconds in zip(kernels, won.T, strict=True):
                record = new_record(workload, target, trace, seconds, final=True)
                met = (best[workload.key].subject,) if workload.key in best else ()
                # It took the place of the same kernel's trace, whose own gain is known.
                before = best[workload.key].gain if [workload] == [w for w, _ in losers] else None
                speedup = before / ratio(*sums) if before and len(kernels) == 1 else None
                evidence = Evidence(record.subject, met, speedup, slowdown)
                winners.setdefault(workload, replace(record, evidence=evidence))
    if winners:
        store.commit(list({w.hash: w for w in winners}.values()), list(winners.values()))
    return bool(winners)


def _differences(
    plan: Plan, point: Mapping[str, int], ours: Lock, theirs: Lock
) -> dict[tuple[_Kernels, _Kernels], list[tuple[list[int], list[int]]]]:
    """Each pair of ways to compute one part, with both programs' steps wherever it recurs."""
    by_key = {workload.key: workload for workload in plan.workloads}
    variants = {
        (candidate.groups, workload.hash): by_key[workload.key]
        for component in plan.components
        for candidate in component.candidates
        for workload in candidate.variants
        if workload.tunable and candidate.lowered
        if workload.sizes == plan.points.sizes_at(candidate.lowered.dims, point)
    }

    def kernels(lock: Lock, steps: Sequence[int]) -> _Kernels:
        own = [variants.get((lock.kernels[n].groups, lock.kernels[n].workload)) for n in steps]
        known = tuple((w, lock.traces[w.key]) for w in own if w and w.key in lock.traces)
        return known if len(known) == len(steps) else ()

    found = defaultdict(list)
    for steps in _parts(ours, theirs):
        one, other = map(kernels, (ours, theirs), steps)
        if one and other and one != other:
            found[one, other].append(steps)
    return found


def _parts(ours: Lock, theirs: Lock) -> Iterator[tuple[list[int], list[int]]]:
    """The smallest sets of fusion groups that both cover with whole kernels, as their steps."""
    locks = ours, theirs
    owners = [{g: n for n, k in enumerate(lock.kernels) for g in k.groups} for lock in locks]
    left = set(owners[0])
    while left:
        groups: set[int] = set()
        wider = {left.pop()}
        while wider != groups:
            groups = wider
            one, other = (sorted({owner[g] for g in groups}) for owner in owners)
            covering = [ours.kernels[n] for n in one] + [theirs.kernels[n] for n in other]
            wider = {group for kernel in covering for group in kernel.groups}
        left -= groups
        yield one, other
