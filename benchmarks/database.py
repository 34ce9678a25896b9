"""Fill SQLite and PostgreSQL with a million records, and time lookups and an import."""

import gc
import io
import random
import sqlite3
import time
from collections.abc import Iterable, Iterator, Sequence
from contextlib import closing, redirect_stderr
from pathlib import Path
from statistics import quantiles
from tempfile import TemporaryDirectory
from timeit import repeat, timeit

import psycopg

from benchmarks.population import TARGETS, Population
from benchmarks.results import Options, Row, significant
from tests.postgres import running_server
from tests.services import Processes
from tunewell.compiler.records.record import Record
from tunewell.compiler.records.workload import Workload
from tunewell.compiler.target.target import Target
from tunewell.database import codec, import_records, open_sql, open_store, rows, tables
from tunewell.database.rows import stored_targets
from tunewell.database.writes import add_workloads

_WORKLOADS, _RECORDS, _IMPORTED = 10_000, 1_000_000, 10_000
_REPEATS = 100


def measure(name: str, options: Options) -> Iterator[Row]:
    population, folder = Population(_WORKLOADS), options.folder
    export = _write_export(folder / "new.jsonl", population, _IMPORTED, _RECORDS // _WORKLOADS)
    with running_server(max_wal_size="8GB") as postgres, TemporaryDirectory() as files:
        dbs = {"SQLite": f"{files}/bench.db", "PostgreSQL": postgres.url("postgres")}
        keys, same_keys = (_add_keys(db, population.workloads) for db in dbs.values())
        assert keys == same_keys
        _fill(*dbs.values(), keys, population.records(_RECORDS))
        for kind, db in dbs.items():
            with redirect_stderr(io.StringIO()), Processes(folder) as processes:  # Hide its log.
                url = processes.serve(db, workers=0, TUNEWELL_DATA=Path(files, kind)).url
                figures = _lookups(db, "", population.workloads)
                figures |= _lookups(url, "http_", population.workloads)
            figures["import_rate"] = _import_rate(db, export)
            yield {"table": name, "name": kind} | {k: significant(v, 3) for k, v in figures.items()}


def _add_keys(db: str, workloads: Sequence[Workload]) -> dict[str | Target, int]:
    """Store the workloads and the targets. Gives their keys."""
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


def _lookups(db: str, prefix: str, workloads: Sequence[Workload]) -> dict[str, float]:
    rng = random.Random(0)

    def look_up() -> None:
        found = store.best(rng.sample(workloads, 100), TARGETS[0])
        assert sum(map(len, found.values())) == 100

    def start_a_tune() -> None:
        some = rng.sample(workloads, 50)
        assert store.history(some, TARGETS[0]) and store.similar(some, TARGETS[0])

    with open_store(db) as store:
        look_up()  # A process compiles each statement once.
        gc.freeze()  # Else the collector walks this benchmark's own data while a request is timed.
        p95 = quantiles(repeat(look_up, gc.enable, number=1, repeat=_REPEATS), n=20)[-1]
        start = timeit(start_a_tune, gc.enable, number=1)
    return {f"{prefix}lookup_ms": p95 * 1e3, f"{prefix}tune_start": start}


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


def _import_rate(db: str, export: Path) -> float:
    with open_sql(db) as store, export.open("rb") as file:
        started = time.perf_counter()
        assert import_records(store, file, str(export)).records == _IMPORTED
        return _IMPORTED / (time.perf_counter() - started)
