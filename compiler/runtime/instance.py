"""An executable that is loaded into this process."""

import ctypes
import weakref
from collections.abc import Mapping, Sequence
from ctypes import c_int64
from threading import get_ident, main_thread
from typing import Any

import numpy as np

from tunewell.compiler.dtypes import INTEGERS, Array, canonical
from tunewell.compiler.errors import Error, OutOfRange, name_nodes
from tunewell.compiler.runtime.callbacks import NEVER, CallbackFailure, raise_from_callback
from tunewell.compiler.runtime.context import FAILED_CHECK, OUT_OF_MEMORY, POLL_SYMBOL
from tunewell.compiler.runtime.executable import FIRST_INPUT, Executable, FrameLayout, kernel_symbol
from tunewell.compiler.runtime.jit import Image
from tunewell.compiler.runtime.memory import (
    LIMIT_VARIABLE,
    aligned_empty,
    array_at,
    check_fits,
    memory_limit,
)
from tunewell.compiler.runtime.native import Context, runtime

# Where a NumPy array keeps its data's address. `array.ctypes` takes ten times as long to tell.
_word_at, _DATA = c_int64.from_address, object.__basicsize__
_free = ctypes.CFUNCTYPE(None, c_int64)(("free", ctypes.CDLL(None)))


class Instance:
    """Runs an executable on checked inputs, from any number of threads at once."""

    def __init__(self, executable: Executable, threads: int) -> None:
        self._executable = executable
        self._threads = threads
        self._limit = memory_limit()
        for spec in (*executable.inputs, *executable.outputs):
            canonical(spec.dtype)  # NumPy may not know it yet.
        self._layout = FrameLayout(executable.inputs, executable.outputs, executable.slots)
        self._fixed: list[tuple[int, np.dtype[Any], Any]] = [
            (position, np.dtype(spec.dtype), spec.shape)
            for position, spec in enumerate(executable.outputs)
            if spec.is_fixed
        ]
        self._call = runtime().run
        self._image = Image(executable.externs)
        imports = {
            kernel_symbol(position): self._image.add_kernel(code, threads)
            for position, code in enumerate(executable.kernels)
        }
        entry = executable.entry
        self._polls = POLL_SYMBOL.encode() in entry.object_code
        if self._polls:  # Only a program with loops pays for it.
            imports[POLL_SYMBOL] = self._image.add_poll()
        [self._entry] = self._image.add(entry.object_code, [entry.symbol], imports)
        # A stack, so that a run gets the arena that is most likely to be in cache.
        self._idle: list[_Frame] = []

    def run(
        self, inputs: Sequence[Array], sizes: Mapping[str, int], readings: Array | None = None
    ) -> list[Array]:
        """`sizes` are those of the inputs' dimensions, in order. `readings` has an entry for the
        clock, and then one for each step, to which that step's nanoseconds are added."""
        if source := self._executable.source:
            source.check()
        try:
            frame, used = self._idle.pop(), True
        except IndexError:
            frame, used = _Frame(self._executable, self._layout, self._threads, self._limit), False
        layout, context, words = self._layout, frame.context, frame.view
        context.status, context.reused = 0, used
        if self._polls:
            context.next_poll = 0 if get_ident() == main_thread().ident else NEVER
        context.readings = 0 if readings is None else readings.ctypes.data
        for word, array in enumerate(inputs, FIRST_INPUT):
            words[word] = _word_at(id(array) + _DATA).value
        if sizes is not frame.sizes:
            for word, size in enumerate(sizes.values(), layout.sizes):
                words[word] = size
            frame.sizes = sizes
        outputs: list[Any] = [None] * len(self._executable.outputs)
        for position, dtype, shape in self._fixed:
            outputs[position] = array = np.empty(shape, dtype)
            words[layout.outputs + position] = _word_at(id(array) + _DATA).value
        self._call(self._entry, *frame.addresses)
        if context.status:
            if context.status == OUT_OF_MEMORY and used:  # Earlier runs' blocks may be in the way.
                del frame, context, words
                self._idle.clear()
                return self.run(inputs, sizes, readings)
            failure = self._failure(frame, sizes)
            self._idle += [frame] * (context.status != OUT_OF_MEMORY)
            raise failure
        for output in frame.outputs:
            outputs[output.position] = output.copy()
        self._idle.append(frame)
        return outputs

    def _failure(self, frame: "_Frame", sizes: Mapping[str, int]) -> Error:
        status, step = frame.context.status, frame.context.step
        reported = frame.words[self._layout.reported : self._layout.slots]
        given = ", ".join(f"{name} = {size}" for name, size in sizes.items())
        where = f" with {given}" if given else ""
        try:
            raise_from_callback(frame.context)
        except CallbackFailure as failure:
            return Error(f"{self._kernel(step)} failed: {failure}; check the inputs")
        if status == FAILED_CHECK:
            place, complaint = self._executable.checks[step]
            return Error(f"{place}{where}: {complaint.format(*reported)}; check the inputs")
        if status == OUT_OF_MEMORY:
            return Error(
                f"cannot allocate {reported[0]:,} bytes{where}, within the limit of {self._limit:,}"
                f" for one run; use smaller inputs, or set {LIMIT_VARIABLE}"
            )
        suspects = [repr(spec.name) for spec in self._executable.inputs if spec.dtype in INTEGERS]
        return OutOfRange(
            f"an index is out of range in {self._kernel(step)}{where}; check the values of "
            + (", ".join(suspects) or "the inputs, and the indices that the model holds")
        )

    def _kernel(self, step: int) -> str:
        if step < 0:
            return "a shape function"
        kernel = self._executable.report["kernels"][step]
        nodes = f", from {name_nodes(kernel['nodes'])}" if kernel.get("nodes") else ""
        return f"kernel {step} ({kernel['name']}{nodes})"


class _Output:
    """One whose shape is not fixed, which a run leaves in its frame's memory."""

    def __init__(
        self, executable: Executable, layout: FrameLayout, position: int, words: memoryview
    ) -> None:
        spec, start = executable.outputs[position], layout.shapes[position]
        self.position, self._dtype = position, spec.dtype
        self._address = words[layout.outputs + position :]
        self._shape = words[start : start + len(spec.shape)]
        self._seen: object = None

    def copy(self) -> Array:
        """Making a view costs more than copying a small array, so the last one is kept."""
        if (place := (self._address[0], self._shape.tolist())) != self._seen:
            self._array, self._seen = array_at(*place, self._dtype), place
        return self._array.copy()


class _Frame:
    """The memory that one run has to itself."""

    def __init__(self, executable: Executable, layout: FrameLayout, threads: int, limit: int):
        scratch = executable.entry.scratch_bytes(threads)
        check_fits(executable.arena_bytes + scratch + executable.fixed_output_bytes, "one run")
        self.arena = aligned_empty((executable.arena_bytes,), "uint8")
        self.context = Context(threads, scratch)
        self.context.room = limit
        weights = executable.weights.ctypes.data
        self.words = (c_int64 * executable.words)(weights, self.arena.ctypes.data)
        self.addresses = ctypes.addressof(self.words), ctypes.addressof(self.context)
        self.view = memoryview(self.words).cast("B").cast("q")  # It is quicker to index.
        self.outputs = [_Output(executable, layout, n, self.view) for n in layout.shapes]
        self.sizes: Mapping[str, int] | None = None  # Those that `words` hold
        weakref.finalize(self, _free_slots, self.words, layout).atexit = False


def _free_slots(words: "ctypes.Array[c_int64]", layout: FrameLayout) -> None:
    for pointer in words[layout.slots : layout.own : 2]:
        _free(pointer)
