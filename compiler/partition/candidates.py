"""The rules' proposals: sub-graphs, each with a way to compute it."""

from __future__ import annotations

from collections.abc import Container, Mapping, Sequence
from dataclasses import dataclass, replace
from functools import cache

from tunewell.compiler.external.foreign import foreign_model
from tunewell.compiler.external.to_onnx import export
from tunewell.compiler.graph.extract import extract
from tunewell.compiler.graph.matching import is_call
from tunewell.compiler.graph.nodes import Call, Function, Node
from tunewell.compiler.graph.subgraph import SubGraph
from tunewell.compiler.lowering.workloads import Lowered, WorkloadCache
from tunewell.compiler.partition.calls import blank, call_implementation
from tunewell.compiler.partition.chains import chains
from tunewell.compiler.partition.estimate import BALANCES, USUAL_BALANCE, estimate
from tunewell.compiler.partition.external import foreign_workload, outside_workload
from tunewell.compiler.partition.implementations import (
    WINOGRAD,
    Implementation,
    fast_implementations,
    implementations,
)
from tunewell.compiler.partition.inner_product import as_inner_product, saving
from tunewell.compiler.partition.integers import ByteLayers
from tunewell.compiler.partition.points import Points
from tunewell.compiler.records.workload import Workload
from tunewell.compiler.runtime.onnxruntime import BACKEND
from tunewell.compiler.target.target import Target

# On each kind of processor, this many algorithms are proposed if within this factor of the best.
_ALTERNATIVES, _WORTH_MEASURING = 2, 1.25
# A chain is proposed if it might save this share of its parts' time. An estimate knows nothing of
# the work that bands repeat, so only a far larger saving is believed without a measurement.
_LEAST_SAVING, _SURE_SAVING = 0.05, 0.3
# An inner product gains nothing while its core runs another thread, and then shows its own costs.
_SURE_PRODUCT = 0.1
# What keeps an unmeasured candidate from being chosen.
_UNPROVEN = 1.1


@dataclass(frozen=True, slots=True, eq=False)
class Candidate:
    """`groups` numbers the rule-based groups that it covers. `flops` is what those take when
    computed directly, and `estimate` is its own time in seconds. It has a workload for each of the
    sizes that it is scheduled for, in `variants`, with that one's share in its time."""

    subgraph: SubGraph
    groups: tuple[int, ...]
    implementation: Implementation
    variants: Mapping[Workload, float]
    flops: int
    estimate: float
    lowered: Lowered | None = None

    @property
    def workload(self) -> Workload:
        """The largest variant."""
        return max(self.variants, key=lambda workload: workload.flops)


def propose(groups: Sequence[SubGraph], external: bool, proposer: Proposer) -> list[Candidate]:
    """Each group's plainest implementation, and after all of those their alternatives."""
    own = [proposer.implementations(group, number) for number, group in enumerate(groups)]
    plain = [first for first, *_ in own]
    alternatives = [alternative for _, *rest in own for alternative in rest]
    runs = [(group, [number]) for number, group in enumerate(groups)]
    for name, members, union in chains(groups, [each.workload.function for each in plain]):
        runs.append((union, members))
        chain = proposer.chain(union, members, name)
        apart = sum(proposer.direct_estimate(own[member]) for member in members)
        if chain.estimate <= (1 - _SURE_SAVING) * apart:
            alternatives.append(chain)
        elif chain.estimate <= (1 - _LEAST_SAVING) * apart or proposer.is_guessed(chain):
            alternatives.append(replace(chain, estimate=apart * _UNPROVEN))
    for subgraph, members in runs if external else ():
        if external_candidate := proposer.external_candidate(subgraph, members):
            apart = sum(plain[member].estimate for member in members)
            alternatives.append(replace(external_candidate, estimate=apart * _UNPROVEN))
    return plain + alternatives


class Proposer:
    """Lowers and estimates each distinct workload once. `direct_only` get no fast algorithm that
    rounds. With `byte_layers`, it proposes for a processor with no instruction for their sums."""

    def __init__(
        self,
        points: Points,
        direct_only: Container[Node] = (),
        byte_layers: ByteLayers | None = None,
    ) -> None:
        self._points, self._direct_only, self._byte_layers = points, direct_only, byte_layers
        self._cache = WorkloadCache()
        self._external: dict[str, Workload] = {}
        self._estimate = cache(
            lambda workload, balance: estimate(workload.function, balance, not byte_layers)
        )

    def candidate(
        self, subgraph: SubGraph, members: Sequence[int], implementation: Implementation
    ) -> Candidate:
        lowered = self._cache.lower(_call(subgraph, implementation))
        shares = self._points.shares(lowered.dims)
        variants = {lowered.at(sizes): share for sizes, share in shares.items()}
        flops, seconds = max(w.flops for w in variants), self._guess(variants, USUAL_BALANCE)
        return Candidate(
            subgraph, tuple(members), implementation, variants, flops, seconds, lowered
        )

    def implementations(self, group: SubGraph, number: int) -> list[Candidate]:
        """The plainest, and then those that some processor might run fastest."""
        kernel = extract(group)
        if model := foreign_model(kernel):
            workload = foreign_workload(model, kernel)
            external = Implementation(BACKEND, kernel)
            return [Candidate(group, (number,), external, {workload: 1}, 0, 0)]
        nodes = (group.graph.nodes[n] for n in group.nodes)
        direct_only = any(is_call(node, "conv") and node in self._direct_only for node in nodes)
        ways = list(implementations(kernel, _inputs(group), direct_only))
        ways += self._on_bytes(ways[0], group)
        every = [self.candidate(group, [number], implementation) for implementation in ways]
        kept = set(filter(self.is_guessed, every))
        for balance in BALANCES:
            seconds = {each: self._guess(each.variants, balance) for each in every}
            leaders = sorted(every, key=seconds.__getitem__)[:_ALTERNATIVES]
            kept.update(c for c in leaders if seconds[c] <= _WORTH_MEASURING * seconds[leaders[0]])
        return [every[0], *(replace(c, flops=every[0].flops) for c in every[1:] if c in kept)]

    def inner_product(self, plain: Candidate, is_proven: bool) -> Candidate | None:
        """The alternative for a processor with spare adders. Unless it `is_proven` on that one, it
        is chosen only once it has been measured."""
        group = plain.subgraph
        nodes = (group.graph.nodes[n] for n in group.nodes)
        if any(is_call(node, "conv", "matmul") and node in self._direct_only for node in nodes):
            return None
        if not (way := as_inner_product(plain.implementation, _inputs(group))):
            return None
        saved = sum(share * w.flops * saving(way, w.flops) for w, share in plain.variants.items())
        saved /= sum(share * w.flops for w, share in plain.variants.items()) or 1
        if saved < _LEAST_SAVING:
            return None
        seconds = plain.estimate * (
            1 - saved if is_proven and saved >= _SURE_PRODUCT else _UNPROVEN
        )
        return replace(
            self.candidate(group, plain.groups, way), flops=plain.flops, estimate=seconds
        )

    def chain(self, union: SubGraph, members: Sequence[int], name: str) -> Candidate:
        plain = Implementation(name, extract(union))
        return self.candidate(union, members, next(iter(self._on_bytes(plain, union)), plain))

    def direct_estimate(self, ways: Sequence[Candidate]) -> float:
        """That of a group's best direct sum, which is what a chain would compute."""
        return min(c.estimate for c in ways if not c.implementation.name.startswith(WINOGRAD))

    def is_guessed(self, candidate: Candidate) -> bool:
        """Then no estimate rules it out: it may have been tuned at sizes where it wins."""
        return bool(candidate.lowered and self._points.are_guessed(candidate.lowered.dims))

    def external_candidate(self, subgraph: SubGraph, members: Sequence[int]) -> Candidate | None:
        implementation = Implementation(BACKEND, extract(subgraph))
        call = _call(subgraph, implementation)
        assert isinstance(call.callee, Function)
        if not (model := export(call.callee, call.args)):
            return None
        own = self.candidate(subgraph, members, implementation)
        workload = outside_workload(model, own.workload.function)
        return replace(own, variants={self._external.setdefault(workload.hash, workload): 1})

    def _on_bytes(self, plain: Implementation, subgraph: SubGraph) -> list[Implementation]:
        layers = self._byte_layers
        return layers.implementations(plain, _inputs(subgraph)) if layers else []

    def _guess(self, variants: Mapping[Workload, float], balance: int) -> float:
        return sum(share * self._estimate(each, balance) for each, share in variants.items())


def hashes_with_other_weights(candidate: Candidate, target: Target) -> set[str]:
    """The workloads that it might have in its place, if its weights allowed any algorithm."""
    group, cache = candidate.subgraph, WorkloadCache()
    kernel, args = extract(group), _inputs(group)
    plain = next(implementations(kernel, args))
    ways = *fast_implementations(kernel, args, None), *ByteLayers(target).every_class(plain, args)
    ways += (way,) if (way := as_inner_product(plain, None)) else ()
    lowered = (cache.lower(_call(group, implementation)) for implementation in ways)
    return {each.at((1,) * len(each.dims)).hash for each in lowered}


def _call(subgraph: SubGraph, implementation: Implementation) -> Call:
    return call_implementation(implementation, _inputs(subgraph), blank)[0]


def _inputs(subgraph: SubGraph) -> list[Node]:
    return [subgraph.graph.nodes[number] for number in subgraph.inputs]
