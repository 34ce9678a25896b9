from dataclasses import asdict

import pytest

from tunewell.service.jobs.figures import of_program, while_tuning
from tunewell.service.jobs.shards import with_seconds
from tunewell.tuner.progress import KernelProgress

KERNELS = (
    KernelProgress("dense", "a", 2, 100, 5, 1.0, 2.0, 0.5, (8,)),
    KernelProgress("dense", "a", 2, 400, 5, 3.0, 6.0, 4.5, (32,)),
    KernelProgress("mean", "b", 1, 10, 1, 4.0, 4.0),
    KernelProgress("rival", "c", 0, 10, 1, 9.0, 9.0),
)
PROGRESS = {kernel.key: asdict(kernel) for kernel in KERNELS}
SMALL, LARGE = ({"dims": {"n": n}, "kernels": [f"a@{n}", "b", f"a@{n}"]} for n in (8, 32))
GAINS = {"a@8": 2.0, "a@32": 2.0, "b": 1.0}


def reported(kernel):
    own = {"sizes": list(kernel.sizes), "recorded_seconds": kernel.seconds, "record": kernel.key}
    return own | {
        "name": kernel.name,
        "workload": kernel.workload,
        "schedule": "exact",
        "implementation": "direct",
    }


DENSE = reported(KERNELS[1]) | {"variants": list(map(reported, KERNELS[:2]))}
REPORT = {"kernels": [DENSE, reported(KERNELS[2]), DENSE]}


@pytest.mark.parametrize(
    ("size", "latency", "gain", "of_limit"),
    [
        (SMALL, 6, 8 / 6, (0.5, 1, 2 / 6)),
        (LARGE, 10, 1.6, (1, 1, 0.6)),
        (None, 10, 1.6, (1, 1, 0.6)),
    ],
)
def test_one_size_has_the_same_figures_before_and_after_compiling(size, latency, gain, of_limit):
    for found in while_tuning(PROGRESS, size), of_program(REPORT, PROGRESS, size, GAINS, []):
        assert found.latency == sum(row.seconds for row in found.steps) == latency
        assert found.gain == pytest.approx((gain, 2, 1))
        assert found.of_limit == pytest.approx(of_limit)


@pytest.mark.parametrize(("whole", "timed"), [(9, 8), (4, 4)])
def test_measured_runs_give_the_headline_and_the_rows(whole, timed):
    measured = [{"dims": {"n": 8}, "seconds": whole, "default_seconds": 2 * whole}]
    found = of_program(REPORT, PROGRESS, SMALL | {"seconds": [1, 4, 3]}, GAINS, measured)
    assert (found.latency, found.gain.value, found.timed) == (whole, 2, timed)
    assert [row.seconds / timed for row in found.steps] == [0.25, 0.5, 0.25]
    assert of_program(REPORT, PROGRESS, LARGE, GAINS, measured).measured is None


def test_a_kernel_with_no_time_leaves_a_partial_figure():
    found = while_tuning(PROGRESS | {"b": PROGRESS["b"] | {"seconds": None}}, SMALL)
    assert (found.latency, found.untimed, found.gain) == (2, 1, (2, 1, 1))


def test_another_timing_of_a_kernel_is_no_gain():
    assert with_seconds(PROGRESS["a@8"], 0.5)["default_seconds"] == 1
