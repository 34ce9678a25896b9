from dataclasses import asdict

from tunewell.service.dashboard.breakdown import break_down
from tunewell.tuner.progress import KernelProgress, Progress

KERNELS = (
    KernelProgress("dense", "a", 2, 100, 5, 1.0, 2.0, 0.5, (8,)),
    KernelProgress("dense", "a", 2, 400, 5, 3.0, 6.0, 1.5, (32,)),
    KernelProgress("mean", "b", 1, 10, 1, 4.0, 4.0),
    KernelProgress("rival", "c", 0, 10, 1, 9.0, 9.0),
)
PROGRESS = {kernel.key: asdict(kernel) for kernel in KERNELS}


def test_a_dynamic_kernel_counts_at_the_mean_of_its_sizes_before_and_after_compiling():
    exact = {"schedule": "exact", "record": "0", "implementation": "direct", "executed_flops": 10}
    variants = [
        {"sizes": list(k.sizes), "schedule": "exact", "recorded_seconds": k.seconds}
        for k in KERNELS[:2]
    ]
    dense = exact | {"name": "dense", "workload": "a", "variants": variants}
    mean = exact | {"name": "mean", "workload": "b", "recorded_seconds": 4.0}
    for report in (None, {"kernels": [dense, mean, dense]}):
        found = break_down(PROGRESS, report)
        assert found.latency == Progress("search", 1, 1, 0, 0, KERNELS).latency == 8
        assert (found.calls, found.gain, found.of_limit) == (3, 1.5, 0.25)
        assert [(row.sizes, row.flops) for row in found.rows] == [
            ((), 10),
            ((32,), 400),
            ((8,), 100),
        ]
