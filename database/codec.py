"""Targets, workloads and records as JSON data, and back from data that anyone may have written.

Hashes and ids are computed again on reading. One that is given must agree, and one that is left
out is no fault. Unknown fields are ignored.
"""

import json
import re
import reprlib
from collections.abc import Callable, Sequence
from functools import lru_cache
from typing import Any, NoReturn, TypeVar

from tunewell.compiler.dtypes import ITEMSIZE
from tunewell.compiler.errors import Error
from tunewell.compiler.limits import MAX_RANK
from tunewell.compiler.records.record import MAX_RIVALS, Evidence, Record, Status, storable
from tunewell.compiler.records.workload import ArgType, Dims, Workload
from tunewell.compiler.schedule.trace import Trace
from tunewell.compiler.target.host import MAX_THREADS
from tunewell.compiler.target.target import Target
from tunewell.compiler.tir.deserialize import MAX_BUFFERS, from_json
from tunewell.compiler.tir.serialize import MAX_NAME, to_json
from tunewell.database.store import fitting_sizes

MAX_RUNS = 10_000
MAX_FEATURES = 512
MAX_DIMS_TEXT = 1000  # PostgreSQL indexes at most 2,704 bytes of a row.
_LATEST = 1e11  # Unix time, and seconds of a run. Sums of these stay finite.

_DIGEST = re.compile("[0-9a-f]{64}")
_LLVM_NAME = re.compile(r"[A-Za-z0-9_][A-Za-z0-9_.+-]{0,63}")  # These are written into LLVM's IR.

T = TypeVar("T")


json_text = json.JSONEncoder(separators=(",", ":")).encode


def target_to_json(target: Target) -> dict[str, Any]:
    return {
        "id": target.id,
        "arch": target.arch,
        "cpu": target.cpu,
        "features": list(target.features),
        "cpu_model": target.cpu_model,
        "threads": target.threads,
    }


def target_from_json(data: object) -> Target:
    field = _Fields("target", data)
    target = Target(
        field("arch", _llvm_name),
        field("cpu", _llvm_name),
        field("features", lambda names: tuple(map(_llvm_name, _list(names, MAX_FEATURES)))),
        field("cpu_model", _text),
        field("threads", lambda count: _int(count, 1, MAX_THREADS)),
    )
    field("id", _absent_or(target.id))
    return target


@lru_cache(maxsize=1024)
def target_to_text(target: Target) -> str:
    return json_text(target_to_json(target))


def target_from_text(text: str) -> Target:
    return target_from_json(json.loads(text))


def workload_to_json(workload: Workload) -> dict[str, Any]:
    return {"hash": workload.hash, "function": to_json(workload.function)}


def workload_from_json(data: object, sizes: Sequence[int] = ()) -> Workload:
    """The function's bounds are proved again. `sizes` travel beside it, and it must run at them."""
    field = _Fields("workload", data)
    workload = Workload(field("function", lambda function: from_json(function, sizes)))
    field("hash", _absent_or(workload.hash))
    return workload


def sized_workload_from_json(data: object, dims: Dims) -> Workload:
    """As `at_dims` of `workload_from_json`, with the function read only once."""
    workload = workload_from_json(data, fitting_sizes(dims, len(dims)))
    fitting_sizes(dims, len(workload.sizes))
    return workload


def at_dims(workload: Workload, dims: Dims) -> Workload:
    """The workload at a record's sizes. Raises an `Error` unless it can run at them."""
    sizes = fitting_sizes(dims, len(workload.sizes))
    return Workload(from_json(to_json(workload.function), sizes)) if sizes else workload


def record_to_json(record: Record) -> dict[str, Any]:
    rest = {"target": target_to_json(record.target), "trace": record.trace.to_json()}
    return _plain_fields(record) | rest


def record_to_text(record: Record) -> str:
    """`record_to_json` as compact text, and much quicker, as the trace is not decoded."""
    rest = f'"target":{target_to_text(record.target)},"trace":{record.trace.to_text()}'
    return f"{json_text(_plain_fields(record))[:-1]},{rest}}}"


def _plain_fields(record: Record) -> dict[str, Any]:
    return {
        "id": record.id,
        "workload": record.workload,
        "run_secs": list(record.run_secs),
        "status": str(record.status),
        "error": record.error,
        "final": record.final,
        "arg_types": [[dtype, list(shape)] for dtype, shape in record.arg_types],
        "dims": dict(record.dims),
        "compiler_version": record.compiler_version,
        "timing_version": record.timing_version,
        "author": record.author,
        "created": record.created,
        "derived_from": record.derived_from,
        **({"evidence": evidence_to_json(record.evidence)} if record.evidence else {}),
    }


def evidence_to_json(evidence: Evidence) -> dict[str, Any]:
    """A trial's has only its subject."""
    raced = {"rivals": list(evidence.rivals), "speedup": evidence.speedup}
    rest = {} if evidence == Evidence(evidence.subject) else raced | {"slowdown": evidence.slowdown}
    return {"subject": evidence.subject, **rest}


def evidence_from_json(data: object) -> Evidence | None:
    if data is None:
        return None
    field = _Fields("evidence", data)
    return Evidence(
        field("subject", _text),
        field("rivals", lambda rivals: tuple(map(_text, _list(rivals or [], MAX_RIVALS)))),
        field("speedup", lambda ratio: None if ratio is None else _ratio(ratio, 0)),
        field("slowdown", lambda ratio: 1.0 if ratio is None else _ratio(ratio, 1)),
    )


def record_from_json(data: object) -> Record:
    """Only the trace's form is checked. Replaying it checks the rest."""
    field = _Fields("record", data)
    record = Record(
        workload=field("workload", digest_from_json),
        target=field("target", target_from_json),
        trace=field("trace", Trace.from_json),
        run_secs=field("run_secs", lambda times: tuple(map(_seconds, _list(times, MAX_RUNS)))),
        status=field("status", _status),
        error=field("error", lambda text: None if text is None else _text(text)),
        final=field("final", _flag),
        arg_types=field("arg_types", arg_types_from_json),
        dims=field("dims", dims_from_json),
        compiler_version=field("compiler_version", _text),
        timing_version=field("timing_version", lambda version: _int(version, 0, 2**31 - 1)),
        author=field("author", _text),
        created=field("created", _seconds),
        derived_from=field("derived_from", lambda id: None if id is None else digest_from_json(id)),
        evidence=field("evidence", evidence_from_json),
    )
    field("id", _absent_or(record.id))
    return record


def arg_types_from_json(data: object) -> tuple[ArgType, ...]:
    return tuple(map(_arg, _list(data, 2 * MAX_BUFFERS)))


def dims_from_json(data: object) -> Dims:
    """From an object of sizes by name, or from null."""
    if data is None:
        return ()
    if not isinstance(data, dict):
        _refuse("an object of sizes by name", data)
    dims = tuple(sorted((_text(name), _int(size, 0, 2**63 - 1)) for name, size in data.items()))
    if dims and len(json_text(dims)) > MAX_DIMS_TEXT:
        _refuse(f"names and sizes that fit {MAX_DIMS_TEXT} characters of JSON", data)
    return dims


def is_digest(data: object) -> bool:
    """Whether this could be a workload's hash or a record's id."""
    return isinstance(data, str) and _DIGEST.fullmatch(data) is not None


def digest_from_json(data: object) -> str:
    return str(data) if is_digest(data) else _refuse("64 lower-case hexadecimal digits", data)


class _Fields:
    """Reads the fields of an object, and names the one that is refused."""

    def __init__(self, kind: str, data: object) -> None:
        if not isinstance(data, dict):
            _refuse(f"a {kind} as an object", data)
        self._kind, self._data = kind, data

    def __call__(self, name: str, read: Callable[[object], T]) -> T:
        try:
            return read(self._data.get(name))
        except Error as error:
            cause = f"is not valid: {error}" if name in self._data else "is missing"
            raise Error(f"the {self._kind}'s {name} {cause}") from None


def _absent_or(computed: str) -> Callable[[object], None]:
    def check(given: object) -> None:
        if given not in (None, computed):
            raise Error(f"the other fields give {computed}; undo the change, or leave it out")

    return check


def _arg(data: object) -> ArgType:
    match data:
        case [str(dtype), shape] if dtype in ITEMSIZE:
            return dtype, tuple(_int(size, 0, 2**63 - 1) for size in _list(shape, MAX_RANK))
    _refuse("an element type and a shape", data)


def _status(data: object) -> Status:
    try:
        return Status(data if isinstance(data, str) else "")
    except ValueError:
        _refuse(f"one of {', '.join(Status)}", data)


def _llvm_name(data: object) -> str:
    if isinstance(data, str) and _LLVM_NAME.fullmatch(data):
        return data
    _refuse("a name as LLVM spells it", data)


def _text(data: object) -> str:
    if isinstance(data, str) and storable(data) == data:
        return data
    _refuse("short Unicode text with no NUL", data)


def _flag(data: object) -> bool:
    return bool(data) if data is None or isinstance(data, bool) else _refuse("true or false", data)


def _seconds(data: object) -> float:
    if isinstance(data, float | int) and not isinstance(data, bool) and 0 <= data <= _LATEST:
        return abs(float(data))  # SQLite keeps no negative zero.
    _refuse(f"seconds from 0 to {_LATEST:g}", data)


def _ratio(data: object, low: int) -> float:
    if isinstance(data, float | int) and not isinstance(data, bool) and low <= data <= _LATEST:
        return float(data)
    _refuse(f"a ratio from {low} to {_LATEST:g}", data)


def _int(data: object, low: int, high: int) -> int:
    if type(data) is int and low <= data <= high:
        return data
    _refuse(f"an integer from {low} to {high}", data)


def _list(data: object, longest: int) -> list[Any]:
    if isinstance(data, list) and len(data) <= longest:
        return data
    _refuse(f"a list of at most {longest} items", data)


def _refuse(expected: str, found: object) -> NoReturn:
    raise Error(f"expected {expected}, not {reprlib.repr(found)[:MAX_NAME]}")
