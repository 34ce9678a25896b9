"""Jobs and their events in the database.

Every change to a job locks its row first. That orders its events, and nothing changes a job that
has ended, so a step that runs twice or too late does no harm.
"""

import json
import re
from collections.abc import Iterator
from contextlib import contextmanager, suppress
from dataclasses import dataclass
from typing import Any

import sqlalchemy as sa

from tunewell.compiler.records.record import storable
from tunewell.compiler.target.codec import target_from_text
from tunewell.database.browse import CursorError, Page
from tunewell.database.codec import json_text
from tunewell.database.service_tables import claims, job_events, jobs, shards
from tunewell.database.sql import SqlStore
from tunewell.service.errors import Conflict, NotFound
from tunewell.service.jobs.presence import now
from tunewell.service.jobs.types import Event, Job, JobRequest, State
from tunewell.service.storage.models import Model, get_model

_BRIEF = [column for column in jobs.c if column.name not in ("kernels", "report", "sizes")]
_WARNINGS = 20
_LAST_EVENT_ID = 2**31 - 1


class Ended(Conflict):
    """The job has ended, so whoever was working on it should stop."""


@dataclass(frozen=True, slots=True)
class Change:
    """A transaction that holds a job's row. `row` is as it was at the start."""

    connection: sa.Connection
    row: sa.RowMapping

    def update(self, **values: object) -> None:
        self.connection.execute(jobs.update().where(jobs.c.id == self.row["id"]), values)

    def announce(self, kind: str, data: dict[str, Any]) -> None:
        advance = jobs.update().values(last_event=jobs.c.last_event + 1)
        own = advance.where(jobs.c.id == self.row["id"]).returning(jobs.c.last_event)
        event = {"job": self.row["id"], "id": self.connection.scalar(own), "kind": kind}
        event |= {"created": now(self.connection), "data": json_text(data)}
        self.connection.execute(job_events.insert(), event)

    def enter(self, state: State, error: str | None = None, **values: object) -> None:
        error = error and storable(error)
        self.update(state=str(state), error=error, **values)
        self.announce("state", {"state": state, "error": error})

    def end(self, state: State, error: str | None = None, **values: object) -> None:
        self.update(waiting=None, waiting_since=None)
        self.enter(state, error, finished=now(self.connection), **values)
        job = self.row["id"]
        self.connection.execute(claims.delete().where(claims.c.job == job))
        self.connection.execute(shards.update().where(shards.c.job == job), {"tasks": None})

    def wait(self, reason: str | None) -> None:
        """Say why no worker can serve the job, or that one can again."""
        if reason != self.row["waiting"]:
            since = reason and (self.row["waiting_since"] or now(self.connection))
            self.update(waiting=reason, waiting_since=since)
            self.announce("waiting", {"reason": reason})


@contextmanager
def changing(store: SqlStore, id: str) -> Iterator[Change]:
    """Raises `Ended` unless the job is queued or running."""
    with store.connector.transaction(write=True) as connection:
        row = _find(connection, id, sa.select(jobs).with_for_update())
        if State(row["state"]).ended:
            raise Ended(f"job {id} has already ended: its state is {row['state']}")
        yield Change(connection, row)


def announce(store: SqlStore, id: str, kind: str, data: dict[str, Any]) -> None:
    with changing(store, id) as change:
        change.announce(kind, data)


def fail(store: SqlStore, id: str, cause: str) -> None:
    with suppress(Ended), changing(store, id) as change:
        change.end(State.FAILED, cause)


def cancel(store: SqlStore, id: str) -> Job:
    """The coordinator then stops its workflows. Cancelling it again changes nothing."""
    try:
        with changing(store, id) as change:
            change.end(State.CANCELLED)
    except Ended:
        if get_job(store, id).state != State.CANCELLED:
            raise
    return get_job(store, id)


def get_job(store: SqlStore, id: str) -> Job:
    with store.connector.transaction() as connection:
        return read_job(_find(connection, id, sa.select(*_BRIEF, jobs.c.report)))


def list_jobs(
    store: SqlStore, limit: int, cursor: str | None = None, model: str | None = None
) -> Page[Job]:
    """The newest first, without their reports."""
    query = sa.select(*_BRIEF).order_by(jobs.c.key.desc()).limit(limit + 1)
    if model:
        query = query.where(jobs.c.model == model)
    if cursor is not None:
        if not re.fullmatch("[0-9]{1,18}", cursor):
            raise CursorError
        query = query.where(jobs.c.key < int(cursor))
    with store.connector.transaction() as connection:
        found = connection.execute(query).mappings().all()
    last = str(found[limit - 1]["key"]) if len(found) > limit else None
    return Page([read_job(row) for row in found[:limit]], last)


def unsettled_jobs(store: SqlStore) -> list[Job]:
    """Those that the coordinator has to attend to, the oldest first."""
    query = sa.select(*_BRIEF).where(jobs.c.settled == sa.false()).order_by(jobs.c.key)
    with store.connector.transaction() as connection:
        return [read_job(row) for row in connection.execute(query).mappings()]


def parts_of(store: SqlStore, id: str) -> list[Job]:
    """Those of a job for several targets."""
    query = sa.select(*_BRIEF).where(jobs.c.parent == id).order_by(jobs.c.key)
    with store.connector.transaction() as connection:
        return [read_job(row) for row in connection.execute(query).mappings()]


def settle(store: SqlStore, id: str) -> None:
    with store.connector.transaction(write=True) as connection:
        connection.execute(jobs.update().where(jobs.c.id == id), {"settled": True})


def count_jobs(store: SqlStore) -> dict[State, int]:
    query = sa.select(jobs.c.state, sa.func.count()).group_by(jobs.c.state)
    with store.connector.transaction() as connection:
        counts = {state: count for state, count in connection.execute(query)}  # noqa: C416
    return {state: counts.get(state, 0) for state in State}


def events_after(store: SqlStore, id: str, after: int, limit: int = 500) -> list[Event]:
    """The last event of a job is the "state" that ends it."""
    later = job_events.c.id > min(after, _LAST_EVENT_ID)
    query = sa.select(job_events).where(job_events.c.job == id, later).order_by(job_events.c.id)
    with store.connector.transaction() as connection:
        _find(connection, id, sa.select(jobs.c.id))
        found = connection.execute(query.limit(limit))
        return [Event(row.id, row.kind, row.created, json.loads(row.data)) for row in found]


def warnings_of(store: SqlStore, id: str) -> list[str]:
    own = job_events.c.job == id, job_events.c.kind == "warning"
    query = sa.select(job_events.c.data).where(*own).order_by(job_events.c.id).limit(_WARNINGS)
    with store.connector.transaction() as connection:
        return [json.loads(data)["message"] for data in connection.scalars(query)]


def artifact(store: SqlStore, id: str) -> str:
    """The digest of the blob that holds the job's program."""
    job = get_job(store, id)
    if job.state != State.SUCCEEDED:
        raise Conflict(
            f"the state of job {id} is {job.state}; only one that succeeded has a program"
        )
    if job.artifact is None:
        raise NotFound(f"the program of job {id} was deleted with its model; submit it again")
    return job.artifact


def model_of(store: SqlStore, job: Job) -> Model:
    if model := get_model(store, job.request.model):
        return model
    raise NotFound("the job's model was deleted; upload it again")


def read_job(row: sa.RowMapping) -> Job:
    times = ("waiting_since", "created", "started", "finished", "elapsed")
    plain = ("id", "author", "waiting", "trials", "failed", "error", "artifact", "parent", *times)
    return Job(
        request=JobRequest(**json.loads(row["request"])),
        state=State(row["state"]),
        target=row["target"] and target_from_text(row["target"]),
        measured=json.loads(row["measured"] or "[]"),
        report=json.loads(row.get("report") or "null"),
        **{name: row[name] for name in plain},
    )


def _find(connection: sa.Connection, id: str, query: sa.Select[Any]) -> sa.RowMapping:
    id = storable(id)
    if row := connection.execute(query.where(jobs.c.id == id)).mappings().first():
        return row
    raise NotFound(f"no job has the id {id[:64]!r}; see GET /v1/jobs")
