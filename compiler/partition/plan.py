"""A graph with all of its candidates, and the partitioned graph that their costs lead to."""

from collections.abc import Mapping, Sequence
from dataclasses import dataclass, replace

from tunewell.compiler.graph.dataflow import Dataflow, number_nodes
from tunewell.compiler.graph.extract import partition
from tunewell.compiler.graph.fusion import fusion_groups, unshare_weights
from tunewell.compiler.graph.nodes import Call, Function, Node, rewrite
from tunewell.compiler.graph.passes.fold import evaluated
from tunewell.compiler.partition.calls import call_form
from tunewell.compiler.partition.candidates import propose
from tunewell.compiler.partition.contests import (
    Contest,
    Pick,
    Stake,
    Timing,
    contests,
    total_stakes,
)
from tunewell.compiler.records import Store, Workload
from tunewell.compiler.target import Target


@dataclass(frozen=True, slots=True)
class Plan:
    """No target is in it. `originals` maps each use of a weight to the weight itself."""

    graph: Dataflow
    contests: Sequence[Contest]
    originals: Mapping[Node, Node]

    @property
    def workloads(self) -> list[Workload]:
        return _workloads(self.contests)

    def stakes(self, seconds: Mapping[str, float]) -> dict[str, Stake]:
        """What each workload is worth to a tuner that has measured these times."""
        return total_stakes(self.contests, {key: Timing(time) for key, time in seconds.items()})


def make_plan(function: Function, external: bool = False) -> Plan:
    unshared, originals = unshare_weights(function)
    graph = number_nodes(unshared)
    groups = sorted(fusion_groups(graph), key=lambda group: group.exits)
    return Plan(graph, contests(propose(groups, external)), originals)


def choose(plan: Plan, target: Target, store: Store) -> list[Pick]:
    """The cheapest cover by the store's records. Nothing is measured."""
    rivals = _workloads([contest for contest in plan.contests if len(contest.candidates) > 1])
    timings = {}
    for key, records in (store.best(rivals, target) if rivals else {}).items():
        for record in records[:1]:
            other = record.target.threads
            # As in the lookup order: the nearest thread count, then the higher, then exact.
            doubt = 4 * abs(other - target.threads) + 2 * (other < target.threads)
            timings[key] = Timing(record.seconds, doubt + (record.workload != key))
    return [pick for contest in plan.contests for pick in contest.decide(timings)]


def partitioned(plan: Plan, picks: Sequence[Pick]) -> tuple[Function, dict[Function, Pick]]:
    """The graph as calls of kernels, and the pick behind each kernel."""
    parts = [replace(pick.candidate.subgraph, attrs={"pick": n}) for n, pick in enumerate(picks)]
    kernels: dict[Function, Pick] = {}
    folded: dict[object, Node] = {}

    def fold(node: Call) -> Node:
        key = node.callee, node.args, tuple(node.attrs.items())
        if key not in folded:
            folded[key] = evaluated(node)
        return folded[key]

    def place(node: Node) -> Node:
        if not (isinstance(node, Call) and isinstance(node.callee, Function)):
            return plan.originals.get(node, node)
        pick = picks[node.callee.attrs["pick"]]
        call, value = call_form(pick.candidate.form, node.args, fold)
        assert isinstance(call.callee, Function)
        kernels[call.callee] = pick
        return value

    return rewrite(partition(plan.graph, parts), place), kernels


def _workloads(among: Sequence[Contest]) -> list[Workload]:
    return list(dict.fromkeys(c.workload for contest in among for c in contest.candidates))
