"""A shard's account: what it may spend, and what it has spent over all its attempts."""

import json
from dataclasses import dataclass
from typing import Any

import sqlalchemy as sa

from tunewell.compiler.tir.hashing import digest
from tunewell.database.codec import json_text
from tunewell.database.service_tables import claims, jobs, shards
from tunewell.database.sql import SqlStore
from tunewell.service.jobs.figures import while_tuning
from tunewell.service.jobs.store import Change, changing, read_job
from tunewell.service.jobs.types import Job
from tunewell.tuner.progress import KernelProgress, Phase, Progress


class Superseded(Exception):
    """A later attempt has the shard."""


@dataclass(frozen=True, slots=True)
class Attempt:
    """One worker's turn at a shard. `row` and the job's `kernels` are as they were at its start."""

    job: Job
    row: sa.RowMapping
    kernels: dict[str, dict[str, Any]]

    @property
    def tasks(self) -> list[tuple[dict[str, Any], int]]:
        """Each workload's JSON form and sizes, with its weight."""
        return [(workload, weight) for workload, weight in json.loads(self.row["tasks"])]

    @property
    def seconds_left(self) -> float:
        return 0.0 if self.row["done"] else float(self.row["max_seconds"] - self.row["seconds"])

    @property
    def trials_left(self) -> int | None:
        cap = self.row["max_trials"]
        return None if cap is None else cap - self.row["trials"]


def claim_name(workload: dict[str, Any]) -> str:
    """Jobs may tune one workload at different sizes at once. A digest fits the column."""
    hash, sizes = str(workload["hash"]), workload["sizes"]
    return digest([hash, sizes]) if sizes else hash


def begin_attempt(store: SqlStore, job: str, shard: str) -> Attempt:
    """From now on an earlier attempt, whose worker only seemed dead, cannot report."""
    with changing(store, job) as change:
        take = shards.update().where(shards.c.id == shard).values(attempt=shards.c.attempt + 1)
        row = change.connection.execute(take.returning(shards)).mappings().one()
        return Attempt(read_job(change.row), row, json.loads(change.row["kernels"]))


def report(store: SqlStore, attempt: Attempt, progress: Progress) -> None:
    """Add an attempt's progress to its shard and its job. Repeating it changes nothing."""
    start = attempt.row
    with changing(store, attempt.job.id) as change:
        query = sa.select(*shards.c["trials", "failed"]).where(shards.c.id == start["id"])
        trials, failed = change.connection.execute(query).one()
        spent = {
            "seconds": start["seconds"] + progress.elapsed,
            "trials": start["trials"] + progress.trials,
            "failed": start["failed"] + progress.failed,
        }
        _update(change, attempt, **spent)
        change.update(
            elapsed=max(change.row["elapsed"], start["elapsed_before"] + spent["seconds"]),
            trials=change.row["trials"] + spent["trials"] - trials,
            failed=change.row["failed"] + spent["failed"] - failed,
        )
        kernels = json.loads(change.row["kernels"])
        for kernel in progress.kernels:
            before = attempt.kernels[kernel.key]
            kernels[kernel.key] = with_seconds(kernels[kernel.key], kernel.seconds) | {
                "trials": before["trials"] + kernel.trials,
                "limit_seconds": kernel.limit_seconds or before["limit_seconds"],
                **({"default_seconds": kernel.default_seconds} if kernel.default_seconds else {}),
            }
        announce_progress(change, progress.stage, kernels)


def finish_shard(store: SqlStore, attempt: Attempt) -> None:
    """Its workloads are then free for any job to claim."""
    names = [claim_name(workload) for workload, _ in attempt.tasks]
    held = claims.c.job == attempt.job.id, claims.c.wave == attempt.row["wave"]
    with changing(store, attempt.job.id) as change:
        _update(change, attempt, done=True)
        change.connection.execute(claims.delete().where(*held, claims.c.workload.in_(names)))


def with_seconds(kernel: dict[str, Any], seconds: float | None) -> dict[str, Any]:
    """A kernel's progress with another timing, which leaves its gain as it was."""
    known = seconds and kernel["seconds"] and kernel["default_seconds"]
    usual = seconds * (kernel["default_seconds"] / kernel["seconds"]) if seconds and known else None
    return (
        kernel
        if seconds == kernel["seconds"]
        else kernel | {"seconds": seconds, "default_seconds": usual}
    )


def announce_progress(change: Change, stage: Phase, kernels: dict[str, dict[str, Any]]) -> None:
    """Store the job's kernels, and tell of those that changed."""
    known = json.loads(change.row["kernels"])
    changed = [kernel for key, kernel in kernels.items() if kernel != known.get(key)]
    if not changed:
        return
    change.update(kernels=json_text(kernels))
    query = sa.select(*jobs.c["elapsed", "trials", "failed", "sizes"]).where(
        jobs.c.id == change.row["id"]
    )
    totals = dict(change.connection.execute(query).mappings().one())
    sizes = json.loads(totals.pop("sizes") or "[]") or [None]
    gains = [gain and gain.value for size in sizes for gain in [while_tuning(kernels, size).gain]]
    totals |= {"stage": stage, "budget": read_job(change.row).request.seconds}
    running = tuple(KernelProgress(**kernel) for kernel in kernels.values() if kernel["count"])
    latency = Progress(**totals, kernels=running).latency
    change.announce("progress", {**totals, "latency": latency, "gains": gains, "kernels": changed})


def _update(change: Change, attempt: Attempt, **values: object) -> None:
    own = shards.c.id == attempt.row["id"], shards.c.attempt == attempt.row["attempt"]
    if not change.connection.execute(shards.update().where(*own), values).rowcount:
        raise Superseded
