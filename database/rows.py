"""Workloads, targets and records as rows, and back."""

import json
import warnings
from collections.abc import Sequence
from typing import Any

import sqlalchemy as sa

from tunewell.compiler.errors import Error
from tunewell.compiler.records.record import Evidence, Record, Status, storable
from tunewell.compiler.records.workload import ArgType, SymbolSizes, Workload
from tunewell.compiler.schedule.trace import Trace
from tunewell.compiler.target.target import Target
from tunewell.compiler.tir.deserialize import from_json
from tunewell.compiler.tir.serialize import MAX_NAME, to_json
from tunewell.database import tables
from tunewell.database.codec import evidence_to_json, json_text
from tunewell.database.store import fitting_sizes

# Columns that hold a record's field of the same name, as it is.
_PLAIN = ("compiler_version", "timing_version", "author", "created", "error", "final")


def workload_row(workload: Workload) -> dict[str, Any]:
    function = to_json(workload.function)
    # All sizes share the row, so it counts the smallest, whichever size came first.
    flops = from_json(function).flops if workload.sizes else workload.flops
    return {
        "hash": workload.hash,
        "anchor": workload.anchor,
        "family": workload.family,
        "extents": json_text(workload.extents),
        "name": storable(workload.name[:MAX_NAME]),
        "flops": float(flops),
        "function": json_text(function),
    }


def read_workload(function: str, dims: SymbolSizes = ()) -> Workload:
    return Workload(from_json(json.loads(function), fitting_sizes(dims, len(dims))))


def target_row(target: Target) -> dict[str, Any]:
    return {
        "machine": target.machine,
        "threads": target.threads,
        "arch": target.arch,
        "cpu": target.cpu,
        "features": " ".join(target.features),
        "cpu_model": target.cpu_model,
    }


def read_target(row: sa.RowMapping) -> Target:
    features = tuple(row["features"].split())
    return Target(row["arch"], row["cpu"], features, row["cpu_model"], row["threads"])


def stored_targets(connection: sa.Connection) -> dict[int, Target]:
    found = connection.execute(sa.select(tables.targets)).mappings()
    return {row["key"]: read_target(row) for row in found}


def record_row(record: Record, workload_key: int, target_key: int) -> dict[str, Any]:
    return {
        "id": record.id,
        "workload_key": workload_key,
        "target_key": target_key,
        "derived_from": record.derived_from,
        "dims": json_text(record.dims),
        "status": str(record.status),
        "seconds": record.seconds if record.status == Status.OK else None,
        "arg_types": json_text(record.arg_types),
        "run_secs": json_text(record.run_secs),
        "trace": record.trace.to_text(),
        "evidence": record.evidence and json_text(evidence_to_json(record.evidence)),
        **{name: getattr(record, name) for name in _PLAIN},
    }


def read_dims(text: str) -> SymbolSizes:
    return tuple((str(name), int(size)) for name, size in json.loads(text))


def read_arg_types(text: str) -> tuple[ArgType, ...]:
    return tuple((dtype, tuple(shape)) for dtype, shape in json.loads(text))


def read_record(row: sa.RowMapping, workload: str, target: Target, location: str) -> Record | None:
    """A row that cannot be read gives a warning instead."""
    try:
        record = Record(
            workload=workload,
            target=target,
            trace=Trace.from_text(row["trace"]),
            run_secs=tuple(json.loads(row["run_secs"])),
            status=Status(row["status"]),
            arg_types=read_arg_types(row["arg_types"]),
            evidence=row["evidence"] and _evidence(**json.loads(row["evidence"])),
            dims=read_dims(row["dims"]),
            derived_from=row["derived_from"],
            **{name: row[name] for name in _PLAIN},
        )
        if record.id != row["id"]:  # This vouches for the trace, which has not been parsed.
            raise Error("it has changed since it was stored")
        return record
    except (Error, ValueError, TypeError, RecursionError) as error:
        # Without the record's id, Python shows one warning for all that fail alike.
        warnings.warn(f"skipped a record in {location} that cannot be read: {error}", stacklevel=2)
        return None


def _evidence(subject: str, beside: Sequence[str] = (), **ratios: float) -> Evidence:
    return Evidence(subject, tuple(beside), **ratios)
