"""A kernel before scheduling, with the hashes that key the database."""

from __future__ import annotations

from collections.abc import Sequence
from dataclasses import dataclass
from functools import cached_property
from typing import TypeAlias

from tunewell.compiler.target.abi import KernelCode
from tunewell.compiler.tir import nodes as tir
from tunewell.compiler.tir.family import family_extents, family_hash
from tunewell.compiler.tir.hashing import anchor_hash, exact_hash

# No core comes near these, so a time that needs more was not measured.
_MOST_FLOPS, _MOST_BYTES, _LEAST_SECONDS = 2e12, 1e12, 1.5e-9
ArgType: TypeAlias = tuple[str, tuple[int, ...]]  # dtype, shape
SymbolSizes: TypeAlias = tuple[
    tuple[str, int], ...
]  # the sizes of symbolic dimensions, sorted by name


@dataclass(frozen=True, eq=False)
class Workload:
    """A plain TIR function, with the hashes that key the database.

    `external_code` is the code of one that an external back end computes. It is never stored. One
    that is not `tunable` cannot be run on random inputs, or elsewhere, so no database hears of it.
    """

    function: tir.Function
    external_code: KernelCode | None = None
    tunable: bool = True

    @cached_property
    def hash(self) -> str:
        return exact_hash(self.function)

    @property
    def sizes(self) -> tuple[int, ...]:
        """Those that it is scheduled and measured at, one for each of its symbols."""
        return tuple(symbol.size for symbol in self.function.symbols)

    @property
    def dims(self) -> SymbolSizes:
        return dims_of(self.sizes)

    @cached_property
    def key(self) -> str:
        """Its hash, which all its sizes share, and then those sizes if it has any."""
        return key_of(self.hash, self.sizes)

    @cached_property
    def anchor(self) -> str:
        return anchor_hash(self.function)

    @cached_property
    def family(self) -> str:
        return family_hash(self.function)

    @cached_property
    def extents(self) -> tuple[int, ...]:
        return family_extents(self.function)

    @cached_property
    def flops(self) -> int:
        return self.function.flops

    @property
    def name(self) -> str:
        return self.function.name

    @property
    def arg_types(self) -> tuple[ArgType, ...]:
        return tuple((buffer.dtype, buffer.sized_shape) for buffer in self.function.params)

    def least_seconds(self, threads: int) -> float:
        written = sum(buffer.nbytes for buffer in self.function.outputs)
        return max(max(self.flops / _MOST_FLOPS, written / _MOST_BYTES) / threads, _LEAST_SECONDS)


def key_of(hash: str, sizes: Sequence[int]) -> str:
    return "@".join((hash, *map(str, sizes)))


def dims_of(sizes: Sequence[int]) -> SymbolSizes:
    """Names are no part of a workload, so a record calls its symbols d0, d1 and so on."""
    return tuple(sorted((f"d{n}", size) for n, size in enumerate(sizes)))


def sizes_of(dims: SymbolSizes) -> tuple[int, ...] | None:
    """The inverse of `dims_of`. None for other names."""
    named = dict(dims)
    sizes = tuple(named[name] for n in range(len(dims)) if (name := f"d{n}") in named)
    return sizes if len(sizes) == len(dims) else None


@dataclass(frozen=True, slots=True)
class Task:
    """A distinct kernel, and in how many places of the model it is a candidate."""

    workload: Workload
    count: int
