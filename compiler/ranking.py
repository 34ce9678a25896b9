"""Which record is better. Every store ranks with these."""

from collections.abc import Callable, Iterable, Sequence
from typing import Protocol, TypeVar

import numpy as np

from tunewell.compiler.dtypes import Array
from tunewell.compiler.target import Target


class Ranked(Protocol):
    """What ranking needs of a record, so that a store can rank before it reads any trace."""

    @property
    def id(self) -> str: ...
    @property
    def workload(self) -> str: ...
    @property
    def target(self) -> Target: ...
    @property
    def seconds(self) -> float: ...
    @property
    def final(self) -> bool: ...
    @property
    def created(self) -> float: ...


R = TypeVar("R", bound=Ranked)
T = TypeVar("T")

# How much less another target's record says, in doublings of a workload's extents.
_OTHER_THREADS, _OTHER_MACHINE = 1.5, 6.0


def oldest_first(records: Iterable[R]) -> list[R]:
    return sorted(records, key=lambda record: (record.created, record.id))


def rank(records: Iterable[R]) -> list[R]:
    """Best first: the newest final record of a workload and target, then the others by time.

    A final record won a race in turns, which says more than the luckiest single timing.
    """
    by_age = oldest_first(records)
    winners = {(r.workload, r.target): r.id for r in by_age if r.final}
    return sorted(by_age, key=lambda r: (winners.get((r.workload, r.target)) != r.id, r.seconds))


def lookup_order(records: Iterable[R], workload: str, threads: int) -> list[R]:
    """Order one machine's records of workloads that share an anchor, for one of those workloads.

    The nearest thread count comes first, or of two as near the higher, whose schedules have
    enough parallel work for both. Within a thread count, the workload's own records come first.
    """

    def distance(record: R) -> tuple[int, int, bool]:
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
