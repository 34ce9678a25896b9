"""The workloads of a partitioned graph's kernels."""

from collections import Counter
from collections.abc import Callable, Hashable, Sequence
from dataclasses import dataclass, replace

from tunewell.compiler.errors import Error
from tunewell.compiler.graph.extract import inline_calls
from tunewell.compiler.graph.nodes import (
    Call,
    Constant,
    Function,
    Node,
    Projection,
    Var,
    all_nodes,
    found_symbols,
    operands,
    post_order,
)
from tunewell.compiler.lowering.abstract import abstract, at_sizes, own_symbol
from tunewell.compiler.lowering.lower import lower_function
from tunewell.compiler.records.workload import Workload
from tunewell.compiler.te.lower import lower
from tunewell.compiler.tir.index import Index
from tunewell.compiler.tir.verify import runs_at_its_sizes


def kernel_calls(graph: Function) -> dict[Function, Call]:
    """Each kernel and the one call of it, in execution order."""
    calls = (node for node in all_nodes(graph) if isinstance(node, Call))
    return {call.callee: call for call in calls if isinstance(call.callee, Function)}


@dataclass(frozen=True, slots=True, eq=False)
class Lowered:
    """A kernel, whose own symbols stand for the model's dimensions `dims`.

    `at(sizes)` is its workload, to be scheduled for one size of each.
    """

    dims: tuple[Index, ...]
    at: Callable[[tuple[int, ...]], Workload]


class WorkloadCache:
    """Lowers each distinct kernel once, and gives all kernels with one key the same workload.

    That workload has a name of its own, and remembers the weights of the first of them.
    """

    def __init__(self) -> None:
        self._by_structure: dict[Hashable, Workload] = {}
        self._by_key: dict[str, Workload] = {}
        self._name_of: dict[str, str] = {}
        self._externs: dict[str, object] = {}
        self._names = Counter[str]()

    def lower(self, call: Call) -> Lowered:
        assert isinstance(call.callee, Function)
        kernel, dims = abstract(inline_calls(call.callee))
        classes = tuple(isinstance(arg, Constant) and arg.weight_class for arg in call.args)
        structure = _structure(kernel), classes
        weights = [arg if isinstance(arg, Constant) else Var("", arg.type) for arg in call.args]

        def at(sizes: tuple[int, ...]) -> Workload:
            if (structure, sizes) not in self._by_structure:
                self._by_structure[structure, sizes] = self._workload(kernel, weights, sizes)
            return self._by_structure[structure, sizes]

        return Lowered(dims, at)

    def _workload(self, kernel: Function, args: Sequence[Node], sizes: Sequence[int]) -> Workload:
        symbols = [own_symbol(n, size) for n, size in enumerate(sizes)]
        function = lower(lower_function(at_sizes(kernel, sizes), args, symbols))
        # Random inputs would not agree with a shape that depends on them.
        tunable = runs_at_its_sizes(function) and function.is_repeatable
        tunable = tunable and not found_symbols(kernel.body)
        workload = Workload(function, tunable=tunable)
        for name, extern in function.externs.items():  # The hash knows only their names.
            if self._externs.setdefault(name, extern) != extern:
                raise Error(f"two externs are named {name!r}; give each a name of its own")
        if workload.key not in self._by_key:
            name = self._name(workload)
            named = replace(workload, function=replace(function, name=name))
            self._by_key[workload.key] = workload if name == workload.name else named
        return self._by_key[workload.key]

    def _name(self, workload: Workload) -> str:
        if workload.hash not in self._name_of:
            earlier = self._names[workload.name]
            self._names[workload.name] += 1
            # No operator's name leaves a dot in a kernel's, so this cannot meet another name.
            self._name_of[workload.hash] = (
                f"{workload.name}.{earlier}" if earlier else workload.name
            )
        return self._name_of[workload.hash]


def _structure(function: Function) -> Hashable:
    """Equal for two kernels only if they lower alike."""
    body = function.body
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
