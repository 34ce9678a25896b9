"""Where each of a procedure's tensors lives."""

from collections import defaultdict
from collections.abc import Iterable, Mapping
from dataclasses import dataclass
from heapq import heappop, heappush
from itertools import accumulate, count
from typing import TypeAlias

import numpy as np

from tunewell.compiler.dtypes import ITEMSIZE, Array
from tunewell.compiler.graph.nodes import Constant
from tunewell.compiler.runtime.executable import ARENA, FIRST_INPUT, WEIGHTS
from tunewell.compiler.runtime.memory import aligned_empty, check_fits, round_up
from tunewell.compiler.system.cores import on_all_cores
from tunewell.compiler.target.abi import ALIGNMENT
from tunewell.compiler.tir.index import Dim, dim, volume
from tunewell.compiler.vm import dialect as vm
from tunewell.compiler.vm.arena import Lifetime, plan_arena


@dataclass(frozen=True, slots=True)
class Place:
    """An address: `offset` bytes past the pointer in one word of a run's frame."""

    word: int
    offset: int = 0


@dataclass(frozen=True, slots=True)
class Slot:
    """A block that grows to the largest size that any run has asked of it."""

    number: int


# What owns a tensor's bytes. Passes may wrap one array in several constants, so that is its id.
Owner: TypeAlias = vm.Value | int


@dataclass(frozen=True, slots=True)
class Placement:
    places: Mapping[Owner, Place | Slot]
    weights: Array
    arena_bytes: int
    slots: int


def owner(value: vm.Value) -> Owner:
    value = vm.viewed(value)
    if isinstance(value, vm.AllocTensor):
        return value.storage
    return id(value.data) if isinstance(value, Constant) else value


def nbytes(value: vm.Value) -> Dim:
    if isinstance(value, vm.AllocStorage):
        assert isinstance(value.shape, vm.Sizes), "the procedure is not folded"
        return dim(volume(value.shape.dims) * ITEMSIZE[value.dtype])
    kind = vm.tensor_type(value)
    return dim(volume(kind.shape) * ITEMSIZE[kind.dtype])


def place(procedure: vm.Procedure) -> Placement:
    """Storage of a fixed size goes into one arena, and the rest into slots. Both are shared by
    tensors that are not alive at once. A kernel writes straight into an output of a fixed shape."""
    weights, places = _pack_weights(procedure)
    places |= {param: Place(n) for n, param in enumerate(procedure.params, FIRST_INPUT)}
    spans = _lifetimes(procedure)
    for n, result in enumerate(procedure.results, FIRST_INPUT + len(procedure.params)):
        fixed = vm.tensor_type(result).is_fixed
        if fixed and (own := owner(result)) in spans and isinstance(nbytes(own), int):
            places[own] = Place(n)
            del spans[own]
    sizes = {storage: nbytes(storage) for storage in spans}
    lifetimes = {s: Lifetime(size, *spans[s]) for s, size in sizes.items() if isinstance(size, int)}
    offsets, arena_bytes = plan_arena(list(lifetimes.values()))
    places |= {s: Place(ARENA, offset) for s, offset in zip(lifetimes, offsets, strict=True)}

    slots = _share_slots({s: span for s, span in spans.items() if s not in lifetimes}, sizes)
    places |= {storage: Slot(number) for storage, number in slots.items()}
    return Placement(places, weights, arena_bytes, len(set(slots.values())))


def _share_slots(
    spans: Mapping[vm.Value, tuple[int, int]], sizes: Mapping[vm.Value, Dim]
) -> dict[vm.Value, int]:
    """A slot of the same size need not grow, and the last one freed is likely to be in cache."""
    slots: dict[vm.Value, int] = {}
    busy: list[tuple[int, int, Dim]] = []  # a heap of each tenant's end, slot and size
    free: dict[int, Dim] = {}  # in the order in which they were freed, as are those below
    by_size: dict[Dim, dict[int, Dim]] = defaultdict(dict)
    for storage, (first, last) in spans.items():
        while busy and busy[0][0] < first:
            _, slot, size = heappop(busy)
            free[slot] = by_size[size][slot] = size
        slot = len(busy)
        if free:
            slot, size = (by_size[sizes[storage]] or free).popitem()
            free.pop(slot, None)
            by_size[size].pop(slot, None)
        slots[storage] = slot
        heappush(busy, (last, slot, sizes[storage]))
    return slots


def _pack_weights(procedure: vm.Procedure) -> tuple[Array, dict[Owner, Place | Slot]]:
    """One blob, in order of first use, so that a run reads it from front to back."""
    used = (value for each in vm.instructions(procedure.body) for value in vm.operands(each))
    arrays = {id(v.data): v.data for v in (*used, *procedure.results) if isinstance(v, Constant)}
    *offsets, size = accumulate((round_up(a.nbytes, ALIGNMENT) for a in arrays.values()), initial=0)
    check_fits(size, "the weights")
    blob = aligned_empty((size,), "uint8")

    def copy(pair: tuple[Array, int]) -> None:
        data, offset = pair
        np.ndarray(data.shape, data.dtype.name, blob, offset)[...] = data
        end = offset + data.nbytes
        blob[end : round_up(end, ALIGNMENT)] = 0  # The padding is saved too.

    on_all_cores(copy, list(zip(arrays.values(), offsets, strict=True)), size)
    return blob, {key: Place(WEIGHTS, offset) for key, offset in zip(arrays, offsets, strict=True)}


def _lifetimes(procedure: vm.Procedure) -> dict[vm.Value, tuple[int, int]]:
    """The first and the last instruction of each storage, in order of the first."""
    spans: dict[Owner, tuple[int, int]] = {}
    clock = count()

    loops: list[set[Owner]] = []  # what each open loop has used

    def use(keys: Iterable[Owner], now: int) -> None:
        for key in keys:
            if key in spans:
                spans[key] = spans[key][0], now
                if loops:
                    loops[-1].add(key)

    def walk(code: vm.Code) -> None:
        for each in code:
            start = next(clock)
            if isinstance(each, vm.AllocStorage | vm.Variable):
                spans[each] = start, start
            if isinstance(each, vm.Repeat):
                loops.append(set())
            use(map(owner, vm.operands(each)), start)
            for name in vm.NESTED:
                walk(getattr(each, name, ()))
            if isinstance(each, vm.Repeat):  # The next turn reads again what came from outside.
                use([key for key in loops.pop() if spans[key][0] < start], next(clock))

    walk(procedure.body)
    use(map(owner, procedure.results), next(clock))
    return {key: span for key, span in spans.items() if not isinstance(key, int)}
