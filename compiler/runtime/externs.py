"""Users' externs: Python functions that kernels call on their buffers."""

import ctypes
from collections.abc import Callable, Iterator
from itertools import count, islice

from tunewell.compiler.dtypes import ITEMSIZE, Array, canonical
from tunewell.compiler.runtime.callbacks import CallbackFailure
from tunewell.compiler.runtime.memory import array_at


def call_extern(name: str, function: Callable[..., object], table: int) -> None:
    """`table` is the address of the buffers' description, which `codegen.abi` lays out."""
    words = (ctypes.c_int64.from_address(at).value for at in count(table, 8))
    inputs, outputs = islice(words, 2)
    arrays = [_array(words, writable=n >= inputs) for n in range(inputs + outputs)]
    for array in arrays[inputs:]:
        array.fill(0)
    try:
        function(*arrays)
    except Exception as error:
        raise CallbackFailure(f"the extern {name!r} raised {error!r}") from error


def _array(words: Iterator[int], writable: bool) -> Array:
    address, kind, rank = islice(words, 3)
    array = array_at(address, tuple(islice(words, rank)), canonical(list(ITEMSIZE)[kind]))
    array.flags.writeable = writable
    return array
