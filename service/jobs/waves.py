"""A wave of a tune job: claiming its workloads, and dealing them out as shards.

A workload that another job has claimed is not tuned again. The wave waits for that job's wave.
"""

import json
import math
from collections.abc import Mapping, Sequence
from dataclasses import asdict, dataclass
from typing import Any, Literal, TypeAlias, TypedDict

import sqlalchemy as sa

from tunewell.compiler.records.workload import dims_of
from tunewell.compiler.target.target import Target
from tunewell.database.codec import json_text
from tunewell.database.connection import take_lock
from tunewell.database.service_tables import claims, shards
from tunewell.database.sql import SqlStore
from tunewell.service.jobs.budget import deal, split_trials
from tunewell.service.jobs.placement import tuners
from tunewell.service.jobs.presence import live_workers
from tunewell.service.jobs.shards import announce_progress, claim_name, with_seconds
from tunewell.service.jobs.store import Change, changing, read_job
from tunewell.tuner.progress import KernelProgress

# "abandoned": a borrowed shard was cut short. "dry": there is nothing left to try.
Outcome: TypeAlias = Literal["done", "abandoned", "dry"]


@dataclass(frozen=True, slots=True)
class Kernel:
    """One of a model's workloads, at one set of sizes. `key` is its `Workload.key`.

    Only children read `workload`, which is its JSON form with the sizes beside the function.
    """

    key: str
    hash: str
    anchor: str
    name: str
    flops: int
    workload: dict[str, Any]

    @property
    def sizes(self) -> tuple[int, ...]:
        return tuple(self.workload["sizes"])

    @property
    def progress(self) -> KernelProgress:
        """Before anything is known."""
        return KernelProgress(self.name, self.hash, 0, self.flops, 0, None, None, sizes=self.sizes)


@dataclass(frozen=True, slots=True)
class WeightedKernel:
    """A kernel runs `count` times, in `seconds` if that is known. At `weight` 0 it is not tuned."""

    kernel: Kernel
    seconds: float | None
    count: int
    weight: float


class Wave(TypedDict):
    """The ids of its own shards, under their stored name, and of those `borrowed` from others."""

    rounds: list[str]
    borrowed: list[str]


def best_seconds(store: SqlStore, kernels: Sequence[Kernel], target: Target) -> dict[str, float]:
    """By key, of those that were themselves measured on this very target."""
    seconds = {}
    for sizes in {kernel.sizes for kernel in kernels}:
        group = [kernel for kernel in kernels if kernel.sizes == sizes]
        found = store.best(group, target, 1, dims_of(sizes))
        for kernel in group:
            for record in found.get(kernel.hash, ()):
                if (record.workload, record.target) == (kernel.hash, target):
                    seconds[kernel.key] = record.cost
    return seconds


def open_wave(
    store: SqlStore, job: str, number: int, weights: Mapping[str, WeightedKernel], reach: float
) -> Wave:
    """By its end, the job will have spent the fraction `reach` of its budget."""
    with changing(store, job) as change:
        connection, target = change.connection, read_job(change.row).target
        assert target
        wanted = {key: weighted for key, weighted in weights.items() if weighted.weight > 0}
        take_lock(connection, "claims")
        held = connection.execute(sa.select(claims).where(claims.c.target == target.id))
        others = {c.workload: (c.job, c.wave) for c in held if c.job != job}
        lent = {
            key: lender
            for key, weighted in wanted.items()
            if (lender := others.get(claim_name(weighted.kernel.workload)))
        }
        own = _shard_ids(connection, job, number)
        if not own:  # Otherwise this step is being repeated.
            _note_weights(change, weights)
            free = {key: weighted for key, weighted in wanted.items() if key not in lent}
            own = _add_shards(change, target, number, free, reach)
            counts = {"rounds": len(own), "kernels": len(wanted), "shared": len(lent)}
            change.announce("wave", {"wave": number, **counts})
        lenders = sorted(set(lent.values()))
        borrowed = [id for lender in lenders for id in _shard_ids(connection, *lender)]
        return {"rounds": own, "borrowed": borrowed}


def are_over(store: SqlStore, ids: Sequence[str]) -> bool:
    """Whether each of these shards is done, or its job has ended."""
    pending = shards.c.id.in_(ids), ~shards.c.done, shards.c.tasks.is_not(None)
    with store.connector.transaction() as connection:
        return connection.scalar(sa.select(shards.c.id).where(*pending).limit(1)) is None


def outcome(store: SqlStore, wave: Wave) -> Outcome:
    """Once all its shards are over."""
    if wave["borrowed"]:
        return "done" if all(row.done for row in _shards(store, wave["borrowed"])) else "abandoned"
    own = _shards(store, wave["rounds"])
    gave_up = [row.trials == 0 and row.seconds < row.max_seconds / 2 for row in own]
    return "dry" if own and all(gave_up) else "done"


def finish_tuning(store: SqlStore, job: str, weights: Mapping[str, WeightedKernel]) -> None:
    with changing(store, job) as change:
        _note_weights(change, weights)
        untimed = (s.kernel for s in weights.values() if s.count and s.seconds is None)
        if left := [kernel.progress.label for kernel in untimed]:
            message = f"these kernels are left without a record: {', '.join(left)}"
            change.announce("warning", {"message": f"{message}; tune again, or for longer"})


def _add_shards(
    change: Change, target: Target, number: int, weights: Mapping[str, WeightedKernel], reach: float
) -> list[str]:
    job = read_job(change.row)
    seconds = reach * job.request.seconds - job.elapsed
    if seconds <= 0:
        return []
    timed = all(weighted.seconds for weighted in weights.values())
    efforts = {
        key: weighted.weight * ((timed and weighted.seconds) or weighted.kernel.flops)
        for key, weighted in weights.items()
    }
    hands = deal(efforts, max(len(tuners(target, live_workers(change.connection))), 1))
    caps: Sequence[int | None] = [None] * len(hands)
    if (cap := job.request.trials) is not None:
        trials = max(math.ceil(reach * cap) - job.trials, len(weights))
        caps = split_trials(min(trials, cap - job.trials), [len(hand) for hand in hands])

    wave = {"job": job.id, "wave": number}
    dealt = [(hand, cap) for hand, cap in zip(hands, caps, strict=True) if cap != 0]
    if claimed := sorted(
        claim_name(weights[key].kernel.workload) for hand, _ in dealt for key in hand
    ):
        rows = [{**wave, "target": target.id, "workload": name} for name in claimed]
        change.connection.execute(claims.insert(), rows)
    for position, (hand, cap) in enumerate(dealt):
        tasks = [[weights[key].kernel.workload, weights[key].weight] for key in hand]
        row = {"id": f"{job.id}-{number}-{position}", "tasks": json_text(tasks)}
        budget = {"elapsed_before": job.elapsed, "max_seconds": seconds, "max_trials": cap}
        change.connection.execute(shards.insert(), {**wave, **row, **budget})
    return _shard_ids(change.connection, job.id, number)


def _note_weights(change: Change, weights: Mapping[str, WeightedKernel]) -> None:
    known = json.loads(change.row["kernels"])
    kernels = {}
    for key, weighted in weights.items():
        before = known.get(key) or asdict(weighted.kernel.progress)
        kernels[key] = with_seconds(before, weighted.seconds) | {"count": weighted.count}
    announce_progress(change, "search", kernels)


def _shard_ids(connection: sa.Connection, job: str, wave: int) -> list[str]:
    query = sa.select(shards.c.id).where(shards.c.job == job, shards.c.wave == wave)
    return sorted(connection.scalars(query))


def _shards(store: SqlStore, ids: Sequence[str]) -> list[Any]:
    query = sa.select(*shards.c["done", "trials", "seconds", "max_seconds"])
    with store.connector.transaction() as connection:
        return list(connection.execute(query.where(shards.c.id.in_(ids))))
