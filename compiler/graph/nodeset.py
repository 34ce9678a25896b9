"""Bit sets of node numbers."""

from __future__ import annotations

from collections.abc import Iterable, Iterator
from dataclasses import dataclass


@dataclass(frozen=True, slots=True)
class NodeSet:
    """Bit `n` of `bits` stands for the number `first + n`, and bit 0 is set unless none is.

    Counting from the first member makes a set cost what it spans, however long the graph is.
    """

    first: int = 0
    bits: int = 0

    @staticmethod
    def of(numbers: Iterable[int]) -> NodeSet:
        members = set(numbers)
        first = min(members, default=0)
        return NodeSet(first, sum(1 << (number - first) for number in members))

    def __contains__(self, number: int) -> bool:
        return number >= self.first and bool(self.bits >> (number - self.first) & 1)

    def __len__(self) -> int:
        return self.bits.bit_count()

    def __iter__(self) -> Iterator[int]:
        """The members, in increasing order."""
        bits, number = self.bits, self.first
        while bits:
            gap = (bits & -bits).bit_length()
            bits >>= gap
            number += gap
            yield number - 1

    def __or__(self, other: NodeSet) -> NodeSet:
        if not (self.bits and other.bits):
            return self if self.bits else other
        first = min(self.first, other.first)
        return NodeSet(first, self._counted_from(first) | other._counted_from(first))

    def __le__(self, other: NodeSet) -> bool:
        return self | other == other

    def isdisjoint(self, other: NodeSet) -> bool:
        first = max(self.first, other.first)
        return not self._counted_from(first) & other._counted_from(first)

    def _counted_from(self, first: int) -> int:
        shift = self.first - first
        return self.bits << shift if shift >= 0 else self.bits >> -shift
