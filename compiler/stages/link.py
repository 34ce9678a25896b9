"""Joins a graph and its compiled kernels into an executable."""

import json
from collections.abc import Iterable, Iterator, Mapping, Sequence
from typing import Any

from tunewell.compiler.building.kernels import BuildRequest, build_kernels
from tunewell.compiler.graph.nodes import Function
from tunewell.compiler.graph.types import TensorType, Type, tensors
from tunewell.compiler.records.workload import Workload
from tunewell.compiler.runtime.executable import Executable, TensorSpec
from tunewell.compiler.schedule.generate import generate
from tunewell.compiler.stages.dump import Dump
from tunewell.compiler.target.abi import KernelCode
from tunewell.compiler.target.llvm import compile_module
from tunewell.compiler.target.target import Target
from tunewell.compiler.vm import dialect as vm
from tunewell.compiler.vm.entry import ENTRY_SYMBOL, Compiled, EntryPoint
from tunewell.compiler.vm.fold import fold
from tunewell.compiler.vm.lower import Guard, lower_graph
from tunewell.compiler.vm.placement import place
from tunewell.compiler.vm.shapes import ShapeFunction


def link(
    graph: Function,
    kernels: Mapping[Function, Compiled],
    target: Target,
    report: dict[str, Any],
    guards: Mapping[Function, Guard] = {},
    guarding: Mapping[Function, Compiled] = {},
) -> Executable:
    """The graph calls only views and the keys of `kernels`, which are in the order of
    `report["kernels"]`. `guarding` has the kernels that their `guards` call."""
    dump = Dump()
    every = {**kernels, **guarding}
    procedure = lower_graph(graph, {kernel: own.shapes for kernel, own in every.items()}, guards)
    dump.stage("explicit memory", [procedure])
    procedure = fold(procedure)
    dump.stage("fold shapes", [procedure])

    calls = (each for each in vm.instructions(procedure.body) if isinstance(each, vm.ShapeFunc))
    callees: dict[Function | ShapeFunction, Compiled] = dict(every.items())
    callees.update(_compile_shape_functions([each.function for each in calls], target))
    inputs = specs((param.name, param.type) for param in graph.params)
    outputs = specs(zip(graph.attrs["outputs"], tensors(graph.body.type), strict=True))
    placement = place(procedure)
    steps: dict[object, int] = {kernel: n for n, kernel in enumerate(kernels)}
    steps |= {c.callee: steps[k] for k, own in guards.items() for c in (own.test, own.fallback)}
    entry = EntryPoint(procedure, placement, callees, steps, inputs, outputs)
    return Executable(
        target=target,
        inputs=inputs,
        outputs=outputs,
        entry=KernelCode(ENTRY_SYMBOL, compile_module(entry.text, target), *entry.fixed_scratch),
        kernels=tuple(entry.codes),
        steps=len(kernels),
        arena_bytes=entry.arena_bytes,
        weights=placement.weights,
        # Through JSON, so that a program reports the same before and after it is saved.
        report=json.loads(json.dumps(report, allow_nan=False)),
        slots=entry.slots,
        words=entry.words,
        checks=tuple(entry.checks),
        model=json.loads(graph.attrs.get("model", "{}")),
        externs={name: call for own in kernels.values() for name, call in own.externs.items()},
    )


def _compile_shape_functions(
    functions: Sequence[ShapeFunction], target: Target
) -> Iterator[tuple[ShapeFunction, Compiled]]:
    """Many differ only in their dimensions, and those share their code."""
    own = {each: each.workload for each in functions if each.workload}
    requests = [BuildRequest(Workload(w, tunable=False), generate(w, target)) for w in own.values()]
    for (each, workload), code in zip(own.items(), build_kernels(requests, target), strict=True):
        yield each, Compiled({(): code}, each.dims, workload.symbols)


def specs(named: Iterable[tuple[str, Type]]) -> tuple[TensorSpec, ...]:
    found = []
    for name, tensor in named:
        assert isinstance(tensor, TensorType), f"{name} is a tuple"
        shape = tuple(size if isinstance(size, int) else str(size) for size in tensor.shape)
        found.append(TensorSpec(name, tensor.dtype, shape))
    return tuple(found)
