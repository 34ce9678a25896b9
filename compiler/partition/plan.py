"""A graph with all of its candidates, and the partitioned graph that their costs lead to."""

from __future__ import annotations

from collections import defaultdict
from collections.abc import Callable, Mapping, Sequence, Set
from dataclasses import dataclass, replace
from functools import cache
from itertools import islice
from typing import Any

from tunewell.compiler.graph.dataflow import Dataflow, number_nodes
from tunewell.compiler.graph.extract import partition
from tunewell.compiler.graph.nodes import Call, Constant, Function, Loop, Node, all_nodes, rewrite
from tunewell.compiler.graph.subgraph import SubGraph
from tunewell.compiler.lowering.fusion import fusion_groups, unshare_weights
from tunewell.compiler.lowering.workloads import kernel_calls
from tunewell.compiler.ops.inner_product import INNER_PRODUCT_PART
from tunewell.compiler.partition.calls import call_implementation
from tunewell.compiler.partition.candidates import Candidate, Proposer, propose
from tunewell.compiler.partition.components import (
    Component,
    Selection,
    TaskWeight,
    Timing,
    components,
    total_task_weights,
)
from tunewell.compiler.partition.inner_product import scaled_weights
from tunewell.compiler.partition.integers import ByteLayers
from tunewell.compiler.partition.points import Points, Sampled, points_for, weighed
from tunewell.compiler.partition.sensitivity import sensitive_nodes
from tunewell.compiler.passes.fold import evaluated
from tunewell.compiler.records.lookup import best_records
from tunewell.compiler.records.store import Store
from tunewell.compiler.records.workload import Workload, sizes_of
from tunewell.compiler.target.target import Target
from tunewell.compiler.tir.index import MAX_DIMENSION

_HAND_MADE = 10**4  # More doubt than any thread count brings.


@dataclass(frozen=True, slots=True)
class Plan:
    """It suits any processor with VNNI. `originals` maps each use of a weight to the weight
    itself, and `bodies` has the graph of each loop's body."""

    graph: Dataflow
    bodies: Mapping[Function, Dataflow]
    components: Sequence[Component]
    originals: Mapping[Node, Node]
    points: Points
    exact: Callable[[], Plan] | None = None  # If it rounds to bfloat16, one that does not.
    # If it has layers on bytes, one for a processor without VNNI.
    adapted: Callable[[Target], Plan] | None = None
    # It with inner products among its candidates, given whether those are known to be faster.
    for_adders: Callable[[bool], Plan] | None = None
    precision: Mapping[str, Any] | None = None  # If it has an error budget, what the report says

    @property
    def workloads(self) -> list[Workload]:
        return _workloads(self.components)

    def task_weights(self, seconds: Mapping[str, float]) -> dict[str, TaskWeight]:
        """What each workload is worth to a tuner that has measured these times. Both go by key."""
        timings = {key: Timing(time) for key, time in seconds.items()}
        return total_task_weights(self.components, timings)

    def cheapest(self, seconds: Mapping[str, float]) -> list[Selection]:
        """The kernels that these times, by key, would choose."""
        timings = {key: Timing(time) for key, time in seconds.items()}
        return [selection for each in self.components for selection in each.decide(timings)]


def make_plan(
    function: Function,
    external: bool = False,
    sizes: Mapping[str, Sequence[int]] | None = None,
    strict: bool = False,
    byte_layers: ByteLayers | None = None,
    sampled: Sampled = (),
) -> Plan:
    """Symbolic dimensions are scheduled for `sizes`. A `strict` plan has direct sums only."""
    unshared, originals = unshare_weights(function)
    graph, points = number_nodes(unshared), points_for(function, sizes or {}, sampled)
    bodies = {n.body: number_nodes(n.body) for n in all_nodes(unshared) if isinstance(n, Loop)}
    direct_only = set(all_nodes(unshared)) if strict else sensitive_nodes(unshared)
    proposer, found = Proposer(points, direct_only, byte_layers), list[Component]()
    for each in (graph, *bodies.values()):
        groups = sorted(fusion_groups(each), key=lambda group: group.exits)
        found += components(propose(groups, external, proposer))
    plan = Plan(graph, bodies, found, originals, points)

    @cache
    def for_adders(is_proven: bool) -> Plan:
        extended = [_with_inner_products(each, proposer, is_proven) for each in found]
        return replace(plan, components=extended)

    return replace(plan, for_adders=for_adders)


def _with_inner_products(component: Component, proposer: Proposer, is_proven: bool) -> Component:
    """The first candidates are the plainest, one for each group."""
    candidates, units = component.candidates, component.units
    for plain, own in islice(zip(candidates, units, strict=True), component.all_units.bit_count()):
        if plain.lowered and (alternative := proposer.inner_product(plain, is_proven)):
            candidates, units = (*candidates, alternative), (*units, own)
    return Component(candidates, units)


def at_stored_sizes(plan: Plan, target: Target, store: Store) -> Plan:
    """Where the sizes to schedule for were not given, take those that a kernel was tuned at."""
    open_ones = {
        candidate: candidate.lowered
        for component in plan.components
        for candidate in component.candidates
        if candidate.lowered and plan.points.are_guessed(candidate.lowered.dims)
    }
    if not (asked := {c.workload.hash: c.workload for c in open_ones if c.workload.tunable}):
        return plan
    stored = store.sizes(list(asked.values()), target)
    direct_flops: dict[SubGraph, int] = {}

    def resized(candidate: Candidate) -> Candidate:
        lowered, known = open_ones.get(candidate), stored.get(candidate.workload.hash, ())
        count = len(candidate.workload.sizes)
        sizes = [
            s for s in map(sizes_of, known) if s and len(s) == count and max(s) <= MAX_DIMENSION
        ]
        if not (lowered and sizes):
            return candidate
        variants = {lowered.at(s): n for s, n in weighed(sizes).items()}
        # The plainest implementation of these groups comes first, and its alternatives report its
        # flops.
        flops = direct_flops.setdefault(candidate.subgraph, max(w.flops for w in variants))
        return replace(candidate, variants=variants, flops=flops)

    every = [replace(c, candidates=tuple(map(resized, c.candidates))) for c in plan.components]
    return replace(plan, components=every)


def choose(
    plan: Plan, target: Target, store: Store, unusable: Set[str] = frozenset()
) -> list[Selection]:
    """The cheapest cover by the store's records. Nothing is measured."""
    every = _workloads([each for each in plan.components if len(each.candidates) > 1])
    alternatives = {workload.key: workload for workload in every if workload.tunable}
    timings = {}
    for key, record in best_records(list(alternatives.values()), target, store, unusable).items():
        other = record.target.threads
        # As in the lookup order: the nearest thread count, then the higher, then exact.
        doubt = 4 * abs(other - target.threads) + 2 * (other < target.threads)
        doubt += _HAND_MADE * (not record.from_tuner)
        timings[key] = Timing(record.cost, doubt + (record.workload != alternatives[key].hash))
    return [selection for component in plan.components for selection in component.decide(timings)]


def partitioned(
    plan: Plan, selections: Sequence[Selection]
) -> tuple[Function, dict[Function, Selection]]:
    """The graph as calls of kernels, and the pick behind each kernel, in execution order."""
    parts: dict[Dataflow, list[SubGraph]] = defaultdict(list)
    for n, selection in enumerate(selections):
        subgraph = selection.candidate.subgraph
        parts[subgraph.graph].append(replace(subgraph, attrs={"pick": n}))
    kernels: dict[Function, Selection] = {}
    folded: dict[object, Node] = {}

    def fold(node: Call) -> Node:
        key = node.callee, node.args, tuple(node.attrs.items())
        if key not in folded and node.callee is INNER_PRODUCT_PART:
            [weights] = node.args
            assert isinstance(weights, Constant)
            for part, data in enumerate(scaled_weights(weights.data)):
                folded[*key[:2], (("part", part),)] = Constant(data)
        elif key not in folded:
            folded[key] = evaluated(node)
        return folded[key]

    def split(graph: Dataflow) -> Function:
        return rewrite(partition(graph, parts[graph]), place)

    def place(node: Node) -> Node:
        if isinstance(node, Loop):
            return replace(node, body=split(plan.bodies[node.body]))
        if not (isinstance(node, Call) and isinstance(node.callee, Function)):
            return plan.originals.get(node, node)
        selection = selections[node.callee.attrs["pick"]]
        call, value = call_implementation(selection.candidate.implementation, node.args, fold)
        assert isinstance(call.callee, Function)
        kernels[call.callee] = selection
        return value

    graph = split(plan.graph)
    return graph, {kernel: kernels[kernel] for kernel in kernel_calls(graph)}


def _workloads(among: Sequence[Component]) -> list[Workload]:
    return list(
        dict.fromkeys(w for component in among for c in component.candidates for w in c.variants)
    )
