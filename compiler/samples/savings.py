"""What narrower arithmetic would save in each layer, by the records or else by estimates."""

from collections import Counter
from collections.abc import Mapping, Sequence
from dataclasses import replace

from tunewell.compiler.graph.dataflow import kind_of
from tunewell.compiler.graph.nodes import Call, Node, origins
from tunewell.compiler.graph.registry import Kind
from tunewell.compiler.partition.components import Selection, Timing
from tunewell.compiler.partition.plan import Plan
from tunewell.compiler.passes.rounding import Rounding, rounded, with_layers
from tunewell.compiler.pipeline import Loaded, for_target
from tunewell.compiler.records.lookup import best_records
from tunewell.compiler.records.store import Store
from tunewell.compiler.records.workload import Workload
from tunewell.compiler.target.target import Target

_MARK = "\0"  # With a layer's number, it stands as the origin of that layer's calls.


class Levels:
    """Plans of one model, each with all its layers in one of the forms that they may take."""

    def __init__(
        self, loaded: Loaded, levels: Sequence[Mapping[int, Rounding]], target: Target
    ) -> None:
        self._plans, self._target = [_marked(loaded, each, target) for each in levels], target

    @property
    def workloads(self) -> list[Workload]:
        """Those that an untuned program of each level has. Once all have records, those count."""
        chosen = (each.candidate for plan in self._plans for each in _cover(plan, {}))
        return list({w.key: w for each in chosen for w in each.variants if w.tunable}.values())

    def nanoseconds(self, store: Store) -> list[Counter[int]]:
        """Each level's, by layer."""
        every = {w.key: w for plan in self._plans for w in plan.workloads if w.tunable}
        records = best_records(list(every.values()), self._target, store)
        is_measured = all(workload.key in records for workload in self.workloads)
        timings = {key: Timing(record.cost) for key, record in records.items() if is_measured}
        return [_by_layer(_cover(plan, timings)) for plan in self._plans]


def _marked(loaded: Loaded, level: Mapping[int, Rounding], target: Target) -> Plan:
    def mark(number: int, layer: Call) -> Node:
        own = Call(layer.callee, layer.args, layer.attrs, (f"{_MARK}{number}",))
        return rounded(own, level[number]) if number in level else own

    return for_target(replace(loaded, graph=with_layers(loaded.graph, mark)).plan(), target)


def _cover(plan: Plan, timings: Mapping[str, Timing]) -> list[Selection]:
    return [each for component in plan.components for each in component.decide(timings)]


def _by_layer(cover: Sequence[Selection]) -> Counter[int]:
    times: Counter[int] = Counter()
    for each in cover:
        own = each.candidate.subgraph
        nodes = [own.graph.nodes[n] for n in own.nodes]
        # The next layer's cast may be in its epilogue, at no cost to speak of.
        anchors = [node for node in nodes if kind_of(node) is Kind.OUTPUT_FUSABLE]
        marks = [name for name in origins(anchors or nodes) if name.startswith(_MARK)]
        for mark in marks:
            times[int(mark[1:])] += round(each.seconds * 1e9 / len(marks))
    return times
