"""Choosing the few stored measurements that can guide a search. Every store chooses with these."""

from collections import defaultdict
from collections.abc import Iterable, Sequence
from dataclasses import dataclass
from typing import Protocol, TypeAlias

import numpy as np

from tunewell.compiler.records.ranking import Ranked, distances, rank, spread
from tunewell.compiler.target.target import Target

NEAREST = 3
# Each costs a function and its records to decode. Past the first limit, only the nearest count.
ENOUGH_NEIGHBOURS, MAX_NEIGHBOURS = 64, 128
SAMPLE = 12
# A sample comes from this many of the fastest records, so its cost does not grow with the rest.
CONSIDERED = 256


class FamilyMember(Protocol):
    """What finding similar workloads needs of one."""

    @property
    def hash(self) -> str: ...
    @property
    def family(self) -> str: ...
    @property
    def extents(self) -> tuple[int, ...]: ...


@dataclass(frozen=True, slots=True)
class FamilyKey:
    """Stands for a workload whose function is not at hand."""

    hash: str
    family: str
    extents: tuple[int, ...]


Pair: TypeAlias = tuple[FamilyMember, Target]


def nearest_pairs(
    workloads: Sequence[FamilyMember], target: Target, measured: Iterable[Pair]
) -> list[Pair]:
    """Each workload's nearest, then each one's second nearest, and so on, up to the limits."""
    families: dict[tuple[str, int], list[Pair]] = defaultdict(list)
    for member, other in measured:
        families[member.family, len(member.extents)].append((member, other))
    askers: dict[tuple[str, int], list[int]] = defaultdict(list)
    for number, workload in enumerate(workloads):
        askers[workload.family, len(workload.extents)].append(number)

    chosen: list[tuple[int, int, Pair]] = []
    for family in askers.keys() & families.keys():
        pairs = sorted(families[family], key=lambda pair: (pair[0].hash, pair[1].threads))
        distance = distances([(member.extents, other) for member, other in pairs], target)
        for number in askers[family]:
            own = workloads[number]
            order = np.argsort(distance(own.extents), kind="stable")[: NEAREST + 1]
            others = [
                pairs[n] for n in order if (pairs[n][0].hash, pairs[n][1]) != (own.hash, target)
            ]
            chosen += [(place, number, pair) for place, pair in enumerate(others[:NEAREST])]
    chosen.sort(key=lambda choice: choice[:2])
    distinct: dict[tuple[str, Target], Pair] = {}
    for place, _, (member, other) in chosen:
        if len(distinct) < (ENOUGH_NEIGHBOURS if place else MAX_NEIGHBOURS):
            distinct[member.hash, other] = member, other
    return list(distinct.values())


def sample(records: Iterable[Ranked]) -> list[Ranked]:
    """The best of one workload and target, and others from fast to slow."""
    return spread(rank(records)[:CONSIDERED], SAMPLE)
