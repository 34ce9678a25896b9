"""A job's figures at one size. Its headline, table, curve and graph all read from these.

A job stores a list of `sizes`. Each has its `dims`, and the key of each of a run's `kernels`. Once
there is a program they are in its order, and `seconds` may have their times within whole runs.
"""

from collections import defaultdict
from collections.abc import Callable, Mapping, Sequence
from dataclasses import dataclass, replace
from typing import Any, NamedTuple, TypeAlias

from tunewell.compiler.records.workload import key_of

Data: TypeAlias = Mapping[str, Any]


@dataclass(frozen=True, slots=True)
class Row:
    """A distinct kernel. Times are of one call. From `schedule` on, fields need the report."""

    name: str
    workload: str
    sizes: tuple[int, ...]
    calls: int
    flops: float | None
    seconds: float | None
    trials: int | None
    gain: float | None
    limit_seconds: float | None
    schedule: str | None = None
    implementation: str | None = None
    record: str | None = None

    @property
    def total(self) -> float:
        return self.calls * (self.seconds or 0)

    @property
    def of_limit(self) -> float | None:
        """The limit is itself measured, so a kernel may seem to pass it."""
        return (
            min(self.limit_seconds / self.seconds, 1)
            if self.limit_seconds and self.seconds
            else None
        )


class Partial(NamedTuple):
    """A figure that rests on so many `rows`, which take this `share` of the kernels' time."""

    value: float
    rows: int
    share: float


@dataclass(frozen=True, slots=True)
class Figures:
    """The costliest row comes first. `steps` has each call's row, in the program's order.

    The rows' times are from whole runs if `in_runs`, and else from their records.
    """

    dims: Mapping[str, int] | None
    rows: list[Row]
    steps: list[Row]
    measured: Data | None = None
    in_runs: bool = False

    @property
    def timed(self) -> float:
        """The seconds of the kernels that have a time."""
        return sum(row.total for row in self.rows)

    @property
    def untimed(self) -> int:
        return sum(not row.seconds for row in self.rows)

    @property
    def latency(self) -> float | None:
        """As measured, or else the sum of the kernels that have a time."""
        return self.measured["seconds"] if self.measured else self.timed or None

    @property
    def gain(self) -> Partial | None:
        """Over the default schedules: as measured, or else by the rows that have one."""
        if own := self.measured:
            return Partial(own["default_seconds"] / own["seconds"], len(self.rows), 1)
        return self._mean(lambda row: row.gain)

    @property
    def default_latency(self) -> float | None:
        return self.latency and self.gain and self.latency * self.gain.value

    @property
    def of_limit(self) -> Partial | None:
        return self._mean(lambda row: row.of_limit)

    def _mean(self, figure: Callable[[Row], float | None]) -> Partial | None:
        """Each row weighs as much as its time."""
        known = [(row.total, value) for row in self.rows if row.total and (value := figure(row))]
        if not (seconds := sum(total for total, _ in known)):
            return None
        mean = sum(total * value for total, value in known) / seconds
        return Partial(mean, len(known), seconds / self.timed)


def while_tuning(progress: Mapping[str, Data], size: Data | None) -> Figures:
    """Of the kernels that lead their competitors. With no `size`, each is at its largest."""
    if size:
        keys = [key for key in size["kernels"] if key in progress]
    else:
        ascending = sorted(progress.items(), key=lambda pair: pair[1]["flops"])
        largest = {kernel["workload"]: key for key, kernel in ascending if kernel["count"]}
        keys = [key for key in largest.values() for _ in range(progress[key]["count"])]
    return _gathered(size, [(key, _tuned(progress[key])) for key in keys])


def of_program(
    report: Data,
    progress: Mapping[str, Data],
    size: Data | None,
    gains: Mapping[str, float | None],
    measured: Sequence[Data],
) -> Figures:
    """`gains` are those of the report's records. With no `size`, each kernel is at its largest."""
    kernels = report["kernels"]
    whole = next((each for each in measured if size and each["dims"] == size["dims"]), None)
    times = size.get("seconds") if size and whole else None
    calls = []
    for position, kernel in enumerate(kernels):
        variants = {
            key_of(kernel["workload"], each.get("sizes", ())): each
            for each in kernel.get("variants", [kernel])
        }
        key = size["kernels"][position] if size else ""
        key = key if key in variants else list(variants)[-1]
        row = _compiled(kernel, variants[key], progress.get(key), gains)
        if times and whole:
            # Medians need not add up, and no kernels take longer than their run.
            row = replace(
                row, seconds=times[position] * min(whole["seconds"] / (sum(times) or 1), 1)
            )
        calls.append((key, row))
    return replace(_gathered(size, calls), measured=whole, in_runs=bool(times))


def records_of(report: Data) -> set[str]:
    variants = (each for kernel in report["kernels"] for each in kernel.get("variants", [kernel]))
    return {each["record"] for each in variants if each.get("record")}


def _gathered(size: Data | None, calls: Sequence[tuple[str, Row]]) -> Figures:
    grouped = defaultdict(list)
    for key, row in calls:
        grouped[key].append(row)
    rows = {
        key: replace(
            own[0], calls=len(own), seconds=own[0].seconds and sum(r.total for r in own) / len(own)
        )
        for key, own in grouped.items()
    }
    ranked = sorted(rows.values(), key=lambda row: (row.total, row.flops or 0), reverse=True)
    return Figures(size and size["dims"], ranked, [rows[key] for key, _ in calls])


def _tuned(kernel: Data) -> Row:
    seconds, usual = kernel["seconds"], kernel["default_seconds"]
    return Row(
        *(kernel["name"], kernel["workload"], tuple(kernel.get("sizes", ())), 1, kernel["flops"]),
        *(
            seconds,
            kernel["trials"],
            seconds and usual and usual / seconds,
            kernel["limit_seconds"],
        ),
    )


def _compiled(
    kernel: Data, variant: Data, progress: Data | None, gains: Mapping[str, float | None]
) -> Row:
    tuned, record = progress and _tuned(progress), variant.get("record")
    # A record that has since been pruned leaves the gain that the job saw.
    own = gains.get(record or "", tuned.gain if tuned else None)
    return Row(
        name=kernel["name"],
        workload=kernel["workload"],
        sizes=tuple(variant.get("sizes", ())),
        calls=1,
        flops=variant.get("executed_flops", tuned.flops if tuned else None),
        seconds=variant["recorded_seconds"],
        trials=tuned.trials if tuned else None,
        gain={"exact": own, "default": 1.0}.get(variant["schedule"]),
        limit_seconds=tuned.limit_seconds if tuned else None,
        schedule=variant["schedule"],
        implementation=kernel["implementation"],
        record=record,
    )
