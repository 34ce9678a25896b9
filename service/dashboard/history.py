"""What the jobs' tables hold beyond a `Job`: its figures, its curve, and whose kernel is which."""

import json
from collections.abc import Iterable, Mapping
from dataclasses import dataclass
from itertools import accumulate
from typing import Any

import sqlalchemy as sa

from tunewell.compiler.target.codec import target_from_text, target_to_text
from tunewell.database import summaries
from tunewell.database.service_tables import job_events, jobs, models, shards
from tunewell.database.sql import SqlStore
from tunewell.service.jobs.figures import Figures, of_program, records_of, while_tuning
from tunewell.service.jobs.types import Job, State

_POINTS = 500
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


def job_sizes(store: SqlStore, id: str) -> list[dict[str, Any]]:
    with store.connector.transaction() as connection:
        return list(
            json.loads(connection.scalar(sa.select(jobs.c.sizes).where(jobs.c.id == id)) or "[]")
        )


def job_figures(store: SqlStore, job: Job, size: Mapping[str, Any] | None) -> Figures:
    progress = _kernel_progress(store, job)
    if not job.report:
        return while_tuning(progress, size)
    gains = summaries.gains(store, records_of(job.report))
    return of_program(job.report, progress, size, gains, job.measured)


def _kernel_progress(store: SqlStore, job: Job) -> dict[str, dict[str, Any]]:
    """By key. What a job did not measure itself comes from its model's latest tunes."""
    alike = jobs.c.model == job.request.model, jobs.c.trials > 0, jobs.c.id != job.id
    same_target = jobs.c.target == (target_to_text(job.target) if job.target else "")
    tunes = sa.select(jobs.c.kernels).where(*alike, same_target).order_by(jobs.c.key.desc())
    with store.connector.transaction() as connection:
        own = json.loads(
            connection.scalars(sa.select(jobs.c.kernels).where(jobs.c.id == job.id)).one()
        )
        others = connection.scalars(tunes.limit(_TUNES_CONSULTED)).all()
    for key, kernel in (pair for text in others for pair in json.loads(text).items()):
        if key in own:
            own[key]["limit_seconds"] = own[key]["limit_seconds"] or kernel["limit_seconds"]
        elif job.report:
            own[key] = kernel | {"trials": None}
    return dict(own)


def curve(store: SqlStore, job: Job, figures: Figures, size: int) -> list[tuple[float, float]]:
    """The latency after so many seconds of tuning, at the job's n-th size.

    Each point is the default schedules' latency over the gain at the time, so that the machine's
    changes of speed do not show as gains. The best of many timings is a lucky one, so a gain counts
    only as far as all later points bear it out. A long job's points are sampled evenly.
    """
    own = job_events.c.job == job.id, job_events.c.kind == "progress"
    with store.connector.transaction() as connection:
        last = connection.scalar(sa.select(sa.func.max(job_events.c.id)).where(*own)) or 0
        sampled = job_events.c.id.in_(range(last, 0, -(last // _POINTS + 1)))
        query = sa.select(job_events.c.data).where(*own, sampled).order_by(job_events.c.id)
        events = list(map(json.loads, connection.scalars(query)))
    usual, points = figures.default_latency, dict[float, float | None]()
    for event in events:
        if "gains" not in event:  # Release 0.1 stored it, with the mean over all sizes.
            if event["latency"] and events[-1]["latency"]:
                points[event["elapsed"]] = event["latency"] / events[-1]["latency"] * figures.timed
        elif usual and size < len(event["gains"]) and (gain := event["gains"][size]):
            points[event["elapsed"]] = usual / gain
    if points and job.report and usual:
        points[max(*points, job.elapsed)] = figures.latency
    known = sorted(((at, latency) for at, latency in points.items() if latency), reverse=True)
    borne_out = accumulate((latency for _, latency in known), max)
    return [(at, latency) for (at, _), latency in zip(known, borne_out, strict=True)][::-1]


def waits(store: SqlStore) -> dict[str, list[str]]:
    """The running tunes that no worker is on, each with the jobs that have its CPU's workers."""
    running = sa.select(jobs.c.id, jobs.c.target).where(jobs.c.state == str(State.RUNNING))
    unfinished = sa.select(shards.c.job, sa.func.max(shards.c.attempt)).where(~shards.c.done)
    with store.connector.transaction() as connection:
        tunes = connection.execute(running.where(jobs.c.kind == "tune", jobs.c.target > ""))
        cpus = {row.id: target_from_text(row.target).cpu_model for row in tunes}
        found = connection.execute(unfinished.where(shards.c.job.in_(cpus)).group_by(shards.c.job))
        attempts = {row[0]: row[1] for row in found}
    waiting = {}
    for id in (id for id in cpus if not attempts.get(id)):
        ahead = [other for other, count in attempts.items() if count and cpus[other] == cpus[id]]
        # With no shard of its own, it waits only if it shares its kernels with another job.
        if id in attempts or (ahead and activity(store, id) == "search"):
            waiting[id] = ahead
    return waiting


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
