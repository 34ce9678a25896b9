"""The child that runs a shard: a tune of some of a job's workloads. It never sees the model."""

import time

from tunewell.compiler.records.workload import Task
from tunewell.compiler.system.confinement import time_limit
from tunewell.compiler.system.process import Message, serve
from tunewell.database import open_sql
from tunewell.database.decoding import workload_from_json
from tunewell.database.sql import SqlStore
from tunewell.service.jobs.children import SigningStore, patiently, warnings_as_events
from tunewell.service.jobs.shards import Attempt, Superseded, begin_attempt, finish_shard, report
from tunewell.service.settings import Settings, confine
from tunewell.tuner.progress import Progress
from tunewell.tuner.tune import tune_tasks


def run_shard(settings: Message, job: str, shard: str) -> Message:
    """Spend what earlier attempts have left of the shard's budget."""
    limits = confine(settings)

    def resume() -> None:
        with open_sql(limits.db) as store:
            attempt = begin_attempt(store, job, shard)
            if attempt.seconds_left > 0 and attempt.trials_left != 0:
                # The tuner keeps to its budget. The limit is for when it is stuck.
                spare = limits.worker_wait_seconds + limits.compile_seconds
                with warnings_as_events(store, job), time_limit(2 * attempt.seconds_left + spare):
                    _tune(store, limits, attempt)
            finish_shard(store, attempt)

    try:
        patiently(limits, resume)
    except Superseded:
        return {"done": False}
    return {"done": True}


def _tune(store: SqlStore, settings: Settings, attempt: Attempt) -> None:
    def tell(progress: Progress) -> None:
        patiently(settings, lambda: report(store, attempt, progress))

    started, job = time.monotonic(), attempt.job
    assert job.target
    result = tune_tasks(
        [Task(workload_from_json(data, data["sizes"]), weight) for data, weight in attempt.tasks],
        job.target,
        SigningStore(store, settings, job.author),
        seconds=attempt.seconds_left,
        trials=attempt.trials_left,
        seed=job.request.seed + attempt.row["wave"] - 1,
        started=started,
        progress=tell,
    )
    counts = result.trials, result.failed
    tell(Progress("race", result.seconds, attempt.seconds_left, *counts, result.kernels))


if __name__ == "__main__":
    serve({"shard": run_shard})
