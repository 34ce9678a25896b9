"""Sub-graphs: sets of nodes that may become one function."""

from __future__ import annotations

from collections.abc import Iterable, Mapping, Sequence
from dataclasses import dataclass, field, replace
from functools import cached_property
from graphlib import CycleError, TopologicalSorter

from tunewell.compiler.graph.dataflow import Dataflow, is_scalar
from tunewell.compiler.graph.nodes import Attrs, Call, Function, If, Loop, Node, Var
from tunewell.compiler.graph.nodeset import NodeSet
from tunewell.compiler.graph.registry import Kind


@dataclass(frozen=True, slots=True)
class Limits:
    """What a valid sub-graph keeps to. None is no limit."""

    exits: int | None = None
    depth: int | None = None
    taps: bool = False
    inputs: int | None = None


@dataclass(frozen=True, eq=False)  # No slots: what follows from the set is cached.
class SubGraph:
    """Some nodes of a graph, by number. Extraction gives `attrs` to its function, and makes each
    of `nested` a function inside that one."""

    graph: Dataflow = field(repr=False)
    nodes: NodeSet
    nested: tuple[SubGraph, ...] = ()
    attrs: Attrs = field(default_factory=dict)

    @staticmethod
    def of(
        graph: Dataflow, nodes: Iterable[Node], nested: Sequence[SubGraph] = (), **attrs: object
    ) -> SubGraph:
        numbers = NodeSet.of(graph.numbers[node] for node in nodes)
        return SubGraph(graph, numbers, tuple(nested), attrs)

    @cached_property
    def _inside(self) -> Mapping[int, None]:
        """The members in order, with a test that does not depend on how far apart they are."""
        return dict.fromkeys(self.nodes)

    @cached_property
    def inputs(self) -> tuple[int, ...]:
        """The nodes outside that it reads, in order of first use. Scalar constants are inlined."""
        read = (source for number in self._inside for source in self.graph.producers[number])
        return tuple(source for source in dict.fromkeys(read) if self._is_input(source))

    @cached_property
    def entries(self) -> tuple[int, ...]:
        """The nodes inside that read an input."""
        producers = self.graph.producers
        return tuple(n for n in self._inside if any(map(self._is_input, producers[n])))

    @cached_property
    def exits(self) -> tuple[int, ...]:
        """The nodes inside that are read outside or are the result, in evaluation order."""
        inside, consumers, result = self._inside, self.graph.consumers, self.graph.result
        return tuple(
            n for n in inside if n == result or not all(map(inside.__contains__, consumers[n]))
        )

    @cached_property
    def outputs(self) -> tuple[int, ...]:
        """The nodes outside that read an exit, in evaluation order."""
        readers = {reader for number in self.exits for reader in self.graph.consumers[number]}
        return tuple(sorted(readers.difference(self._inside)))

    @cached_property
    def depth(self) -> int:
        """How many nodes lie on the longest path inside."""
        depths: dict[int, int] = {}
        for number in self._inside:
            depths[number] = 1 + max([0, *[depths.get(n, 0) for n in self.graph.producers[number]]])
        return max(depths.values(), default=0)

    @property
    def kind(self) -> Kind:
        return max((self.graph.kinds[n] for n in self._inside), default=Kind.ELEMENTWISE)

    @property
    def label(self) -> str:
        """Its operators, in evaluation order."""
        members = (self.graph.nodes[number] for number in self._inside)
        return "+".join(_callee_name(node) for node in members if isinstance(node, Call))

    def is_valid(self, limits: Limits) -> bool:
        return self.flaw(limits) is None

    def flaw(self, limits: Limits) -> str | None:
        """The first rule that it breaks, or None if it can be extracted within the limits."""
        if not self.nodes:
            return "it is empty"
        if limits.exits is not None and len(self.exits) > limits.exits:
            return "it has too many exits"
        if limits.depth is not None and self.depth > limits.depth:
            return "it is too deep"
        if limits.inputs is not None and len(self.inputs) > limits.inputs:
            return "it has too many inputs"
        if not self._lies_in_one_block():
            return "it does not lie in one basic block"
        if any(is_scalar(self.graph.nodes[number]) for number in self._inside):
            return "it claims a scalar constant, which every reader inlines"
        # Every node inside leads to an exit. So a tap needs a second exit, as does a path back.
        if len(self.exits) > 1:
            if not limits.taps and self._has_tap():
                return "an exit also feeds the inside"
            if self._is_reentered():
                return "a path leaves it and comes back"
        return self._nested_flaw() if self.nested else None

    def feeds(self, other: SubGraph) -> bool:
        return any(number in other._inside for number in self.outputs)

    def touches(self, other: SubGraph) -> bool:
        """Whether they are disjoint neighbours, and no path leaves their union and comes back."""
        return (
            self.nodes.isdisjoint(other.nodes)
            and (self.feeds(other) or other.feeds(self))
            and not (self | other)._is_reentered()
        )

    def is_self_contained(self, other: SubGraph) -> bool:
        """Whether this feeds only `other`, and `other` reads only this."""
        return (
            self.feeds(other)
            and self.graph.result not in self._inside
            and all(number in other._inside for number in self.outputs)
            and all(number in self._inside for number in other.inputs)
        )

    def __or__(self, other: SubGraph) -> SubGraph:
        """The union, with this one's attributes.

        Nested sub-graphs with equal attributes merge. Composites do not: two matches of a
        pattern are not one match of it.
        """
        assert self.graph is other.graph, "the sub-graphs belong to different graphs"
        nested: dict[object, SubGraph] = {}
        for part in (*self.nested, *other.nested):
            attrs = frozenset(part.attrs.items())
            key = (attrs, part.nodes) if "composite" in part.attrs else attrs
            nested[key] = nested[key] | part if key in nested else part
        return replace(self, nodes=self.nodes | other.nodes, nested=tuple(nested.values()))

    def _is_input(self, number: int) -> bool:
        return number not in self._inside and not is_scalar(self.graph.nodes[number])

    def _lies_in_one_block(self) -> bool:
        """Variables come before any block, and control flow is where one ends: none lies inside."""
        nodes, blocks = self.graph.nodes, self.graph.blocks
        block = blocks[self.nodes.first]
        return all(
            blocks[n] is block and not isinstance(nodes[n], (Var, If, Loop)) for n in self._inside
        )

    def _has_tap(self) -> bool:
        consumers = self.graph.consumers
        return any(reader in self._inside for n in self.exits for reader in consumers[n])

    def _is_reentered(self) -> bool:
        # Numbers rise along a path, so one that has passed the last member cannot come back.
        last = max(self._inside)
        reached = {number for number in self.outputs if number < last}
        stack = list(reached)
        while stack:
            for reader in self.graph.consumers[stack.pop()]:
                if reader in self._inside:
                    return True
                if reader < last and reader not in reached:
                    reached.add(reader)
                    stack.append(reader)
        return False

    def _nested_flaw(self) -> str | None:
        if not all(part.nodes <= self.nodes for part in self.nested):
            return "a nested sub-graph is not a subset of it"
        if not are_disjoint(self.nested):
            return "its nested sub-graphs overlap"
        for part in self.nested:
            if flaw := part.flaw(Limits(taps=True)):
                return f"a nested sub-graph is invalid: {flaw}"
        if evaluation_order(self.graph, self.nodes, self.nested) is None:
            return "its nested sub-graphs wait for each other"
        return None


def are_disjoint(parts: Sequence[SubGraph]) -> bool:
    members = [number for part in parts for number in part.nodes]
    return len(set(members)) == len(members)


def evaluation_order(
    graph: Dataflow, numbers: Iterable[int], parts: Sequence[SubGraph]
) -> list[int | SubGraph] | None:
    """These nodes, operands first, with each of the disjoint `parts` among them as one step.

    None if there is no such order. Parts with several exits can wait for each other even though
    each is valid alone.
    """
    steps: dict[int, int | SubGraph] = {number: number for number in numbers}
    steps.update((number, part) for part in parts for number in part.nodes)
    sorter: TopologicalSorter[int | SubGraph] = TopologicalSorter()
    for number, step in steps.items():
        sources = (steps[source] for source in graph.producers[number] if source in steps)
        sorter.add(step, *(source for source in sources if source is not step))
    try:
        return list(sorter.static_order())
    except CycleError:
        return None


def _callee_name(call: Call) -> str:
    if isinstance(call.callee, Function):
        return str(call.callee.attrs.get("composite", "function"))
    return call.callee.name
