"""All that a compile decides: the kernels, and a schedule for each."""

from collections.abc import Mapping, Sequence, Set
from dataclasses import dataclass

from tunewell.compiler.graph.nodes import Function
from tunewell.compiler.partition.components import Selection
from tunewell.compiler.partition.plan import Plan, at_stored_sizes, choose, partitioned
from tunewell.compiler.records.lookup import Match, lookup
from tunewell.compiler.records.missing import announce_missing
from tunewell.compiler.records.store import Store
from tunewell.compiler.records.workload import Workload
from tunewell.compiler.stages.demand import Listener
from tunewell.compiler.stages.dump import Dump
from tunewell.compiler.stages.repacking import sharing_layouts
from tunewell.compiler.target.target import Target


@dataclass(frozen=True, slots=True)
class Decisions:
    """`selections` has the graph's kernels in execution order. A kernel's `variants` all want the
    same layouts, and each has its schedule in `matches`, under its key."""

    graph: Function
    selections: Mapping[Function, Selection]
    variants: Mapping[Function, Sequence[Workload]]
    matches: Mapping[str, Match]


def decide(
    plan: Plan,
    target: Target,
    store: Store,
    missing: str,
    unusable: Set[str],
    listener: Listener | None,
) -> Decisions:
    """By the store's records, but for those whose ids are `unusable`."""
    dump = Dump()
    plan = at_stored_sizes(plan, target, store)
    graph, selections = partitioned(plan, choose(plan, target, store, unusable))
    dump.stage("partitioning", [graph])

    workloads = list(
        dict.fromkeys(w for selection in selections.values() for w in selection.candidate.variants)
    )
    matches = lookup(workloads, target, store, unusable)
    if listener:
        listener(list(selections.values()), matches)
    untuned = [w for w in workloads if w.tunable and matches[w.key].kind == "default"]
    announce_missing(untuned, plan.workloads, missing, target, store)
    dump.stage("lookup")

    variants = {
        k: sharing_layouts(list(p.candidate.variants), matches) for k, p in selections.items()
    }
    return Decisions(graph, selections, variants, matches)
