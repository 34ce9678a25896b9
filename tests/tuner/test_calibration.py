import time

import numpy as np
import pytest

from tests.tuner.toys import TARGET, matmul, workload
from tunewell import te
from tunewell.tuner.calibration import Calibration, HardwareLimits


def test_a_timing_during_which_the_thread_left_its_core_is_not_calm():
    def interrupted():
        time.sleep(0.01)
        return 7.0

    assert Calibration(TARGET).watch(interrupted) == (7.0, False)


def test_a_slow_reference_kernel_spoils_the_timings_on_both_of_its_sides(monkeypatch):
    readings = iter([1.0] * 101 + [2.0, 1.1, 1.0])
    monkeypatch.setattr("tunewell.tuner.calibration.LoadedKernel.time", lambda *_: next(readings))
    monkeypatch.setattr("tunewell.tuner.calibration._OFF_CORE", 2)
    calibration = Calibration(TARGET)
    assert [calibration.watch(lambda: 0.0)[1] for _ in range(4)] == [True, False, False, True]


def test_a_limit_is_arithmetic_or_weights_but_never_a_table_that_is_looked_up():
    limits = HardwareLimits(flops_per_second=1e9, bytes_per_second=1e8)
    assert limits.seconds(matmul(1000, 10, 10)) == pytest.approx(2e5 / 1e9)
    assert limits.seconds(matmul(1, 10, 10)) == pytest.approx(400 / 1e8)
    table, rows = te.constant(np.ones((500, 8), "float32")), te.placeholder((2,), "int64")
    assert limits.seconds(workload([rows], te.compute((2, 8), lambda i, j: table[rows[i], j]))) == 0
