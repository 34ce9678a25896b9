"""The server's part in tuning misses: it hands idle workers batches, and takes them back."""

import secrets
from collections import Counter
from dataclasses import dataclass

from dbos import DBOS, SetWorkflowID

from tunewell.database.sql import SqlStore
from tunewell.service.jobs import misses
from tunewell.service.jobs.placement import tuners
from tunewell.service.jobs.presence import list_workers
from tunewell.service.jobs.store import unsettled_jobs
from tunewell.service.jobs.types import State
from tunewell.service.jobs.workflows import MISSES, Workflows, shard_queue

IDLE_POLL_SECONDS = 1.0


@dataclass(frozen=True, slots=True)
class IdleWork:
    """A batch is a workflow on its CPU's queue of shards. Its worker picks its misses."""

    store: SqlStore
    workflows: Workflows

    def tick(self) -> None:
        # In this order, a batch that has claims and is not listed has ended.
        claimed, waiting = misses.claimed_batches(self.store), misses.waiting_targets(self.store)
        if not (claimed or waiting):
            return
        batches = DBOS.list_workflows(
            name=MISSES, status=["ENQUEUED", "PENDING"], load_input=False, load_output=False
        )
        running = (job for job in unsettled_jobs(self.store) if job.state == State.RUNNING)
        needed = {shard_queue(job.target) for job in running if job.target}
        if displaced := [each.workflow_id for each in batches if each.queue_name in needed]:
            DBOS.cancel_workflows(displaced)
        active = [each for each in batches if each.queue_name not in needed]
        misses.release(self.store, claimed - {each.workflow_id for each in active})

        busy = {each.executor_id for each in active if each.status == "PENDING"}
        untaken = Counter(each.queue_name for each in active if each.status == "ENQUEUED")
        idle = [worker for worker in list_workers(self.store) if worker.id not in busy]
        for target, count in waiting.items():
            if (queue := shard_queue(target)) not in needed:
                wanted = min(len(tuners(target, idle)), -(-count // misses.BATCH))
                for _ in range(wanted - untaken[queue]):
                    with SetWorkflowID(id := f"{MISSES}-{secrets.token_hex(8)}"):
                        DBOS.enqueue_workflow(queue, self.workflows.misses, id)
                    untaken[queue] += 1
