"""Workloads and records as JSON data. `decoding` reads them back."""

import json
import re
from typing import Any

from tunewell.compiler.records.record import Evidence, Record
from tunewell.compiler.records.workload import SymbolSizes, Workload
from tunewell.compiler.target.codec import target_to_json, target_to_text
from tunewell.compiler.tir.deserialize import from_json
from tunewell.compiler.tir.serialize import to_json
from tunewell.database.store import fitting_sizes

_DIGEST = re.compile("[0-9a-f]{64}")


json_text = json.JSONEncoder(separators=(",", ":")).encode


def workload_to_json(workload: Workload) -> dict[str, Any]:
    return {"hash": workload.hash, "function": to_json(workload.function)}


def at_dims(workload: Workload, dims: SymbolSizes) -> Workload:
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
    compared = {"beside": list(evidence.beside), "speedup": evidence.speedup}
    rest = (
        {} if evidence == Evidence(evidence.subject) else compared | {"slowdown": evidence.slowdown}
    )
    return {"subject": evidence.subject, **rest}


def is_digest(data: object) -> bool:
    """Whether this could be a workload's hash or a record's id."""
    return isinstance(data, str) and _DIGEST.fullmatch(data) is not None
