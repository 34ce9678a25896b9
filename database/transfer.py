"""Export and import, as JSON Lines. Both stream, so their memory does not grow with the file.

    {"tunewell_export":1}
    {"workload":{...}}
    {"record":{...}}
    {"end":true}

`codec` gives the objects. A workload comes before its records. The last line shows that the file
was not cut short, and holds no counts, so that lines can be filtered out and files joined.
"""

import json
from collections.abc import Iterator
from dataclasses import dataclass, field
from operator import attrgetter
from typing import BinaryIO

import sqlalchemy as sa

from tunewell.compiler.errors import Error
from tunewell.compiler.records.record import Record, impossibility
from tunewell.compiler.records.workload import Workload
from tunewell.database import codec, queries, rows, tables
from tunewell.database.connection import take_lock
from tunewell.database.rows import stored_targets
from tunewell.database.sql import SqlStore
from tunewell.database.store import fitting_sizes
from tunewell.database.writes import add_records, add_workloads, promote

EXPORT_VERSION = 1
MAX_LINE_BYTES = 32 << 20
_BATCH_BYTES = 1 << 20
_STREAM = {"yield_per": 500}


@dataclass(frozen=True, slots=True)
class Exported:
    """`skipped` counts the records that cannot be read."""

    workloads: int
    records: int
    skipped: int


@dataclass(frozen=True, slots=True)
class Imported:
    """What was new, and how many records were there already."""

    workloads: int
    records: int
    duplicates: int


def export_records(store: SqlStore, file: BinaryIO) -> Exported:
    """Write the measurements as they stood at one moment. Equal stores give equal files.

    Dummy entries are left out, since a compile derives them again.
    """
    workload, record = tables.workloads.c, tables.records.c
    measured = record.derived_from.is_(None)
    with_records = sa.select(*workload["key", "hash", "function"]).where(
        sa.exists().where(record.workload_key == workload.key, measured)
    )
    own = sa.select(tables.records).where(record.workload_key == sa.bindparam("key"), measured)
    with_records, own = with_records.order_by(workload.hash), own.order_by(record.id)

    workloads = records = skipped = 0
    file.write(b'{"tunewell_export":%d}\n' % EXPORT_VERSION)
    with store.connector.transaction() as connection:
        targets, location = stored_targets(connection), store.connector.location
        for key, hash, function in connection.execute(with_records, execution_options=_STREAM):
            file.write(f'{{"workload":{{"hash":"{hash}","function":{function}}}}}\n'.encode())
            workloads += 1
            displaced = _not_to_promote(connection, key)
            for row in connection.execute(own, {"key": key}, execution_options=_STREAM).mappings():
                if found := rows.read_record(row, hash, targets[row["target_key"]], location):
                    mark = ',"incumbent":false' * (found.id in displaced)
                    fields = codec.record_to_text(found)[:-1]
                    file.write(f'{{"record":{fields}{mark}}}}}\n'.encode())
                    records += 1
                else:
                    skipped += 1
    file.write(b'{"end":true}\n')
    return Exported(workloads, records, skipped)


def _not_to_promote(connection: sa.Connection, workload: int) -> set[str]:
    """Its final records that an import might take for an incumbent, though they are none."""
    record = tables.records.c
    finals = sa.select(
        *record["id", "target_key", "timing_version", "dims", "promoted", "evidence"]
    )
    found = connection.execute(finals.where(record.workload_key == workload, record.final)).all()
    promoted = sorted(
        (row for row in found if row.promoted is not None), key=attrgetter("promoted")
    )
    incumbents = {row[1:4]: row for row in promoted}
    # Those without evidence were promoted in the order of their dates, as an import will do.
    displaced = (r for r in promoted if (last := incumbents[r[1:4]]) is not r and last.evidence)
    return {*(row.id for row in displaced), *(row.id for row in found if row.promoted is None)}


def import_records(store: SqlStore, file: BinaryIO, name: str) -> Imported:
    """Merge an export into the store, all or nothing. `name` stands for the file in messages."""
    with store.connector.transaction(write=True) as connection:
        take_lock(connection, "import")  # Two that insert in different orders could deadlock.
        if connection.dialect.name == "postgresql":
            # The plans that check foreign keys are kept, however far the tables then grow.
            connection.exec_driver_sql("SET LOCAL enable_seqscan = off")
        batch = _Batch(connection)
        for number, size, item, contends in _items(file, name):
            if isinstance(item, Workload):
                batch.workloads.append(item)
                batch.known[item.hash] = item
            else:
                try:
                    batch.add(item, contends)
                except Error as error:
                    raise _bad_line(name, number, str(error)) from None
            batch.size += size
            if batch.size >= _BATCH_BYTES:
                batch = batch.write()
        batch = batch.write()
        promote(connection, batch.finals)
        return batch.before


@dataclass(slots=True)
class _Batch:
    connection: sa.Connection
    before: Imported = Imported(0, 0, 0)
    finals: list[Record] = field(default_factory=list)  # stored, and still to be promoted
    workloads: list[Workload] = field(default_factory=list)
    records: list[Record] = field(default_factory=list)
    known: dict[str, Workload] = field(default_factory=dict)
    contending: set[str] = field(default_factory=set)
    size: int = 0

    def add(self, record: Record, contends: bool) -> None:
        if record.workload not in self.known:
            stored = self.connection.execute(queries.functions([record.workload])).first()
            if stored is None:
                raise Error("the record's workload is neither stored nor on an earlier line")
            self.known[record.workload] = rows.read_workload(stored.function)
        workload = self.known[record.workload]  # at its smallest sizes
        fitting_sizes(record.dims, len(workload.sizes))
        # An earlier release may have stored one. A compile skips it.
        if not record.from_tuner and (cause := impossibility(record, workload)):
            raise Error(cause)
        self.records.append(record)
        if contends:
            self.contending.add(record.id)

    def write(self) -> "_Batch":
        """Gives the next batch."""
        keys, workloads = add_workloads(self.connection, self.workloads, self.known)
        new = add_records(self.connection, self.records, keys)
        so_far = Imported(
            self.before.workloads + workloads,
            self.before.records + len(new),
            self.before.duplicates + len(self.records) - len(new),
        )
        # The last workload's records may go on in the next batch.
        last = {record.workload for record in self.records[-1:]}
        finals = [*self.finals, *(r for r in new if r.final and r.id in self.contending)]
        promote(self.connection, (record for record in finals if record.workload not in last))
        return _Batch(self.connection, so_far, [r for r in finals if r.workload in last])


def _items(file: BinaryIO, name: str) -> Iterator[tuple[int, int, Workload | Record, bool]]:
    """With the number and the length of its line, and whether it may become an incumbent."""
    from tunewell.database import decoding  # pydantic is slow to load, and a compile needs none.

    begun = ended = False
    number = 0
    for number, line in enumerate(iter(lambda: file.readline(MAX_LINE_BYTES + 1), b""), 1):
        try:
            match _parse(line):
                case None:
                    pass
                case {"tunewell_export": version} if not begun:
                    _check_version(version)
                    begun, ended = True, False
                case _ if not begun:
                    raise Error(f'an export begins with {{"tunewell_export":{EXPORT_VERSION}}}')
                case {"workload": data} as whole if len(whole) == 1:
                    yield number, len(line), decoding.workload_from_json(data), False
                case {"record": dict(data)} as whole if len(whole) == 1:
                    record = _measurement(decoding.record_from_json(data))
                    yield number, len(line), record, data.get("incumbent") is not False
                case {"end": True} as whole if len(whole) == 1:
                    begun, ended = False, True
                case _:
                    raise Error('expected an object with one key: "workload", "record" or "end"')
        except Error as error:
            raise _bad_line(name, number, str(error)) from None
    if not ended:
        cause = f"is cut short after line {number}" if begun else "is empty"
        raise Error(f"{name} {cause}, so nothing was imported; export it again")


def _parse(line: bytes) -> dict[str, object] | None:
    """None for a blank line."""
    if len(line) > MAX_LINE_BYTES:
        raise Error(f"it is longer than {MAX_LINE_BYTES:,} bytes")
    try:
        text = line.decode("utf-8-sig")
        if not text.strip():
            return None
        data = json.loads(text)
    except UnicodeDecodeError:
        raise Error("it is not UTF-8 text; unpack the file, or save it as UTF-8") from None
    except json.JSONDecodeError as error:
        raise Error(f"it is not one JSON value ({error.msg}: column {error.pos + 1})") from None
    except (ValueError, RecursionError):
        raise Error("its JSON nests too deeply, or has too long a number") from None
    if not isinstance(data, dict):
        raise Error("it is not a JSON object")
    return data


def _check_version(version: object) -> None:
    if type(version) is not int or version < 1:
        raise Error("the export's version is not a whole number from 1")
    if version > EXPORT_VERSION:
        raise Error(
            f"the export has version {version}, and this release reads up to {EXPORT_VERSION}; "
            "upgrade Tunewell"
        )


def _measurement(record: Record) -> Record:
    if record.derived_from is not None:
        raise Error("the record is a dummy entry, which a compile derives by itself")
    return record


def _bad_line(name: str, number: int, cause: str) -> Error:
    return Error(
        f"{name}, line {number}: {cause}. Nothing was imported; mend the line, or export again"
    )
