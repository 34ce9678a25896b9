import gzip
import io
import json
import tracemalloc

import pytest

from tests.database.samples import (
    HERE,
    OTHER_MACHINES,
    dynamic_matmul,
    matmul,
    packed_matmul,
    record,
)
from tunewell.compiler.errors import Error
from tunewell.compiler.records.record import Status, dummy_entry
from tunewell.database import codec, export_records, import_records, open_sql, tables, transfer
from tunewell.database.transfer import Exported, Imported

PLAIN, FUSED = matmul(), matmul(relu=True, prefix="é\u2028")
PACKING, REWRITTEN = packed_matmul()
RECORDS = [
    record(PLAIN, 1, trace=PACKING, final=True),
    record(PLAIN, None, status=Status.CRASH, error="line 1\nline 2 é"),
    record(FUSED, 0.1 + 0.2, OTHER_MACHINES[0]),
    record(FUSED, 2),
]


def exported(store):
    export_records(store, file := io.BytesIO())
    return file.getvalue()


def load(store, data):
    return import_records(store, io.BytesIO(data), "team.jsonl")


def line(**data):
    return json.dumps(data).encode()


@pytest.fixture(scope="module")
def export(tmp_path_factory):
    with open_sql(tmp_path_factory.mktemp("source") / "source.db") as store:
        store.commit([PLAIN, FUSED], RECORDS)
        store.derive([(RECORDS[0], REWRITTEN)])
        assert export_records(store, io.BytesIO()) == Exported(2, 4, 0)
        return exported(store)


@pytest.fixture
def small_batches(monkeypatch):
    monkeypatch.setattr(transfer, "_BATCH_BYTES", 1)


def test_an_import_merges_without_duplicates(sql, export):
    sql.commit([PLAIN], RECORDS[:1])
    assert load(sql, export) == Imported(1, 3, 1)
    assert load(sql, export) == Imported(0, 0, 4)
    assert set(sql.records(r.id for r in RECORDS).values()) == set(RECORDS)
    assert exported(sql) == export


def test_records_at_several_sizes_travel_under_one_workload(sql, tmp_path, small_batches):
    sized = [dynamic_matmul(rows) for rows in (8, 64)]
    with open_sql(tmp_path / "source.db") as source:
        source.commit(sized, [record(each, 1) for each in sized])
        data = exported(source)
    assert load(sql, data) == Imported(1, 2, 0)
    assert sql.sizes(sized, HERE) == {sized[0].hash: [each.dims for each in sized]}
    for dims in (), (("rows", 8),), (("d0", 8), ("d1", 8)), (("d0", 2**62),):
        misfit = line(record=codec.record_to_json(record(sized[0], 1, dims=dims)))
        with pytest.raises(Error, match=r"line 2: .*for each of d0"):
            load(sql, b'{"tunewell_export":1}\n%s\n{"end":true}' % misfit)


def test_files_can_be_joined_and_filtered(sql, export, small_batches):
    assert load(sql, exported(sql)) == Imported(0, 0, 0)
    assert load(sql, export + export) == Imported(2, 4, 4)
    only_records = [x for x in export.splitlines(True) if not x.startswith(b'{"workload"')]
    assert load(sql, b"".join(only_records)) == Imported(0, 0, 4)


@pytest.mark.parametrize(
    "save",
    [
        lambda data: b"\xef\xbb\xbf" + data,
        lambda data: data.replace(b"\n", b"\r\n"),
        lambda data: b"\xef\xbb\xbf\r\n" + data.replace(b"\n", b"\n\n \t\r\n"),
        lambda data: data.rstrip(),
        lambda data: "\n".join(
            json.dumps(json.loads(x), sort_keys=True, ensure_ascii=False) for x in data.splitlines()
        ).encode(),
    ],
    ids=["byte-order mark", "CRLF", "blank lines", "no last newline", "written again"],
)
def test_how_a_file_was_saved_changes_nothing(sql, export, save):
    assert load(sql, save(export)) == Imported(2, 4, 0)
    assert exported(sql) == export


def test_a_bad_line_is_named_and_nothing_is_imported(sql, export, small_batches, monkeypatch):
    monkeypatch.setattr(transfer, "MAX_LINE_BYTES", 200_000)
    *good, end = export.splitlines()
    causes = {
        good[-1][:-9]: "not one JSON value",
        b"[" * 100_000: "nests too deeply",
        b" " * 200_001: "longer than 200,000 bytes",
        b"[]": "not a JSON object",
        b"null": "not a JSON object",
        b"\xff": "not UTF-8",
        good[0]: "expected an object with one key",
        line(workload={}): "workload's function is missing",
        line(record=codec.record_to_json(RECORDS[0]) | {"final": False}): "record's id",
        line(record=codec.record_to_json(record(matmul(m=1), 1))): "neither stored nor",
        line(record=codec.record_to_json(dummy_entry(RECORDS[0], PLAIN))): "dummy entry",
        line(record=codec.record_to_json(record(PLAIN, 1, dims=(("d0", 3),)))): "takes none",
    }
    for bad, cause in causes.items():
        with pytest.raises(Error, match=rf"team\.jsonl, line 9: .*{cause}"):
            load(sql, b"\n".join([*good, b"", bad, end]))
    assert (sql.stats().records, sql.targets(), sql.keys([PLAIN.hash])) == (0, [], {})


def test_a_file_that_is_no_whole_export_is_refused(sql, export, small_batches):
    causes = {
        b"": "is empty",
        export.removesuffix(b'{"end":true}\n'): "cut short after line 7",
        export.partition(b"\n")[2]: "line 1: an export begins with",
        export.replace(b":1}", b":2}", 1): "line 1: .*version 2.*upgrade Tunewell",
        export.decode().encode("utf-16"): "line 1: it is not UTF-8",
        gzip.compress(export): "line 1: .*unpack",
    }
    for data, cause in causes.items():
        with pytest.raises(Error, match=cause):
            load(sql, data)
    assert sql.stats().records == 0


def test_a_damaged_record_is_left_out_with_a_warning(sql):
    sql.commit([PLAIN, FUSED], RECORDS)
    with sql.connector.transaction(write=True) as connection:
        damage = tables.records.update().values(author="other")
        connection.execute(damage.where(tables.records.c.id == RECORDS[0].id))
    with pytest.warns(UserWarning, match="changed since it was stored"):
        assert export_records(sql, io.BytesIO()) == Exported(2, 3, 1)


@pytest.mark.slow
def test_memory_does_not_grow_with_the_file(sql, tmp_path, monkeypatch):
    def peak(call, path, mode, *more):
        with path.open(mode) as file:
            tracemalloc.start()
            try:
                call(sql, file, *more)
                return tracemalloc.get_traced_memory()[1]
            finally:
                tracemalloc.stop()

    monkeypatch.setattr(transfer, "_BATCH_BYTES", 20_000)
    monkeypatch.setitem(transfer._STREAM, "yield_per", 20)
    sql.commit([PLAIN], [record(PLAIN, 1, HERE, trace=PACKING) for _ in range(1000)])
    path = tmp_path / "large.jsonl"
    peaks = peak(export_records, path, "wb"), peak(import_records, path, "rb", "large")
    assert max(peaks) < path.stat().st_size / 3
