"""The workflows, and their queues.

    tune     on the server: plans waves, enqueues their shards, and at last a compile
    fleet    on the server: follows a job's parts, and bundles their programs
    shard    on a worker of the target's CPU model
    misses   likewise, while no job needs it
    compile  beside whatever shard a worker runs. A tune's goes to one of the target's CPU model

They pass ids. All else is in the service's own tables, where each also writes its failure.
Changing the order or the names of a workflow's steps needs a new `VERSION`. Stored names call a
shard a round.
"""

import asyncio
import logging
import tempfile
from collections.abc import AsyncIterator, Awaitable, Callable
from contextlib import asynccontextmanager
from dataclasses import asdict, dataclass
from itertools import count
from typing import ParamSpec, TypeVar

from dbos import DBOS, DBOSConfiguredInstance, SetWorkflowID, StepOptions

from tunewell.compiler.errors import Error
from tunewell.compiler.target.codec import target_to_json
from tunewell.compiler.target.host import host_target
from tunewell.compiler.target.target import Target
from tunewell.compiler.tir.hashing import digest
from tunewell.database.connection import DatabaseError
from tunewell.database.sql import SqlStore
from tunewell.service.jobs import fleet, misses, waves
from tunewell.service.jobs.budget import wave_shares
from tunewell.service.jobs.children import job_child
from tunewell.service.jobs.placement import can_measure
from tunewell.service.jobs.planner import Planner
from tunewell.service.jobs.store import announce, fail, get_job
from tunewell.service.jobs.waves import Wave
from tunewell.service.settings import Settings
from tunewell.service.storage.blobs import Blobs

P = ParamSpec("P")
T = TypeVar("T")

VERSION = "1"
TUNE_QUEUE, COMPILE_QUEUE = "tune", "compile"
MISSES = "misses"
POLL_SECONDS = 0.25

_NO_RECORD = "no schedule of it was built, checked and timed in its time"
_MODEL_CHILD = "tunewell.service.jobs.model_child"
_COMPILE_CHILD = "tunewell.service.jobs.compile_child"
_MISS_CHILD = "tunewell.service.jobs.miss_child"
_SHARD_CHILD = "tunewell.service.jobs.shard_child"
# A cancel interrupts a step. Like DBOS itself, a step waits for the database however long it takes.
_STEP: StepOptions = {
    "preemptible": True,
    "retries_allowed": True,
    "should_retry": lambda error: isinstance(error, DatabaseError),
    "max_attempts": 2**31,
    "backoff_rate": 1,
}

logger = logging.getLogger(__name__)


@dataclass(frozen=True, slots=True)
class Link:
    """A worker's id, and its server's address."""

    worker: str
    server: str


def shard_queue(target: Target) -> str:
    return f"rounds-{digest([target.cpu_model])[:16]}"


def measuring_queue(shard_queue: str) -> str:
    """That of the compiles that end the tunes of one CPU model."""
    return f"{shard_queue}-{COMPILE_QUEUE}"


def compile_id(job: str) -> str:
    return f"{job}-compile"


@DBOS.dbos_class()
class Workflows(DBOSConfiguredInstance):
    """Each process has one, and runs those of the queues that it listens to."""

    def __init__(self, settings: Settings, store: SqlStore, link: Link | None = None) -> None:
        super().__init__("tunewell")
        self._settings, self._store, self._link = settings, store, link

    @DBOS.workflow(name="tune", max_recovery_attempts=None)
    async def tune(self, job: str) -> None:
        async with self._failing(job):
            with job_child(_MODEL_CHILD, "preparing the model") as call:
                planner = Planner(self._store, self._settings, job, call)
                queue = await self._run_waves(job, planner)
                await _step(self._finish_tuning, planner)
            with SetWorkflowID(compile_id(job)):
                await DBOS.enqueue_workflow_async(measuring_queue(queue), self.compile, job)

    @DBOS.workflow(name="round", max_recovery_attempts=None)
    async def shard(self, job: str, shard: str) -> None:
        async with self._failing(job):
            # A worker that only seemed dead may take the shard back. DBOS stops it here.
            while not await _step(self._run_round, job, shard):
                pass

    @DBOS.workflow(name="compile", max_recovery_attempts=None)
    async def compile(self, job: str) -> None:
        async with self._failing(job):
            await _step(self._run_compile, job)

    @DBOS.workflow(name="fleet", max_recovery_attempts=None)
    async def fleet(self, job: str) -> None:
        async with self._failing(job):
            await _step(self._follow_parts, job)

    @DBOS.workflow(name=MISSES, max_recovery_attempts=None)
    async def misses(self, batch: str) -> None:
        await _step(self._tune_misses, batch)

    async def _run_waves(self, job: str, planner: Planner) -> str:
        """Gives the queue of its shards."""
        queue, shares = await _step(self._schedule, job)
        reach = 0.0  # the part of the budget that the job's own shards have had
        for number in count(1):
            wave = await _step(self._open_wave, planner, number, reach + shares[0])
            for shard in wave["rounds"]:
                with SetWorkflowID(shard):
                    await DBOS.enqueue_workflow_async(queue, self.shard, job, shard)
            outcome = await _step(self._await_wave, wave)
            if wave["rounds"]:
                reach += shares[0]
            # Workloads that a cancelled job had claimed still need a wave, even after the last.
            if outcome != "abandoned" or (wave["rounds"] and len(shares) > 1):
                shares.pop(0)
            if not shares or outcome == "dry":
                break
        return queue

    async def _schedule(self, id: str) -> tuple[str, list[float]]:
        job = await asyncio.to_thread(get_job, self._store, id)
        assert job.target
        shares = wave_shares(job.request.seconds, job.request.trials, self._settings.wave_seconds)
        return shard_queue(job.target), shares

    async def _open_wave(self, planner: Planner, number: int, reach: float) -> Wave:
        weights = await planner.weights()
        arguments = self._store, planner.job, number, weights, reach
        return await asyncio.to_thread(waves.open_wave, *arguments)

    async def _await_wave(self, wave: Wave) -> waves.Outcome:
        ids = wave["rounds"] + wave["borrowed"]
        while not await asyncio.to_thread(waves.are_over, self._store, ids):
            await asyncio.sleep(POLL_SECONDS)
        return await asyncio.to_thread(waves.outcome, self._store, wave)

    async def _finish_tuning(self, planner: Planner) -> None:
        weights = await planner.weights()
        await asyncio.to_thread(waves.finish_tuning, self._store, planner.job, weights)

    async def _run_round(self, job: str, shard: str) -> bool:
        logger.info("tuning", extra={"job": job, "shard": shard})
        request = {"settings": self._settings.model_dump(mode="json"), "job": job, "shard": shard}
        with job_child(_SHARD_CHILD, "tuning") as call:
            return bool((await call("shard", request))["done"])

    async def _run_compile(self, job: str) -> None:
        assert self._link
        logger.info("compiling", extra={"job": job})
        own = await asyncio.to_thread(get_job, self._store, job)
        await self._announce(job, "compiling", worker=self._link.worker)
        with (
            tempfile.TemporaryDirectory(prefix="tunewell-") as folder,
            job_child(_COMPILE_CHILD, "compiling the model") as call,
        ):
            request = {"settings": self._settings.model_dump(mode="json"), "job": job}
            request |= {"server": self._link.server, "folder": folder}
            if own.request.kind == "tune" and own.target:
                try:
                    if not can_measure(host_target(), own.target):
                        raise Error("the worker that compiled it has too few cores")
                    await call("measure", request)
                except Error as error:
                    await self._announce(job, "warning", message=f"it was not measured: {error}")
            await call("compile", request)

    async def _follow_parts(self, job: str) -> None:
        while not await asyncio.to_thread(fleet.follow_parts, self._store, job):
            await asyncio.sleep(POLL_SECONDS)
        await asyncio.to_thread(fleet.conclude, self._store, Blobs(self._settings.data), job)

    async def _tune_misses(self, batch: str) -> None:
        if not (claim := await asyncio.to_thread(misses.claim, self._store, batch, host_target())):
            return
        logger.info("tuning misses", extra={"batch": batch, "misses": len(claim.workloads)})
        request = asdict(claim) | {"target": target_to_json(claim.target)}
        request["settings"] = self._settings.model_dump(mode="json")
        try:
            with job_child(_MISS_CHILD, "tuning") as call:
                reply = await call("misses", request)
            tuned, cause = reply["tuned"], None if reply["waited"] else _NO_RECORD
        except Error as error:
            tuned, cause = [], str(error)
        await asyncio.to_thread(misses.finish, self._store, batch, tuned, cause)

    async def _announce(self, job: str, kind: str, **data: str) -> None:
        await asyncio.to_thread(announce, self._store, job, kind, data)

    async def _fail(self, job: str, cause: str) -> None:
        await asyncio.to_thread(fail, self._store, job, cause)

    @asynccontextmanager
    async def _failing(self, job: str) -> AsyncIterator[None]:
        try:
            yield
        except Exception as error:
            if not isinstance(error, Error):
                logger.exception("a workflow failed", extra={"job": job})
            await _step(self._fail, job, str(error) or repr(error))


async def _step(function: Callable[P, Awaitable[T]], *args: P.args, **kwargs: P.kwargs) -> T:
    async def run() -> T:
        return await function(*args, **kwargs)

    return await DBOS.run_step_async({**_STEP, "name": function.__name__}, run)
