"""The commands that look at a database."""

from dataclasses import asdict

from tunewell.cli.options import Db, Json, SqlDb
from tunewell.cli.output import print_json, print_table


def targets(db: Db = None, as_json: Json = False) -> None:
    """List this machine's target, and those in the database."""
    from tunewell.compiler.target.codec import target_to_json
    from tunewell.compiler.target.host import host_target
    from tunewell.database import open_store

    with open_store(db, create=False) as store:
        stored = store.targets()
    host = host_target()
    if as_json:
        print_json({"host": target_to_json(host), "stored": list(map(target_to_json, stored))})
        return
    places = [(host, "this machine"), *((target, "database") for target in stored)]
    print_table(
        [
            {"target": t.id, "CPU": t.cpu_model, "threads": t.threads, "from": place}
            for t, place in places
        ]
    )


def upgrade(db: SqlDb = None, as_json: Json = False) -> None:
    """Create a database's tables, or bring them up to date."""
    from tunewell import database

    done = database.upgrade(db)
    if as_json:
        print_json(asdict(done))
    elif done.before == done.after:
        print(f"{done.location} is up to date, at revision {done.after}")
    else:
        print(f"{done.location} is now at revision {done.after}")


def stats(db: Db = None, as_json: Json = False) -> None:
    """Count the workloads and records of each target."""
    from tunewell.database import open_store

    with open_store(db, create=False) as store:
        counts = store.stats()
    rows = [asdict(row) | {"target": row.target.id} for row in counts.targets]
    if as_json:
        print_json(asdict(counts) | {"targets": rows})
    elif counts.revision is None:
        print(f"There is no database at {counts.location}; `tunewell tune` starts one")
    else:
        print(
            f"{counts.location}, revision {counts.revision}: {counts.workloads} workloads, "
            f"{counts.records} records ({counts.failed} failed), {counts.dummies} dummy entries"
        )
        print_table(rows)
        advice = "; for the stranded ones, tune your models again" if counts.stranded else ""
        print(f"{counts.records - counts.stranded} records still apply in this release{advice}")
