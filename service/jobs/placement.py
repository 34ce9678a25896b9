"""Which target a job is for, and whether a live worker can serve it."""

import re
from collections.abc import Sequence
from dataclasses import replace

from tunewell.compiler.errors import Error
from tunewell.compiler.target.host import resolve_target
from tunewell.compiler.target.target import Target
from tunewell.service.jobs.types import JobRequest, Worker

_NO_WORKER = "no worker is live; start one with `tunewell worker`"


class Unserved(Error):
    """No live worker can serve the job, but one may yet start."""


def choose_target(
    request: JobRequest, workers: Sequence[Worker], stored: Sequence[Target]
) -> Target:
    """As `resolve_target`, with the workers' CPU in the place of this machine's."""
    known = [*stored, *(worker.target for worker in workers)]
    name = request.target
    if name is None or name == "host":
        name = _only_machine(workers).machine
    target = resolve_target(name, request.threads, known)
    if target.cpu == name and all(other.cpu != name for other in known):
        target = replace(target, cpu_model=_only_machine(workers).cpu_model)

    if request.threads is None and not re.fullmatch(r".+\.t[0-9]+", name):
        # A shard may go to any worker of the queue, so it must fit the smallest.
        cores = [w.target.threads for w in workers if w.target.cpu_model == target.cpu_model]
        tuned = [other.threads for other in stored if other.machine == target.machine]
        if not cores and not (tuned and request.kind == "compile"):
            raise Unserved(_no_worker_for(target))
        target = replace(target, threads=min(cores) if cores else max(tuned))
    check_served(target, workers, measures=request.kind == "tune")
    return target


def check_served(target: Target, workers: Sequence[Worker], *, measures: bool) -> None:
    """Any worker can compile for a target. Only one with its CPU can measure for it."""
    if measures and not tuners(target, workers):
        raise Unserved(_no_worker_for(target))
    if not workers:
        raise Unserved(_NO_WORKER)


def tuners(target: Target, workers: Sequence[Worker]) -> list[Worker]:
    return [worker for worker in workers if can_measure(worker.target, target)]


def can_measure(worker: Target, target: Target) -> bool:
    is_alike = worker.cpu_model == target.cpu_model and set(target.features) <= set(worker.features)
    return is_alike and worker.threads >= target.threads


def _only_machine(workers: Sequence[Worker]) -> Target:
    machines = sorted({worker.target.machine for worker in workers})
    if not machines:
        raise Unserved(_NO_WORKER)
    if len(machines) > 1:
        raise Error(f"the workers' CPUs differ; give one of these as target: {', '.join(machines)}")
    return workers[0].target


def _no_worker_for(target: Target) -> str:
    return (
        f"no live worker can measure for {target.machine}; start `tunewell worker` on a machine "
        f"whose CPU is {target.cpu_model!r}, with the instructions of {target.cpu} and at least "
        f"{target.threads} core{'s' * (target.threads > 1)}"
    )
