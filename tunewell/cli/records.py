"""The commands that move records between databases, thin them out and withdraw them."""

from dataclasses import asdict
from pathlib import Path
from typing import Annotated

from typer import Argument, Option

from tunewell.cli.files import check_output
from tunewell.cli.options import Json, SqlDb, user_path
from tunewell.cli.output import answer
from tunewell.compiler.errors import Error
from tunewell.compiler.system.saving import replacing


def export(
    output: Annotated[
        Path, Option("--output", "-o", callback=user_path, metavar="FILE", help="The file to write")
    ],
    db: SqlDb = None,
    as_json: Json = False,
) -> None:
    """Write all workloads and records as JSON Lines."""
    from tunewell.database import export_records, open_sql

    with open_sql(db, create=False) as store:
        check_output(output, store.connector.location)
        with replacing(output) as file:
            done = export_records(store, file)
    damaged = f"; left out {done.skipped} damaged rows" if done.skipped else ""
    answer(
        as_json,
        {"output": str(output), **asdict(done)},
        f"Wrote {done.workloads} workloads and {done.records} records to {output}{damaged}",
    )


def merge(
    source: Annotated[
        Path, Argument(callback=user_path, metavar="FILE", help="A file from `tunewell db export`")
    ],
    db: SqlDb = None,
    as_json: Json = False,
) -> None:
    """Add an export's records: all of them or, on an error, none."""
    from tunewell.database import import_records, open_sql

    try:
        with source.open("rb") as file, open_sql(db) as store:
            done = import_records(store, file, str(source))
    except OSError as error:
        raise Error(
            f"cannot read {source}: {error.strerror}; name a file from `tunewell db export`"
        ) from None
    answer(
        as_json,
        asdict(done),
        f"Added {done.workloads} workloads and {done.records} records; "
        f"{done.duplicates} records were already there",
    )


def prune(
    db: SqlDb = None,
    keep: Annotated[
        int, Option(metavar="N", help="The fastest to keep of each workload and target")
    ] = 10,
    older_than: Annotated[float, Option(metavar="DAYS", help="Spare newer records")] = 0,
    dry_run: Annotated[bool, Option("--dry-run", help="Only count what would go")] = False,
    as_json: Json = False,
) -> None:
    """Delete failed and slow records. A workload's best one always stays."""
    from tunewell import database

    with database.open_sql(db, create=False) as store:
        done = database.prune(store, keep=keep, older_than_days=older_than, dry_run=dry_run)
    answer(
        as_json,
        {"dry_run": dry_run, **asdict(done)},
        f"{'Would delete' if dry_run else 'Deleted'} {done.records} records and "
        f"{done.dummies} dummy entries, leaving {done.kept} records",
    )


def withdraw(
    ids: Annotated[
        list[str] | None, Option("--id", metavar="ID", help="An id, or its start; repeatable")
    ] = None,
    author: Annotated[str | None, Option(metavar="NAME", help="Only this author's")] = None,
    since: Annotated[
        str | None, Option(metavar="DATE", help="Only from then on, as in 2026-03-02T14:00")
    ] = None,
    undo: Annotated[bool, Option("--undo", help="Put withdrawn records back")] = False,
    dry_run: Annotated[bool, Option("--dry-run", help="Only count them")] = False,
    db: SqlDb = None,
    as_json: Json = False,
) -> None:
    """Take records out of use. They stay stored, and --undo restores them."""
    from tunewell import database
    from tunewell.database.withdrawal import read_date

    start = None if since is None else read_date(since)
    with database.open_sql(db, create=False) as store:
        count = database.withdraw(
            store, ids=ids or (), author=author, since=start, undo=undo, dry_run=dry_run
        )
    done, would = ("Restored", "Would restore") if undo else ("Withdrew", "Would withdraw")
    answer(
        as_json,
        {"dry_run": dry_run, "undo": undo, "records": count},
        f"{would if dry_run else done} {count} record{'s' * (count != 1)}",
    )
