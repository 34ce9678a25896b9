"""The report that a program carries: plain JSON data."""

from collections.abc import Mapping
from typing import Any

from tunewell.compiler.graph.lower import anchor
from tunewell.compiler.graph.nodes import Function
from tunewell.compiler.lookup import Match
from tunewell.compiler.records import Workload
from tunewell.compiler.target import Target


def describe(
    workloads: Mapping[Function, Workload], matches: Mapping[str, Match], target: Target
) -> dict[str, Any]:
    """`workloads` lists the kernels in execution order, and so does the report."""
    kernels = [_kernel(kernel, w, matches[w.hash]) for kernel, w in workloads.items()]
    return {"target": target.id, "threads": target.threads, "kernels": kernels}


def _kernel(kernel: Function, workload: Workload, match: Match) -> dict[str, Any]:
    operator, record = anchor(kernel), match.record
    return {
        "name": workload.name,
        "workload": workload.hash,
        "anchor": operator and operator.name,
        "flops": workload.flops,
        "bytes": sum(buffer.nbytes for buffer in workload.function.params),
        "schedule": match.kind,
        "layout_rewritten": bool(match.scheduled.layouts),
        "record": record and record.id,
        "recorded_seconds": record and record.seconds,
    }
