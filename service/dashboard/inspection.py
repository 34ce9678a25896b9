"""A record with all that its page tells, and how two of them differ."""

import math
from dataclasses import dataclass

from tunewell.compiler.errors import ScheduleError
from tunewell.compiler.records.record import TIMING_VERSION, Record, Status
from tunewell.compiler.records.workload import Workload
from tunewell.compiler.tir.expr import Packing
from tunewell.database import summaries
from tunewell.database.sql import SqlStore
from tunewell.database.summaries import Summary
from tunewell.service.errors import NotFound


@dataclass(frozen=True, slots=True)
class PackedWeight:
    """`padding` is the share of the packed elements that are none of the model's."""

    name: str
    shape: tuple[int, ...]
    packed_shape: tuple[int, ...]
    index_map: str
    padding: float


@dataclass(frozen=True, slots=True)
class Inspection:
    """`summary` is that of the record's competitors, and `dummies` are the ids derived from it."""

    record: Record
    workload: Workload
    packed: list[PackedWeight]
    summary: Summary | None
    dummies: list[str]
    trace: str
    decisions: dict[str, int]

    @property
    def seconds(self) -> float | None:
        return self.record.seconds if self.record.status == Status.OK else None


def find_record(store: SqlStore, id: str) -> Record:
    """The record whose id starts like this."""
    whole = summaries.record_id(store, id)
    if not (whole and (record := store.records([whole]).get(whole))):
        raise NotFound(f"no record has the id {id[:64]!r}; it may have been pruned or withdrawn")
    return record


def inspect(store: SqlStore, id: str) -> Inspection:
    record = find_record(store, id)
    workload = store.workloads([record.workload])[record.workload]
    entry = summaries.entry(store, record.workload)
    ranked = entry.summaries if entry and record.timing_version == TIMING_VERSION else []
    summary = next((s for s in ranked if (s.target, s.dims) == (record.target, record.dims)), None)
    try:
        trace, decisions = str(record.trace), record.trace.decisions
    except (ScheduleError, ValueError, TypeError) as error:  # Only ok records must replay.
        trace, decisions = f"# The trace cannot be read: {error}", {}
    dummies = summaries.dummy_ids(store, record.id)
    packed = [_packed(b.name, b.packing) for b in workload.function.inputs if b.packing]
    return Inspection(record, workload, packed, summary, dummies, trace, decisions)


def comparable(left: Record, right: Record) -> bool:
    """Whether their times rank against each other."""
    fields = ("workload", "target", "dims", "timing_version")
    return all(getattr(left, name) == getattr(right, name) for name in fields)


def _packed(name: str, packing: Packing) -> PackedWeight:
    layout, axes = packing.layout, [f"i{n}" for n in range(len(packing.shape))]
    places = list(axes)
    for dimension, factor in layout.tiles:
        places.append(f"{places[dimension]} % {factor}")
        places[dimension] += f" // {factor}"
    index_map = f"[{', '.join(axes)}] → [{', '.join(places[n] for n in layout.order)}]"
    shape = layout.shape(packing.shape)
    padding = 1 - math.prod(packing.shape) / math.prod(shape)
    return PackedWeight(name, packing.shape, shape, index_map, padding)
