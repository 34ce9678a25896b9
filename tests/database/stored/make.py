"""Write the dump and the export of a new revision: python -m tests.database.stored.make"""

import sqlite3
from contextlib import closing
from dataclasses import replace
from pathlib import Path
from tempfile import TemporaryDirectory

from tests.database.stored.model import TARGETS, dense
from tunewell.compiler.pipeline import compile_model, extract_tasks
from tunewell.compiler.records.record import Status, new_record
from tunewell.compiler.schedule.generate import generate
from tunewell.database import export_records, open_sql
from tunewell.database.tables import REVISION


def fill(store):
    """For each target: a final record, a faster one, a failure and a dummy entry.

    The times are made up.
    """
    [workload] = (task.workload for task in extract_tasks(dense()))
    for target in TARGETS.values():
        default = generate(workload.function, target).trace
        other = generate(workload.function, target, lambda name, choices: choices[:2][-1]).trace
        records = [
            new_record(workload, target, other, [2e-6, 2.1e-6, 1.9e-6], final=True),
            new_record(workload, target, default, [1.8e-6]),
            new_record(workload, target, default, [], Status.TIMEOUT, error="over 1 s"),
        ]
        store.commit([workload], [replace(record, author="ada@example") for record in records])
        compile_model(dense(), None, None, target, store)


if __name__ == "__main__":
    stem = Path(__file__).with_name(REVISION)
    with TemporaryDirectory() as folder, open_sql(path := Path(folder, "new.db")) as store:
        fill(store)
        with stem.with_suffix(".jsonl").open("xb") as file:
            export_records(store, file)
        with stem.with_suffix(".sql").open("x") as file, closing(sqlite3.connect(path)) as raw:
            print(*raw.iterdump(), sep="\n", file=file)
