"""Accepting a job. It is only a row until the coordinator starts it."""

import secrets
from contextlib import nullcontext
from dataclasses import asdict

import sqlalchemy as sa

from tunewell.compiler.frontend.decoders import sizes_to_tune_at
from tunewell.compiler.frontend.sizes import check_tunable, tuned_sizes
from tunewell.compiler.precisions import check_budget
from tunewell.compiler.records.missing import check_mode
from tunewell.compiler.target.host import host_target
from tunewell.database.codec import json_text
from tunewell.database.connection import take_lock
from tunewell.database.service_tables import jobs, models
from tunewell.database.sql import SqlStore
from tunewell.service.errors import NotFound, Overloaded
from tunewell.service.jobs.fleet import split_request
from tunewell.service.jobs.placement import Unserved, choose_target
from tunewell.service.jobs.presence import list_workers, now
from tunewell.service.jobs.store import Change, get_job
from tunewell.service.jobs.types import Job, JobRequest, State
from tunewell.service.settings import Settings, variable
from tunewell.service.storage.blobs import Blobs
from tunewell.service.storage.models import add_blobs, require_model
from tunewell.tuner.tune import check_request


def submit(
    store: SqlStore, blobs: Blobs, settings: Settings, request: JobRequest, author: str
) -> Job:
    """With an empty `author`, the job's records name the worker's user."""
    check_mode(request.missing)
    tuned_sizes(request.dims)
    if request.generate:
        sizes_to_tune_at(request.dims, request.shapes)
    check_budget(request.max_error, len(request.inputs), request.precision)
    if request.kind == "tune" and not (request.generate or request.inputs):
        check_tunable(require_model(store, request.model).inputs, request.dims, request.shapes)
    workers, stored = list_workers(store), store.targets()
    waiting: dict[object, tuple[JobRequest, str | None]] = {}
    for part in split_request(request, workers):
        host = host_target(part.threads)
        check_request(host, seconds=part.seconds, trials=part.trials, seed=part.seed)
        try:  # Two names may stand for one target.
            waiting.setdefault(choose_target(part, workers, stored), (part, None))
        except Unserved as reason:
            waiting[part.target, part.threads] = part, str(reason)

    with (
        blobs.lock() if request.inputs else nullcontext(),
        store.connector.transaction(write=True) as connection,
    ):
        model = sa.select(models.c.id).where(models.c.id == request.model)
        if not connection.scalar(model.with_for_update()):
            raise NotFound(f"no model has the id {request.model!r}; upload it first")
        add_blobs(connection, blobs, request.model, request.inputs)
        take_lock(connection, "submit")
        unfinished = jobs.c.state.in_([str(state) for state in State if not state.ended])
        count = connection.execute(sa.select(sa.func.count()).where(unfinished)).scalar_one()
        if count + len(waiting) + request.is_fleet > settings.max_queued_jobs:
            raise Overloaded(
                f"{count} jobs are queued or running; wait for one to end, or raise "
                + variable("max_queued_jobs")
            )
        parent = _insert(connection, request, author, None, None) if request.is_fleet else None
        ids = [_insert(connection, part, author, parent, why) for part, why in waiting.values()]
    return get_job(store, parent or ids[0])


def _insert(
    connection: sa.Connection,
    request: JobRequest,
    author: str,
    parent: str | None,
    waiting: str | None,
) -> str:
    id = secrets.token_hex(8)
    row = {"id": id, "kind": request.kind, "model": request.model, "author": author}
    row |= {"request": json_text(asdict(request)), "state": str(State.QUEUED)}
    insert = jobs.insert().values(**row, parent=parent, created=now(connection)).returning(jobs)
    change = Change(connection, connection.execute(insert).mappings().one())
    change.enter(State.QUEUED)
    change.wait(waiting)
    return id
