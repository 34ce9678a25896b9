"""The sizes that a model with symbolic dimensions is scheduled for."""

from collections import defaultdict
from collections.abc import Iterable, Mapping, Sequence
from dataclasses import dataclass, field
from itertools import product
from math import prod
from typing import TypeAlias

from tunewell.compiler.graph.nodes import Function
from tunewell.compiler.graph.types import tensors
from tunewell.compiler.tir.index import MAX_DIMENSION, Index, Symbol, index, symbols

# A kernel's sizes for each of its variants, with that variant's share in the kernel's cost.
Shares: TypeAlias = dict[tuple[int, ...], float]

Sampled: TypeAlias = Sequence[Mapping[str, int]]

_USUAL_SIZE = 128


@dataclass(frozen=True, slots=True)
class Points:
    """Every combination of the `given` sizes with those of each sample, which go by name and
    include the sizes that data decides. A dimension that is `unset` has a guess. Those of the
    model's inputs are `named`."""

    given: Mapping[Symbol, Sequence[int]] = field(default_factory=dict)
    unset: Mapping[Symbol, int] = field(default_factory=dict)
    sampled: Sampled = ()
    named: frozenset[str] = frozenset()

    @property
    def every(self) -> list[dict[str, int]]:
        names = [symbol.name for symbol in self.given]
        listed = [dict(zip(names, own, strict=True)) for own in product(*self.given.values())]
        return [{**sample, **own} for sample in self.sampled or [{}] for own in listed]

    def shares(self, dims: Sequence[Index]) -> Shares:
        """For a kernel whose own symbols stand for these dimensions."""
        found: Shares = defaultdict(float)
        names = list(self.every[0])
        for point, share in weighed(tuple(map(p.__getitem__, names)) for p in self.every).items():
            found[self.sizes_at(dims, dict(zip(names, point, strict=True)))] += share
        return found

    def sizes_at(self, dims: Sequence[Index], point: Mapping[str, int]) -> tuple[int, ...]:
        values = {
            s: index(point.get(s.name, self.unset.get(s, _USUAL_SIZE))) for s in symbols(dims)
        }
        return tuple(min(max(size.substitute(values).const, 0), MAX_DIMENSION) for size in dims)

    def are_guessed(self, dims: Sequence[Index]) -> bool:
        return not self.unset.keys().isdisjoint(symbols(dims))


def points_for(
    function: Function, given: Mapping[str, Sequence[int]], sampled: Sampled = ()
) -> Points:
    """The first dimension of an image or a sequence is guessed to be a batch, of one."""
    shapes = [each.shape for param in function.params for each in tensors(param.type)]
    batches = symbols(s[0] for s in shapes if len(s) > 2 or symbols(s[1:]))
    every = symbols(size for shape in shapes for size in shape)
    known = {*given, *(sampled[0] if sampled else ())}
    return Points(
        {symbol: given[symbol.name] for symbol in every if symbol.name in given},
        {s: 1 if s in batches else _USUAL_SIZE for s in every if s.name not in known},
        sampled,
        frozenset(symbol.name for symbol in every),
    )


def weighed(points: Iterable[tuple[int, ...]]) -> Shares:
    """Small sizes take less time but matter as much, so each of their seconds counts for more."""
    weights = {point: prod(max(size, 1) for size in point) ** -0.5 for point in points}
    return {point: weight / sum(weights.values()) for point, weight in weights.items()}
