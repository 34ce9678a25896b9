"""Fill SQLite and PostgreSQL with records, and time lookups, pages, imports and commits.

python -m benchmarks.database [--workloads N] [--records N...]
"""

import argparse
import gc
import io
import random
import sqlite3
import subprocess
import sys
import time
from collections.abc import Callable, Iterable, Iterator, Sequence
from concurrent.futures import ThreadPoolExecutor
from contextlib import ExitStack, closing, redirect_stderr
from dataclasses import replace
from pathlib import Path
from statistics import quantiles
from tempfile import TemporaryDirectory
from threading import Barrier

import psycopg

from benchmarks.population import TARGETS, Population
from benchmarks.tables import markdown
from tests.postgres import running_server
from tests.services import Processes
from tunewell.compiler.records.record import Record
from tunewell.compiler.records.workload import Workload
from tunewell.compiler.target.host import host_target
from tunewell.compiler.target.target import Target
from tunewell.database import codec, open_sql, open_store, rows, tables
from tunewell.database.http import Client, HttpStore
from tunewell.database.rows import stored_targets
from tunewell.database.store import Database
from tunewell.database.writes import add_workloads

CLIENTS = 20
PAGE = 100

# The kernel's own figure, since a child's `ru_maxrss` starts at its parent's.
_IMPORT = """
import re, sys, time
from tunewell.database import import_records, open_sql
with open_sql(sys.argv[1]) as store, open(sys.argv[2], "rb") as file:
    started = time.perf_counter()
    added = import_records(store, file, sys.argv[2]).records
    seconds = time.perf_counter() - started
print(added, seconds, re.search(r"VmHWM:\\s*(\\d+)", open("/proc/self/status").read())[1])
"""


def main() -> None:
    options = _options()
    started = time.monotonic()
    population = Population(options.workloads)
    gc.freeze()
    print(f"{host_target().cpu_model}; {population}", flush=True)
    columns: dict[str, dict[str, str]] = {}
    with ExitStack() as stack:
        folder = Path(stack.enter_context(TemporaryDirectory()))
        postgres = stack.enter_context(running_server(max_wal_size="8GB"))
        dbs = {"SQLite": str(folder / "bench.db"), "PostgreSQL": postgres.url("postgres")}
        keys, same_keys = (add_keys(db, population.workloads) for db in dbs.values())
        assert keys == same_keys
        stored = 0
        for total in sorted(options.records):
            _fill(*dbs.values(), keys, population.records(total - stored))
            stored, each = total, total // options.workloads
            exports = [
                _write_export(folder / f"{count}.jsonl", population, count, each)
                for count in (options.imported // 5, options.imported)
            ]
            for name, db in dbs.items():
                print(f"{time.monotonic() - started:.0f} s: {name} with {total:,}", flush=True)
                with (
                    redirect_stderr(io.StringIO()),
                    Processes(folder) as processes,
                ):  # Hide its log.
                    url = processes.serve(db, workers=0, TUNEWELL_DATA=folder / name).url
                    columns[f"{name}, {total:,}"] = {
                        **_lookups(db, url, population.workloads, options.repeats),
                        **_pages(url, population, options.repeats),
                        **_imports(db, exports),
                        "Twenty clients, direct: records lost": _crowd(db, population),
                        "Twenty clients, HTTP: records lost": _crowd(url, population),
                    }
    figures = next(iter(columns.values()))
    print(markdown([{"": f} | {name: c[f] for name, c in columns.items()} for f in figures]))
    print(f"{time.monotonic() - started:.0f} s in all")


def _options() -> argparse.Namespace:
    parser = argparse.ArgumentParser(prog="python -m benchmarks.database", description=__doc__)
    parser.add_argument("--workloads", type=int, default=10_000, help="default: 10000")
    parser.add_argument(
        "--records", type=int, nargs="+", default=[100_000, 1_000_000], help="the sizes to time at"
    )
    parser.add_argument("--imported", type=int, default=10_000, help="records; default: 10000")
    parser.add_argument("--repeats", type=int, default=100, help="of each request; default: 100")
    options = parser.parse_args()
    if not 100 <= options.workloads <= min(options.records) // 4 or options.repeats < 2:
        parser.error("give at least 100 workloads, 4 records for each, and 2 repeats")
    return options


def add_keys(db: str, workloads: Sequence[Workload]) -> dict[str | Target, int]:
    """Database the workloads and the targets. Gives their keys."""
    with open_sql(db) as store, store.connector.transaction(write=True) as connection:
        keys, _ = add_workloads(connection, workloads, [])
        connection.execute(tables.targets.insert(), list(map(rows.target_row, TARGETS)))
        return keys | {target: key for key, target in stored_targets(connection).items()}


def _fill(
    sqlite: str, postgres: str, keys: dict[str | Target, int], records: Iterable[Record]
) -> None:
    """The rows that a commit would write, by each driver's quickest way, and into both at once."""
    names = tables.records.c.keys()
    insert = f"INSERT INTO records ({', '.join(names)}) VALUES ({', '.join('?' * len(names))})"
    with closing(sqlite3.connect(sqlite)) as file, psycopg.connect(postgres) as server:
        file.executescript(
            "PRAGMA journal_mode = OFF; PRAGMA synchronous = OFF; PRAGMA cache_size = -1000000"
        )
        server.execute("SET session_replication_role = replica")  # No checks of foreign keys.
        with server.cursor().copy(f"COPY records ({', '.join(names)}) FROM STDIN") as copy, file:

            def copied() -> Iterator[list[object]]:
                for record in records:
                    row = rows.record_row(record, keys[record.workload], keys[record.target])
                    row |= {"dated": None, "promoted": record.created if record.final else None}
                    copy.write_row(values := [row[name] for name in names])
                    yield values

            file.executemany(insert, copied())
        server.commit()
        server.autocommit = True
        # What a server does by itself after a while, and would else do while it is timed.
        server.execute("VACUUM ANALYZE")
        server.execute("CHECKPOINT")


def p95(call: Callable[[], object], repeats: int) -> str:
    def seconds() -> float:
        started = time.perf_counter()
        call()
        return time.perf_counter() - started

    call()  # A process compiles each statement once.
    gc.collect()
    gc.freeze()  # Else the collector walks this benchmark's own data while a request is timed.
    return f"{quantiles([seconds() for _ in range(repeats)], n=20)[-1] * 1e3:.0f}"


def _lookups(db: str, url: str, workloads: Sequence[Workload], repeats: int) -> dict[str, str]:
    rng = random.Random(0)

    def best(store: HttpStore) -> None:
        found = store.best(rng.sample(workloads, 100), TARGETS[0])
        assert sum(map(len, found.values())) == 100

    def query() -> None:
        keys = [{"hash": w.hash, "anchor": w.anchor} for w in rng.sample(workloads, 100)]
        body = {"workloads": keys, "target": codec.target_to_json(TARGETS[0]), "limit": 1}
        assert len(client.call("POST", "/v1/workloads/query", body)["items"]) == 100

    with open_store(db) as store, closing(Client(url)) as client:
        calls = {
            "store": lambda: best(store),
            "`POST /v1/workloads/query`": query,
            "HTTP store": lambda: best(HttpStore(client)),
        }
        figures = {f"Best of 100, {name}: p95 ms": p95(f, repeats) for name, f in calls.items()}
        for name, asked in (("store", store), ("HTTP store", HttpStore(client))):
            figures[f"Start of a tune, {name}: s"] = _tune_start(asked, rng.sample(workloads, 50))
        return figures


def _tune_start(store: Database, workloads: Sequence[Workload]) -> str:
    """All that a tune of these kernels reads before its first batch."""
    started = time.perf_counter()
    assert store.history(workloads, TARGETS[0]) and store.similar(workloads, TARGETS[0])
    return f"{time.perf_counter() - started:.2f}"


def _pages(url: str, population: Population, repeats: int) -> dict[str, str]:
    def get(path: str, cursor: str | None) -> str | None:
        query = {"limit": PAGE} | ({"cursor": cursor} if cursor else {})
        return client.call("GET", path, params=query)["next"]

    def walk(path: str) -> list[str | None]:
        cursors = [None]
        while cursor := get(path, cursors[-1]):
            cursors.append(cursor)
        return cursors

    rng = random.Random(0)
    busiest = f"/v1/workloads/{population.busiest.hash}/records"
    calls = {}
    with closing(Client(url)) as client:
        for name, path in (("Workloads", "/v1/workloads"), ("Most records", busiest)):
            cursors = walk(path)
            deep = cursors[len(cursors) // 2 :]
            calls[f"{name}, first page"] = lambda path=path: get(path, None)
            calls[f"{name}, deep pages"] = lambda path=path, deep=deep: get(path, rng.choice(deep))
        calls["Any workload's records"] = lambda: get(
            f"/v1/workloads/{rng.choice(population.workloads).hash}/records", None
        )
        calls["Targets"] = lambda: get("/v1/targets", None)
        return {f"{name}: p95 ms": p95(call, repeats) for name, call in calls.items()}


def _write_export(path: Path, population: Population, count: int, each: int) -> Path:
    """New workloads, with `each` records apiece."""
    with path.open("w") as file:
        print('{"tunewell_export":1}', file=file)
        for number in range(count):
            if number % each == 0:
                workload = population.new_workload()
                print(codec.json_text({"workload": codec.workload_to_json(workload)}), file=file)
            record = population.record(workload, number)
            print(f'{{"record":{codec.record_to_text(record)}}}', file=file)
        print('{"end":true}', file=file)
    return path


def _imports(db: str, exports: Sequence[Path]) -> dict[str, str]:
    figures = {}
    for path in exports:
        output = subprocess.check_output([sys.executable, "-c", _IMPORT, db, path])
        added, seconds, kilobytes = map(float, output.split())
        assert added == int(path.stem)
        figures[f"Import of {added:,.0f}: records/s"] = f"{added / seconds:,.0f}"
        figures[f"Import of {added:,.0f}: peak MB"] = f"{kilobytes / 1e3:.0f}"
    return figures


def _crowd(db: str, population: Population) -> str:
    """Each client has its own connection, and commits three batches of four records."""
    workload, trace = population.workloads[0], population.first_trace  # The service replays it.
    together = Barrier(CLIENTS, timeout=120)

    def commit(_: int) -> set[str]:
        records = [replace(population.record(workload, 0), trace=trace) for _ in range(12)]
        with open_store(db) as store:
            together.wait()
            for start in range(0, len(records), 4):
                store.commit([workload], records[start : start + 4])
        return {record.id for record in records}

    with ThreadPoolExecutor(CLIENTS) as pool:
        sent = set().union(*pool.map(commit, range(CLIENTS)))
    with open_store(db) as store:
        stored = {record.id for record in store.history([workload], TARGETS[0])[workload.hash]}
    return f"{len(sent - stored)} of {len(sent)}"


if __name__ == "__main__":
    main()
