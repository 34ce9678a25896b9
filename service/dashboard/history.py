"""What the jobs' tables hold beyond a `Job`: its kernels, its curve, and whose kernel is which."""

import json
from collections.abc import Iterable
from dataclasses import dataclass
from typing import Any

import sqlalchemy as sa

from tunewell.compiler.target.codec import target_to_text
from tunewell.database.service_tables import job_events, jobs, models
from tunewell.database.sql import SqlStore
from tunewell.service.jobs.types import Job, State

_POINTS = 500
_WARNINGS = 20
_TUNES_CONSULTED = 5
_REQUESTS_SEARCHED = 500


@dataclass(frozen=True, slots=True)
class Use:
    """A job whose model has a workload. It is `chosen` if the job's program runs it."""

    model: str
    job: str
    chosen: bool
    created: float


def model_names(store: SqlStore, ids: Iterable[str]) -> dict[str, str]:
    """A job outlasts its model, so some may be named only by their ids."""
    names = {id: f"deleted model {id[:8]}" for id in ids}
    query = sa.select(models.c.id, models.c.name).where(models.c.id.in_(names))
    with store.connector.transaction() as connection:
        return names | {row.id: row.name for row in connection.execute(query)}


def kernel_progress(store: SqlStore, job: Job) -> dict[str, dict[str, Any]]:
    """By key. A compile measures nothing, so it borrows from its model's latest tunes."""
    query = sa.select(jobs.c.kernels).where(jobs.c.id == job.id)
    if job.request.kind == "compile" and job.report and job.target:
        alike = jobs.c.model == job.request.model, jobs.c.trials > 0
        same_target = jobs.c.target == target_to_text(job.target)
        query = sa.select(jobs.c.kernels).where(*alike, same_target)
    with store.connector.transaction() as connection:
        found = connection.scalars(query.order_by(jobs.c.key.desc()).limit(_TUNES_CONSULTED)).all()
    return {key: each for text in reversed(found) for key, each in json.loads(text).items()}


def latencies(store: SqlStore, id: str) -> list[tuple[float, float]]:
    """The estimated latency after so many seconds of tuning. A long job's is sampled evenly."""
    own = job_events.c.job == id, job_events.c.kind == "progress"
    with store.connector.transaction() as connection:
        last = connection.scalar(sa.select(sa.func.max(job_events.c.id)).where(*own)) or 0
        sampled = job_events.c.id.in_(range(last, 0, -(last // _POINTS + 1)))
        query = sa.select(job_events.c.data).where(*own, sampled).order_by(job_events.c.id)
        events = list(map(json.loads, connection.scalars(query)))
    return sorted({e["elapsed"]: e["latency"] for e in events if e["latency"]}.items())


def warnings(store: SqlStore, id: str) -> list[str]:
    own = job_events.c.job == id, job_events.c.kind == "warning"
    query = sa.select(job_events.c.data).where(*own).order_by(job_events.c.id).limit(_WARNINGS)
    with store.connector.transaction() as connection:
        return [json.loads(data)["message"] for data in connection.scalars(query)]


def activity(store: SqlStore, id: str) -> str:
    """What a running job last said that it was doing."""
    own = job_events.c.job == id, job_events.c.kind.in_(["progress", "compiling"])
    query = sa.select(job_events).where(*own).order_by(job_events.c.id.desc()).limit(1)
    with store.connector.transaction() as connection:
        event = connection.execute(query).first()
    return str(json.loads(event.data).get("stage", event.kind)) if event else "preparing"


def uses(store: SqlStore, hash: str) -> list[Use]:
    """One for each model, from the last job of each of the latest distinct requests."""
    newest = sa.func.max(jobs.c.key)
    telling = sa.select(newest).where((jobs.c.state == str(State.SUCCEEDED)) | (jobs.c.trials > 0))
    latest = telling.group_by(jobs.c.request).order_by(newest.desc()).limit(_REQUESTS_SEARCHED)
    chosen = sa.func.coalesce(jobs.c.report, "").contains(hash)
    query = sa.select(jobs.c.model, jobs.c.id, chosen, jobs.c.created).where(
        jobs.c.key.in_(latest), chosen | jobs.c.kernels.contains(hash)
    )
    with store.connector.transaction() as connection:
        found = [Use(*row) for row in connection.execute(query)]
    by_model = {use.model: use for use in sorted(found, key=lambda u: (u.chosen, u.created))}
    return sorted(by_model.values(), key=lambda use: (use.chosen, use.created), reverse=True)
