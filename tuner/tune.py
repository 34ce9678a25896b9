"""Tune these kernels for this long."""

import math
from collections import Counter
from collections.abc import Callable, Iterator, Sequence
from contextlib import AbstractContextManager, closing, contextmanager
from dataclasses import dataclass
from numbers import Integral, Real
from pathlib import Path
from random import Random

from tunewell.compiler.errors import Error
from tunewell.compiler.records.lookup import best_records
from tunewell.compiler.records.store import at_their_sizes
from tunewell.compiler.records.workload import Task
from tunewell.compiler.system.cores import usable_cores
from tunewell.compiler.system.process import Child, open_pool
from tunewell.compiler.target.host import host_target, missing_features
from tunewell.compiler.target.target import Target
from tunewell.database.store import Database
from tunewell.tuner.builder import BUILD_MODULE, CandidateBuilder, ProcessBuilder
from tunewell.tuner.measuring_lock import MACHINE_LOCK
from tunewell.tuner.progress import Progress, TuneResult
from tunewell.tuner.runner import RUN_MODULE, ProcessRunner, Runner
from tunewell.tuner.search import EvolutionarySearch, Search
from tunewell.tuner.session import BATCH, Budget, Session, TaskWeights
from tunewell.tuner.space import SearchSpace
from tunewell.tuner.task_state import TaskState
from tunewell.tuner.trials import Trials
from tunewell.tuner.warm_start import WarmStart

# A tune waits for a busy machine to calm down for this share of its time, up to these seconds.
_PATIENCE_SHARE, _MOST_PATIENCE = 0.05, 10.0


@contextmanager
def child_processes(target: Target, patience: float) -> Iterator[tuple[CandidateBuilder, Runner]]:
    """The real builder and runner. A reference may take `patience` seconds."""
    builders = open_pool(BUILD_MODULE, min(usable_cores(), BATCH))
    with builders as pool, closing(Child(RUN_MODULE)) as child:
        yield ProcessBuilder(pool, target), ProcessRunner(child, pool, target, patience)


@dataclass(frozen=True, slots=True)
class TunerParts:
    """The parts of a tune that can be replaced. Each kernel gets a search of its own."""

    search: Callable[[Random], Search] = EvolutionarySearch
    workers: Callable[[Target, float], AbstractContextManager[tuple[CandidateBuilder, Runner]]] = (
        child_processes
    )
    lock: Path = MACHINE_LOCK


_STANDARD = TunerParts()


def tune_tasks(
    tasks: Sequence[Task],
    target: Target,
    store: Database,
    *,
    seconds: float,
    trials: int | None,
    seed: int,
    started: float,
    progress: Callable[[Progress], None] | None = None,
    weights: TaskWeights | None = None,
    parts: TunerParts = _STANDARD,
) -> TuneResult:
    """Search until `seconds` after the `time.monotonic` reading `started`, or for `trials`.

    All that lasts is in the store, so a second call goes on where the first one stopped.
    With `weights`, the tasks compete for places in the model, and time goes to those that may win.
    """
    check_request(target, seconds=seconds, trials=trials, seed=seed)
    budget = Budget(started, float(seconds), None if trials is None else int(trials))
    states = _open_states(tasks, target, store, int(seed), parts)
    similar = [
        neighbour
        for dims in dict.fromkeys(state.workload.dims for state in states)
        for neighbour in store.similar(
            [k.workload for k in states if k.workload.dims == dims], target, dims
        )
    ]
    warm_start = WarmStart(states, similar, target)
    # One slow reference must leave time for the other kernels.
    slowest_reference = budget.seconds / 2 if len(states) > 1 else math.inf
    patience = min(_PATIENCE_SHARE * budget.seconds, _MOST_PATIENCE)
    with parts.workers(target, slowest_reference) as (builder, runner):
        measuring = Trials(target, store, builder, runner, parts.lock, patience)
        return Session(states, measuring, warm_start, budget, progress, weights).run()


def check_request(target: Target, *, seconds: object, trials: object, seed: object) -> None:
    """Raise an `Error` unless such a tune can run on this machine."""
    if isinstance(seconds, bool) or not (isinstance(seconds, Real) and 0 < seconds < 1e9):  # type: ignore[operator]
        raise Error(f"seconds is {seconds!r}; give a positive number below 1e9, such as 60")
    if trials is not None and not _is_whole(trials, least=1):
        raise Error(f"trials is {trials!r}; give a whole number from 1 up, or leave it out")
    if not _is_whole(seed, least=0):
        raise Error(f"seed is {seed!r}; give a whole number from 0 up")
    if missing := missing_features(target):
        raise Error(
            f"the target {target.id} cannot be tuned here, because this CPU lacks "
            f'{", ".join(missing)}; tune on a machine that has them, or use the target "host"'
        )
    if target.cpu_model != (here := host_target(1).cpu_model):
        raise Error(
            f"the target {target.id} is measured on {target.cpu_model!r}, and this CPU is "
            f'{here!r}; tune on such a machine, or use the target "host"'
        )


def _is_whole(value: object, least: int) -> bool:
    return isinstance(value, Integral) and not isinstance(value, bool) and int(value) >= least


def _open_states(
    tasks: Sequence[Task], target: Target, store: Database, seed: int, parts: TunerParts
) -> list[TaskState]:
    counts: Counter[str] = Counter()
    for task in tasks:
        counts[task.workload.key] += task.count
    workloads = list({task.workload.key: task.workload for task in tasks}.values())
    history = at_their_sizes(workloads, lambda some, dims: store.history(some, target, dims))
    best = best_records(workloads, target, store)
    return [
        TaskState(
            workload,
            counts[workload.key],
            SearchSpace(),
            parts.search(Random(f"{seed} {workload.key}")),
            history.get(workload.key, ()),
            best.get(workload.key),
        )
        for workload in workloads
    ]
