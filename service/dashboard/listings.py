"""A record's scheduled TIR and assembly.

A client chose the trace and the target, and LLVM may abort on them, so a child does the work.
"""

import math
from dataclasses import dataclass
from functools import lru_cache

from tunewell.compiler.records.record import Record
from tunewell.compiler.records.workload import sizes_of
from tunewell.compiler.system.process import Child, ChildFailure, Crashed, Hung
from tunewell.compiler.target.codec import target_to_json
from tunewell.database import browse
from tunewell.database.sql import SqlStore
from tunewell.service.settings import Settings

_CHILD = "tunewell.service.dashboard.listing_child"
_SECONDS = 30
_MAX_LINES = 10_000


@dataclass(frozen=True, slots=True)
class Listing:
    """`problem` says why a text is missing."""

    tir: str | None = None
    assembly: str | None = None
    problem: str | None = None


def listing(store: SqlStore, settings: Settings, record: Record, tuned_for: str) -> Listing:
    """`tuned_for` is the hash of the workload that the trace was measured on."""
    try:
        return _listing(store, settings, record, tuned_for)
    except (Crashed, Hung) as failure:  # It may go better another time, so it is not kept.
        return Listing(problem=f"building it {failure}")


@lru_cache(maxsize=32)
def _listing(store: SqlStore, settings: Settings, record: Record, tuned_for: str) -> Listing:
    found = browse.workload(store, record.workload)
    assert found, "a record's workload is never deleted"
    request = {
        "settings": settings.model_dump(mode="json"),
        "function": found[1],
        "sizes": sizes_of(record.dims) or (),
        "trace": record.trace.to_text(),
        "tuned_for": tuned_for,
        "target": target_to_json(record.target),
    }
    child, tir = Child(_CHILD), None
    try:
        tir = _cut(child.call("schedule", request, _SECONDS, math.inf)["text"])
        return Listing(tir, _cut(child.call("assemble", {}, _SECONDS, math.inf)["text"]))
    except (Crashed, Hung):
        raise
    except ChildFailure as failure:
        return Listing(tir, problem=str(failure))
    finally:
        child.close()


def _cut(text: str) -> str:
    lines = text.splitlines()
    rest = [f"# and {len(lines) - _MAX_LINES:,} more lines"] if len(lines) > _MAX_LINES else []
    return "\n".join(lines[:_MAX_LINES] + rest)
