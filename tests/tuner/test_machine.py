import stat
import threading
import time

import pytest

from tunewell import Error
from tunewell.compiler.process import OutOfTime
from tunewell.tuner.machine import take_turn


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


def test_an_unusable_lock_is_an_error(tmp_path):
    (tmp_path / "lock").mkdir()
    with pytest.raises(Error, match="cannot lock"), take_turn(tmp_path / "lock", soon(), print):
        pass
