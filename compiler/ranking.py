"""Which record is better. Every store ranks with these."""

from collections.abc import Iterable
from typing import Protocol, TypeVar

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
