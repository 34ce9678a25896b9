"""The report that a program carries: plain JSON data."""

from collections.abc import Mapping, Sequence
from typing import Any

from tunewell.compiler.dtypes import HALVES
from tunewell.compiler.graph.dataflow import kind_of
from tunewell.compiler.graph.extract import inline_calls
from tunewell.compiler.graph.matching import tensor_type
from tunewell.compiler.graph.nodes import Call, Function, all_nodes, origins
from tunewell.compiler.graph.registry import Kind
from tunewell.compiler.graph.subgraph import SubGraph
from tunewell.compiler.lowering.lower import anchor
from tunewell.compiler.partition.components import Selection
from tunewell.compiler.records.lookup import Match
from tunewell.compiler.records.workload import Workload
from tunewell.compiler.schedule.trace import Trace
from tunewell.compiler.stages.decisions import Decisions
from tunewell.compiler.target.target import Target
from tunewell.compiler.tir.index import Index


def describe(decisions: Decisions, target: Target) -> dict[str, Any]:
    """It lists the kernels in execution order."""
    selections, matches = decisions.selections, decisions.matches
    kernels = [
        _kernel(selection, decisions.variants[kernel], matches)
        for kernel, selection in selections.items()
    ]
    subgraphs = [selection.candidate.subgraph for selection in selections.values()]
    makers = {node: position for position, each in enumerate(subgraphs) for node in each.exits}
    for kernel, subgraph in zip(kernels, subgraphs, strict=True):
        kernel["inputs"] = _inputs(subgraph, makers)
    state = {
        key: own for key in ("caches", "thresholds") if (own := decisions.graph.attrs.get(key))
    }
    return {"target": target.id, "threads": target.threads, "kernels": kernels, **state}


def _inputs(subgraph: SubGraph, makers: Mapping[int, int]) -> list[int]:
    """The kernels whose results it reads, directly or through views and tuples."""
    seen, pending = set(), list(subgraph.inputs)
    while pending:
        if (node := pending.pop()) not in seen:
            seen.add(node)
            pending += () if node in makers else subgraph.graph.producers[node]
    return sorted({makers[node] for node in seen if node in makers})


def _kernel(
    selection: Selection, variants: Sequence[Workload], matches: Mapping[str, Match]
) -> dict[str, Any]:
    candidate, workload = selection.candidate, variants[0]
    match, operator = matches[workload.key], anchor(candidate.implementation.function)
    record = match.record
    runner_up = {
        "implementations": [alternative.implementation.name for alternative in selection.runner_up],
        "seconds": selection.seconds + selection.margin,
        "measured": selection.measured,
    }
    return {
        "name": workload.name,
        "nodes": origins(candidate.subgraph.graph.nodes[n] for n in candidate.subgraph.nodes),
        "workload": workload.hash,
        "anchor": operator and operator.name,
        "implementation": candidate.implementation.name,
        "precision": _precision(candidate.implementation.function),
        "intrinsic": _intrinsic(match.scheduled.trace),
        "flops": candidate.flops,
        "executed_flops": workload.flops,
        "bytes": sum(buffer.nbytes for buffer in workload.function.params),
        "shapes": [
            [size if isinstance(size, int) else str(size) for size in buffer.shape]
            for buffer in workload.function.outputs
        ],
        "schedule": match.kind,
        "layout_rewritten": bool(match.scheduled.layouts),
        "record": record and record.id,
        "recorded_seconds": record and record.seconds,
        "runner_up": runner_up if selection.runner_up else None,
        **(
            _variants(candidate.lowered.dims, variants, matches)
            if candidate.lowered and workload.sizes
            else {}
        ),
    }


def _intrinsic(trace: Trace) -> object:
    return next((step.args[-1] for step in trace.instructions if step.op == "tensorize"), None)


def _variants(
    dims: Sequence[Index], variants: Sequence[Workload], matches: Mapping[str, Match]
) -> dict[str, Any]:
    listed = []
    for workload in sorted(variants, key=lambda each: each.sizes):
        kind, record = matches[workload.key].kind, matches[workload.key].record
        seconds = record and record.seconds
        origin = {"schedule": kind, "record": record and record.id, "recorded_seconds": seconds}
        listed.append({"sizes": workload.sizes, **origin})
    return {"dims": list(map(str, dims)), "variants": listed}


def _precision(kernel: Function) -> str | None:
    """What its matmul or convolution multiplies: the data's type, or else narrower weights'."""
    calls = (node for node in all_nodes(inline_calls(kernel)) if isinstance(node, Call))
    if not (layer := next((c for c in calls if kind_of(c) is Kind.OUTPUT_FUSABLE), None)):
        return None
    data, weights = (tensor_type(each).dtype for each in (layer.args * 2)[:2])
    if data == "float32" and weights in HALVES:
        return f"{weights} weights"
    return "int8" if data == "uint8" else data
