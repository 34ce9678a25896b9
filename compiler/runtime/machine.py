"""An executable that is loaded into this process."""

import ctypes
from collections.abc import Sequence
from ctypes import c_void_p

import numpy as np

from tunewell.compiler.codegen.abi import OUTSIDE_FAILURE
from tunewell.compiler.dtypes import INTEGERS, Array
from tunewell.compiler.errors import Error
from tunewell.compiler.runtime.executable import Executable, kernel_symbol
from tunewell.compiler.runtime.jit import Image
from tunewell.compiler.runtime.memory import aligned_empty
from tunewell.compiler.runtime.native import Context, runtime


class Machine:
    """Runs an executable on checked inputs, from any number of threads at once."""

    def __init__(self, executable: Executable, threads: int) -> None:
        self._executable = executable
        self._threads = threads
        self._call = runtime().run
        self._image = Image()
        imports = {
            kernel_symbol(position): self._image.add_kernel(code, threads)
            for position, code in enumerate(executable.kernels)
        }
        entry = executable.entry
        [self._entry] = self._image.add(entry.object_code, [entry.symbol], imports)
        # A stack, so that a run gets the arena that is most likely to be in cache.
        self._idle: list[_Frame] = []

    def run(self, inputs: Sequence[Array], readings: Array | None = None) -> list[Array]:
        """`readings` gets the clock's nanoseconds before the first step and after each."""
        outputs = [np.empty(spec.shape, spec.dtype) for spec in self._executable.outputs]
        try:
            frame = self._idle.pop()
        except IndexError:
            frame = _Frame(self._executable, self._threads)
        context = frame.context
        context.status = 0
        context.readings = 0 if readings is None else readings.ctypes.data
        frame.args[2:] = [array.ctypes.data for array in (*inputs, *outputs)]
        self._call(self._entry, frame.args, ctypes.byref(context))
        status, step = context.status, context.step
        self._idle.append(frame)
        if status:
            raise self._failure(status, step)
        return outputs

    def _failure(self, status: int, step: int) -> Error:
        kernel = self._executable.report["kernels"][step]["name"]
        if status == OUTSIDE_FAILURE:
            return Error(
                f"kernel {step} ({kernel}) failed: {self._image.failures}; check the inputs"
            )
        suspects = [repr(spec.name) for spec in self._executable.inputs if spec.dtype in INTEGERS]
        return Error(
            f"an index is out of range in kernel {step} ({kernel}); check the values of "
            + (", ".join(suspects) or "the inputs, and the indices that the model holds")
        )


class _Frame:
    """The memory that one run has to itself."""

    def __init__(self, executable: Executable, threads: int) -> None:
        self.arena = aligned_empty((executable.arena_bytes,), "uint8")
        self.context = Context(threads, executable.entry.scratch_bytes(threads))
        count = 2 + len(executable.inputs) + len(executable.outputs)
        self.args = (c_void_p * count)(executable.weights.ctypes.data, self.arena.ctypes.data)
