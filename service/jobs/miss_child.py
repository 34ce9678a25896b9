"""The child that tunes a batch of misses."""

import json
import time

from tunewell.compiler.records.lookup import best_records
from tunewell.compiler.records.workload import Task, Workload
from tunewell.compiler.system.confinement import time_limit
from tunewell.compiler.system.process import Message, serve
from tunewell.compiler.target.codec import target_from_json
from tunewell.compiler.tir.deserialize import from_json
from tunewell.database import open_sql
from tunewell.service.jobs.children import SigningStore, patiently
from tunewell.service.settings import confine
from tunewell.tuner.progress import Phase
from tunewell.tuner.tune import tune_tasks

AUTHOR = "idle worker"
_LEAST_SECONDS = 10  # Starting children and computing references takes a few.


def tune_misses(settings: Message, target: Message, workloads: Message, failures: int) -> Message:
    """Gives the ids of those that now have a record. It also tells whether others kept it from the
    machine, in which case the rest are not at fault. Each failure doubles a miss's time."""
    limits, chosen = confine(settings), target_from_json(target)
    own = {id: Workload(from_json(*map(json.loads, texts))) for id, texts in workloads.items()}

    stages: set[Phase] = set()

    def attempt() -> list[str]:
        with open_sql(limits.db) as store:

            def with_records(*, final: bool) -> list[str]:
                best = best_records(list(own.values()), chosen, store)
                return [
                    id
                    for id, workload in own.items()
                    if (record := best.get(workload.key)) and (record.final or not final)
                    if (record.workload, record.target) == (workload.hash, chosen)
                ]

            finished = with_records(final=True)  # as by a job, since they were reported
            if tasks := [Task(w, 1) for id, w in own.items() if id not in finished]:
                seconds = max(len(tasks) * limits.miss_seconds, _LEAST_SECONDS) * 2**failures
                signing = SigningStore(store, limits, AUTHOR)
                with time_limit(2 * seconds + limits.worker_wait_seconds + limits.compile_seconds):
                    now = time.monotonic()
                    tune_tasks(
                        tasks,
                        chosen,
                        signing,
                        seconds=seconds,
                        trials=None,
                        seed=0,
                        started=now,
                        progress=lambda progress: stages.add(progress.stage),
                    )
            return with_records(final=False)

    return {"tuned": patiently(limits, attempt), "waited": "waiting" in stages}


if __name__ == "__main__":
    serve({"misses": tune_misses})
