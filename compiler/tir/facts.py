"""Bounds of an index where some conditions are known to hold."""

from __future__ import annotations

from dataclasses import dataclass
from math import gcd

from tunewell.compiler.tir.index import Div, Index, Mod, index


@dataclass(frozen=True, slots=True)
class Facts:
    """Indices that are known not to be negative."""

    known: tuple[Index, ...] = ()

    def assume(self, condition: Index) -> Facts:
        """These facts, and `condition >= 0`."""
        if not condition.terms:
            return self
        # 4*x - 5 >= 0 gives x - 2 >= 0: this rounding is what pins down a loop's last tile.
        step = gcd(*condition.terms.values())
        terms = {atom: scale // step for atom, scale in condition.terms.items()}
        return Facts((*self.known, Index(terms, condition.const // step)))

    def lowest(self, value: Index) -> int:
        low = value.bounds[0]
        if not self.known:
            return low
        for fact in self.known:
            atom, scale = next(iter(fact.terms.items()))
            times = value.terms.get(atom, 0) // scale
            if times > 0:  # value = times * fact + rest, and the fact is not negative
                low = max(low, (value - fact * times).bounds[0])
        if any(isinstance(atom, Div | Mod) for atom in value.terms):
            low = max(low, self._lowest_by_term(value))
        return low

    def highest(self, value: Index) -> int:
        return -self.lowest(-value)

    def decide(self, condition: Index) -> bool | None:
        """Whether `condition >= 0`, or None if that cannot be told."""
        if self.lowest(condition) >= 0:
            return True
        return False if self.highest(condition) < 0 else None

    def _lowest_by_term(self, value: Index) -> int:
        low = value.const
        for atom, scale in value.terms.items():
            if isinstance(atom, Div):
                bound = self.lowest(atom.value) if scale > 0 else self.highest(atom.value)
                low += scale * (bound // atom.divisor)
            elif isinstance(atom, Mod):
                low += (index(atom) * scale).bounds[0]
            else:
                low += self.lowest(Index({atom: scale}))
        return low
