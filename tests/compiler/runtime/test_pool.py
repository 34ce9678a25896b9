import subprocess
import sys
import time
from concurrent.futures import ThreadPoolExecutor
from pathlib import Path

import numpy as np
import pytest

from tests.compiler.runtime.kernels import census_kernel, loop_kernel
from tunewell.compiler.runtime.kernel import LoadedKernel
from tunewell.compiler.runtime.native import runtime_text
from tunewell.compiler.target.llvm import assembly
from tunewell.compiler.target.target import Target


def census(count, threads, microseconds=0, calls=1):
    """Checks that every call ran each iteration once. Gives the thread of each in the last."""
    visits, visitors = np.zeros((2, count + 1), "int64")
    kernel = LoadedKernel(census_kernel(count, microseconds), threads)
    if calls == 1:
        kernel.run([visits, visitors])
    else:
        kernel.time([[visits, visitors]], calls)
    assert visits.tolist() == [calls] * count + [0]
    assert 0 <= visitors.min() <= visitors.max() < threads
    return visitors[:count]


@pytest.mark.parametrize("threads", [1, 2, 3, 17])
@pytest.mark.parametrize("count", [0, 1, 2, 7, 129, 10_007])
def test_every_iteration_runs_once(count, threads):
    census(count, threads, calls=50)


def test_many_short_loops_lose_no_iteration():
    census(5, 3, calls=100_000)


def test_loops_of_changing_sizes_lose_no_iteration_to_workers_that_come_late():
    rng, counts = np.random.default_rng(0), (2, 3, 5, 16, 70, 3000)
    pairs = [(count, threads) for count in counts for threads in (2, 3, 6, 23)]
    loaded = [LoadedKernel(census_kernel(count), threads) for count, threads in pairs]
    visits, picks = np.zeros((len(pairs), 2, 3001), "int64"), rng.integers(len(pairs), size=1000)
    for pick in picks:
        loaded[pick].time([list(visits[pick])], 3)
    for (count, threads), own, calls in zip(pairs, visits, np.bincount(picks), strict=True):
        assert (own[0, :count] == 3 * calls).all() and not own[0, count:].any()
        assert own[1].max() < threads


def test_workers_wake_each_other():
    time.sleep(0.02)
    assert set(census(240, 24, microseconds=5000)) == set(range(24))


def test_sleeping_workers_wake_and_take_part():
    for _ in range(2):
        assert set(census(60, 3, microseconds=5000)) == {0, 1, 2}
        time.sleep(0.02)


def test_loops_that_meet_workers_as_they_fall_asleep_are_right():
    kernel = LoadedKernel(census_kernel(64), 3)
    visits, visitors = np.zeros((2, 64), "int64")
    for pause in np.linspace(0.0003, 0.0007, 500):
        time.sleep(pause)
        kernel.run([visits, visitors])
    assert (visits == 500).all()


def test_the_range_of_a_slow_thread_is_stolen():
    body = """
      %slow = icmp ne i64 %thread, 0
      %pause = select i1 %slow, i32 20000, i32 100
      call i32 @usleep(i32 %pause)
      %at = getelementptr i64, ptr %arg0, i64 %i
      store i64 %thread, ptr %at
    """
    visitors = np.full(32, -1)
    LoadedKernel(loop_kernel(32, 1, body, "declare i32 @usleep(i32)"), 2).run([visitors])
    assert (visitors[:16] == 0).all()
    assert visitors[-1] == 0


def test_a_caller_that_finds_the_pool_busy_runs_its_loop_itself():
    body = """
      store atomic i64 1, ptr %arg0 seq_cst, align 8
      br label %wait
    wait:
      call i32 @usleep(i32 1000)
      %release = load atomic i64, ptr %arg1 seq_cst, align 8
      %held = icmp eq i64 %release, 0
      br i1 %held, label %wait, label %done
    done:
    """
    holder = LoadedKernel(loop_kernel(2, 2, body, "declare i32 @usleep(i32)"), 2)
    started, release = np.zeros((2, 1), "int64")
    with ThreadPoolExecutor(1) as executor:
        holding = executor.submit(holder.run, [started, release])
        try:
            while not (started[0] or holding.done()):
                time.sleep(0.001)
            assert set(census(20, 2, microseconds=500)) == {0}
        finally:
            release[0] = 1
        holding.result()


@pytest.mark.parametrize(("arch", "register"), [("x86_64", "ldmxcsr"), ("aarch64", "FPCR")])
def test_the_runtime_compiles_for_each_architecture(arch, register):
    assert register in assembly(runtime_text(arch), Target(arch, "generic", (), "", 1))


def run_script(script):
    prelude = "import os, threading, time\nfrom tests.compiler.runtime.test_pool import census\n"
    done = subprocess.run(
        [sys.executable, "-W", "ignore::DeprecationWarning", "-c", prelude + script],
        cwd=Path(__file__).parents[3],
        capture_output=True,
        text=True,
        timeout=120,
    )
    assert (done.returncode, done.stderr) == (0, "")
    return done.stdout.split()


@pytest.mark.slow
def test_workers_start_on_demand_and_then_sleep():
    script = """
def tasks(): return set(os.listdir("/proc/self/task"))
census(8, 1)
before = tasks()
for count, threads in [(8, 1), (2, 8), (8, 4), (8, 3)]:
    census(count, threads)
    print(len(tasks() - before))
time.sleep(0.5)
for task in tasks() - before:
    print(open(f"/proc/self/task/{task}/stat").read().split()[2])
"""
    assert run_script(script) == ["0", "1", "3", "3", "S", "S", "S"]


@pytest.mark.slow
def test_a_child_forked_during_a_loop_gets_a_pool_of_its_own():
    script = """
census(60, 3, microseconds=5000)
busy = threading.Thread(target=census, args=(60, 3, 5000, 5))
busy.start()
time.sleep(0.2)
if os.fork() == 0:
    print(len(set(census(60, 3, microseconds=5000))), flush=True)
    os._exit(0)
print(os.wait()[1])
busy.join()
print(len(set(census(60, 3, microseconds=5000))))
"""
    assert run_script(script) == ["3", "0", "3"]


@pytest.mark.slow
def test_the_process_exits_cleanly_in_the_middle_of_a_loop():
    script = """
census(64, 4)
threading.Thread(target=census, args=(64, 4, 0, 10**12), daemon=True).start()
time.sleep(0.1)
print("leaving")
"""
    assert run_script(script) == ["leaving"]
