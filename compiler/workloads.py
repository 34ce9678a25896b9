"""The workloads of a partitioned graph's kernels."""

from collections import Counter
from collections.abc import Hashable
from dataclasses import replace

from tunewell.compiler.graph.extract import inline_calls
from tunewell.compiler.graph.lower import lower_function
from tunewell.compiler.graph.nodes import (
    Call,
    Constant,
    Function,
    Node,
    Projection,
    operands,
    post_order,
)
from tunewell.compiler.records import Workload
from tunewell.compiler.te.lower import lower


def kernel_calls(graph: Function) -> dict[Function, Call]:
    """Each kernel and the one call of it, in execution order."""
    calls = (node for node in post_order([graph.body]) if isinstance(node, Call))
    return {call.callee: call for call in calls if isinstance(call.callee, Function)}


class WorkloadCache:
    """Lowers each distinct kernel once, and gives all kernels with one hash the same workload.

    That workload has a name of its own, and remembers the weights of the first of them.
    """

    def __init__(self) -> None:
        self._by_structure: dict[Hashable, Workload] = {}
        self._by_hash: dict[str, Workload] = {}
        self._names = Counter[str]()

    def lower(self, call: Call) -> Workload:
        assert isinstance(call.callee, Function)
        key = _structure(call.callee), tuple(isinstance(arg, Constant) for arg in call.args)
        if key not in self._by_structure:
            workload = Workload(lower(lower_function(call.callee, call.args)))
            if workload.hash not in self._by_hash:
                self._by_hash[workload.hash] = self._uniquely_named(workload)
            self._by_structure[key] = self._by_hash[workload.hash]
        return self._by_structure[key]

    def _uniquely_named(self, workload: Workload) -> Workload:
        earlier = self._names[workload.name]
        self._names[workload.name] += 1
        if not earlier:
            return workload
        # No operator's name leaves a dot in a kernel's, so this cannot meet another name.
        return Workload(replace(workload.function, name=f"{workload.name}.{earlier}"))


def _structure(function: Function) -> Hashable:
    """Equal for two kernels only if they lower alike."""
    body = inline_calls(function).body
    numbers = {
        node: n for n, node in enumerate(dict.fromkeys([*function.params, *post_order([body])]))
    }
    nodes = (
        (type(node), node.type, _details(node), *(numbers[operand] for operand in operands(node)))
        for node in numbers
    )
    return numbers[body], *nodes


def _details(node: Node) -> Hashable:
    match node:
        case Call(operator, _, attrs):
            # Their text tells 0.0 from -0.0 and 1 from 1.0, which compare equal.
            return operator, frozenset(attrs.items()), repr(sorted(attrs.items()))
        case Constant(data):
            return data.tobytes()
        case Projection(_, position):
            return position
    return None
