import numpy as np
import pytest

from benchmarks.scaling import LOOP_SECONDS, loop_seconds, time_tasks
from tests.compiling import compiled, dense, noise
from tunewell.compiler.target.host import host_target


@pytest.mark.parametrize(
    ("tasks", "threads", "seconds"),
    [([1] * 32, 16, 2), ([1] * 17, 16, 2), ([1] * 4, 16, 1), ([9, 1, 1, 1, 1, 1], 2, 9)],
)
def test_a_loop_takes_as_long_as_its_busiest_thread(tasks, threads, seconds):
    assert loop_seconds(np.array(tasks, float), threads) == seconds + LOOP_SECONDS


def test_every_task_is_timed_once():
    program = compiled(dense(noise(256, 1536)), target=host_target(4))
    [tasks] = time_tasks([program], {"x": noise(8, 256)})
    [(step, seconds)] = tasks.loops
    assert step == 0 and len(seconds) >= 16 and (seconds > 0).all()
    assert tasks.by_kernel(1) == pytest.approx(tasks.serial + seconds.sum())
