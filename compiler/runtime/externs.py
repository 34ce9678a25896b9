"""Users' externs: Python functions that kernels call on their buffers."""

import ctypes
from collections.abc import Callable, Iterator
from itertools import count, islice
from math import prod

import numpy as np

from tunewell.compiler.codegen.abi import OUTSIDE_FAILURE, context_offset
from tunewell.compiler.dtypes import ITEMSIZE, Array, canonical

_EXTERN = ctypes.CFUNCTYPE(None, ctypes.POINTER(ctypes.c_int64), ctypes.c_void_p)


class UserExtern:
    """`address` is a native function. After it has set the status, `failure` says why."""

    def __init__(self, name: str, function: Callable[..., object]) -> None:
        self._name, self._function = name, function
        self._callback = _EXTERN(self._call)
        self.address = ctypes.cast(self._callback, ctypes.c_void_p).value or 0
        self.failure = ""

    def _call(self, table: "ctypes._Pointer[ctypes.c_int64]", context: int) -> None:
        words = (table[n] for n in count())
        inputs, outputs = islice(words, 2)
        try:
            arrays = [_array(words, writable=n >= inputs) for n in range(inputs + outputs)]
            for array in arrays[inputs:]:
                array.fill(0)
            self._function(*arrays)
        except BaseException as error:  # Nothing can be raised through native code.
            self.failure = f"the extern {self._name!r} raised {error!r}"
            ctypes.c_int64.from_address(context + context_offset("status")).value = OUTSIDE_FAILURE


def _array(words: Iterator[int], writable: bool) -> Array:
    address, kind, rank = islice(words, 3)
    dtype, shape = canonical(list(ITEMSIZE)[kind]), tuple(islice(words, rank))
    memory = (ctypes.c_char * (prod(shape) * ITEMSIZE[dtype])).from_address(address)
    array = (
        np.frombuffer(memoryview(memory), dtype).reshape(shape)
        if prod(shape)
        else np.empty(shape, dtype)
    )
    array.flags.writeable = writable
    return array
