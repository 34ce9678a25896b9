"""The child that holds a job's model: it plans a tune on the server, or compiles on a worker."""

import math
from collections.abc import Iterator
from contextlib import closing, contextmanager
from dataclasses import dataclass
from pathlib import Path

import sqlalchemy as sa

from tunewell.compiler.errors import Error
from tunewell.compiler.partition.plan import Plan
from tunewell.compiler.pipeline import compile_model, extract_tasks, for_target
from tunewell.compiler.records.workload import Workload
from tunewell.compiler.runtime.file import write_executable
from tunewell.compiler.samples.request import Request, request_for
from tunewell.compiler.system.confinement import time_limit
from tunewell.compiler.system.npz import read_arrays
from tunewell.compiler.system.process import Message, serve
from tunewell.compiler.target.codec import target_from_json
from tunewell.database import MemoryStore, open_sql
from tunewell.database.codec import json_text, workload_to_json
from tunewell.database.connection import Connector
from tunewell.database.http import Client
from tunewell.database.sql import SqlStore
from tunewell.service.client import fetch_model, upload_blob
from tunewell.service.jobs.children import patiently, warnings_as_events
from tunewell.service.jobs.store import changing, model_of, read_job
from tunewell.service.jobs.types import JobRequest, State
from tunewell.service.settings import Settings, confine
from tunewell.tuner.measuring_lock import MACHINE_LOCK, Turn, take_turn


@dataclass(slots=True)
class _Planner:
    """Keeps the plan from wave to wave, so that workers do not wait for the model to load."""

    plan: Plan | None = None

    def kernels(
        self, settings: Message, request: Message, path: str, name: str, target: Message
    ) -> Message:
        limits, job = confine(settings), JobRequest(**request)
        with _working_on(Path(path), name, limits):
            asked, chosen = _request(Path(path), job), target_from_json(target)
            if asked.max_error:
                plan = asked.study(chosen, MemoryStore()).proposal(asked.max_error)
            else:
                plan = asked.loaded.plan()
            self.plan = for_target(plan, chosen)
            return {"kernels": [_kernel(task.workload) for task in extract_tasks(self.plan)]}

    def weights(self, best: dict[str, float], seconds: float) -> Message:
        assert self.plan
        with time_limit(seconds):
            return {"weights": self.plan.task_weights(best)}


@dataclass(frozen=True, slots=True, kw_only=True)
class _InTurn(Connector):
    """Lets others have the machine while the database keeps a compile waiting."""

    turn: Turn

    @contextmanager
    def transaction(self, *, write: bool = False) -> Iterator[sa.Connection]:
        with self.turn.idle(), Connector.transaction(self, write=write) as connection:
            yield connection
        self.turn.take()


def _request(path: Path, job: JobRequest) -> Request:
    """Its samples lie beside the model."""
    samples = []
    for number, blob in enumerate(job.inputs):
        try:
            samples.append(read_arrays(path.with_name(blob)))
        except Error:
            raise Error(f"sample {number} is not an .npz file of numbers; write it again") from None
    names = "dims", "shapes", "precision", "generate", "max_error"
    options = {name: getattr(job, name) for name in names}
    return request_for(path, options | {"inputs": samples or None}, MemoryStore())


def _kernel(workload: Workload) -> list[object]:
    """The fields of a `waves.Kernel`."""
    data = workload_to_json(workload) | {"sizes": list(workload.sizes)}
    return [workload.key, workload.hash, workload.anchor, workload.name, workload.flops, data]


def compile_job(settings: Message, job: str, worker: str, server: str, folder: str) -> Message:
    limits = confine(settings)

    def attempt() -> None:
        with open_sql(limits.db) as store, closing(Client(server)) as client:
            _compile(store, client, limits, job, worker, Path(folder))

    patiently(limits, attempt)
    return {}


def _compile(
    store: SqlStore, client: Client, settings: Settings, id: str, worker: str, folder: Path
) -> None:
    with changing(store, id) as change:
        change.announce("compiling", {"worker": worker})
        job = read_job(change.row)
    assert job.target
    request, model = job.request, model_of(store, job)
    path, program = patiently(settings, lambda: fetch_model(client, model, folder)), folder / "out"
    with warnings_as_events(store, id), _working_on(path, model.name, settings) as turn:
        asked = _request(path, request)
        shared = SqlStore(_InTurn(store.connector.engine, store.connector.location, turn=turn))
        if asked.max_error:
            plan, _ = asked.within_budget(asked.study(job.target, shared))
        else:
            plan = asked.loaded.plan()
        del asked  # It holds the weights as they came.
        executable = compile_model(plan, None, None, job.target, shared, request.missing)
        write_executable(executable, program)
    digest = patiently(settings, lambda: upload_blob(client, program))
    # Only a process that has the database can say which blob is a job's machine code.
    with changing(store, id) as change:
        change.end(State.SUCCEEDED, artifact=digest, report=json_text(executable.report))


@contextmanager
def _working_on(path: Path, name: str, settings: Settings) -> Iterator[Turn]:
    """A turn on the machine, since this work would disturb a timing. Errors name the model."""
    try:
        with (
            take_turn(MACHINE_LOCK, math.inf, lambda: None) as turn,
            time_limit(settings.compile_seconds),
        ):
            yield turn
    except Error as error:
        error.args = (str(error).replace(str(path), name or "the model"),)
        raise


if __name__ == "__main__":
    planner = _Planner()
    serve({"kernels": planner.kernels, "weights": planner.weights, "compile": compile_job})
