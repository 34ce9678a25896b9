"""The weights file, and the fingerprint by which the library knows its own.

The file is the weights, padded to whole 64-bit words. The fingerprint is the sum of those words and
the sum of their running sums, which costs no more than reading them.
"""

from typing import NamedTuple

import numpy as np

from tunewell.compiler.codegen.builder import Value, integer
from tunewell.compiler.dtypes import Array
from tunewell.compiler.export.function import CFunction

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
