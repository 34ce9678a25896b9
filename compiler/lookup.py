"""Finding each kernel's schedule: exact, anchor, either at another thread count, default."""

import warnings
from collections.abc import Sequence
from dataclasses import dataclass
from functools import partial
from typing import Literal, TypeAlias

from tunewell.compiler.errors import ScheduleError
from tunewell.compiler.records import Dims, Record, Store, Workload, at_their_sizes
from tunewell.compiler.schedule.generate import Scheduled, following, generate, replay
from tunewell.compiler.schedule.trace import Trace
from tunewell.compiler.target import Target

Kind: TypeAlias = Literal["exact", "anchor", "other_threads", "default", "external"]


@dataclass(frozen=True, slots=True)
class Match:
    """A workload's schedule, and the record that it came from unless it is the default."""

    scheduled: Scheduled
    kind: Kind
    record: Record | None


def lookup(workloads: Sequence[Workload], target: Target, store: Store) -> dict[str, Match]:
    """A schedule for every workload, by key. It takes one call of the store for each set of
    sizes, and a second if some workload's best record does not replay."""
    distinct = {workload.key: workload for workload in workloads}
    matches = {key: external_match(w) for key, w in distinct.items() if w.outside}
    refused: dict[str, dict[str, str]] = {key: {} for key in distinct}
    pending = [
        workload for workload in distinct.values() if workload.tunable and not workload.outside
    ]
    for limit in (1, None):
        found = at_their_sizes(pending, partial(_best, store, target, limit))
        for key, records in found.items():
            if match := _first_that_replays(distinct[key], records, target, refused[key]):
                matches[key] = match
        pending = [distinct[key] for key in found if key not in matches]

    for key, workload in distinct.items():
        if key not in matches:
            matches[key] = Match(generate(workload.function, target), "default", None)
        if causes := refused[key]:
            record, cause = next(iter(causes.items()))
            more = f" and {len(causes) - 1} more" if len(causes) > 1 else ""
            warnings.warn(
                f"skipped record {record[:12]}{more} for {workload.name}, as it does not replay: "
                f"{cause}; tune again to replace it",
                stacklevel=2,
            )
    return {key: matches[key] for key in distinct}


def external_match(workload: Workload) -> Match:
    return Match(Scheduled(workload.function, Trace(), {}), "external", None)


def _best(
    store: Store, target: Target, limit: int | None, workloads: Sequence[Workload], dims: Dims
) -> dict[str, list[Record]]:
    return store.best(workloads, target, limit, dims)


def best_records(workloads: Sequence[Workload], target: Target, store: Store) -> dict[str, Record]:
    """By key, for those that have one."""
    found = at_their_sizes(workloads, partial(_best, store, target, 1))
    return {key: records[0] for key, records in found.items() if records}


def apply_trace(workload: Workload, trace: Trace, tuned_for: str, target: Target) -> Scheduled:
    """Schedule a workload with a trace that was measured on the workload with hash `tuned_for`.

    Another workload's instructions name other blocks, so the rules follow its decisions instead.
    """
    if tuned_for == workload.hash:
        return replay(workload.function, trace)
    return generate(workload.function, target, following(trace.decisions))


def _first_that_replays(
    workload: Workload, records: Sequence[Record], target: Target, refused: dict[str, str]
) -> Match | None:
    for record in records:
        if record.id in refused:
            continue
        try:
            scheduled = apply_trace(workload, record.trace, record.workload, target)
        except ScheduleError as error:
            refused[record.id] = str(error)
            continue
        if record.target.threads != target.threads:
            return Match(scheduled, "other_threads", record)
        return Match(scheduled, "exact" if record.workload == workload.hash else "anchor", record)
    return None
