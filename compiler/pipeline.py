"""From a model to a program, top to bottom.

Tuning and compiling share `prepare`, so a kernel that was tuned is always found again.
"""

import warnings
from collections import Counter
from collections.abc import Callable, Mapping, Sequence
from dataclasses import dataclass, replace
from functools import cache, partial
from os import PathLike
from typing import TypeAlias

from onnx import ModelProto

from tunewell.compiler import te
from tunewell.compiler.building.kernels import BadRecord, BuildRequest, build_kernels
from tunewell.compiler.frontend.decoders import sizes_to_tune_at
from tunewell.compiler.frontend.load import load_graph
from tunewell.compiler.frontend.sizes import refuse_unset, tuned_sizes
from tunewell.compiler.graph.extract import inline_calls
from tunewell.compiler.graph.nodes import Function, all_nodes, everywhere
from tunewell.compiler.lockfile.file import Lock
from tunewell.compiler.lockfile.follow import announce_changes, follow, with_locked_fields
from tunewell.compiler.lockfile.make import code_digest, lock_of
from tunewell.compiler.lockfile.upgrade import upgraded
from tunewell.compiler.lowering.from_te import wrap
from tunewell.compiler.lowering.workloads import kernel_calls
from tunewell.compiler.partition.integers import ByteLayers, is_byte_layer
from tunewell.compiler.partition.plan import Plan, make_plan
from tunewell.compiler.partition.points import Sampled
from tunewell.compiler.passes import PASSES
from tunewell.compiler.passes.bfloat import use_bfloat16
from tunewell.compiler.passes.signed import use_signed_bytes
from tunewell.compiler.precisions import BF16, EXACT, STRICT, check_precision
from tunewell.compiler.records.lookup import warn_of_skipped
from tunewell.compiler.records.missing import check_mode
from tunewell.compiler.records.store import Store
from tunewell.compiler.records.workload import Task
from tunewell.compiler.runtime.executable import Executable
from tunewell.compiler.stages.decisions import Decisions, decide
from tunewell.compiler.stages.demand import Listener
from tunewell.compiler.stages.dump import Dump
from tunewell.compiler.stages.guards import guard_kernels
from tunewell.compiler.stages.link import link
from tunewell.compiler.stages.precision import compare, offers_bf16
from tunewell.compiler.stages.repacking import final_schedules, pack_weights
from tunewell.compiler.stages.report import describe
from tunewell.compiler.target.abi import KernelCode
from tunewell.compiler.target.target import Target
from tunewell.compiler.tir.index import Index, dim, index
from tunewell.compiler.vm.entry import Compiled

Model: TypeAlias = str | PathLike[str] | bytes | ModelProto | Function | te.Function | Plan
Dims: TypeAlias = Mapping[str, int | Sequence[int]] | None
Shapes: TypeAlias = Mapping[str, Sequence[int]] | None


def prepare(
    model: Model,
    dims: Dims = None,
    shapes: Shapes = None,
    external: bool = False,
    precision: str = EXACT,
    generate: bool = False,
) -> Plan:
    """Load, simplify, and propose kernels. A plan stays as it is.

    With `external`, the external back end proposes some too, and takes the operators that we lack.
    """
    if isinstance(model, Plan):
        return model
    return load(model, dims, shapes, external, precision, generate).plan()


@dataclass(frozen=True, slots=True)
class Loaded:
    """A simplified graph, and what its user has asked of its kernels."""

    graph: Function
    external: bool
    precision: str
    sizes: Mapping[str, Sequence[int]]
    sampled: Sampled = ()

    def plan(self) -> Plan:
        dump = Dump()
        if self.precision == BF16:
            rounded = everywhere(self.graph, use_bfloat16)
            dump.stage("use bfloat16", [rounded])
            plan = replace(self._planned(rounded), exact=partial(self._planned, self.graph))
        else:
            plan = self._planned(self.graph)
        dump.stage("lowering", (workload.function for workload in plan.workloads))
        return plan

    def _planned(self, function: Function) -> Plan:
        def make(graph: Function, byte_layers: ByteLayers | None = None) -> Plan:
            is_strict = self.precision == STRICT
            return make_plan(graph, self.external, self.sizes, is_strict, byte_layers, self.sampled)

        @cache
        def adapted(target: Target) -> Plan:
            if target.has_dot("int8", "int8"):
                return make(everywhere(function, use_signed_bytes))
            return make(function, byte_layers=ByteLayers(target))

        has_bytes = any(map(is_byte_layer, all_nodes(function)))
        return replace(make(function), adapted=adapted if has_bytes else None)


def load(
    model: Model, dims: Dims, shapes: Shapes, external: bool, precision: str, generate: bool
) -> Loaded:
    check_precision(precision)
    dump, sizes = Dump(), sizes_to_tune_at(dims, shapes) if generate else tuned_sizes(dims)
    graph = load_graph(
        wrap(model) if isinstance(model, te.Function) else model, dims, shapes, external, generate
    )
    dump.stage("load", [graph])

    for name, run in (("inline", inline_calls), *PASSES):
        new = everywhere(graph, run)
        dump.stage(name, [] if new is graph else [new])
        graph = new
    return Loaded(graph, external, precision, sizes)


def for_target(plan: Plan, target: Target) -> Plan:
    """The plan with the dot products that the target has. It is in float32, with a warning, if it
    asks for bfloat16 where there is none."""
    if plan.exact and not offers_bf16(target):
        plan = plan.exact()
    if plan.adapted and not target.has_dot("uint8", "int8"):
        plan = plan.adapted(target)
    if plan.for_adders and target.has_spare_adders:
        plan = replace(plan.for_adders(target.has_whole_vectors), exact=plan.exact)
    return plan


def extract_tasks(model: Model, dims: Dims = None, shapes: Shapes = None) -> list[Task]:
    """The distinct kernels that compiling the model may choose among, at each of its sizes."""
    plan = prepare(model, dims, shapes)
    refuse_unset([symbol.name for symbol in plan.points.unset])
    counts = Counter(w for each in plan.components for c in each.candidates for w in c.variants)
    return [Task(w, count) for w, count in counts.items() if w.function.outputs and w.tunable]


def compile_model(
    model: Model, dims: Dims, shapes: Shapes, target: Target, store: Store, missing: str = "default"
) -> Executable:
    """Give each kernel the best schedule that the store has, and link them into a program."""
    return compile_and_lock(prepare(model, dims, shapes), target, store, missing)[0]


def compile_and_lock(
    plan: Plan, target: Target, store: Store, missing: str, listener: Listener | None = None
) -> tuple[Executable, Lock]:
    """Also gives the lock that repeats this compile."""
    check_mode(missing)
    precision = plan.precision or (plan.exact and {"name": EXACT, "error": 0.0})
    plan = for_target(plan, target)
    executable, lock = _build_from_store(plan, target, store, missing, listener)
    if not precision:
        return executable, lock
    if plan.exact:
        with warnings.catch_warnings(action="ignore"):
            plain, _ = compile_and_lock(plan.exact(), target, store, "default")
        precision = compare(executable, plain, plan.points)
    report = {**executable.report, "precision": precision}
    return replace(executable, report=report), replace(lock, precision=precision)


def compile_from_lock(plan: Plan, lock: Lock) -> Executable:
    plan = for_target(plan, lock.target)
    lock = upgraded(plan, lock)
    executable, rebuilt = _build(partial(follow, plan, lock), lock.target, None)
    announce_changes(lock, rebuilt)
    report = with_locked_fields(executable.report, lock)
    return replace(
        executable, report=report | ({"precision": lock.precision} if lock.precision else {})
    )


def _build_from_store(
    plan: Plan, target: Target, store: Store, missing: str, listener: Listener | None
) -> tuple[Executable, Lock]:
    """Without a record that does not build, the partition and the layouts may be others too."""
    unusable: set[str] = set()
    while True:
        try:
            return _build(
                partial(decide, plan, target, store, missing, unusable, listener), target, store
            )
        except BadRecord as bad:
            warn_of_skipped(bad.record, bad.kernel, bad)
            unusable.add(bad.record.id)


def _build(
    decided: Callable[[], Decisions], target: Target, store: Store | None
) -> tuple[Executable, Lock]:
    """It makes the decisions itself, so that no caller keeps their unpacked weights alive."""
    decisions, dump = decided(), Dump()
    packed = pack_weights(decisions.graph, decisions.variants, decisions.matches, store)
    dump.stage("layout rewrite", [] if packed.graph is decisions.graph else [packed.graph])
    lowered = (selection.candidate.lowered for selection in decisions.selections.values())
    dims_of = [each.dims if each else () for each in lowered]
    guards = guard_kernels(decisions, list(kernel_calls(packed.graph)), target)
    report = describe(decisions, target)
    lock = lock_of(decisions, report, target)
    del decisions

    requests = final_schedules(packed, target, store)
    dump.stage("final lowering", (request.scheduled.function for request in requests.values()))

    ours = {choice: request for choice, request in requests.items() if not choice.external_code}
    every = [*ours.values(), *dict.fromkeys(request for _, request in guards.requests.values())]
    built = dict(zip(every, build_kernels(every, target), strict=True))
    code = {choice: built[request] for choice, request in ours.items()}
    code |= {choice: choice.external_code for choice in requests if choice.external_code}
    dump.stage("code generation")

    kernels = {
        kernel: _compiled(own, {c.sizes: code[c] for c in choices}, requests[choices[0]])
        for kernel, own in zip(kernel_calls(packed.graph), dims_of, strict=True)
        for choices in [packed.choices[kernel]]
    }
    guarding = {
        kernel: _compiled(own, {request.workload.sizes: built[request]}, request)
        for kernel, (own, request) in guards.requests.items()
    }
    executable = link(packed.graph, kernels, target, report, guards.around, guarding)
    dump.stage("link")
    return executable, replace(lock, code={c.key: code_digest(own) for c, own in code.items()})


def _compiled(
    dims: tuple[Index, ...], variants: Mapping[tuple[int, ...], KernelCode], request: BuildRequest
) -> Compiled:
    function = request.scheduled.function
    sizes = dict(zip(function.symbols, dims, strict=True))
    own = (shape for shape in function.shapes if sizes)
    shapes = [tuple(dim(index(size).substitute(sizes)) for size in shape) for shape in own]
    return Compiled(variants, dims, function.symbols, shapes, function.externs)
