"""Workloads and machine code, as they travel to a child process or into the cache."""

import json
from collections.abc import Sequence
from functools import lru_cache
from weakref import WeakKeyDictionary

from tunewell.compiler.records.workload import Workload
from tunewell.compiler.target.abi import KernelCode
from tunewell.compiler.tir.deserialize import from_json, size_from_json
from tunewell.compiler.tir.index import Symbol, size_of
from tunewell.compiler.tir.nodes import Function
from tunewell.compiler.tir.serialize import size_to_json, to_json

_encoded: WeakKeyDictionary[Workload, str] = WeakKeyDictionary()


def encode_workload(workload: Workload) -> str:
    if workload not in _encoded:
        _encoded[workload] = json.dumps([to_json(workload.function), workload.sizes])
    return _encoded[workload]


@lru_cache(maxsize=128)
def decode_workload(text: str) -> Function:
    return from_json(*json.loads(text))


def encode_code(code: KernelCode, symbols: Sequence[Symbol]) -> bytes:
    """A line of JSON, and then the object file. `symbols` are the kernel's."""
    amounts = code.scratch or (code.shared_scratch, code.thread_scratch)
    fields = [code.symbol, *(size_to_json(size, symbols) for size in amounts)]
    return json.dumps(fields).encode() + b"\n" + code.object_code


def decode_code(data: bytes, symbols: Sequence[Symbol]) -> KernelCode:
    line, _, object_code = data.partition(b"\n")
    symbol, *amounts = json.loads(line)
    shared, each = (size_from_json(size, symbols) for size in amounts)
    formulas = (shared, each) if symbols else None
    return KernelCode(symbol, object_code, size_of(shared), size_of(each), None, formulas)
