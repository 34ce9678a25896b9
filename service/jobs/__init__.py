"""Tune and compile jobs.

The names here only read and write tables. `coordinator` and `worker` hold the processes that act
on them, and only those load DBOS.
"""

from tunewell.service.jobs.board import (
    artifact,
    cancel,
    count_jobs,
    events_after,
    get_job,
    list_jobs,
)
from tunewell.service.jobs.presence import list_workers
from tunewell.service.jobs.submission import submit
from tunewell.service.jobs.types import Event, Job, JobRequest, State, Worker

__all__ = [
    "Event",
    "Job",
    "JobRequest",
    "State",
    "Worker",
    "artifact",
    "cancel",
    "count_jobs",
    "events_after",
    "get_job",
    "list_jobs",
    "list_workers",
    "submit",
]
