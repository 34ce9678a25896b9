"""Reading a lock file."""

import json
from typing import Annotated, Any

from pydantic import BaseModel, Field, TypeAdapter

from tunewell.compiler.errors import Error
from tunewell.compiler.lockfile.file import LOCK_VERSION, MARK, Lock, LockedKernel
from tunewell.compiler.schedule.trace import Trace
from tunewell.compiler.system.saving import checked_path
from tunewell.compiler.system.validation import validated
from tunewell.compiler.target.codec import target_from_json
from tunewell.compiler.target.isa import FEATURES, is_cpu_name
from tunewell.compiler.tir.index import MAX_DIMENSION

_MAX_BYTES = 256 << 20
_Counts = tuple[Annotated[int, Field(strict=True, ge=0, le=MAX_DIMENSION)], ...]


class _Kernel(BaseModel):
    name: str
    workload: str
    implementation: str
    groups: _Counts
    sizes: tuple[_Counts, ...] = Field(min_length=1)
    report: dict[str, Any]


class _Schedule(BaseModel):
    workload: str
    code: str
    trace: Any


class _File(BaseModel):
    release: str = "0.1.0"  # Its locks do not name it.
    target: Any
    options: dict[str, Any]
    precision: dict[str, Any] | None
    kernels: list[_Kernel]
    schedules: list[_Schedule]


def read_lock(path: object) -> Lock:
    file, remedy = checked_path(path, "lock file"), "write it again with --write-lock"
    try:
        with file.open("rb") as stream:
            data = json.loads(stream.read(_MAX_BYTES), parse_constant=_refuse)
    except OSError as error:
        raise Error(f"cannot read {file}: {error.strerror}; make it with --write-lock") from error
    except (ValueError, RecursionError) as error:
        raise Error(f"{file} is not a lock file, as it is not JSON ({error}); {remedy}") from None
    if not (isinstance(data, dict) and MARK in data):
        raise Error(f"{file} is not a lock file, as it has no {MARK!r}; {remedy}")
    if data[MARK] != LOCK_VERSION:
        raise Error(
            f"{file} has format {data[MARK]!r:.20}, and this release reads {LOCK_VERSION}; "
            "upgrade Tunewell"
        )
    try:
        return _decode(data)
    except Error as error:
        raise Error(f"{file} is damaged: {error}; {remedy}") from None


def _refuse(text: str) -> None:
    raise ValueError(f"{text} is no number")


def _decode(data: object) -> Lock:
    file = validated(TypeAdapter(_File), data, "the lock")
    target = target_from_json(file.target)
    known = FEATURES.get(target.arch)
    if known is None or not (set(target.features) <= set(known) and is_cpu_name(target.cpu)):
        raise Error(f"this release has no {target.arch} CPU {target.cpu} with {target.features}")
    kernels = [LockedKernel(**vars(kernel)) for kernel in file.kernels]
    traces = {each.workload: Trace.from_json(each.trace) for each in file.schedules}
    code = {each.workload: each.code for each in file.schedules}
    return Lock(file.release, target, file.options, kernels, traces, code, file.precision)
