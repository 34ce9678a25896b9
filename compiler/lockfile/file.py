"""The lock file's format, which docs/formats.md describes."""

import json
from collections.abc import Mapping, Sequence
from dataclasses import asdict, dataclass
from numbers import Integral
from typing import Any, TypeVar

from tunewell.compiler.errors import Error
from tunewell.compiler.schedule.trace import Trace
from tunewell.compiler.system.saving import checked_path, replacing
from tunewell.compiler.target.host import thread_count
from tunewell.compiler.target.isa import FEATURES, is_cpu_name
from tunewell.compiler.target.target import Target
from tunewell.compiler.tir.index import MAX_DIMENSION

LOCK_VERSION = 1
_MARK = "tunewell_lock"
_MAX_BYTES = 256 << 20
_FIRST_RELEASE = "0.1.0"  # Its locks do not name it.

T = TypeVar("T")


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
        _MARK: line(LOCK_VERSION),
        "release": line(lock.release),
        "target": line(asdict(lock.target)),
        "options": line(lock.options),
        "precision": line(lock.precision),
        "kernels": lines([asdict(kernel) for kernel in lock.kernels]),
        "schedules": lines(schedules),
    }
    text = ",\n".join(f'"{name}": {value}' for name, value in fields.items())
    with replacing(checked_path(path, "lock file")) as file:
        file.write(f"{{\n{text}\n}}\n".encode())


def read_lock(path: object) -> Lock:
    file, remedy = checked_path(path, "lock file"), "write it again with --write-lock"
    try:
        with file.open("rb") as stream:
            data = json.loads(stream.read(_MAX_BYTES), parse_constant=_refuse)
    except OSError as error:
        raise Error(f"cannot read {file}: {error.strerror}; make it with --write-lock") from error
    except (ValueError, RecursionError) as error:
        raise Error(f"{file} is not a lock file, as it is not JSON ({error}); {remedy}") from None
    if not (isinstance(data, dict) and _MARK in data):
        raise Error(f"{file} is not a lock file, as it has no {_MARK!r}; {remedy}")
    if data[_MARK] != LOCK_VERSION:
        raise Error(
            f"{file} has format {data[_MARK]!r:.20}, and this release reads {LOCK_VERSION}; "
            "upgrade Tunewell"
        )
    try:
        return _decode(data)
    except KeyError as error:
        raise Error(f"{file} is damaged: it lacks the field {error}; {remedy}") from None
    except (Error, TypeError, ValueError) as error:
        raise Error(f"{file} is damaged: {error}; {remedy}") from None


def _plain(value: Any) -> object:
    """A user's sizes may be NumPy's numbers, in any kind of collection."""
    if isinstance(value, Mapping):
        return dict(value)
    return int(value) if isinstance(value, Integral) else list(value)


def _decode(data: dict[str, Any]) -> Lock:
    schedules = {_a(str, each["workload"]): each for each in _a(list, data["schedules"])}
    return Lock(
        _a(str, data.get("release", _FIRST_RELEASE)),
        _target(data["target"]),
        _a(dict, data["options"]),
        list(map(_kernel, _a(list, data["kernels"]))),
        {key: Trace.from_json(each["trace"]) for key, each in schedules.items()},
        {key: _a(str, each["code"]) for key, each in schedules.items()},
        data["precision"] and _a(dict, data["precision"]),
    )


def _target(data: Any) -> Target:
    arch, cpu, features = (data[name] for name in ("arch", "cpu", "features"))
    if not (set(_a(list, features)) <= set(FEATURES.get(arch, ())) and arch in FEATURES):
        raise ValueError(f"this release has no {arch!r:.20} with the features {features!r:.200}")
    if not is_cpu_name(_a(str, cpu)):
        raise ValueError(f"{cpu!r:.60} is no CPU's name")
    threads = thread_count(_a(int, data["threads"]))
    return Target(arch, cpu, tuple(features), _a(str, data["cpu_model"]), threads)


def _kernel(data: Any) -> LockedKernel:
    names = (_a(str, data[name]) for name in ("name", "workload", "implementation"))
    if not (sizes := tuple(map(_counts, _a(list, data["sizes"])))):
        raise ValueError("a kernel has no variant")
    name, workload, implementation = names
    groups, report = _counts(data["groups"]), _a(dict, data["report"])
    return LockedKernel(name, workload, implementation, groups, sizes, report)


def _counts(data: object) -> tuple[int, ...]:
    if not all(0 <= _a(int, count) <= MAX_DIMENSION for count in _a(list, data)):
        raise ValueError(f"{data!r:.80} is out of range")
    return tuple(_a(list, data))


def _a(kind: type[T], data: object) -> T:
    if not isinstance(data, kind):
        raise TypeError(f"{data!r:.80} stands where a {kind.__name__} should")
    return data


def _refuse(text: str) -> None:
    raise ValueError(f"{text} is no number")
