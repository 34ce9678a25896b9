"""Where a job's time goes: a row for each distinct kernel."""

from collections import Counter
from collections.abc import Iterator, Mapping
from dataclasses import dataclass, replace
from typing import Any


@dataclass(frozen=True, slots=True)
class Row:
    """Times are of one call. The fields from `schedule` on come with the program's report.

    A kernel with symbolic dimensions has a row for each of the `sizes` that it is tuned at. A run
    meets one of them, so each has a `weight` below 1.
    """

    name: str
    workload: str
    calls: int
    sizes: tuple[int, ...]
    flops: float | None
    seconds: float | None
    trials: int | None
    default_seconds: float | None
    limit_seconds: float | None
    schedule: str | None = None
    implementation: str | None = None
    record: str | None = None
    weight: float = 1

    @property
    def total(self) -> float:
        return self.calls * self.weight * (self.seconds or 0)

    @property
    def of_limit(self) -> float | None:
        return _of_limit(self.limit_seconds, self.seconds)

    @property
    def gain(self) -> float | None:
        return _ratio(self.default_seconds, self.seconds)

    @property
    def borrowed(self) -> bool:
        """Whether its time is that of another kernel or thread count."""
        return self.schedule in ("anchor", "other_threads")


@dataclass(frozen=True, slots=True)
class Breakdown:
    """The costliest row comes first. A sum over rows is None unless each has its term."""

    rows: list[Row]

    @property
    def calls(self) -> int:
        return round(sum(row.calls * row.weight for row in self.rows))

    @property
    def timed(self) -> float:
        """The seconds of the kernels that have a time."""
        return sum(row.total for row in self.rows)

    @property
    def latency(self) -> float | None:
        return self._sum("seconds")

    @property
    def default_latency(self) -> float | None:
        return self._sum("default_seconds")

    @property
    def limit_latency(self) -> float | None:
        """A kernel that only moves data has no limit, and adds nothing."""
        return sum(row.calls * row.weight * (row.limit_seconds or 0) for row in self.rows) or None

    @property
    def gain(self) -> float | None:
        return _ratio(self.default_latency, self.latency)

    @property
    def of_limit(self) -> float | None:
        return _of_limit(self.limit_latency, self.latency)

    def _sum(self, field: str) -> float | None:
        times = [(row.calls * row.weight, getattr(row, field)) for row in self.rows]
        if not times or any(seconds is None for _, seconds in times):
            return None
        return float(sum(calls * seconds for calls, seconds in times))


def break_down(
    progress: Mapping[str, Mapping[str, Any]], report: Mapping[str, Any] | None
) -> Breakdown:
    """The program's kernels once there is one, and until then those that lead their competitors."""
    if report is None:
        rows = [_tuning(kernel) for kernel in progress.values() if kernel["count"]]
    else:
        calls = Counter(kernel["workload"] for kernel in report["kernels"])
        kernels = {kernel["workload"]: kernel for kernel in report["kernels"]}
        tuned = {(k["workload"], tuple(k.get("sizes", ()))): k for k in progress.values()}
        rows = [row for hash, k in kernels.items() for row in _compiled(k, calls[hash], tuned)]
    variants = Counter(row.workload for row in rows)
    rows = [replace(row, weight=1 / variants[row.workload]) for row in rows]
    return Breakdown(sorted(rows, key=lambda row: (row.total, row.flops or 0), reverse=True))


def _tuning(kernel: Mapping[str, Any]) -> Row:
    names = ("flops", "seconds", "trials", "default_seconds", "limit_seconds")
    figures = (kernel[name] for name in names)
    sizes = tuple(kernel.get("sizes", ()))
    return Row(kernel["name"], kernel["workload"], kernel["count"], sizes, *figures)


def _compiled(
    kernel: Mapping[str, Any],
    calls: int,
    tuned: Mapping[tuple[str, tuple[int, ...]], Mapping[str, Any]],
) -> Iterator[Row]:
    for variant in kernel.get("variants", [kernel]):
        sizes = tuple(variant.get("sizes", ()))
        progress = tuned.get((kernel["workload"], sizes), {})
        yield Row(
            name=kernel["name"],
            workload=kernel["workload"],
            calls=calls,
            sizes=sizes,
            flops=variant.get("executed_flops", progress.get("flops")),
            seconds=variant["recorded_seconds"],
            schedule=variant["schedule"],
            implementation=kernel["implementation"],
            record=variant.get("record"),
            trials=progress.get("trials"),
            default_seconds=progress.get("default_seconds"),
            limit_seconds=progress.get("limit_seconds"),
        )


def _ratio(above: float | None, below: float | None) -> float | None:
    return above / below if above and below else None


def _of_limit(limit: float | None, seconds: float | None) -> float | None:
    """The limit is itself measured, so a kernel may seem to pass it."""
    share = _ratio(limit, seconds)
    return share and min(share, 1)
