"""The child that ends a job on a worker: it measures a tune's program, and compiles it."""

from collections.abc import Callable, Iterator, Sequence
from contextlib import closing, contextmanager, nullcontext
from dataclasses import asdict, dataclass, field
from pathlib import Path
from typing import Any

import sqlalchemy as sa

from tunewell.compiler.errors import Error
from tunewell.compiler.partition.components import Selection
from tunewell.compiler.partition.plan import Plan
from tunewell.compiler.pipeline import compile_and_lock
from tunewell.compiler.runtime.file import write_executable
from tunewell.compiler.runtime.onnxruntime import backend_version, open_session
from tunewell.compiler.samples.sizes import Sample
from tunewell.compiler.stages.demand import calls_by_size
from tunewell.compiler.system.process import Message, serve
from tunewell.database import open_sql
from tunewell.database.codec import json_text
from tunewell.database.connection import Connector
from tunewell.database.http import Client
from tunewell.database.sql import SqlStore
from tunewell.service.client import fetch_model, upload_blob
from tunewell.service.jobs.children import SigningStore, patiently, warnings_as_events
from tunewell.service.jobs.loading import load_request, working_on
from tunewell.service.jobs.store import changing, get_job, model_of
from tunewell.service.jobs.types import Job, State
from tunewell.service.settings import Settings, confine
from tunewell.tuner.measuring_lock import Turn
from tunewell.tuner.whole_run import Peer, WholeRuns, closing_seconds, measure_whole


@dataclass(frozen=True, slots=True, kw_only=True)
class _InTurn(Connector):
    """Lets others have the machine while the database keeps a compile waiting."""

    turn: Turn

    @contextmanager
    def transaction(self, *, write: bool = False) -> Iterator[sa.Connection]:
        with self.turn.idle(), Connector.transaction(self, write=write) as connection:
            yield connection
        self.turn.take()


@dataclass(frozen=True, slots=True)
class _Work:
    settings: Settings
    store: SqlStore
    client: Client
    job: Job
    path: Path
    name: str


@dataclass(slots=True)
class _Ending:
    """Each verb is a call of its own, so that a measurement that crashes does not cost the job its
    program. What the first has made is kept for the second."""

    plan: Plan | None = None
    samples: Sequence[Sample] = ()
    runs: WholeRuns = field(default_factory=lambda: WholeRuns([], {}, []))

    def measure(self, work: _Work) -> None:
        job = work.job
        assert job.target
        with self._loaded(work) as (plan, store):
            self.runs = measure_whole(
                plan,
                job.target,
                SigningStore(store, work.settings, job.author),
                self.samples,
                closing_seconds(job.request.seconds),
                turn=nullcontext,
                peer=_onnxruntime(work.path, job.target.threads),
            )

    def compile(self, work: _Work) -> None:
        job, program, chosen = work.job, work.path.with_name("out"), list[Sequence[Selection]]()
        assert job.target
        with self._loaded(work) as (plan, store):
            executable, _ = compile_and_lock(
                plan, job.target, store, job.request.missing, lambda own, _: chosen.append(own)
            )
            write_executable(executable, program)
        sizes = calls_by_size(chosen[-1], plan.points)
        # Another job may have stored a better record since those runs.
        if self.runs.report.get("kernels") == executable.report["kernels"]:
            for whole, seconds in zip(self.runs.measured, self.runs.kernel_seconds, strict=True):
                for size in sizes:
                    if size["dims"] == whole.dims and len(seconds) == len(size["kernels"]):
                        size["seconds"] = seconds
        digest = patiently(work.settings, lambda: upload_blob(work.client, program))
        measured = list(map(asdict, self.runs.measured))
        results = {"report": executable.report, "sizes": sizes, "measured": measured}
        # Only a process that has the database can say which blob is a job's machine code.
        with changing(work.store, job.id) as change:
            change.end(
                State.SUCCEEDED, artifact=digest, **{k: json_text(v) for k, v in results.items()}
            )

    @contextmanager
    def _loaded(self, work: _Work) -> Iterator[tuple[Plan, SqlStore]]:
        job, connector = work.job, work.store.connector
        assert job.target
        with (
            warnings_as_events(work.store, job.id),
            working_on(work.path, work.name, work.settings) as turn,
        ):
            store = SqlStore(_InTurn(connector.engine, connector.location, turn=turn))
            if self.plan is None:
                asked = load_request(work.path, job.request)
                if asked.max_error:
                    self.plan, _ = asked.within_budget(asked.study(job.target, store))
                else:
                    self.plan = asked.loaded.plan()
                self.samples = asked.samples
                del asked  # It holds the weights as they came.
            yield self.plan, store


def _onnxruntime(path: Path, threads: int) -> Peer | None:
    """None unless it is installed here, and takes the model."""
    try:
        backend_version()
        session = open_session(path, threads)
    except Error:
        return None

    def run(inputs: Sample) -> Sequence[Any]:
        try:
            return list(session.run(None, dict(inputs)))
        except Exception as error:  # Its errors share no other base class.
            raise Error(str(error)) from None

    return run


def _verb(action: Callable[[_Work], None]) -> Callable[..., Message]:
    def call(settings: Message, job: str, server: str, folder: str) -> Message:
        limits = confine(settings)

        def attempt() -> None:
            with open_sql(limits.db) as store, closing(Client(server)) as client:
                model = model_of(store, own := get_job(store, job))
                path = fetch_model(client, model, Path(folder))
                action(_Work(limits, store, client, own, path, model.name))

        patiently(limits, attempt)
        return {}

    return call


if __name__ == "__main__":
    ending = _Ending()
    serve({"measure": _verb(ending.measure), "compile": _verb(ending.compile)})
