"""Results as Markdown tables."""

from collections import defaultdict
from collections.abc import Sequence
from typing import Any

Result = dict[str, Any]


def kernel_table(result: Result, peak: float, int8_peak: float | None) -> str:
    """One row for each distinct kernel, the costliest first."""
    calls = defaultdict(list)
    for kernel in result["kernels"]:
        calls[kernel["workload"]].append(kernel)
    spent = {key: sum(call["seconds"] for call in group) for key, group in calls.items()}
    rows = []
    for key in sorted(spent, key=spent.__getitem__, reverse=True):
        kernel, count = calls[key][0], len(calls[key])
        rate, executed = (kernel[n] * count / spent[key] for n in ("flops", "executed_flops"))
        own = int8_peak if kernel["intrinsic"] == "dot_u8s8" and int8_peak else peak
        rows.append(
            {
                "Kernel": kernel["name"],
                "Implementation": kernel["implementation"],
                "Schedule": kernel["schedule"],
                "Calls": str(count),
                "ms a call": f"{spent[key] / count * 1e3:.3f}",
                "Of the time": f"{spent[key] / sum(spent.values()):.1%}",
                "GFLOP/s": f"{rate / 1e9:.1f}",
                "Of the peak": f"{executed / (own * result['threads']):.0%}"
                + " (int8)" * (own != peak),
            }
        )
    return markdown(rows)


def latency_table(results: Sequence[Result]) -> str:
    return markdown(
        [
            {
                "Model": result["model"],
                "Threads": str(result["threads"]),
                **{f"{name}, ms": f"{s * 1e3:.2f}" for name, s in result["seconds"].items()},
                **{f"{name} / peer": f"{x:.2f}x" for name, x in result["speedup"].items()},
                **{f"{name} error": f"{result['errors'][name]:.3g}" for name in result["speedup"]},
            }
            for result in results
        ]
    )


def cost_table(results: Sequence[Result]) -> str:
    rows = []
    for result in results:
        tuning = result["tuning"]
        rows.append(
            {
                "Model": result["model"],
                "Threads": str(result["threads"]),
                "Tuning, s": f"{tuning['seconds']:.0f}" if tuning else "-",
                "Candidates/s": f"{tuning['timed'] / tuning['seconds']:.1f}" if tuning else "-",
                "Failed": str(tuning["failed"]) if tuning else "-",
                "Recorded / measured": (
                    f"{tuning['recorded'] / result['seconds']['tuned']:.2f}" if tuning else "-"
                ),
                "Compile, s": f"{result['compile']['seconds']:.1f}",
                "Compile, GB": f"{result['compile']['peak_bytes'] / 1e9:.2f}",
                **{
                    f"{name}, MB": f"{size['own'] / 1e6:.0f} ({size['all'] / 1e6:.0f})"
                    for name, size in result["memory"].items()
                },
                "Weight growth, MB": f"{result['weight_growth'] / 1e6:.0f}",
            }
        )
    return markdown(rows)


def contraction_table(results: Sequence[Result]) -> str:
    return markdown(
        [
            {
                "Contraction": f"`{result['formula']}`",
                "Sizes": " ".join(f"{axis}={size}" for axis, size in result["sizes"].items()),
                **{
                    f"{name}, GFLOP/s": f"{result['flops'] / seconds / 1e9:.1f}"
                    for name, seconds in result["seconds"].items()
                },
                "tuned / numpy": f"{result['speedup']:.2f}x",
                "Error": f"{result['errors']['tuned']:.0e}",
            }
            for result in results
        ]
    )


def markdown(rows: Sequence[dict[str, str]]) -> str:
    widths = [max(len(title), *(len(row[title]) for row in rows)) for title in rows[0]]
    lines = [list(rows[0]), ["-" * width for width in widths], *(row.values() for row in rows)]
    return "\n".join(f"| {' | '.join(map(str.ljust, line, widths))} |" for line in lines)
