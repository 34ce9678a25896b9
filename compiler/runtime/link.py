"""Joins a graph and its compiled kernels into an executable."""

import json
from collections.abc import Iterable, Mapping, Sequence
from itertools import accumulate
from typing import Any

import numpy as np

from tunewell.compiler.codegen.abi import ALIGNMENT, KernelCode
from tunewell.compiler.codegen.llvm import compile_module
from tunewell.compiler.dtypes import Array
from tunewell.compiler.graph.nodes import Function
from tunewell.compiler.graph.types import TensorType, Type, tensors
from tunewell.compiler.runtime.arena import Lifetime, plan_arena
from tunewell.compiler.runtime.entry import ENTRY_SYMBOL, Copy, Invoke, Place, entry_text
from tunewell.compiler.runtime.executable import Executable, TensorSpec
from tunewell.compiler.runtime.memory import aligned_empty, round_up
from tunewell.compiler.runtime.steps import Flattened, Step, Storage, flatten
from tunewell.compiler.target import Target

# The entry point's arguments.
_WEIGHTS, _ARENA, _FIRST_INPUT = range(3)


def link(
    graph: Function,
    kernels: Mapping[Function, KernelCode],
    target: Target,
    report: dict[str, Any],
) -> Executable:
    """The graph has fixed shapes, and calls only views and the keys of `kernels`.

    Kernels run in post-order, which is also the order of `report["kernels"]`.
    """
    flat = flatten(graph)
    weights, places = _pack_weights(flat)
    places |= {storage: Place(n) for n, storage in enumerate(flat.inputs, _FIRST_INPUT)}
    copies = []
    for n, storage in enumerate(flat.outputs, _FIRST_INPUT + len(flat.inputs)):
        # A kernel writes straight into an output. What already lives elsewhere is copied there.
        if storage in places:
            copies.append(Copy(storage.size, (places[storage], Place(n))))
        else:
            places[storage] = Place(n)
    lifetimes = _lifetimes(flat.steps, places)
    offsets, arena_bytes = plan_arena(list(lifetimes.values()))
    places |= {s: Place(_ARENA, offset) for s, offset in zip(lifetimes, offsets, strict=True)}

    codes: dict[KernelCode, int] = {}
    invokes = [
        Invoke(
            position,
            codes.setdefault(kernels[step.function], len(codes)),
            tuple(places[storage] for storage in (*step.arguments, *step.results)),
        )
        for position, step in enumerate(flat.steps)
    ]
    return Executable(
        target=target,
        inputs=_specs((param.name, param.type) for param in graph.params),
        outputs=_specs(zip(graph.attrs["outputs"], tensors(graph.body.type), strict=True)),
        entry=KernelCode(
            ENTRY_SYMBOL,
            compile_module(entry_text([*invokes, *copies]), target),
            shared_scratch=max((code.shared_scratch for code in codes), default=0),
            thread_scratch=max((code.thread_scratch for code in codes), default=0),
        ),
        kernels=tuple(codes),
        steps=len(invokes),
        arena_bytes=arena_bytes,
        weights=weights,
        # Through JSON, so that a program reports the same before and after it is saved.
        report=json.loads(json.dumps(report, allow_nan=False)),
    )


def _pack_weights(flat: Flattened) -> tuple[Array, dict[Storage, Place]]:
    """One blob, in order of first use, so that a run reads it from front to back."""
    used = [*(storage for step in flat.steps for storage in step.arguments), *flat.outputs]
    constants = {storage: storage.data for storage in used if storage.data is not None}
    *offsets, size = accumulate((round_up(s.size, ALIGNMENT) for s in constants), initial=0)
    blob = aligned_empty((size,), "uint8")
    blob.fill(0)  # The padding is saved too.
    for data, offset in zip(constants.values(), offsets, strict=True):
        np.ndarray(data.shape, data.dtype.name, blob, offset)[...] = data
    return blob, {s: Place(_WEIGHTS, offset) for s, offset in zip(constants, offsets, strict=True)}


def _lifetimes(steps: Sequence[Step], placed: Mapping[Storage, Place]) -> dict[Storage, Lifetime]:
    first: dict[Storage, int] = {}
    last: dict[Storage, int] = {}
    for position, step in enumerate(steps):
        for storage in (*step.arguments, *step.results):
            first.setdefault(storage, position)
            last[storage] = position
    return {s: Lifetime(s.size, first[s], last[s]) for s in first if s not in placed}


def _specs(named: Iterable[tuple[str, Type]]) -> tuple[TensorSpec, ...]:
    specs = []
    for name, tensor in named:
        assert isinstance(tensor, TensorType), f"{name} is a tuple"
        specs.append(TensorSpec(name, tensor.dtype, tensor.fixed_shape))
    return tuple(specs)
