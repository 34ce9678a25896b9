"""Tunes with different searches, and the programs that they had reached along the way."""

import shutil
import subprocess
import sys
import time
from collections.abc import Iterator, Sequence
from contextlib import ExitStack, contextmanager, nullcontext
from dataclasses import dataclass, replace
from pathlib import Path
from random import Random

import tunewell
from benchmarks import models
from tunewell.compiler.pipeline import compile_model, extract_tasks, prepare
from tunewell.compiler.system.cores import usable_cores
from tunewell.compiler.target.host import host_target
from tunewell.database import MemoryStore, open_store
from tunewell.tuner.guide import Guide
from tunewell.tuner.space import Path as Decisions
from tunewell.tuner.space import Wishes
from tunewell.tuner.transfer import Transfer
from tunewell.tuner.tune import Parts, tune_tasks

# Two seconds of work in every three, so that some timings fall in the load and some do not.
_LOAD = """
import time
while True:
    while time.time() % 3 < 2:
        pass
    time.sleep(1)
"""


class RandomSearch:
    """Takes each decision uniformly among the choices that the schedule rules offer."""

    def __init__(self, rng: Random) -> None:
        self._rng = rng

    def propose(self, guide: Guide, ranked: Sequence[Decisions], count: int) -> list[Wishes]:
        return (
            []
            if guide.space.exhausted
            else [guide.space.sample(self._rng, 1) for _ in range(count)]
        )


LEARNED = Parts()
RANDOM = replace(LEARNED, search=RandomSearch, transfer=lambda _, __, t: Transfer([], [], t))


@dataclass(frozen=True)
class Run:
    """A tune from a copy of the database `start`, or from an empty one."""

    name: str
    model: str
    seconds: float
    seed: int = 0
    parts: Parts = LEARNED
    start: Path | None = None
    loaded: bool = False

    def db(self, folder: Path) -> Path:
        return folder / f"{self.model}.{self.name}.{self.seed}.db"


def tune(run: Run, threads: int, folder: Path) -> dict[str, float]:
    if run.start:
        shutil.copy(run.start, run.db(folder))
    path = models.fetch(run.model)
    with _load() if run.loaded else nullcontext(), open_store(run.db(folder)) as store:
        began, started = time.time(), time.monotonic()
        plan = prepare(path, models.dims(run.model))
        limits = {"seconds": run.seconds, "trials": None, "seed": run.seed, "started": started}
        result = tune_tasks(
            extract_tasks(plan),
            host_target(threads),
            store,
            **limits,
            stakes=plan.stakes,
            parts=run.parts,
        )
    return {
        "began": began,
        "seconds": result.seconds,
        "timed": result.timed,
        "busy": result.busy,
        "estimate": sum(k.count * (k.seconds or 0) for k in result.kernels),
    }


def programs(
    run: Run, threads: int, folder: Path, moments: Sequence[float]
) -> Iterator[tuple[int, tunewell.Program]]:
    """The trials made by each of these Unix times, and what their records compile to."""
    plan, target = prepare(models.fetch(run.model), models.dims(run.model)), host_target(threads)
    with open_store(run.db(folder)) as store:
        records = [r for each in store.history(plan.workloads, target).values() for r in each]
    for moment in moments:
        known = [record for record in records if record.created <= moment]
        (store := MemoryStore()).commit(plan.workloads, known)
        program = tunewell.Program(compile_model(plan, None, None, target, store))
        yield sum(not record.final for record in known), program


@contextmanager
def _load() -> Iterator[None]:
    with ExitStack() as stack:
        for _ in range(usable_cores()):
            process = stack.enter_context(subprocess.Popen([sys.executable, "-c", _LOAD]))
            stack.callback(process.kill)
        yield
