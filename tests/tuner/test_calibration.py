import time

from tests.tuner.toys import TARGET
from tunewell.tuner.calibration import Calibration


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
