"""One bad record must not slow the team down."""

import io
import sqlite3
import time
from contextlib import closing
from dataclasses import replace
from pathlib import Path

import pytest

import tunewell
from tests.compiling import TARGET, assert_close, compiled, dense, noise, proven
from tests.database.samples import HERE, matmul, record, threads
from tests.onnx_graphs import Model
from tests.service.bodies import batch, post, refused
from tests.service.live import running
from tunewell.compiler.building import kernels
from tunewell.compiler.partition.plan import choose
from tunewell.compiler.pipeline import extract_tasks, prepare
from tunewell.compiler.records.lookup import lookup
from tunewell.compiler.schedule.generate import generate, unscheduled
from tunewell.compiler.schedule.schedule import Schedule
from tunewell.compiler.schedule.trace import Instruction, Trace
from tunewell.database import MemoryStore, export_records, import_records, open_sql, prune, withdraw

PLAIN, HOURS = matmul(), 3600
WEIGHT = noise(256, 256)
[DENSE] = (task.workload for task in extract_tasks(dense(WEIGHT)))


def final(number, seconds, **changes):
    trace = Trace((Instruction("sample", ("unused", (number,), number), 1),))
    return record(PLAIN, seconds, trace=trace, final=True, **changes)


def best_after(store, *records):
    """The service changes a record's author, and so its id."""
    for each in records:
        store.commit([PLAIN], [each])
    return store.best([PLAIN], HERE)[PLAIN.hash][0].trace


def test_a_record_without_evidence_never_displaces_the_incumbent(store):
    good = proven(final(0, 3e-4), speedup=1.2)
    edited = replace(good, trace=Trace(), run_secs=(1e-4,))
    later = time.time() + 8 * HOURS
    bad = final(1, 33e-3, created=later), final(2, 1e-4), edited, record(PLAIN, 1e-5)
    assert best_after(store, good, *bad) == good.trace


def test_a_slow_final_record_does_not_displace_trials_either(store):
    trial = record(PLAIN, 3e-4)
    assert best_after(store, trial, final(1, 33e-3)) == trial.trace


def test_a_record_from_the_future_loses_to_the_next_winner(store):
    bad = final(1, 33e-3, created=time.time() + 8 * HOURS)
    winner = proven(final(2, 3e-4, created=time.time() - HOURS), bad)
    assert best_after(store, bad) == bad.trace
    assert best_after(store, winner) == winner.trace


def test_winners_that_never_met_are_compared_by_their_gain_over_the_default(store):
    first = proven(final(0, 3e-4), speedup=1.2)
    on_a_faster_day, better = proven(final(1, 2e-4), speedup=1.1), final(2, 2.8e-4)
    assert best_after(store, first, on_a_faster_day) == first.trace
    assert best_after(store, proven(better, speedup=1.3)) == better.trace


def test_a_winner_from_a_loaded_machine_elsewhere_does_not_change_the_kernels_cost(store):
    same, other = (proven(final(number, 9e-4), speedup=1.3) for number in range(2))
    best_after(store, proven(final(0, 3e-4), speedup=1.2), same, other)
    assert store.best([PLAIN], HERE)[PLAIN.hash][0].cost == 3e-4


def test_a_hand_made_record_comes_after_any_that_a_tuner_made(store):
    trace = generate(PLAIN.function, HERE).trace
    measured = proven(record(PLAIN, 3e-4, threads(2), trace=trace))
    store.commit([PLAIN], [measured, record(PLAIN, 1e-4, trace=Trace(), final=True)])
    assert lookup([PLAIN], HERE, store)[PLAIN.hash].record.trace == trace


def test_a_hand_made_record_does_not_change_the_partition():
    m, store = Model(), MemoryStore()
    plan = prepare(m.build(m.Conv(m.input(noise(1, 32, 16, 16)), noise(32, 32, 3, 3))))
    [(first, *_, measured)] = [
        [each.workload for each in c.candidates] for c in plan.components if c.candidates[1:]
    ]
    trace = generate(measured.function, TARGET).trace
    records = proven(record(measured, 1e-3, TARGET, trace=trace)), record(first, 1e-4, TARGET)
    store.commit([measured, first], records)
    assert measured in [each.candidate.workload for each in choose(plan, TARGET, store)]


def old(each):
    return replace(each, compiler_version="0.1.0")


def test_records_of_the_first_release_keep_their_incumbent_through_exports(sql, tmp_path):
    winner, lucky = old(final(0, 3e-4, created=1.0)), old(record(PLAIN, 1e-4))
    sql.commit([PLAIN], [winner, lucky, old(record(PLAIN, 4e-4))])
    assert best_after(sql, old(final(1, 3e-4, created=2.0))) == winner.trace
    sql.commit([PLAIN], [old(record(PLAIN, 1e-9)), old(record(PLAIN, 5e-4))])
    with open_sql(tmp_path / "copy.db") as copy:
        import_records(copy, io.BytesIO(exported(sql)), "export")
        assert best_after(copy) == winner.trace and exported(copy) == exported(sql)


def test_the_migration_does_not_promote_a_final_record_that_is_far_too_slow(tmp_path):
    with closing(sqlite3.connect(path := tmp_path / "old.db")) as raw, raw:
        raw.executescript((Path(__file__).parent / "stored/0002.sql").read_text())
        raw.execute("UPDATE records SET seconds = 100 * seconds WHERE final")
    with open_sql(path) as store, store.connector.transaction() as connection:
        assert not connection.exec_driver_sql("SELECT count(promoted) FROM records").scalar()


def exported(store):
    export_records(store, file := io.BytesIO())
    return file.getvalue()


def test_the_incumbent_survives_an_export(sql, tmp_path):
    first = proven(final(0, 3e-4), speedup=1.2)
    second = proven(final(1, 4e-4), first, speedup=1.1)
    assert best_after(sql, first, second, final(2, 3e-4)) == second.trace
    with open_sql(tmp_path / "copy.db") as copy:
        import_records(copy, io.BytesIO(exported(sql)), "export")
        assert copy.best([PLAIN], HERE)[PLAIN.hash] == [second]


def test_an_impossible_time_is_refused_by_a_service_and_an_import(sql, tmp_path):
    sql.commit([PLAIN], [bad := final(0, 1e-9)])
    with running(tmp_path) as live:
        refused(post(live, "/v1/records", batch([PLAIN], [bad])), 422, "impossible")
        with pytest.raises(tunewell.Error, match=r"line 3: .*impossible"):
            import_records(live.store, io.BytesIO(exported(sql)), "export")


def too_large():
    """It replays, but asks for more code than a kernel may have."""
    schedule = Schedule(DENSE.function)
    _, columns, depth = schedule.loops(schedule.block(0))
    schedule.unroll(columns)
    schedule.unroll(schedule.split(depth, 32)[-1])
    return schedule.finish().trace


BAD = {
    "impossible": lambda: record(DENSE, 1e-9, TARGET, trace=unscheduled(DENSE.function).trace),
    "does not build": lambda: record(DENSE, 1e-5, TARGET, trace=too_large()),
}


@pytest.mark.slow
@pytest.mark.parametrize("cause", BAD)
def test_a_compile_skips_an_unusable_record_and_pruning_drops_no_good_one_for_it(sql, cause):
    good = record(DENSE, 1e-4, TARGET, trace=generate(DENSE.function, TARGET).trace)
    bad = old(replace(BAD[cause](), author="mallory", final=True))
    sql.commit([DENSE], [bad, good, replace(good, run_secs=(1.0,))])
    with pytest.warns(UserWarning, match=f"{bad.id[:12]} by 'mallory'.*{cause}"):
        program = compiled(dense(WEIGHT), sql, missing="error")
    x = noise(8, 256)
    assert_close(program.run({"x": x})["y"], (x @ WEIGHT).clip(0))
    prune(sql, keep=1)
    assert good in sql.history([DENSE], TARGET)[DENSE.hash]


@pytest.mark.slow
def test_a_compile_gives_up_on_a_trace_that_builds_for_too_long(monkeypatch, tmp_path):
    monkeypatch.setenv("TUNEWELL_CACHE", str(tmp_path))
    monkeypatch.setattr(kernels, "BUILD_SECONDS", 1e-3)
    store = MemoryStore()
    store.commit([DENSE], [record(DENSE, 1, TARGET, trace=generate(DENSE.function, TARGET).trace)])
    with pytest.warns(UserWarning, match="does not build: took over"):
        [kernel] = compiled(dense(WEIGHT), store).report["kernels"]
    assert kernel["schedule"] == "default"


def test_withdrawn_records_stay_out_of_use_until_they_are_restored(sql):
    first = proven(final(0, 3e-4, author="ada", created=100.0))
    second = proven(final(1, 4e-4, author="bob", created=200.0), first)
    best_after(sql, first, second)
    backup = exported(sql)
    assert withdraw(sql, author="bob", dry_run=True) == 1 and best_after(sql) == second.trace
    assert withdraw(sql, author="ada", since=150) == 0
    for filters in {"ids": [second.id[:12]]}, {"author": "bob"}, {"since": 150}:
        assert withdraw(sql, **filters) == 1
        assert import_records(sql, io.BytesIO(backup), "backup").records == 0
        prune(sql, keep=1)
        assert best_after(sql, second) == first.trace
        assert withdraw(sql, **filters, undo=True) == 1
        assert exported(sql) == backup and best_after(sql) == second.trace
    for filters, cause in ({}, "say which"), ({"ids": ["0" * 12]}, "no record"):
        with pytest.raises(tunewell.Error, match=cause):
            withdraw(sql, **filters)


def test_a_record_that_is_dated_ahead_counts_from_its_arrival(sql):
    best_after(sql, final(0, 1, created=time.time() + 8 * HOURS))
    assert withdraw(sql, since=time.time() + HOURS, dry_run=True) == 0
    assert withdraw(sql, since=time.time() - HOURS, dry_run=True) == 1


@pytest.mark.slow
def test_a_real_tune_replaces_a_bad_incumbent_and_is_then_safe_from_it(sql):
    def bad(seconds):
        lines = {"created": time.time() + 8 * HOURS, "final": True}
        return old(record(DENSE, seconds, TARGET, trace=unscheduled(DENSE.function).trace, **lines))

    sql.commit([DENSE], [bad(2e-6)])
    tunewell.tune(dense(WEIGHT), db=sql, threads=1, trials=1)
    sql.commit([DENSE], [bad(3e-6)])
    [winner] = sql.best([DENSE], TARGET)[DENSE.hash]
    assert winner.trace == generate(DENSE.function, TARGET).trace
    assert winner.cost > winner.seconds / 10
