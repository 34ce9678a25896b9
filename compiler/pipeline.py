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
from tunewell.compiler.codegen.kernel import build_kernel
from tunewell.compiler.dump import Dump
from tunewell.compiler.errors import Error
from tunewell.compiler.frontend.load import load_graph
from tunewell.compiler.graph.extract import inline_calls
from tunewell.compiler.graph.from_te import wrap
from tunewell.compiler.graph.nodes import Function, If, Loop, post_order
from tunewell.compiler.graph.passes import PASSES
from tunewell.compiler.lookup import lookup
from tunewell.compiler.missing import announce_missing, check_mode
from tunewell.compiler.partition.plan import Plan, choose, make_plan, partitioned
from tunewell.compiler.records import Store, Workload
from tunewell.compiler.repacking import PackedGraph, final_schedules, pack_weights
from tunewell.compiler.report import describe
from tunewell.compiler.runtime.executable import Executable
from tunewell.compiler.runtime.link import link
from tunewell.compiler.target import Target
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
    dump = Dump()
    graph = load_graph(
        wrap(model) if isinstance(model, te.Function) else model, dims, shapes, external
    )
    dump.stage("load", [graph])

    for name, run in (("inline", inline_calls), *PASSES):
        new = run(graph)
        dump.stage(name, [] if new is graph else [new])
        graph = new
    _refuse_control_flow(graph)

    plan = make_plan(graph, external)
    dump.stage("lowering", (workload.function for workload in plan.workloads))
    return plan


def extract_tasks(model: Model, dims: Dims = None, shapes: Shapes = None) -> list[Task]:
    """The distinct kernels that compiling the model may choose among."""
    contests = prepare(model, dims, shapes).contests
    counts = Counter(each.workload for contest in contests for each in contest.candidates)
    return [
        Task(workload, count) for workload, count in counts.items() if workload.function.outputs
    ]


def compile_model(
    model: Model, dims: Dims, shapes: Shapes, target: Target, store: Store, missing: str = "default"
) -> Executable:
    """Give each kernel the best schedule that the store has, and link them into a program."""
    check_mode(missing)
    # Nothing here names the plan, so its weights are freed once they are packed.
    packed, report = _choose_schedules(prepare(model, dims, shapes), target, store, missing)

    dump = Dump()
    scheduled = final_schedules(packed, target, store)
    dump.stage("final lowering", scheduled.values())

    code = {
        choice: choice.outside or build_kernel(function, target, f"kernel_{choice.workload[:16]}")
        for choice, function in scheduled.items()
    }
    dump.stage("code generation")

    kernels = {kernel: code[choice] for kernel, choice in packed.choices.items()}
    executable = link(packed.graph, kernels, target, report)
    dump.stage("link")
    return executable


def _choose_schedules(
    plan: Plan, target: Target, store: Store, missing: str
) -> tuple[PackedGraph, dict[str, Any]]:
    dump = Dump()
    graph, picks = partitioned(plan, choose(plan, target, store))
    kernels = {kernel: picks[kernel].candidate.workload for kernel in kernel_calls(graph)}
    dump.stage("partitioning", [graph])

    workloads = list(dict.fromkeys(kernels.values()))
    matches = lookup(workloads, target, store)
    announce_missing(
        [w for w in workloads if matches[w.hash].kind == "default"], missing, target, store
    )
    dump.stage("lookup")

    packed = pack_weights(graph, kernels, matches, store)
    dump.stage("layout rewrite", [] if packed.graph is graph else [packed.graph])
    return packed, describe([picks[kernel] for kernel in kernels], matches, target)


def _refuse_control_flow(graph: Function) -> None:
    if any(isinstance(node, If | Loop) for node in post_order([graph.body])):
        raise Error(
            "the model has a conditional or a loop, and only straight-line graphs compile; "
            "unroll it, or compile each branch as a model of its own"
        )
