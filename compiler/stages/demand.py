"""Which workloads a model's runs call, at which sizes, and for about how long. All is JSON data."""

import json
from collections import defaultdict
from collections.abc import Callable, Mapping, Sequence
from typing import Any, TypeAlias

from tunewell.compiler.partition.components import Selection
from tunewell.compiler.partition.points import Points
from tunewell.compiler.records.lookup import Match
from tunewell.compiler.records.workload import key_of
from tunewell.compiler.tir.index import symbols
from tunewell.compiler.tir.serialize import size_to_json, to_json

# It hears of a compile's kernels, in execution order, and of their schedules by key.
Listener: TypeAlias = Callable[[Sequence[Selection], Mapping[str, Match]], None]


def calls_by_size(selections: Sequence[Selection], points: Points) -> list[dict[str, Any]]:
    """For each size that was asked for, its `dims` and the keys of its `kernels`."""
    found: dict[tuple[tuple[str, int], ...], list[str]] = {}
    for point in [] if points.unset else points.every:
        keys = [
            key_of(c.workload.hash, points.sizes_at(c.lowered.dims, point) if c.lowered else ())
            for c in (selection.candidate for selection in selections)
        ]
        found.setdefault(tuple((n, size) for n, size in point.items() if n in points.named), keys)
    return [{"dims": dict(dims), "kernels": keys} for dims, keys in found.items()]


def demand(selections: Sequence[Selection], matches: Mapping[str, Match]) -> dict[str, Any]:
    """The `functions` by hash, and the distinct `kernels`, as `reporting.Demand` reads them.

    A kernel's `dims` are in the model's `symbols`. Each of its `variants` is its sizes, and
    whether it has a record of its own.
    """
    kernels: dict[object, dict[str, Any]] = {}
    functions, seconds = {}, defaultdict[object, float](float)
    for selection in selections:
        candidate = selection.candidate
        workload, lowered = candidate.workload, candidate.lowered
        if workload.external_code or not (
            lowered and workload.tunable and workload.function.outputs
        ):
            continue
        seconds[key := (workload.hash, lowered.dims)] += selection.seconds
        if key not in kernels:
            own = symbols(lowered.dims)
            variants = [[w.sizes, matches[w.key].kind == "exact"] for w in candidate.variants]
            kernels[key] = {
                "workload": workload.hash,
                "symbols": [symbol.name for symbol in own],
                "dims": json.loads(json.dumps([size_to_json(n, own) for n in lowered.dims])),
                "variants": variants,
            }
            if lowered.dims or not all(is_hit for _, is_hit in variants):
                functions[workload.hash] = to_json(workload.function)
    total = sum(selection.seconds for selection in selections) or 1
    listed = [kernel | {"share": seconds[key] / total} for key, kernel in kernels.items()]
    return {"functions": functions, "kernels": listed}
