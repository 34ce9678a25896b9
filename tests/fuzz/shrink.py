"""The smallest case that still fails in the same way."""

import re
import time
from dataclasses import replace

import numpy as np

from tests.fuzz.bounds import evaluate
from tests.fuzz.case import Leaf, Unfit


def shrink(case, verdict, judge, seconds=60):
    deadline, progress = time.monotonic() + seconds, True
    while progress:
        progress = False
        for simplify in (_settings, _outputs, _nodes, _sizes, _values):
            tried, candidates = 0, list(simplify(case))
            while tried < len(candidates) and time.monotonic() < deadline:
                smaller = candidates[tried].pruned()
                try:
                    found = judge(smaller)
                except Unfit:
                    found = None
                if found and _cause(found) == _cause(verdict):
                    case, verdict, progress = smaller, found, True
                    candidates = list(simplify(case))
                else:
                    tried += 1
    return case, verdict


def _cause(verdict):
    """A smaller graph may be invalid, and so be refused for another reason."""
    said = verdict.detail if verdict.kind == "refused" else ""
    return verdict.kind, re.sub(r"\[.*?\]|\d+", "", said.rpartition(" node ")[2])


def _settings(case):
    for key, plain in {"schedules": None, "threads": 1, "target": "host"}.items():
        if getattr(case, key) != plain:
            yield replace(case, **{key: plain})
    for run in range(case.runs if case.runs > 1 else 0):
        leaves = {name: Leaf(leaf.role, (leaf.at(run),)) for name, leaf in case.leaves.items()}
        yield replace(case, leaves=leaves, runs=1)


def _outputs(case):
    for name in (name for node in case.nodes for name in node.output):
        if (name,) != case.outputs:
            yield replace(case, outputs=(name,))
    for name in case.outputs if len(case.outputs) > 2 else ():
        yield replace(case, outputs=tuple(other for other in case.outputs if other != name))


def _nodes(case):
    """Turn a node's results into inputs, or into constants."""
    runs = evaluate(case)
    for node in reversed(case.nodes):
        others = tuple(other for other in case.nodes if other is not node)
        for role in ("input", "initializer")[: 2 if case.runs == 1 else 1]:
            new = {name: Leaf(role, tuple(run[name].array for run in runs)) for name in node.output}
            yield replace(case, nodes=others, leaves=case.leaves | new)


def _sizes(case):
    """Crop every axis of one size at once, so that operands still fit each other."""
    sizes = {size for leaf in case.leaves.values() for a in leaf.arrays for size in a.shape}
    for size in sorted(sizes - {0, 1}, reverse=True):
        half = (size + 1) // 2
        for part in (slice(1), slice(half), slice(-half, None), slice(size - 1)):

            def cropped(array, size=size, part=part):
                return array[
                    *(part if own == size else slice(None) for own in array.shape), ...
                ].copy()

            yield _changed(case, case.leaves, cropped)


def _values(case):
    for name, leaf in case.leaves.items():
        for plainer in (np.ones_like, _whole):
            if any(plainer(a).tobytes() != a.tobytes() for a in leaf.arrays):
                yield _changed(case, [name], plainer)


def _whole(array):
    return np.asarray(np.rint(array)) if array.dtype.kind == "f" else array


def _changed(case, names, change):
    new = {n: Leaf(case.leaves[n].role, tuple(map(change, case.leaves[n].arrays))) for n in names}
    return replace(case, leaves=case.leaves | new)
