import stat
import threading
import time
from contextlib import ExitStack

import pytest

from tests.tuner.toys import TARGET, Task, Toy, matmul, tune
from tunewell import Error
from tunewell.compiler.system.process import OutOfTime
from tunewell.database import MemoryStore
from tunewell.tuner.measuring_lock import take_turn


def soon(seconds=30):
    return time.monotonic() + seconds


def test_waiting_ends_at_the_deadline(tmp_path):
    notices = []
    with (
        take_turn(tmp_path / "lock", soon(), pytest.fail),
        pytest.raises(OutOfTime),
        take_turn(tmp_path / "lock", soon(0.2), lambda: notices.append("waiting")),
    ):
        pytest.fail("two turns at once")
    assert notices
    with take_turn(tmp_path / "lock", soon(), pytest.fail):
        assert {stat.S_IMODE(file.stat().st_mode) for file in tmp_path.iterdir()} == {0o666}


def test_whoever_waits_goes_next(tmp_path):
    order, in_line = [], threading.Event()

    def other():
        with take_turn(tmp_path / "lock", soon(), in_line.set):
            order.append("other")

    thread = threading.Thread(target=other)
    with take_turn(tmp_path / "lock", soon(), pytest.fail):
        thread.start()
        assert in_line.wait(30)
    with take_turn(tmp_path / "lock", soon(), lambda: None):
        order.append("again")
    thread.join()
    assert order == ["other", "again"]


def test_a_tune_that_cannot_commit_lets_others_measure(tmp_path):
    class Stalled(MemoryStore):
        """It is back only once someone else has had the machine."""

        def commit(self, workloads, records):
            with take_turn(tmp_path / "lock", soon(), lambda: None):
                super().commit(workloads, records)

    store, kernel = Stalled(), matmul()
    tune([Task(kernel)], store, Toy().parts(tmp_path), trials=1)
    assert store.best([kernel], TARGET)


def test_a_tune_that_cannot_report_gives_up_its_place_in_line(tmp_path):
    first, order = ExitStack(), []

    def stalled():
        first.close()
        with take_turn(tmp_path / "lock", soon(), lambda: None):
            order.append("other")

    first.enter_context(take_turn(tmp_path / "lock", soon(), pytest.fail))
    with take_turn(tmp_path / "lock", soon(60), stalled):
        order.append("stalled")
        with pytest.raises(OutOfTime), take_turn(tmp_path / "lock", soon(0.05), lambda: None):
            pytest.fail("two turns at once")
    assert order == ["other", "stalled"]


def test_an_unusable_lock_is_an_error(tmp_path):
    (tmp_path / "lock").mkdir()
    with pytest.raises(Error, match="cannot lock"), take_turn(tmp_path / "lock", soon(), print):
        pass
