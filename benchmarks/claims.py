"""Simulated workers empty a queue of misses, on SQLite and on PostgreSQL."""

import random
import time
from collections import Counter
from collections.abc import Iterator, Sequence
from concurrent.futures import ThreadPoolExecutor
from dataclasses import replace
from functools import partial
from statistics import median, quantiles
from tempfile import TemporaryDirectory

from benchmarks.population import Population
from benchmarks.results import Options, Row, significant
from tests.postgres import running_server
from tunewell.compiler.records.workload import Workload
from tunewell.compiler.target.host import host_target
from tunewell.compiler.target.target import Target
from tunewell.database import open_sql
from tunewell.service.jobs import misses

_MISSES, _WORKERS, _MODELS = 10_000, 50, 5
_REPORT = 50  # misses, about those of one model
_BATCH_SECONDS = 1.0  # on average. A real batch takes half a minute.


def measure(name: str, options: Options) -> Iterator[Row]:
    workloads = Population(_MISSES // _MODELS).workloads
    targets = [replace(host_target(4), cpu_model=f"CPU {n}") for n in range(_MODELS)]
    with running_server() as postgres, TemporaryDirectory() as files:
        for kind, db in ("SQLite", f"{files}/claims.db"), ("PostgreSQL", postgres.url("postgres")):
            _report(db, workloads, targets)
            with ThreadPoolExecutor(_WORKERS) as pool:
                done = list(pool.map(partial(_work, db, targets), range(_WORKERS)))
            times = [seconds * 1e3 for own, _ in done for seconds in own]
            tuned = Counter(id for _, ids in done for id in ids)
            yield {
                "table": name,
                "name": kind,
                "tuned": len(tuned),
                "twice": sum(count > 1 for count in tuned.values()),
                "claims": len(times),
                "median_ms": significant(median(times), 3),
                "p95_ms": significant(quantiles(times, n=20)[-1], 3),
            }


def _report(db: str, workloads: Sequence[Workload], targets: Sequence[Target]) -> None:
    rng = random.Random(0)
    with open_sql(db) as store:
        for target in targets:
            for start in range(0, len(workloads), _REPORT):
                own = {
                    misses.miss_id(w.hash, w.sizes, target): w for w in workloads[start:][:_REPORT]
                }
                shares = {id: rng.random() for id in own}
                misses.add_misses(store, target, "ada", shares, own, _MISSES)


def _work(db: str, targets: Sequence[Target], number: int) -> tuple[list[float], list[str]]:
    """Each claim's seconds, and the misses that this worker got. It has a connection of its own."""
    rng, worker = random.Random(number), targets[number % len(targets)]
    times, ids = list[float](), list[str]()
    with open_sql(db) as store:
        time.sleep(rng.uniform(0, _BATCH_SECONDS))
        while True:
            batch, started = f"{number}-{len(times)}", time.perf_counter()
            claim = misses.claim(store, batch, worker)
            times.append(time.perf_counter() - started)
            if not claim:
                return times, ids
            ids += claim.workloads
            time.sleep(rng.uniform(0, 2 * _BATCH_SECONDS))
            misses.finish(store, batch, claim.workloads, "")
