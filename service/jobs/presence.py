"""Which servers and workers are alive. Machines' clocks differ, so the database's decides."""

from dataclasses import dataclass
from typing import Any

import sqlalchemy as sa

from tunewell.compiler.target.codec import target_from_text, target_to_text
from tunewell.compiler.target.target import Target
from tunewell.database.service_tables import processes
from tunewell.database.sql import SqlStore
from tunewell.service.jobs.types import Worker

_CLOCKS = {
    "sqlite": "SELECT (julianday('now') - julianday('1970-01-01')) * 86400",
    "postgresql": "SELECT extract(epoch FROM clock_timestamp())",
}


@dataclass(frozen=True, slots=True)
class Identity:
    """`id` is also the process's executor id in DBOS. A server has no target."""

    id: str
    name: str
    target: Target | None


def now(connection: sa.Connection) -> float:
    return float(connection.exec_driver_sql(_CLOCKS[connection.dialect.name]).scalar_one())


def beat(store: SqlStore, me: Identity, dead_seconds: float) -> None:
    """Count as alive for so long, and clear away those that no longer do."""
    with store.connector.transaction(write=True) as connection:
        moment = now(connection)
        pulse = {"heartbeat": moment, "expires": moment + dead_seconds}
        if not connection.execute(
            processes.update().where(processes.c.id == me.id), pulse
        ).rowcount:
            target = me.target and target_to_text(me.target)
            row = {"id": me.id, "name": me.name, "target": target, "started": moment}
            connection.execute(processes.insert(), row | pulse)
        # Two processes that both come back late must not wait for each other's rows.
        dead = sa.select(processes.c.id).where(processes.c.expires < moment)
        unlocked = dead.with_for_update(skip_locked=True)
        connection.execute(processes.delete().where(processes.c.id.in_(unlocked)))


def leave(store: SqlStore, me: Identity) -> None:
    with store.connector.transaction(write=True) as connection:
        connection.execute(processes.delete().where(processes.c.id == me.id))


def live_ids(store: SqlStore) -> set[str]:
    with store.connector.transaction() as connection:
        return {row.id for row in _live(connection)}


def list_workers(store: SqlStore) -> list[Worker]:
    """The live ones, by id."""
    with store.connector.transaction() as connection:
        return live_workers(connection)


def live_workers(connection: sa.Connection) -> list[Worker]:
    return [
        Worker(r.id, r.name, target_from_text(r.target), r.started, r.heartbeat)
        for r in _live(connection)
        if r.target
    ]


def _live(connection: sa.Connection) -> list[Any]:
    query = sa.select(processes).where(processes.c.expires >= now(connection))
    return list(connection.execute(query.order_by(processes.c.id)))
