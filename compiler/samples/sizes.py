"""Sample inputs, and the sizes that they give a model's dimensions."""

from collections.abc import Mapping, Sequence
from dataclasses import replace
from math import prod
from typing import TypeAlias

from tunewell.compiler.dtypes import Array
from tunewell.compiler.errors import Error, naming
from tunewell.compiler.graph.nodes import Function, Node, Tuple, Var, unconditional_nodes
from tunewell.compiler.graph.types import TensorType
from tunewell.compiler.ops import call
from tunewell.compiler.partition.points import Sampled
from tunewell.compiler.pipeline import Loaded, compile_and_lock
from tunewell.compiler.program import Program
from tunewell.compiler.records.ranking import spread
from tunewell.compiler.records.store import Store
from tunewell.compiler.runtime.inputs import input_arrays, input_sizes
from tunewell.compiler.stages.link import specs
from tunewell.compiler.target.target import Target
from tunewell.compiler.tir.index import Index, index, symbols

Sample: TypeAlias = dict[str, Array]

MAX_SAMPLES = 1024
_MOST_POINTS, _MOST_PROBED = 3, 32


def checked_samples(graph: Function, inputs: object) -> list[Sample]:
    """From one sample or a list of them."""
    given = [inputs] if isinstance(inputs, Mapping) else inputs
    if not (isinstance(given, list | tuple) and 0 < len(given) <= MAX_SAMPLES):
        raise Error(
            f"inputs must be a dict of arrays by name, or a list of 1 to {MAX_SAMPLES} of them"
        )
    own, samples = specs((param.name, param.type) for param in graph.params), []
    for number, sample in enumerate(given):
        with naming(f"sample {number}"):
            input_sizes(own, arrays := input_arrays(own, sample))
        samples.append({spec.name: array for spec, array in zip(own, arrays, strict=True)})
    return samples


def sampled_sizes(loaded: Loaded, samples: Sequence[Sample], here: Target, store: Store) -> Sampled:
    """A few that stand for them all. If data decides any sizes, the model runs on the samples."""
    own = specs((param.name, param.type) for param in loaded.graph.params)
    points = [input_sizes(own, list(sample.values())) for sample in samples]
    if found := _found_sizes(loaded.graph):
        shapes = [call("shape_of", node) for node, _ in found.values()]
        probe = probing(replace(loaded, sampled=_typical(points)), shapes, (), here, store)
        probed, points = spread(list(zip(points, samples, strict=True)), _MOST_PROBED), []
        for point, sample in probed:
            with naming("a sample"):
                results = zip(found.items(), probe.run(sample).values(), strict=True)
            points.append(point | {name: int(shape[axis]) for (name, (_, axis)), shape in results})
    return _typical(points) if points[0] else []


def _typical(points: Sequence[dict[str, int]]) -> list[dict[str, int]]:
    """A small, a middling and a large one, if there are more than those."""
    rows = sorted(
        (tuple(point.items()) for point in points), key=lambda row: prod(n for _, n in row)
    )
    if len(set(rows)) > _MOST_POINTS:
        rows = [rows[len(rows) * (2 * n + 1) // (2 * _MOST_POINTS)] for n in range(_MOST_POINTS)]
    return list(map(dict, dict.fromkeys(rows)))


def probing(
    loaded: Loaded, results: Sequence[Node], extra: Sequence[Var], target: Target, store: Store
) -> Program:
    """The program that gives these values of the graph, and takes some `extra` inputs too."""
    names = tuple(map(str, range(len(results))))
    graph = Function((*loaded.graph.params, *extra), Tuple(tuple(results)), {"outputs": names})
    return Program(
        compile_and_lock(replace(loaded, graph=graph).plan(), target, store, "default")[0]
    )


def _found_sizes(graph: Function) -> dict[str, tuple[Node, int]]:
    """For each such dimension: a tensor that has it, and its axis there."""
    found: dict[str, tuple[Node, int]] = {}
    for node in unconditional_nodes(graph):
        for axis, size in enumerate(node.type.shape if isinstance(node.type, TensorType) else ()):
            if isinstance(size, Index):
                [symbol, *_] = symbols([size])
                if symbol.token and size == index(symbol):
                    found.setdefault(symbol.name, (node, axis))
    return found
