"""From a model to a program, top to bottom.

Tuning and compiling share `prepare`, so a kernel that was tuned is always found again.
"""

from collections import Counter
from collections.abc import Mapping, Sequence
from dataclasses import dataclass
from os import PathLike
from typing import Any, TypeAlias

from onnx import ModelProto

from tunewell.compiler import te
from tunewell.compiler.codegen.abi import KernelCode
from tunewell.compiler.codegen.kernel import build_kernel
from tunewell.compiler.dump import Dump
from tunewell.compiler.errors import Error
from tunewell.compiler.frontend.load import load_graph
from tunewell.compiler.frontend.sizes import tuned_sizes
from tunewell.compiler.graph.extract import inline_calls
from tunewell.compiler.graph.from_te import wrap
from tunewell.compiler.graph.nodes import Function, everywhere
from tunewell.compiler.graph.passes import PASSES
from tunewell.compiler.lookup import lookup
from tunewell.compiler.missing import announce_missing, check_mode
from tunewell.compiler.partition.plan import Plan, at_stored_sizes, choose, make_plan, partitioned
from tunewell.compiler.records import Store, Workload
from tunewell.compiler.repacking import PackedGraph, final_schedules, pack_weights, sharing_layouts
from tunewell.compiler.report import describe
from tunewell.compiler.runtime.entry import Compiled
from tunewell.compiler.runtime.executable import Executable
from tunewell.compiler.runtime.link import link
from tunewell.compiler.target import Target
from tunewell.compiler.tir import nodes as tir
from tunewell.compiler.tir.index import Index, dim, index
from tunewell.compiler.workloads import kernel_calls


@dataclass(frozen=True, slots=True)
class Task:
    """A distinct kernel, and in how many places of the model it is a candidate."""

    workload: Workload
    count: int


Model: TypeAlias = str | PathLike[str] | ModelProto | Function | te.Function | Plan
Dims: TypeAlias = Mapping[str, int | Sequence[int]] | None
Shapes: TypeAlias = Mapping[str, Sequence[int]] | None


def prepare(model: Model, dims: Dims = None, shapes: Shapes = None, external: bool = False) -> Plan:
    """Load, simplify, and propose kernels. A plan stays as it is.

    With `external`, the outside back end proposes some too, and takes the operators that we lack.
    """
    if isinstance(model, Plan):
        return model
    dump, sizes = Dump(), tuned_sizes(dims)
    graph = load_graph(
        wrap(model) if isinstance(model, te.Function) else model, dims, shapes, external
    )
    dump.stage("load", [graph])

    for name, run in (("inline", inline_calls), *PASSES):
        new = everywhere(graph, run)
        dump.stage(name, [] if new is graph else [new])
        graph = new

    plan = make_plan(graph, external, sizes)
    dump.stage("lowering", (workload.function for workload in plan.workloads))
    return plan


def extract_tasks(model: Model, dims: Dims = None, shapes: Shapes = None) -> list[Task]:
    """The distinct kernels that compiling the model may choose among, at each of its sizes."""
    plan = prepare(model, dims, shapes)
    if unset := [symbol.name for symbol in plan.points.unset]:
        raise Error(
            f"no size is set for {', '.join(map(repr, unset))}, and a tune measures at given "
            f"sizes. Fix each with dims={{{unset[0]!r}: N}} or --dim {unset[0]}=N, or keep it "
            f"dynamic with dims={{{unset[0]!r}: [N, M]}} or --dim {unset[0]}=N,M"
        )
    counts = Counter(w for contest in plan.contests for c in contest.candidates for w in c.variants)
    return [Task(w, count) for w, count in counts.items() if w.function.outputs and w.tunable]


def compile_model(
    model: Model, dims: Dims, shapes: Shapes, target: Target, store: Store, missing: str = "default"
) -> Executable:
    """Give each kernel the best schedule that the store has, and link them into a program."""
    check_mode(missing)
    # Nothing here names the plan, so its weights are freed once they are packed.
    packed, dims_of, report = _choose_schedules(
        prepare(model, dims, shapes), target, store, missing
    )

    dump = Dump()
    scheduled = final_schedules(packed, target, store)
    dump.stage("final lowering", scheduled.values())

    code = {
        choice: choice.outside or build_kernel(function, target, f"kernel_{choice.workload[:16]}")
        for choice, function in scheduled.items()
    }
    dump.stage("code generation")

    kernels = {
        kernel: _compiled(own, {c.sizes: code[c] for c in choices}, scheduled[choices[0]])
        for kernel, own in zip(kernel_calls(packed.graph), dims_of, strict=True)
        for choices in [packed.choices[kernel]]
    }
    executable = link(packed.graph, kernels, target, report)
    dump.stage("link")
    return executable


def _choose_schedules(
    plan: Plan, target: Target, store: Store, missing: str
) -> tuple[PackedGraph, list[tuple[Index, ...]], dict[str, Any]]:
    """Also gives the model's dimensions for each kernel's symbols, and the report."""
    dump = Dump()
    plan = at_stored_sizes(plan, target, store)
    graph, picked = partitioned(plan, choose(plan, target, store))
    picks = {kernel: picked[kernel] for kernel in kernel_calls(graph)}
    dump.stage("partitioning", [graph])

    workloads = list(dict.fromkeys(w for pick in picks.values() for w in pick.candidate.variants))
    matches = lookup(workloads, target, store)
    untuned = [w for w in workloads if w.tunable and matches[w.key].kind == "default"]
    announce_missing(untuned, missing, target, store)
    dump.stage("lookup")

    kernels = {k: sharing_layouts(list(p.candidate.variants), matches) for k, p in picks.items()}
    packed = pack_weights(graph, kernels, matches, store)
    dump.stage("layout rewrite", [] if packed.graph is graph else [packed.graph])
    dims = [p.candidate.lowered.dims if p.candidate.lowered else () for p in picks.values()]
    return packed, dims, describe(list(picks.values()), matches, target)


def _compiled(
    dims: tuple[Index, ...], variants: Mapping[tuple[int, ...], KernelCode], function: tir.Function
) -> Compiled:
    sizes = dict(zip(function.symbols, dims, strict=True))
    own = (shape for shape in function.shapes if sizes)
    shapes = [tuple(dim(index(size).substitute(sizes)) for size in shape) for shape in own]
    return Compiled(variants, dims, function.symbols, shapes, function.externs)
