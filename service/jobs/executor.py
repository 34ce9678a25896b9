"""A process that runs workflows: DBOS, a heartbeat, and taking over from the dead."""

import logging
import threading
import time
import warnings
from collections.abc import Callable, Iterator, Mapping
from contextlib import ExitStack, contextmanager, suppress
from dataclasses import dataclass

from dbos import DBOS, DBOSConfig, DBOSPortableJSONSerializer
from dbos import error as dbos_errors

from tunewell.compiler.errors import Error
from tunewell.database.connection import POSTGRES_ARGUMENTS, DatabaseError
from tunewell.database.sql import SqlStore
from tunewell.service.jobs.presence import Identity, beat, leave, live_ids
from tunewell.service.jobs.workflows import POLL_SECONDS, VERSION, Link, Workflows
from tunewell.service.settings import Settings

_BEATS = 10  # in the time that it takes to count as dead
_CONNECTIONS = 4
_JOIN_SECONDS = 5
_MAY_HAVE_SCHEMA = """SELECT current_database(), current_user, coalesce(
    (SELECT has_schema_privilege(oid, 'USAGE') FROM pg_namespace WHERE nspname = 'dbos'),
    has_database_privilege(current_database(), 'CREATE')
)"""

logger = logging.getLogger(__name__)


@contextmanager
def executor(
    settings: Settings,
    store: SqlStore,
    me: Identity,
    queues: Mapping[str, int | None],
    link: Link | None = None,
) -> Iterator[Workflows]:
    """Run the workflows of these queues, so many of each at once.

    On leaving, those that are running are interrupted, and another process takes them over.
    """
    config: DBOSConfig = {
        "name": "tunewell",
        "application_version": VERSION,
        "executor_id": me.id,
        "system_database_url": _prepared_url(store),
        "sys_db_pool_size": _CONNECTIONS,
        "serializer": DBOSPortableJSONSerializer(),
        "use_listen_notify": False,
    }
    if store.connector.engine.name == "postgresql":
        config["db_engine_kwargs"] = {"connect_args": POSTGRES_ARGUMENTS}

    def depart() -> None:
        with suppress(DatabaseError):  # Its heartbeat then runs out instead.
            leave(store, me)

    pulse = _Pulse(settings, store, me)
    with ExitStack() as stack:
        stack.callback(depart)
        stack.callback(_stop_dbos)
        DBOS(config=config)
        DBOS.logger.addFilter(_is_no_cancel)
        workflows = Workflows(settings, store, link)
        DBOS.listen_queues(list(queues))
        # Before it can take work, or that would look like a dead process's.
        beat(store, me, settings.dead_seconds)
        DBOS.launch()
        for name, limit in queues.items():
            DBOS.register_queue(
                name,
                worker_concurrency=limit,
                polling_interval_sec=POLL_SECONDS,
                on_conflict="always_update",
            )
        stack.enter_context(repeating(pulse.tick, settings.dead_seconds / _BEATS))
        yield workflows


@contextmanager
def repeating(
    action: Callable[[], None], seconds: float, *, at_once: bool = False
) -> Iterator[None]:
    """Call `action` in a thread of its own, again and again, whatever it raises."""
    stop = threading.Event()

    def run() -> None:
        last, pause = "", 0 if at_once else seconds
        while not stop.wait(pause):
            pause = seconds
            try:
                action()
                last = ""
            except Exception as error:
                if str(error) != last:
                    logger.warning("%s", error, exc_info=not isinstance(error, DatabaseError))
                last = str(error)

    thread = threading.Thread(target=run, daemon=True)
    thread.start()
    try:
        yield
    finally:
        stop.set()
        thread.join(_JOIN_SECONDS)


def _prepared_url(store: SqlStore) -> str:
    """On PostgreSQL, DBOS needs the database's name in its URL, and a schema of its own."""
    url = store.connector.engine.url
    if store.connector.engine.name == "postgresql":
        with store.connector.transaction() as connection:
            name, user, is_allowed = connection.exec_driver_sql(_MAY_HAVE_SCHEMA).one()
        if not is_allowed:
            raise Error(
                f"the role {user!r} cannot create or use the schema dbos in {name!r}, where jobs "
                f'are queued; have an admin run CREATE SCHEMA dbos AUTHORIZATION "{user}"'
            )
        url = url.set(database=url.database or name)
    return url.render_as_string(hide_password=False)


def _stop_dbos() -> None:
    """DBOS closes its event loop before its queues stop, and may dequeue a workflow in between.
    That one is handed on like any that is running, so it is no error."""
    DBOS.logger.addFilter(lambda record: not record.getMessage().endswith("Event loop is closed"))
    warnings.filterwarnings("ignore", "coroutine 'execute_dequeued_workflow", RuntimeWarning)
    DBOS.destroy()


def _is_no_cancel(record: logging.LogRecord) -> bool:
    """DBOS logs each cancelled workflow as an error, with a traceback."""
    return not (
        record.exc_info and record.exc_info[0] is dbos_errors.DBOSAwaitedWorkflowCancelledError
    )


@dataclass(slots=True)
class _Pulse:
    settings: Settings
    store: SqlStore
    me: Identity
    last_beat: float = float("inf")
    lenient_until: float = 0.0

    def tick(self) -> None:
        patience = self.settings.dead_seconds
        beat(self.store, self.me, patience)
        moment = time.monotonic()
        # If the database was down, nobody could beat. Give the others time to come back too.
        if moment - self.last_beat > patience / 2:
            self.lenient_until = moment + patience
        self.last_beat = moment
        if moment >= self.lenient_until:
            self._take_over()

    def _take_over(self) -> None:
        running = DBOS.list_workflows(status="PENDING", load_input=False, load_output=False)
        owners = {workflow.executor_id for workflow in running if workflow.executor_id}
        if dead := sorted(owners - live_ids(self.store)):
            logger.info("handing on the work of dead processes", extra={"processes": dead})
            DBOS.recover_workflows(dead)
