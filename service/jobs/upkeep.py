"""Dropping what a service would otherwise pile up over the years. Jobs and records stay."""

from datetime import UTC, datetime

import sqlalchemy as sa
from dbos import DBOS

from tunewell.database.connection import clock
from tunewell.database.service_tables import job_events, jobs, shards
from tunewell.database.sql import SqlStore
from tunewell.service.jobs import misses
from tunewell.service.settings import Settings

UPKEEP_SECONDS = 3600
_AT_ONCE = 200  # Short transactions let others write in between.
_LASTING = ("state", "warning")


def prune_history(settings: Settings, store: SqlStore) -> None:
    with store.connector.transaction() as connection:
        before = max(clock(connection) - settings.history_seconds, 0)
        # A workflow that is gone could be started again, so its job must have no more use for it.
        oldest = connection.scalar(sa.select(sa.func.min(jobs.c.created)).where(~jobs.c.settled))
    misses.forget(store, before)
    _prune_events(store, before)
    limit = datetime.fromtimestamp(min(before, oldest or before), UTC).isoformat()
    while ended := DBOS.list_workflows(
        status=["SUCCESS", "ERROR", "CANCELLED"],
        completed_before=limit,
        limit=_AT_ONCE,
        load_input=False,
        load_output=False,
    ):
        DBOS.delete_workflows([workflow.workflow_id for workflow in ended])


def _prune_events(store: SqlStore, before: float) -> None:
    passing = job_events.c.kind.not_in(_LASTING)
    old = jobs.c.settled, jobs.c.finished < before
    query = sa.select(jobs.c.id).where(
        *old, sa.exists().where(job_events.c.job == jobs.c.id, passing)
    )
    with store.connector.transaction() as connection:
        ids = connection.scalars(query).all()
    for id in ids:
        with store.connector.transaction(write=True) as connection:
            connection.execute(job_events.delete().where(job_events.c.job == id, passing))
            connection.execute(shards.delete().where(shards.c.job == id))
