"""One kernel on its own, to check it or to time it."""

import ctypes
from collections.abc import Sequence
from ctypes import c_void_p

import numpy as np

from tunewell.compiler.dtypes import Array
from tunewell.compiler.errors import Error
from tunewell.compiler.runtime.callbacks import CallbackFailure, raise_from_callback
from tunewell.compiler.runtime.jit import Image
from tunewell.compiler.runtime.native import Context, runtime
from tunewell.compiler.target.abi import KernelCode
from tunewell.compiler.tir.nodes import Function


class LoadedKernel:
    """Serves one call at a time. Its code is unloaded when the last reference to it goes.

    Arguments are the inputs and then the outputs, with the shapes and types that the kernel was
    built for. The code does not know those, so nothing here can check them. Kernels that take
    turns may share a `context` with enough scratch memory for each.
    """

    def __init__(self, code: KernelCode, threads: int, context: Context | None = None) -> None:
        self._image = Image()
        self._address = self._image.add_kernel(code, threads)
        self._context = context or Context(threads, code.scratch_bytes(threads))
        self.scratch = self._context.memory[: code.scratch_bytes(threads)]
        self._calls_timed = 0

    def run(self, arrays: Sequence[Array]) -> None:
        runtime().run(self._address, _addresses(arrays), ctypes.byref(self._context))
        self._check_status()

    def time(self, arg_sets: Sequence[Sequence[Array]], calls: int) -> float:
        """Mean seconds a call, from a native loop that cycles through the argument sets.

        The cycle goes on where the last timing left it, so a short one meets cold data too.
        """
        assert arg_sets and calls > 0, "there is nothing to time"
        turns = range(self._calls_timed, self._calls_timed + min(calls, len(arg_sets)))
        lists = [_addresses(arg_sets[turn % len(arg_sets)]) for turn in turns]
        sets = (c_void_p * len(lists))(*map(ctypes.addressof, lists))
        context = ctypes.byref(self._context)
        nanoseconds = runtime().time(self._address, sets, len(sets), calls, context)
        self._calls_timed += calls
        self._check_status()
        return nanoseconds / calls * 1e-9

    def _check_status(self) -> None:
        try:
            raise_from_callback(self._context)
        except CallbackFailure as failure:
            raise Error(str(failure)) from failure.__cause__
        if self._context.status:
            self._context.status = 0
            raise Error("an index in the kernel's data is out of range; check its integer inputs")


def size_arguments(function: Function) -> list[Array]:
    """What follows a kernel's outputs, to call it with each symbol at its own size."""
    return [np.array([s.size for s in function.symbols], "int64")] if function.symbols else []


def _addresses(arrays: Sequence[Array]) -> "ctypes.Array[c_void_p]":
    assert all(array.flags.c_contiguous and array.flags.aligned for array in arrays)
    return (c_void_p * len(arrays))(*(array.ctypes.data for array in arrays))
