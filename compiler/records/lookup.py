"""Finding each kernel's schedule: exact, anchor, either at another thread count, default."""

from collections.abc import Callable, Sequence, Set
from dataclasses import dataclass
from functools import partial
from typing import Literal, TypeAlias

from tunewell.compiler.errors import ScheduleError, warn
from tunewell.compiler.records.record import Record, impossibility
from tunewell.compiler.records.store import Store, at_their_sizes
from tunewell.compiler.records.workload import SymbolSizes, Workload
from tunewell.compiler.schedule.generate import Scheduled, following, generate, replay
from tunewell.compiler.schedule.trace import Trace
from tunewell.compiler.target.target import Target

MatchKind: TypeAlias = Literal["exact", "anchor", "other_threads", "default", "external"]


@dataclass(frozen=True, slots=True)
class Match:
    """A workload's schedule, and the record that it came from unless it is the default."""

    scheduled: Scheduled
    kind: MatchKind
    record: Record | None


def lookup(
    workloads: Sequence[Workload], target: Target, store: Store, unusable: Set[str] = frozenset()
) -> dict[str, Match]:
    """A schedule for every workload, by key. `unusable` are the ids of records to pass over."""
    distinct = {workload.key: workload for workload in workloads}
    matches = {key: external_match(w) for key, w in distinct.items() if w.external_code}
    stored = [w for w in distinct.values() if w.tunable and not w.external_code]
    causes: dict[str, dict[Record, str]] = {}

    def replays(workload: Workload, record: Record) -> bool:
        skipped = causes.setdefault(workload.key, {})
        if record.id in unusable or record in skipped:
            return False
        if cause := _impossibility(record, workload):
            skipped[record] = cause
            return False
        try:
            scheduled = apply_trace(workload, record.trace, record.workload, target)
        except ScheduleError as error:
            skipped[record] = f"it does not replay: {error}"
            return False
        matches[workload.key] = Match(scheduled, _kind(record, workload, target), record)
        return True

    _first_accepted(stored, target, store, replays)
    for key, workload in distinct.items():
        if key not in matches:
            matches[key] = Match(generate(workload.function, target), "default", None)
        for record, cause in list(causes.get(key, {}).items())[:1]:
            warn_of_skipped(record, workload.name, cause, len(causes[key]) - 1)
    return {key: matches[key] for key in distinct}


def warn_of_skipped(record: Record, kernel: str, cause: object, others: int = 0) -> None:
    id, more = record.id[:12], f" and {others} more" if others else ""
    warn(
        f"skipped record {id} by {record.author!r}{more} for {kernel}, as {cause}; tune again to "
        f"replace it, or run `tunewell db withdraw --id {id}`"
    )


def external_match(workload: Workload) -> Match:
    return Match(Scheduled(workload.function, Trace(), {}), "external", None)


def _best(
    store: Store,
    target: Target,
    limit: int | None,
    workloads: Sequence[Workload],
    dims: SymbolSizes,
) -> dict[str, list[Record]]:
    return store.best(workloads, target, limit, dims)


def best_records(
    workloads: Sequence[Workload], target: Target, store: Store, unusable: Set[str] = frozenset()
) -> dict[str, Record]:
    """By key, for those that have one with a possible time."""

    def counts(workload: Workload, record: Record) -> bool:
        return record.id not in unusable and not _impossibility(record, workload)

    return _first_accepted(workloads, target, store, counts)


def apply_trace(workload: Workload, trace: Trace, tuned_for: str, target: Target) -> Scheduled:
    """Schedule a workload with a trace that was measured on the workload with hash `tuned_for`.

    Another workload's instructions name other blocks, so the rules follow its decisions instead.
    """
    if tuned_for == workload.hash:
        return replay(workload.function, trace)
    return generate(workload.function, target, following(trace.decisions))


def _first_accepted(
    workloads: Sequence[Workload],
    target: Target,
    store: Store,
    accepts: Callable[[Workload, Record], bool],
) -> dict[str, Record]:
    """It takes one call of the store for each set of sizes, and a second if some workload's best
    record is not accepted. A record that no tuner made comes after all that one did."""
    pending, accepted = {workload.key: workload for workload in workloads}, dict[str, Record]()
    for limit in (1, None):
        found = at_their_sizes(pending.values(), partial(_best, store, target, limit))
        for key, records in found.items():
            others = [] if limit else [r for r in records if not r.from_tuner]
            ordered = *(r for r in records if r.from_tuner), *others
            if record := next((r for r in ordered if accepts(pending[key], r)), None):
                accepted[key] = record
        pending = {key: pending[key] for key in found if key not in accepted}
    return accepted


def _impossibility(record: Record, workload: Workload) -> str | None:
    # Another workload with its anchor may have less to do around that.
    return impossibility(record, workload) if record.workload == workload.hash else None


def _kind(record: Record, workload: Workload, target: Target) -> MatchKind:
    if record.target.threads != target.threads:
        return "other_threads"
    return "exact" if record.workload == workload.hash else "anchor"
