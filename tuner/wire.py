"""Binaries and arrays, as they travel between the tuner and its children."""

from collections.abc import Iterable, Mapping
from dataclasses import astuple, dataclass
from functools import cached_property
from hashlib import sha256
from io import BytesIO
from typing import Any

import numpy as np

from tunewell.compiler.dtypes import Array
from tunewell.compiler.system.process import Message
from tunewell.compiler.target.abi import KernelCode
from tunewell.compiler.tir.layout import Layout


@dataclass(frozen=True)
class Binary:
    """A kernel that takes the inputs at some positions packed in `layouts`."""

    code: KernelCode
    layouts: Mapping[int, Layout]

    @cached_property
    def digest(self) -> str:
        """Equal for binaries that must behave alike."""
        return sha256(self.code.object_code + repr(self).encode()).hexdigest()


def encode_binary(binary: Binary) -> Message:
    code = binary.code
    return {
        "payload": code.object_code,
        "symbol": code.symbol,
        "backend": code.backend,
        "scratch": [code.shared_scratch, code.thread_scratch],
        "layouts": encode_layouts(binary.layouts),
    }


def decode_binary(
    payload: bytes, symbol: str, backend: str | None, scratch: list[int], layouts: list[Any]
) -> Binary:
    code = KernelCode(symbol, payload, scratch[0], scratch[1], backend)
    return Binary(code, decode_layouts(layouts))


def encode_layouts(layouts: Mapping[int, Layout]) -> list[Any]:
    return [[position, *astuple(layout)] for position, layout in layouts.items()]


def decode_layouts(rows: list[Any]) -> dict[int, Layout]:
    return {n: Layout(tuple(map(tuple, tiles)), tuple(order)) for n, tiles, order in sorted(rows)}


def encode_arrays(arrays: Iterable[Array]) -> bytes:
    stream = BytesIO()
    for array in arrays:
        np.save(stream, array)
    return stream.getvalue()


def decode_arrays(payload: bytes) -> list[Array]:
    stream, arrays = BytesIO(payload), []
    while stream.tell() < len(payload):
        arrays.append(np.load(stream))
    return arrays
