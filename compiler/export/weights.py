"""The weights file, and the fingerprint by which the library knows its own.

The file is the weights, padded to whole 64-bit words. The fingerprint is the sum of those words and
the sum of their running sums, which costs no more than reading them.
"""

import mmap
import os
from typing import NamedTuple

import numpy as np

from tunewell.compiler.codegen.builder import Value, integer
from tunewell.compiler.dtypes import Array
from tunewell.compiler.export.function import NULL, CFunction, c_int
from tunewell.compiler.export.header import CStatus

_CHUNK = 1 << 20


class Fingerprint(NamedTuple):
    size: int
    total: int
    running: int


def padding(weights: Array) -> bytes:
    """At least a byte, because an empty file cannot be mapped."""
    return bytes(8 - weights.size % 8)


def fingerprint(weights: Array) -> Fingerprint:
    whole = weights.size // 8 * 8
    last = np.frombuffer(weights[whole:].tobytes() + padding(weights), np.uint8)
    total = running = 0
    for chunk in (*np.split(weights[:whole], range(_CHUNK, whole, _CHUNK)), last):
        words = chunk.view("<u8")
        running += total * words.size + int(words.cumsum().sum())
        total += int(words.sum())
    return Fingerprint(whole + 8, total % 2**64, running % 2**64)


def read_weights(f: CFunction, file: Value, size: Value) -> tuple[Value, Value]:
    """A mapping of `size` bytes that no longer depends on the file, and the file's length."""
    anonymous = mmap.MAP_PRIVATE | mmap.MAP_ANONYMOUS
    how = c_int(mmap.PROT_READ | mmap.PROT_WRITE), c_int(anonymous), c_int(-1)
    weights = _mapping(f, size, how, CStatus.OUT_OF_MEMORY)
    length = f.call("fread", "int64", weights, integer(1), size, file)
    has_more = f.binary("icmp sge", f.call("fgetc", "int32", file), c_int(0))
    return weights, f.select(has_more, integer(-1), length)


def map_weights(f: CFunction, file: Value, size: Value) -> tuple[Value, Value]:
    """A mapping of the file itself, and the file's length."""
    descriptor = f.call("fileno", "int32", file)
    length = f.call("lseek", "int64", descriptor, integer(0), c_int(os.SEEK_END))
    how = c_int(mmap.PROT_READ), c_int(mmap.MAP_PRIVATE), descriptor
    return _mapping(f, size, how, CStatus.NO_WEIGHTS), length


def _mapping(f: CFunction, size: Value, how: tuple[Value, ...], failure: CStatus) -> Value:
    start = f.call("mmap", "ptr", NULL, size, *how, integer(0))
    f.fail_if(f.binary("icmp eq", f.convert("ptrtoint", start, "int64"), integer(-1)), failure)
    f.call("madvise", "int32", start, size, c_int(mmap.MADV_HUGEPAGE))
    return start


def check_fingerprint(f: CFunction, weights: Value, wanted: Fingerprint) -> Value:
    sums = f.alloca(16, 8)
    for number in range(2):
        f.put(sums, number, integer(0))
    with f.loop(integer(0), integer(wanted.size // 8)) as position:
        total = f.binary("add", f.get(sums, 0), f.get(f.offset(weights, "int64", position), 0))
        f.put(sums, 0, total)
        f.put(sums, 1, f.binary("add", f.get(sums, 1), total))
    same = (f.binary("icmp eq", f.get(sums, n), integer(s)) for n, s in enumerate(wanted[1:]))
    return f.binary("and", *same)
