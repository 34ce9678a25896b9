"""Bounds of an index where some conditions are known to hold."""

from __future__ import annotations

from dataclasses import dataclass, field

from tunewell.compiler.tir.index import Dim, Div, Index, Mod, index
from tunewell.compiler.tir.proof import proves, tightened


@dataclass(frozen=True, slots=True)
class Facts:
    """Indices that are known not to be negative.

    Where bounds do not settle a question on symbols, `thorough` facts try a proof, which is slow.
    """

    known: tuple[Index, ...] = ()
    thorough: bool = True
    # Unrolled code asks the same questions many times.
    _lows: dict[Index, int] = field(default_factory=dict, init=False, repr=False, compare=False)

    def assume(self, condition: Index) -> Facts:
        """These facts, and `condition >= 0`."""
        if not condition.terms:
            return self
        return Facts((*self.known, tightened(condition)), self.thorough)

    def lowest(self, value: Index) -> int:
        if not (self.known and value.terms):
            return value.bounds[0]
        if (low := self._lows.get(value)) is None:
            self._lows[value] = low = self._lowest(value)
        return low

    def _lowest(self, value: Index) -> int:
        low = value.bounds[0]
        for fact in self.known:
            atom, scale = next(iter(fact.terms.items()))
            times = value.terms.get(atom, 0) // scale
            if times > 0:  # value = times * fact + rest, and the fact is not negative
                low = max(low, (value - fact * times).bounds[0])
        if any(isinstance(atom, Div | Mod) for atom in value.terms):
            low = max(low, self._lowest_by_term(value))
        return low

    def highest(self, value: Index) -> int:
        return -self.lowest(-value) if self.known else value.bounds[1]

    def decide(self, condition: Index) -> bool | None:
        """Whether `condition >= 0`, or None if that cannot be told."""
        if not condition.terms:
            return condition.const >= 0
        if self.lowest(condition) >= 0:
            return True
        if self.highest(condition) < 0:
            return False
        return True if self._proves(condition) else False if self._proves(-condition - 1) else None

    def holds(self, condition: Dim) -> bool:
        """Whether `condition >= 0` is certain."""
        return self.lowest(value := index(condition)) >= 0 or self._proves(value)

    def within(self, position: Index, size: Dim) -> bool:
        """Whether a position is certain to lie in `range(size)`."""
        if isinstance(size, int) and not position.is_dynamic:
            return self.lowest(position) >= 0 and self.highest(position) < size
        return self.holds(position) and self.holds(size - position - 1)

    def _proves(self, condition: Index) -> bool:
        return self.thorough and condition.is_dynamic and proves(condition, self.known)

    def _lowest_by_term(self, value: Index) -> int:
        low = value.const
        for atom, scale in value.terms.items():
            if isinstance(atom, Div) and isinstance(atom.divisor, int):
                bound = self.lowest(atom.value) if scale > 0 else self.highest(atom.value)
                low += scale * (bound // atom.divisor)
            elif isinstance(atom, Div | Mod):
                low += (index(atom) * scale).bounds[0]
            else:
                low += self.lowest(Index({atom: scale}))
        return low
