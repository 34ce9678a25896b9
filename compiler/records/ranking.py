"""Which record is better. Every store ranks with these."""

from collections.abc import Callable, Iterable, Sequence
from statistics import median_low
from typing import NamedTuple, TypeVar

import numpy as np

from tunewell.compiler.dtypes import Array
from tunewell.compiler.records.record import Record
from tunewell.compiler.target.target import Target


class Ranked(NamedTuple):
    """What ranking needs of a record, so that a store can rank before it reads any trace.

    `promoted` is when it became the incumbent of its workload and target, by the store's clock.
    """

    id: str
    workload: str
    target: Target
    seconds: float
    promoted: float | None
    created: float

    @classmethod
    def of(cls, record: Record, promoted: float | None = None) -> "Ranked":
        own = record.id, record.workload, record.target, record.seconds
        return cls(*own, promoted, record.created)


R = TypeVar("R", Ranked, Record)
T = TypeVar("T")

# A real winner is never this many times slower than the median of all that was tried.
_PLAUSIBLE_WINNER = 2
# How much less another target's record says, in doublings of a workload's extents.
_OTHER_THREADS, _OTHER_MACHINE = 1.5, 6.0


def oldest_first(records: Iterable[R]) -> list[R]:
    return sorted(records, key=lambda record: (record.created, record.id))


def rank(records: Iterable[Ranked]) -> list[Ranked]:
    """Best first: the incumbent of a workload and target, then the others by time.

    An incumbent won a final comparison in turns, which says more than the luckiest single timing.
    """
    by_age = oldest_first(records)
    promoted = sorted((r for r in by_age if r.promoted is not None), key=lambda r: r.promoted or 0)
    winners = {(r.workload, r.target): r.id for r in promoted}
    return sorted(by_age, key=lambda r: (winners.get((r.workload, r.target)) != r.id, r.seconds))


def promotions(
    finals: Iterable[Record], incumbent: Record | None, times: Sequence[float]
) -> list[Record]:
    """Of new final records that rank against each other, those that become the incumbent, in turn.

    `times` are those of all records there. Without evidence, as in an export of release 0.1,
    records can only be the first incumbents.
    """
    arrivals = oldest_first(finals)
    if not any(record.evidence for record in arrivals):
        limit = _PLAUSIBLE_WINNER * median_low(times)
        return [record for record in arrivals if not incumbent and record.seconds <= limit]
    promoted = []
    for record in arrivals:
        if _displaces(record, incumbent):
            promoted.append(incumbent := record)
    return promoted


def _displaces(record: Record, incumbent: Record | None) -> bool:
    if not (own := record.evidence):
        return False
    if not (incumbent and incumbent.from_tuner) or incumbent.subject in own.beside:
        return True
    # They never met. A longer time may come from a loaded machine, and would change partitions.
    earlier = (incumbent.evidence and incumbent.evidence.speedup) or 0
    gains = record.trace == incumbent.trace or (own.speedup or 0) > earlier
    return gains and record.cost < incumbent.cost


def lookup_order(records: Iterable[Ranked], workload: str, threads: int) -> list[Ranked]:
    """Order one machine's records of workloads that share an anchor, for one of those workloads.

    The nearest thread count comes first, or of two as near the higher, whose schedules have
    enough parallel work for both. Within a thread count, the workload's own records come first.
    """

    def distance(record: Ranked) -> tuple[int, int, bool]:
        other = record.target.threads
        return abs(other - threads), -other, record.workload != workload

    return sorted(rank(records), key=distance)


def spread(ranked: Sequence[T], count: int) -> list[T]:
    """At most `count`, evenly spaced from the first on."""
    if len(ranked) <= count:
        return list(ranked)
    return [ranked[n * len(ranked) // count] for n in range(count)]


def distances(
    others: Sequence[tuple[Sequence[int], Target]], target: Target
) -> Callable[[Sequence[int]], Array]:
    """Gives how far each of a family's members is from the one with some extents on `target`."""
    sizes = np.log2(np.array([extents for extents, _ in others], float).clip(1))
    penalties = {
        other: _OTHER_THREADS * abs(np.log2(other.threads / target.threads))
        + _OTHER_MACHINE * (other.machine != target.machine)
        for other in {other for _, other in others}
    }
    apart = np.array([penalties[other] for _, other in others])
    return lambda extents: apart + np.abs(sizes - np.log2(np.array(extents, float).clip(1))).sum(1)
