"""Workloads, code, arrays and targets, as they travel between the tuner and its children."""

import json
from collections.abc import Iterable, Mapping
from dataclasses import asdict, astuple, dataclass
from functools import cached_property, lru_cache
from hashlib import sha256
from io import BytesIO
from typing import Any
from weakref import WeakKeyDictionary

import numpy as np

from tunewell.compiler.codegen.abi import KernelCode
from tunewell.compiler.dtypes import Array
from tunewell.compiler.records import Workload
from tunewell.compiler.target import Target
from tunewell.compiler.tir.deserialize import from_json
from tunewell.compiler.tir.layout import Layout
from tunewell.compiler.tir.nodes import Function
from tunewell.compiler.tir.serialize import to_json
from tunewell.tuner.process import Message

_encoded: WeakKeyDictionary[Workload, str] = WeakKeyDictionary()


@dataclass(frozen=True)
class Binary:
    """A kernel that takes the inputs at some positions packed in `layouts`."""

    code: KernelCode
    layouts: Mapping[int, Layout]

    @cached_property
    def digest(self) -> str:
        """Equal for binaries that must behave alike."""
        return sha256(self.code.object_code + repr(self).encode()).hexdigest()


def encode_workload(workload: Workload) -> str:
    if workload not in _encoded:
        _encoded[workload] = json.dumps([to_json(workload.function), workload.sizes])
    return _encoded[workload]


@lru_cache(maxsize=128)
def decode_workload(text: str) -> Function:
    return from_json(*json.loads(text))


def encode_binary(binary: Binary) -> Message:
    code = binary.code
    return {
        "payload": code.object_code,
        "symbol": code.symbol,
        "backend": code.backend,
        "scratch": [code.shared_scratch, code.thread_scratch],
        "layouts": [[position, *astuple(layout)] for position, layout in binary.layouts.items()],
    }


def decode_binary(
    payload: bytes, symbol: str, backend: str | None, scratch: list[int], layouts: list[Any]
) -> Binary:
    return Binary(
        KernelCode(symbol, payload, scratch[0], scratch[1], backend),
        {
            position: Layout(tuple(map(tuple, tiles)), tuple(order))
            for position, tiles, order in sorted(layouts)
        },
    )


def encode_target(target: Target) -> Message:
    return asdict(target)


def decode_target(fields: Message) -> Target:
    return Target(**{**fields, "features": tuple(fields["features"])})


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
