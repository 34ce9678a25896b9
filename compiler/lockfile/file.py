"""The lock file's format, which docs/reference/formats.md describes."""

import json
from collections.abc import Mapping, Sequence
from dataclasses import asdict, dataclass
from numbers import Integral
from typing import Any

from tunewell.compiler.schedule.trace import Trace
from tunewell.compiler.system.saving import checked_path, replacing
from tunewell.compiler.target.codec import target_fields
from tunewell.compiler.target.target import Target

LOCK_VERSION = 1
MARK = "tunewell_lock"


@dataclass(frozen=True, slots=True)
class LockedKernel:
    """`groups` are the fusion groups that it covers, and `sizes` those of its variants. `report`
    has the fields of its report that came from the database."""

    name: str
    workload: str
    implementation: str
    groups: tuple[int, ...]
    sizes: tuple[tuple[int, ...], ...]
    report: Mapping[str, Any]


@dataclass(frozen=True, slots=True)
class Lock:
    """`release` wrote it. `options` are the compile's arguments that shape the graph. `traces` go
    by `Workload.key`, and so do the digests of the `code` that they gave. `precision` is that of
    the report."""

    release: str
    target: Target
    options: Mapping[str, Any]
    kernels: Sequence[LockedKernel]
    traces: Mapping[str, Trace]
    code: Mapping[str, str]
    precision: Mapping[str, Any] | None = None


def write_lock(lock: Lock, path: object) -> None:
    """A line for each kernel and each schedule, so that a change shows as a short diff."""

    def line(data: object) -> str:
        return json.dumps(data, separators=(",", ":"), default=_plain)

    def lines(rows: Sequence[object]) -> str:
        return "[" + ",".join(f"\n  {line(row)}" for row in rows) + "\n]"

    schedules = [
        {"workload": key, "code": lock.code[key], "trace": trace.to_json()}
        for key, trace in lock.traces.items()
    ]
    fields = {
        MARK: line(LOCK_VERSION),
        "release": line(lock.release),
        "target": line(target_fields(lock.target)),
        "options": line(lock.options),
        "precision": line(lock.precision),
        "kernels": lines([asdict(kernel) for kernel in lock.kernels]),
        "schedules": lines(schedules),
    }
    text = ",\n".join(f'"{name}": {value}' for name, value in fields.items())
    with replacing(checked_path(path, "lock file")) as file:
        file.write(f"{{\n{text}\n}}\n".encode())


def _plain(value: Any) -> object:
    """A user's sizes may be NumPy's numbers, in any kind of collection."""
    if isinstance(value, Mapping):
        return dict(value)
    return int(value) if isinstance(value, Integral) else list(value)
