"""One workload in the measuring process: its arrays, and the kernels that passed their check."""

from collections.abc import Callable
from dataclasses import dataclass
from functools import lru_cache
from math import ceil

from tunewell.compiler.dtypes import Array
from tunewell.compiler.runtime.kernel import LoadedKernel, size_arguments
from tunewell.compiler.runtime.memory import aligned_empty
from tunewell.compiler.target.abi import ALIGNMENT
from tunewell.compiler.tir.layout import Layout
from tunewell.compiler.tir.nodes import Function
from tunewell.tuner.cold import Ring
from tunewell.tuner.inputs import index_bounds
from tunewell.tuner.reference import Reference
from tunewell.tuner.wire import Binary

_SAMPLE_SECONDS = 0.5e-3
_MOST_CALLS = 32
_LONG_ENOUGH = 20e-6  # for one call to be timed alone


@dataclass(slots=True, eq=False)
class CheckedKernel:
    """A kernel that passed its check. `weights` has each one's ring and packed shape,
    unless it is an external back end's, which has its own and is timed after a sweep of `evictor`.
    """

    measurer: "Measurer"
    kernel: LoadedKernel
    weights: dict[int, tuple[Ring, tuple[int, ...]]]
    fastest: float
    evictor: Ring | None

    def time(self, *, switched: bool) -> float:
        """Seconds a call. Once `switched` to from another workload, its code is as cold as it is
        in a model, and its other memory is fetched as if another kernel had just used it."""
        if self.evictor:
            self.evictor.sweep()
        if self.evictor or switched:
            _touch([*self.measurer.activations, self.kernel.scratch])
        calls = ceil(_SAMPLE_SECONDS / max(self.fastest, _SAMPLE_SECONDS / _MOST_CALLS))
        if self.evictor or (switched and self.fastest >= _LONG_ENOUGH):
            calls = 1
        arg_sets = [self._arguments() for _ in range(calls)]
        if calls > 1:  # Fetching the code would show in so short a time.
            self.kernel.run(self._arguments())
        seconds = self.kernel.time(arg_sets, calls)
        self.fastest = min(self.fastest, seconds)
        return seconds

    def _arguments(self) -> list[Array]:
        arguments = [*self.measurer.inputs, *self.measurer.outputs, *self.measurer.sizes]
        for position, (ring, shape) in self.weights.items():
            arguments[position] = ring.take(shape, arguments[position].dtype.name)
        return arguments


class Measurer:
    def __init__(
        self, function: Function, arrays: list[Array], tolerances: list[float], seconds: float
    ) -> None:
        self._function, split = function, len(function.inputs)
        # NumPy's files do not keep the type bfloat16.
        arrays = [a.view(b.dtype) for a, b in zip(arrays, function.params, strict=True)]
        self.inputs = list(map(_aligned, arrays[:split]))
        self.outputs = list(map(_aligned, arrays[split:]))
        self.sizes = size_arguments(function)
        self.checked_kernels: dict[str, CheckedKernel] = {}
        self._reference = Reference(self.inputs, arrays[split:], tolerances, seconds)
        self._indices = index_bounds(function)

    def check(
        self, binary: Binary, kernel: LoadedKernel, ring_for: Callable[[int], Ring]
    ) -> CheckedKernel | str:
        """Run it once. Gives how its outputs are wrong, if they are."""
        inputs = [
            _packed(self, n, layout) if (layout := binary.layouts.get(n)) else array
            for n, array in enumerate(self.inputs)
        ]
        self._reference.poison(self.outputs)
        seconds = kernel.time([[*inputs, *self.outputs, *self.sizes]], 1)
        if mismatch := self._reference.mismatch(self.outputs):
            return mismatch
        if binary.code.backend:
            return CheckedKernel(self, kernel, {}, seconds, ring_for(0))
        weights = {
            n: (
                _index_ring(self, n, binary.layouts.get(n))
                if buffer in self._indices
                else ring_for(inputs[n].nbytes),
                inputs[n].shape,
            )
            for n, buffer in enumerate(self._function.inputs)
            if buffer.constant
        }
        return CheckedKernel(self, kernel, weights, seconds, None)

    @property
    def activations(self) -> list[Array]:
        arrays = zip(self._function.params, (*self.inputs, *self.outputs), strict=True)
        return [array for buffer, array in arrays if not buffer.constant]


def _touch(arrays: list[Array]) -> None:
    for array in arrays:
        array.reshape(-1).view("uint8")[::ALIGNMENT].max(initial=0)


@lru_cache(8)
def _packed(measurer: Measurer, position: int, layout: Layout) -> Array:
    return _aligned(layout.view(measurer.inputs[position]))


@lru_cache(4)
def _index_ring(measurer: Measurer, position: int, layout: Layout | None) -> Ring:
    return Ring(_packed(measurer, position, layout) if layout else measurer.inputs[position])


def _aligned(array: Array) -> Array:
    copy = aligned_empty(array.shape, array.dtype)
    copy[...] = array
    return copy
