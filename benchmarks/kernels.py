"""Where a program's time goes."""

from collections import defaultdict
from collections.abc import Mapping

import tunewell
from benchmarks.peak import fma_peak, int8_peak
from benchmarks.tables import markdown


def kernel_table(program: tunewell.Program, inputs: Mapping[str, object], repeats: int) -> str:
    """One row for each distinct kernel, the costliest first."""
    times, kernels = defaultdict(list), program.report["kernels"]
    for kernel, seconds in zip(kernels, program.profile(inputs, repeats), strict=True):
        times[kernel["workload"]].append(seconds)
    total, peak, integer_peak = sum(map(sum, times.values())), fma_peak(), int8_peak()
    rows = []
    for kernel in {kernel["workload"]: kernel for kernel in kernels}.values():
        own = times[kernel["workload"]]
        seconds = max(sum(own) / len(own), 1e-9)
        limit = integer_peak if kernel["intrinsic"] == "dot_u8s8" and integer_peak else peak
        cells = {
            "Kernel": kernel["name"],
            "Implementation": kernel["implementation"],
            "Schedule": kernel["schedule"],
            "Calls": str(len(own)),
            "ms a call": f"{seconds * 1e3:.3f}",
            "Of the time": f"{sum(own) / total:.1%}",
            "GFLOP/s": f"{kernel['flops'] / seconds / 1e9:.1f}",
            "Of the peak": f"{kernel['executed_flops'] / seconds / (limit * program.threads):.0%}",
        }
        rows.append((sum(own), cells))
    return markdown([cells for _, cells in sorted(rows, key=lambda row: -row[0])])
