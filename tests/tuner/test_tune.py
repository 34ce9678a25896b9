"""Tunes with real child processes."""

import os
import signal
import subprocess
import sys
import time
from contextlib import contextmanager
from dataclasses import replace
from pathlib import Path

import numpy as np
import pytest

from tests.tuner.faults import KERNEL, faulty_parts
from tests.tuner.toys import TARGET, Task, history, matmul, trials_of, tune, workload
from tunewell import te
from tunewell.compiler.schedule.generate import generate, replay
from tunewell.database import MemoryStore, open_store
from tunewell.tuner.tune import TunerParts

pytestmark = pytest.mark.slow


@pytest.fixture
def parts(tmp_path):
    return TunerParts(lock=tmp_path / "lock")


def status_of(pid):
    """A process's state letter and its parent. One that is gone counts as a zombie."""
    try:
        state, parent = Path(f"/proc/{pid}/stat").read_text().rpartition(")")[2].split()[:2]
    except OSError:
        return "Z", 0
    return state, int(parent)


def children_of(parent):
    pids = (int(path.name) for path in Path("/proc").glob("[0-9]*"))
    return {pid for pid in pids if status_of(pid)[1] == parent}


def eventually(condition):
    end = time.monotonic() + 30
    while not condition():
        assert time.monotonic() < end
        time.sleep(0.02)


@contextmanager
def tuning(folder, trials, *faults):
    arguments = [folder / "team.db", folder / "lock", str(trials), *faults]
    with subprocess.Popen(
        [sys.executable, "-m", "tests.tuner.faults", *arguments],
        env={**os.environ, "PYTHONPATH": str(Path(__file__).parents[2]), "PYTHONSAFEPATH": "1"},
        stdout=subprocess.PIPE,
        start_new_session=True,
    ) as process:
        try:
            yield process
        finally:
            process.kill()


def test_a_tune_leaves_checked_records_and_a_final_one_for_each_kernel(
    parts, tmp_path, monkeypatch
):
    for name in ("database.py", "numpy.py", "tunewell/__init__.py"):
        (tmp_path / name).parent.mkdir(exist_ok=True)
        (tmp_path / name).write_text("raise SystemExit('shadowed')")
    monkeypatch.chdir(tmp_path)
    table, rows = te.constant(np.ones((50, 32), "float32")), te.constant(np.arange(16))
    lookup = workload([], te.compute((16, 32), lambda i, j: table[rows[i], j]))
    empty = workload([], te.compute((0, 32), lambda i, j: table[i, j]))
    store, target, before = MemoryStore(), replace(TARGET, threads=2), children_of(os.getpid())

    result = tune(list(map(Task, (KERNEL, lookup, empty))), store, parts, trials=14, target=target)

    assert (result.trials, result.failed, result.untuned) == (14, 0, ())
    for kernel in (KERNEL, lookup, empty):
        first, *_, last = history(store, kernel, target)
        assert first.trace == generate(kernel.function, target).trace
        assert last.final and last.run_secs
        replay(kernel.function, last.trace)
    assert children_of(os.getpid()) <= before


def test_faulty_candidates_are_recorded_as_such_and_the_search_goes_on(tmp_path):
    store = MemoryStore()
    parts = faulty_parts(tmp_path / "lock", {0: "crash", 2: "hang", 3: "zeros", 5: "idle"})
    result = tune([Task(KERNEL)], store, parts, trials=12)
    *trials, final = history(store, KERNEL)
    failures = [(record.status, record.error) for record in trials if record.error]
    assert [status for status, _ in failures] == ["crash", "timeout", *["wrong_result"] * 2]
    phrases = ["Segmentation fault", "took over", "has 0.0", "has nan"]
    assert all(phrase in error for phrase, (_, error) in zip(phrases, failures, strict=True))
    assert (result.trials, result.failed, trials[-1].status) == (12, 4, "ok")
    assert final.final and final.trace in [r.trace for r in trials if r.status == "ok"]


def test_the_deadline_is_not_a_candidates_timeout(tmp_path):
    """A kernel's first trial may run 2.5 s past the deadline."""
    store = MemoryStore()
    result = tune([Task(KERNEL)], store, faulty_parts(tmp_path / "lock", {0: "hang"}), seconds=0.01)
    assert (result.trials, result.untuned) == (0, ("matmul",))
    assert history(store, KERNEL) == []


def test_a_reference_that_would_take_hours_does_not_hold_the_tune(parts):
    x, k = te.placeholder((4096,)), te.reduce_axis(2**31 - 1)
    slow = workload(
        [x], te.compute((4096,), lambda i: te.sum(te.exp(x[(i + k) % 4096]), axis=k), "slow")
    )
    assert tune([Task(slow)], MemoryStore(), parts, seconds=1.5).untuned == ("slow",)


@pytest.mark.parametrize("how", [signal.SIGKILL, signal.SIGINT])
def test_a_tune_that_is_ended_in_a_hung_kernel_keeps_its_records_and_no_child(tmp_path, how):
    with tuning(tmp_path, 100, "9:hang") as process:
        committed = next(count for count in map(int, process.stdout) if count > 1)
        children = children_of(process.pid)
        [runner] = [p for p in children if b"run_child" in Path(f"/proc/{p}/cmdline").read_bytes()]
        looks = []

        def spinning():
            looks.append(status_of(runner)[0])
            return looks[-25:] == ["R"] * 25

        eventually(spinning)
        os.killpg(process.pid, how)  # as a terminal does
        assert process.wait(30) == -how
    eventually(lambda: all(status_of(child)[0] == "Z" for child in children))
    with open_store(tmp_path / "team.db") as store:
        records = history(store, KERNEL)
    assert len(records) >= committed and {record.status for record in records} == {"ok"}


def test_two_processes_tune_into_one_file_and_a_third_tune_resumes(tmp_path, parts):
    with tuning(tmp_path, 10) as first, tuning(tmp_path, 10) as second:
        assert first.wait(120) == second.wait(120) == 0
    with open_store(tmp_path / "team.db") as store:
        assert len(trials_of(store, KERNEL)) == 20
        assert tune([Task(matmul())], store, parts, trials=4).trials == 4
        traces = [record.trace for record in trials_of(store, KERNEL)]
        assert store.best([KERNEL], TARGET)[KERNEL.hash][0].final
    assert len(set(traces)) == len(traces) == 24
