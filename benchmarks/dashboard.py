"""Fill a database with records, and time the dashboard's pages and its busiest chart.

python -m benchmarks.dashboard [--workloads N] [--records N] [--db DB]
"""

import argparse
import io
import random
import time
from collections.abc import Callable
from contextlib import redirect_stderr
from dataclasses import asdict
from itertools import islice
from pathlib import Path
from statistics import quantiles
from tempfile import TemporaryDirectory

import httpx2

from benchmarks.database import add_keys, p95
from benchmarks.population import TARGETS, Population
from benchmarks.tables import markdown
from tests.browsers import chromium
from tests.services import Processes, wait_for
from tunewell.compiler.target.host import host_target
from tunewell.database import browse, open_sql, rows, tables
from tunewell.database.codec import json_text, target_to_json
from tunewell.database.service_tables import job_events, jobs
from tunewell.database.sql import SqlStore
from tunewell.service.jobs import JobRequest
from tunewell.service.storage.tokens import create_token
from tunewell.tuner.progress import KernelProgress

TRIALS, JOBS, KERNELS, EVENTS = 10_000, 1000, 60, 10_000

# Zooms and moves the cursor in each frame, so that each draws every point in view again.
_FRAMES = """async () => {
  const plot = document.querySelector("[data-chart]").plot, times = [];
  let last = await new Promise(requestAnimationFrame);
  for (let n = 0; n < 120; n++) {
    plot.setScale("x", {min: n, max: plot.data[0].length - n});
    plot.setCursor({left: 5 * n, top: 100});
    const now = await new Promise(requestAnimationFrame);
    times.push(now - last);
    last = now;
  }
  return [plot.data[0].length, times];
}"""


def main() -> None:
    options = _options()
    population = Population(options.workloads)
    print(f"{host_target().cpu_model}; {population}", flush=True)
    with TemporaryDirectory() as folder:
        db = options.db or str(Path(folder, "bench.db"))
        with open_sql(db) as store:
            if not store.targets():
                _fill(store, add_keys(db, population.workloads), population, options.records)
                _add_jobs(store, population)
            pages = _pages(store, population)
            _, secret = create_token(store, "benchmark", "admin")
        with redirect_stderr(io.StringIO()), Processes(folder) as processes:  # Hide its log.
            url, token = processes.serve(db, workers=0).url, {"Authorization": f"Bearer {secret}"}
            with httpx2.Client(base_url=url, timeout=120, trust_env=False, headers=token) as http:
                figures = [_time(http, *page, options.repeats) for page in pages.items()]
            print(markdown(figures), flush=True)
            print(_frames(url + pages[f"Workload of {TRIALS:,} trials"](), token))


def _options() -> argparse.Namespace:
    parser = argparse.ArgumentParser(prog="python -m benchmarks.dashboard", description=__doc__)
    parser.add_argument("--workloads", type=int, default=10_000, help="default: 10000")
    parser.add_argument("--records", type=int, default=1_000_000, help="default: 1000000")
    parser.add_argument("--repeats", type=int, default=30, help="of each request; default: 30")
    parser.add_argument("--db", help="an empty database to fill, or one that this has filled")
    options = parser.parse_args()
    if not 100 <= options.workloads <= options.records // 4 or options.repeats < 2:
        parser.error("give at least 100 workloads, 4 records for each, and 2 repeats")
    return options


def _fill(store: SqlStore, keys: dict, population: Population, count: int) -> None:
    """The first workload also gets `TRIALS` on one target."""
    crowd = (population.record(population.workloads[0], 0) for _ in range(TRIALS))
    with store.connector.transaction(write=True) as connection:
        if connection.dialect.name == "sqlite":
            connection.exec_driver_sql("PRAGMA cache_size = -1000000")
        for records in (population.records(count), crowd):
            while batch := list(islice(records, 5000)):
                values = [
                    rows.record_row(r, keys[r.workload], keys[r.target])
                    | {"promoted": r.created if r.final else None}
                    for r in batch
                ]
                connection.execute(tables.records.insert(), values)
        if connection.dialect.name == "postgresql":
            connection.exec_driver_sql("ANALYZE")


def _add_jobs(store: SqlStore, population: Population) -> None:
    """Finished tunes of distinct models. The first has the events of one that ran for hours."""
    rng = random.Random(0)
    with store.connector.transaction(write=True) as connection:
        for number in range(JOBS):
            own = rng.sample(population.workloads, KERNELS)
            progress = [
                KernelProgress(w.name, w.hash, 1, w.flops, 25, 2e-4, 3e-4, 1e-4) for w in own
            ]
            common = {"schedule": "exact", "implementation": "direct", "layout_rewritten": True}
            common |= {"record": "0" * 64, "recorded_seconds": 2e-4, "shapes": [[1, 56, 56, 32]]}
            reported = [
                {"name": w.name, "workload": w.hash, "executed_flops": w.flops, **common}
                | {"inputs": [n - back for back in (1, 3) if n >= back]}
                for n, w in enumerate(own)
            ]
            request = JobRequest("tune", f"{number:064x}")
            row = {"id": f"{number:016x}", "kind": "tune", "model": request.model, "author": "ada"}
            row |= {"request": json_text(asdict(request)), "state": "succeeded", "settled": True}
            row |= {"target": json_text(target_to_json(TARGETS[0])), "created": time.time()}
            row |= {"kernels": json_text({k.workload: asdict(k) for k in progress})}
            connection.execute(jobs.insert(), row | {"report": json_text({"kernels": reported})})
        changed = [asdict(kernel) for kernel in progress[:4]]
        events = [
            {"job": "0" * 16, "id": n, "kind": "progress", "created": n}
            | {
                "data": json_text(
                    {"elapsed": n, "latency": 0.012 + 1 / (n + 99), "kernels": changed}
                )
            }
            for n in range(1, EVENTS + 1)
        ]
        connection.execute(job_events.insert(), events)


def _pages(store: SqlStore, population: Population) -> dict[str, Callable[[], str]]:
    rng, target = random.Random(0), TARGETS[0].id
    ids = [record.id for record in browse.records(store, population.busiest.hash, 200).items]
    deep = len(population.workloads) // 50 - 1
    return {
        "Overview": lambda: "/",
        "New job": lambda: "/new",
        "Jobs": lambda: "/jobs",
        f"Job of {EVENTS:,} events": lambda: f"/jobs/{'0' * 16}",
        "Workloads": lambda: "/workloads",
        "Workloads, deep page": lambda: f"/workloads?sort=name&page={deep}",
        "Workloads, searched": lambda: f"/workloads?q={rng.choice(population.workloads).hash[:3]}",
        "Workloads, by trials": lambda: "/workloads?sort=-trials",
        "Workloads of a target, by time": lambda: f"/workloads?target={target}&sort=-time",
        "Workload": lambda: f"/workloads/{rng.choice(population.workloads).hash}",
        f"Workload of {TRIALS:,} trials": lambda: f"/workloads/{population.workloads[0].hash}",
        "Record": lambda: f"/records/{rng.choice(ids)}",
        "Comparison": lambda: "/compare?id={}&id={}".format(*rng.sample(ids, 2)),
        "Tokens": lambda: "/tokens",
    }


def _time(http: httpx2.Client, name: str, path: Callable[[], str], repeats: int) -> dict[str, str]:
    def get() -> str:
        return http.get(path()).raise_for_status().text

    started = time.perf_counter()
    size = len(get())
    first = time.perf_counter() - started
    wait_for(lambda: "Counting" not in get(), "the overview's totals")
    return {
        "Page": name,
        "First, ms": f"{first * 1e3:.0f}",
        "p95, ms": p95(get, repeats),
        "kB": f"{size / 1e3:.0f}",
    }


def _frames(url: str, headers: dict[str, str]) -> str:
    with chromium() as browser:
        page = browser.new_page(extra_http_headers=headers)
        page.goto(url)
        page.wait_for_selector("[data-chart] canvas")
        trials, times = page.evaluate(_FRAMES)
    cuts = quantiles(times, n=20)
    return f"Zooming {trials:,} trials: {cuts[9]:.0f} ms a frame, and {cuts[-1]:.0f} ms at p95"


if __name__ == "__main__":
    main()
