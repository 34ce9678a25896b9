"""The server's part: it makes the workflows follow the jobs table.

A request only writes a row, and this acts on it, so a crash between the two loses nothing.
"""

import logging
import platform
from collections.abc import Iterator, Sequence
from contextlib import contextmanager, suppress
from dataclasses import dataclass, field

from dbos import DBOS, SetWorkflowID

from tunewell.compiler.errors import Error
from tunewell.compiler.target.codec import target_to_text
from tunewell.compiler.tir.hashing import digest
from tunewell.database.connection import DatabaseError
from tunewell.database.sql import SqlStore
from tunewell.service.jobs.executor import executor, repeating
from tunewell.service.jobs.idling import IDLE_POLL_SECONDS, IdleWork
from tunewell.service.jobs.placement import Unserved, check_served, choose_target
from tunewell.service.jobs.presence import Identity, list_workers, now
from tunewell.service.jobs.store import (
    Ended,
    cancel,
    changing,
    fail,
    parts_of,
    settle,
    unsettled_jobs,
)
from tunewell.service.jobs.types import Job, State, Worker
from tunewell.service.jobs.upkeep import UPKEEP_SECONDS, prune_history
from tunewell.service.jobs.workflows import (
    COMPILE_QUEUE,
    POLL_SECONDS,
    TUNE_QUEUE,
    Workflows,
    compile_id,
)
from tunewell.service.settings import Settings

logger = logging.getLogger(__name__)


@contextmanager
def coordinator(settings: Settings, store: SqlStore) -> Iterator[None]:
    # A restarted server has its old id, and so resumes its workflows at once.
    id = f"server-{digest([platform.node(), str(settings.data)])[:12]}"
    with (
        executor(settings, store, Identity(id, platform.node(), None), {TUNE_QUEUE: None}) as flows,
        repeating(_Dispatcher(settings, store, flows).tick, POLL_SECONDS),
        repeating(IdleWork(store, flows).tick, IDLE_POLL_SECONDS),
        repeating(
            lambda: prune_history(settings, store),
            min(UPKEEP_SECONDS, settings.history_seconds),
            at_once=True,
        ),
    ):
        yield


@dataclass(slots=True)
class _Dispatcher:
    settings: Settings
    store: SqlStore
    workflows: Workflows
    launched: set[str] = field(default_factory=set)

    def tick(self) -> None:
        jobs = unsettled_jobs(self.store)
        if not jobs:
            return
        workers = list_workers(self.store)
        # Each running tune keeps its model in a child of the server.
        tunes = sum(j.state == State.RUNNING and j.request.kind == "tune" for j in jobs if j.target)
        for job in jobs:
            if job.request.is_fleet and not job.state.ended:  # Its parts do the waiting.
                self._launch(job)
                continue
            with suppress(Ended), self._watching(job):
                if job.state.ended:
                    self._settle(job)
                elif job.state == State.RUNNING:
                    self._launch(job)
                    assert job.target
                    check_served(job.target, workers, measures=job.request.kind == "tune")
                else:
                    tunes += self._admit(job, workers, tunes < self.settings.max_running_tunes)

    def _admit(self, job: Job, workers: Sequence[Worker], has_room: bool) -> bool:
        """Whether a tune began."""
        target = choose_target(job.request, workers, self.store.targets())
        is_tune = job.request.kind == "tune"
        if is_tune and not has_room:
            return False
        with changing(self.store, job.id) as change:
            if change.row["state"] == State.QUEUED:
                started = now(change.connection)
                change.enter(State.RUNNING, target=target_to_text(target), started=started)
        self._launch(job)
        return is_tune

    def _launch(self, job: Job) -> None:
        """DBOS starts a workflow of one id only once, so a restarted server may repeat this."""
        if job.id in self.launched:
            return
        if job.request.is_fleet:
            id, queue, workflow = job.id, TUNE_QUEUE, self.workflows.fleet
        elif job.request.kind == "tune":
            id, queue, workflow = job.id, TUNE_QUEUE, self.workflows.tune
        else:
            id, queue, workflow = compile_id(job.id), COMPILE_QUEUE, self.workflows.compile
        with SetWorkflowID(id):
            DBOS.enqueue_workflow(queue, workflow, job.id)
        self.launched.add(job.id)

    def _settle(self, job: Job) -> None:
        if job.state != State.SUCCEEDED:
            DBOS.cancel_workflows([job.id, compile_id(job.id)], cancel_children=True)
            for part in parts_of(self.store, job.id):
                with suppress(Ended):
                    cancel(self.store, part.id)
        settle(self.store, job.id)
        self.launched.discard(job.id)
        logger.info("job ended", extra={"job": job.id, "state": job.state, "error": job.error})

    @contextmanager
    def _watching(self, job: Job) -> Iterator[None]:
        """Say whether the job is served. It fails if it cannot be, or has not been for too long."""
        reason = None
        try:
            yield
        except Unserved as error:
            reason = str(error)
        except (DatabaseError, Ended):
            raise
        except Error as error:
            fail(self.store, job.id, str(error))
            return
        if reason != job.waiting:
            with changing(self.store, job.id) as change:
                change.wait(reason)
        elif job.waiting_since is not None:
            with self.store.connector.transaction() as connection:
                waited = now(connection) - job.waiting_since
            if waited > self.settings.worker_wait_seconds:
                fail(self.store, job.id, f"{reason}. The job gave up after {waited:.0f} s")
