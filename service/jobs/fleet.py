"""A job for several targets. It has an ordinary job for each, and follows those."""

import shutil
import zipfile
from collections.abc import Sequence
from dataclasses import replace

from tunewell.compiler.errors import Error
from tunewell.database.codec import json_text
from tunewell.database.sql import SqlStore
from tunewell.service.jobs.presence import now
from tunewell.service.jobs.store import changing, get_job, model_of, parts_of, warnings_of
from tunewell.service.jobs.types import Job, JobRequest, State, Worker
from tunewell.service.storage.blobs import Blobs, file_digest

MAX_PARTS = 64


def split_request(request: JobRequest, workers: Sequence[Worker]) -> list[JobRequest]:
    """One for each of its targets, at each of its thread counts."""
    names: Sequence[str | None] = request.targets or [request.target]
    if request.targets and request.target:
        raise Error("a job has a target or targets, not both; leave one out")
    if request.targets == "all":
        names = sorted({worker.target.machine for worker in workers})
    if not names:
        raise Error('targets is "all", and no worker is live; start one, or name the targets')
    counts: Sequence[int | None] = request.thread_counts or [request.threads]
    pairs = dict.fromkeys((name, count) for name in names for count in counts)
    if len(pairs) > MAX_PARTS:
        raise Error(f"that makes {len(pairs)} programs; ask for at most {MAX_PARTS} in one job")
    single = replace(request, targets=None, thread_counts=[])
    return [replace(single, target=name, threads=count) for name, count in pairs]


def follow_parts(store: SqlStore, id: str) -> bool:
    """Bring the job's state and totals up to date. Gives whether all its parts have ended."""
    job, parts = get_job(store, id), parts_of(store, id)
    totals = {
        "elapsed": max(part.elapsed for part in parts),
        "trials": sum(part.trials for part in parts),
        "failed": sum(part.failed for part in parts),
    }
    reasons = dict.fromkeys(part.waiting for part in parts if part.waiting)
    begins = job.state == State.QUEUED and any(part.started for part in parts)
    waiting = "; ".join(reasons) or None
    if begins or waiting != job.waiting or any(getattr(job, k) != v for k, v in totals.items()):
        with changing(store, id) as change:
            change.update(**totals)
            change.wait(waiting)
            if totals["trials"] != job.trials:  # Kernels and their times are each part's own.
                rest = {"stage": "search", "budget": job.request.seconds, "latency": None}
                change.announce("progress", totals | rest | {"gains": [], "kernels": []})
            if begins and change.row["state"] == State.QUEUED:
                change.enter(State.RUNNING, started=now(change.connection))
    return all(part.state.ended for part in parts)


def conclude(store: SqlStore, blobs: Blobs, id: str) -> None:
    """It succeeds if all its parts did. Those that did keep their own programs in any case."""
    parts = parts_of(store, id)
    measured = [{**each, "target": p.target.id} for p in parts if p.target for each in p.measured]
    faults = [
        f"job {p.id}, for {p.target_name}, "
        + (f"failed: {p.error}" if p.error else "was cancelled")
        for p in parts
        if p.state != State.SUCCEEDED
    ]
    warned = [f"for {p.target_name}, {text}" for p in parts for text in warnings_of(store, p.id)]
    digest = None if faults else _bundle(blobs, model_of(store, parts[0]).stem, parts)
    with changing(store, id) as change:
        for message in warned:
            change.announce("warning", {"message": message})
        state, cause = (State.FAILED, ". ".join(faults)) if faults else (State.SUCCEEDED, None)
        change.end(state, cause, artifact=digest, measured=json_text(measured))


def _bundle(blobs: Blobs, stem: str, parts: Sequence[Job]) -> str:
    programs = {f"{stem}.{part.target_name}.tw": part.artifact for part in parts}
    with blobs.scratch() as scratch:
        with zipfile.ZipFile(scratch, "w") as archive:
            for name, artifact in programs.items():
                assert artifact, "a model cannot be deleted while a job uses it"
                with (
                    blobs.path(artifact).open("rb") as source,
                    archive.open(name, "w", force_zip64=True) as member,
                ):
                    shutil.copyfileobj(source, member)
        blobs.keep(scratch, digest := file_digest(scratch))
    return digest
