"""Storing what clients measured, once it has been checked."""

import time
from collections import defaultdict
from collections.abc import Mapping, Sequence
from dataclasses import replace
from functools import cache
from itertools import product

import sqlalchemy as sa

from tunewell.compiler.errors import Error, ScheduleError, naming
from tunewell.compiler.records.record import DummyKey, Record, Status, impossibility
from tunewell.compiler.records.workload import Workload
from tunewell.compiler.schedule.generate import replay
from tunewell.compiler.stages.repacking import restore
from tunewell.compiler.tir.verify import verify
from tunewell.database import tables
from tunewell.database.codec import at_dims
from tunewell.database.sql import SqlStore
from tunewell.database.store import check_batch

MAX_CLOCK_LEAD = 24 * 3600


def commit(
    store: SqlStore, workloads: Sequence[Workload], records: Sequence[Record], author: str
) -> tuple[list[str], int]:
    """Store all or none. Gives the records' ids as stored, and how many of them are new.

    `author` replaces the records' own. A measurement that is stored under another author stays
    theirs, so that sending it again with another token does not double it.
    """
    known = {workload.hash: workload for workload in workloads}
    known |= store.workloads({record.workload for record in records} - known.keys())
    check_batch(records, known)

    sized = cache(at_dims)
    twins = _same_moment(store, records)
    ids, new = [], {}
    for number, record in enumerate(records):
        others = twins[record.workload, record.created]
        id = next((id for id, by in others if replace(record, author=by).id == id), None)
        if id is None:
            with naming(f"records.{number}"):
                _check(record, sized(known[record.workload], record.dims))
            own = replace(record, author=author)
            id, new[own.id] = own.id, own
        ids.append(id)
    store.commit(workloads, list(new.values()))
    return ids, len(new)


def derive(store: SqlStore, entries: Sequence[tuple[str, Workload]]) -> list[DummyKey]:
    """Make a dummy entry from each stored source that its rewritten workload fits."""
    sources = store.records(source for source, _ in entries)
    keys = store.keys(record.workload for record in sources.values())
    fitting = [
        (source, rewritten)
        for id, rewritten in entries
        if (source := sources.get(id))
        and source.status == Status.OK
        and source.derived_from is None
        and _original_anchor(rewritten) == keys[source.workload].anchor
    ]
    store.derive(fitting)
    return [(source.id, rewritten.hash) for source, rewritten in fitting]


def _check(record: Record, workload: Workload) -> None:
    if record.arg_types != workload.arg_types:
        raise Error("its arg_types are not those of its workload's parameters")
    if record.created > time.time() + MAX_CLOCK_LEAD:
        raise Error("it was created more than a day from now; set the machine's clock")
    if cause := impossibility(record, workload):
        raise Error(cause)
    # A failed record is never applied, and may have failed just because it does not replay.
    if record.status == Status.OK:
        try:
            replay(workload.function, record.trace)
        except ScheduleError as error:
            raise Error(f"its trace does not replay: {error}") from None


def _same_moment(
    store: SqlStore, records: Sequence[Record]
) -> Mapping[tuple[str, float], list[tuple[str, str]]]:
    """The ids and authors of stored records, by workload and time of creation."""
    found, (key, hash) = defaultdict(list), tables.workloads.c["key", "hash"]
    both = tables.records.c, tables.withdrawn_records.c
    with store.connector.transaction() as connection:
        for stored, start in product(both, range(0, len(records), 1000)):
            part = records[start : start + 1000]
            same = sa.select(hash, *stored["created", "id", "author"]).where(
                stored.workload_key == key,
                hash.in_({record.workload for record in part}),
                stored.created.in_({record.created for record in part}),
            )
            for row in connection.execute(same):
                found[row.hash, row.created].append((row.id, row.author))
    return found


def _original_anchor(rewritten: Workload) -> str | None:
    """That of the workload whose weights were packed to give this one, if there is such a one."""
    if not any(buffer.packing for buffer in rewritten.function.inputs):
        return None
    try:
        original = restore(rewritten.function)
        verify(original)
    except Error:
        return None
    return Workload(original).anchor
