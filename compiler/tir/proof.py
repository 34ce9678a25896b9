"""Proofs that an index over symbolic dimensions is not negative.

One atom at a time is replaced by a bound in the direction that hurts, the most deeply nested
first, until plain bounds settle the question. A failure says nothing.
"""

from collections.abc import Iterator
from functools import lru_cache
from math import gcd, prod

from tunewell.compiler.tir.index import (
    Atom,
    Broadcast,
    Div,
    Index,
    Min,
    Mod,
    Product,
    Var,
    atom_bounds,
    atom_leaves,
    factors,
    index,
    lone_atom,
    operands,
)

_MAX_STEPS = 300


def tightened(condition: Index) -> Index:
    """`4*x - 5 >= 0` gives `x - 2 >= 0`: this rounding is what pins down a loop's last tile."""
    if (step := gcd(*condition.terms.values())) <= 1:
        return condition
    terms = {atom: scale // step for atom, scale in condition.terms.items()}
    return Index(terms, condition.const // step)


@lru_cache(maxsize=8192)
def proves(goal: Index, known: tuple[Index, ...] = ()) -> bool:
    """Whether `goal >= 0` wherever each of `known` is, and each of its variables has a value."""
    facts = dict.fromkeys(known)
    for leaf in goal.leaves:
        if isinstance(leaf, Var) and isinstance(leaf.extent, Index):
            facts[tightened(leaf.extent - 1)] = None
    for fact in list(facts):  # a*b >= 1 gives a >= 1 and b >= 1, if neither can be negative.
        atom = lone_atom(fact - fact.const) if fact.const < 0 else None
        if isinstance(atom, Product) and all(atom_bounds(f)[0] >= 0 for f in atom.factors):
            facts |= dict.fromkeys(index(factor) - 1 for factor in atom.factors)
    return _Proof(tuple(facts)).holds(goal, tuple(facts))


class _Proof:
    def __init__(self, known: tuple[Index, ...]) -> None:
        self._known, self._steps = known, 0

    def holds(self, goal: Index, unused: tuple[Index, ...]) -> bool:
        if goal.bounds[0] >= 0:
            return True
        self._steps += 1
        if goal.bounds[1] < 0 or self._steps > _MAX_STEPS:
            return False
        goal = tightened(goal)
        atom, scale = max(goal.terms.items(), key=_urgency)
        for fact in unused:
            if (own := fact.terms.get(atom, 0)) * scale > 0:
                others = tuple(each for each in unused if each is not fact)
                if self.holds(goal * abs(own) - fact * abs(scale), others):
                    return True
        rest = goal - Index({atom: scale})
        if isinstance(atom, Broadcast) or (isinstance(atom, Min) and scale > 0):
            return all(self.holds(rest + side * scale, unused) for side in operands(atom))
        return any(self.holds(weaker, unused) for weaker in self._without(atom, scale, rest))

    def _without(self, atom: Atom, scale: int, rest: Index) -> Iterator[Index]:
        """Goals that each imply `scale * atom + rest >= 0`."""
        match atom:
            case Min(left, right):
                yield from (rest + left * scale, rest + right * scale)
                return
            case Div(value, int(divisor)):  # (x - d + 1) / d <= x // d <= x / d
                nearest = value - divisor + 1 if scale > 0 else value
                yield nearest * scale + rest * divisor + divisor - 1
                if abs(scale) == 1 or not _has_variables(atom):
                    return
            case Div(value, Index() as divisor) if abs(scale) == 1 and self._positive(divisor):
                yield value + rest * divisor if scale > 0 else (rest + 1) * divisor - value - 1
        if (extreme := self._extreme(atom, scale < 0)) != Index({atom: 1}):
            yield rest + extreme * scale
        else:
            yield rest + atom_bounds(atom)[scale < 0] * scale
        if isinstance(atom, Mod) and isinstance(atom.divisor, int):
            yield rest + (atom.value - atom.value // atom.divisor * atom.divisor) * scale

    def _extreme(self, atom: Atom, highest: bool) -> Index:
        """A bound that holds no variable."""
        match atom:
            case Var(_, extent) if highest:
                return index(extent) - 1
            case Mod(_, divisor) if highest and self._positive(index(divisor)):
                return index(divisor) - 1
            case _ if not _has_variables(atom):
                return Index({atom: 1})
            case Div(value, int(divisor)):
                ends = (self._extreme(a, highest == (s > 0)) * s for a, s in value.terms.items())
                return sum(ends, index(value.const)) // divisor
            case Product() if all(atom_bounds(factor)[0] >= 0 for factor in atom.factors):
                return prod((self._extreme(f, highest) for f in atom.factors), start=index(1))
        return index(atom_bounds(atom)[highest])

    def _positive(self, size: Index) -> bool:
        if isinstance(atom := lone_atom(size), Product):
            return all(self._positive(index(factor)) for factor in factors(atom))
        return self.holds(size - 1, self._known)


def _has_variables(atom: Atom) -> bool:
    return any(isinstance(leaf, Var) for leaf in atom_leaves(atom))


def _depth(atom: Atom) -> int:
    return 1 + max((_depth(inner) for part in operands(atom) for inner in part.terms), default=0)


def _urgency(term: tuple[Atom, int]) -> tuple[bool, int, bool, int]:
    """A case split that needs both sides goes before one that may choose its side."""
    atom, scale = term
    return _has_variables(atom), _depth(atom), isinstance(atom, Min) and scale > 0, -scale
