"""A graph of kernel calls, to instructions with explicit memory."""

from collections import defaultdict
from collections.abc import Callable, Iterable, Mapping, Sequence
from dataclasses import dataclass
from functools import cache, partial
from typing import TypeAlias, TypeVar

import numpy as np

from tunewell.compiler.errors import Error
from tunewell.compiler.graph.dataflow import BasicBlock, number_nodes
from tunewell.compiler.graph.extract import inline_calls
from tunewell.compiler.graph.nodes import (
    Call,
    Constant,
    Function,
    If,
    Loop,
    Node,
    Projection,
    Tuple,
    Var,
    found_symbols,
    operands,
    post_order,
)
from tunewell.compiler.graph.registry import Operator
from tunewell.compiler.graph.requirements import Requirement, possible_shape
from tunewell.compiler.graph.types import TensorType, TupleType, tensors
from tunewell.compiler.lowering.lower import kernel_name
from tunewell.compiler.ops.state import APPEND
from tunewell.compiler.tir.index import Dim, Symbol, dim, index, lone_atom, minimum, symbols
from tunewell.compiler.vm import dialect as vm
from tunewell.compiler.vm.complaints import place_of, with_limit
from tunewell.compiler.vm.shapes import Need, shape_function

ShapeValues: TypeAlias = Iterable[tuple[Dim, ...]]
_I = TypeVar("_I", bound=vm.Instruction)


@dataclass(frozen=True, slots=True)
class Guard:
    """Two calls around a kernel that does not suit all of its inputs, on that one's parameters.

    `test` gives flags, whether `fallback` must run, and whether the kernel must. `fallback` also
    takes those `flags`, the `constants`, and the kernel's `result`, which it updates in place.
    """

    test: Call
    fallback: Call
    flags: Var
    result: Var
    constants: Mapping[Var, Constant]


def lower_graph(
    graph: Function, extents: Mapping[Function, ShapeValues], guards: Mapping[Function, Guard] = {}
) -> vm.Procedure:
    """The graph calls only views and kernels. `extents` has the shapes of each kernel's own loops
    and buffers, where they are symbolic. Views, tuples and projections only name memory."""
    lowering = _Lowering(extents, guards, graph.params)
    for param in graph.params:
        lowering.check_shapes([_type(param).shape], f"the input {param.name!r}")
    results = lowering.function(graph, [[param] for param in graph.params])
    return vm.Procedure(graph.params, tuple(lowering.code), tuple(results))


class _Lowering:
    """A node's value is the list of its tensors, with tuples flattened."""

    def __init__(
        self,
        extents: Mapping[Function, ShapeValues],
        guards: Mapping[Function, Guard],
        inputs: Sequence[Var],
    ) -> None:
        self.code: list[vm.Instruction] = []
        self._extents, self._guards = extents, guards
        self._with_limit = cache(partial(with_limit, inputs=inputs))

    def function(self, function: Function, args: Sequence[list[vm.Value]]) -> list[vm.Value]:
        values: dict[Node, list[vm.Value]] = dict(zip(function.params, args, strict=True))
        graph = number_nodes(function)
        block_of = dict(zip(graph.nodes, graph.blocks, strict=True))
        members: dict[BasicBlock, list[Node]] = defaultdict(list)
        for node in _in_order(function):
            members[block_of[node]].append(node)

        def run(block: BasicBlock) -> None:
            for node in members.pop(block, ()):
                if isinstance(node, If):
                    values[node] = self._branch(node, values, lambda arm: run(block_of[arm]))
                elif node not in values:
                    values[node] = self._node(node, [values[each] for each in operands(node)])

        run(block_of[function.body])
        return values[function.body]

    def check_shapes(self, shapes: ShapeValues, place: str) -> None:
        for shape in shapes:
            if not all(isinstance(size, int) and size >= 0 for size in shape):
                self._add(vm.Require(possible_shape(shape), place))

    def _add(self, instruction: _I) -> _I:
        self.code.append(instruction)
        return instruction

    def _nested(self, emit: Callable[[], object]) -> vm.Code:
        outer, self.code = self.code, []
        emit()
        inner, self.code = self.code, outer
        return tuple(inner)

    def _node(self, node: Node, args: Sequence[list[vm.Value]]) -> list[vm.Value]:
        flat = [tensor for arg in args for tensor in arg]
        match node:
            case Constant():
                return [node]
            case Tuple():
                return flat
            case Projection(source, position):
                assert isinstance(source.type, TupleType)
                start = len(tensors(TupleType(source.type.fields[:position])))
                return flat[start : start + len(tensors(node.type))]
            case Call(operator, _, attrs) if operator is APPEND:
                self._check_call(node, False)
                return [self._add(vm.Append(flat[0], flat[1], attrs["start"], _type(node)))]
            case Call(Operator(view=True) as view):
                params = tuple(Var(f"p{n}", arg.type) for n, arg in enumerate(node.args))
                [shape] = self._shapes(
                    Function(params, Call(view, params, node.attrs, node.origin)), flat
                )
                return [self._add(vm.ReshapeTensor(flat[0], shape, _type(node)))]
            case Call(Function() as kernel):
                shapes = self._shapes(kernel, flat)
                outputs = list(map(self._allocate, shapes, tensors(node.type)))
                invoke = vm.InvokeOp(kernel, tuple(flat), tuple(outputs))
                if kernel in self._guards:
                    self._guarded(invoke, self._guards[kernel], args)
                else:
                    self._add(invoke)
                return outputs
            case Loop():
                return self._loop(node, args)
        raise AssertionError(f"{node} should have been lowered to a kernel")

    def _guarded(self, invoke: vm.InvokeOp, guard: Guard, args: Sequence[list[vm.Value]]) -> None:
        values: dict[Node, list[vm.Value]] = dict(zip(invoke.kernel.params, args, strict=True))
        flags, unsuited, suited = self._node(guard.test, [values[arg] for arg in guard.test.args])
        values |= {guard.flags: [flags], guard.result: list(invoke.outputs)}
        values |= {name: [constant] for name, constant in guard.constants.items()}
        kernel = guard.fallback.callee
        assert isinstance(kernel, Function)
        inputs = tuple(tensor for arg in guard.fallback.args for tensor in values[arg])
        self._shapes(kernel, inputs)
        self._add(vm.Branch(suited, (invoke,), ()))
        self._add(vm.Branch(unsuited, (vm.InvokeOp(kernel, inputs, invoke.outputs),), ()))

    def _allocate(self, shape: vm.Value, kind: TensorType) -> vm.Value:
        return self._add(vm.AllocTensor(self._add(vm.AllocStorage(shape, kind.dtype)), shape, kind))

    def _shapes(self, kernel: Function, args: Sequence[vm.Value]) -> list[vm.Value]:
        """Its results' shapes, once all that it requires has been checked."""
        function, inputs = shape_function(kernel), list[vm.Value]()
        for arg, need in zip(args, function.needs, strict=True):
            inputs += [self._add(vm.ShapeOf(arg))] if Need.SHAPE in need else []
            inputs += [arg] * (Need.DATA in need)
        ranks = [len(result.shape) for result in function.results]
        shapes = [self._allocate(self._add(vm.Sizes((n,))), vm.shape_type(n)) for n in ranks]
        self._add(vm.ShapeFunc(function, tuple(inputs), tuple(shapes)))
        if function.found:
            sizes = function.results[0].shape
            found = (_symbol(size) if n in function.found else None for n, size in enumerate(sizes))
            self._add(vm.Bind(tuple(found), shapes[0]))
            shapes = [self._add(vm.Sizes(sizes))]
        for call in post_order([inline_calls(kernel).body]):
            if isinstance(call, Call) and isinstance(call.callee, Operator):
                self._check_call(call, bool(function.found))
        self.check_shapes(self._extents.get(kernel, ()), kernel_name(kernel))
        return shapes

    def _check_call(self, call: Call, from_data: bool) -> None:
        """Sizes from data may be anything, so they are checked before any arithmetic on them."""
        if not call.requirements and all(each.is_fixed for each in tensors(call.type)):
            return
        place = place_of(call)
        shapes = [each.shape for each in tensors(call.type)]
        self.check_shapes(shapes if from_data else (), place)
        self.code += (vm.Require(self._with_limit(each), place) for each in call.requirements)
        self.check_shapes(shapes, place)

    def _branch(
        self, node: If, values: Mapping[Node, list[vm.Value]], run: Callable[[Node], None]
    ) -> list[vm.Value]:
        results = [self._add(vm.Variable(kind)) for kind in tensors(node.type)]

        def arm(result: Node) -> None:
            run(result)
            self._carry(results, values[result], node.found, "a branch's result")

        then, otherwise = (self._nested(partial(arm, r)) for r in (node.then, node.otherwise))
        self._add(vm.Branch(values[node.condition][0], then, otherwise))
        return list(results)

    def _loop(self, node: Loop, args: Sequence[list[vm.Value]]) -> list[vm.Value]:
        [count], split, trips = args[0], len(node.state), node.found[0]
        kinds = [TensorType((), "int64"), TensorType((), "bool"), *tensors(node.type)]
        step, *carried = (self._add(vm.Variable(kind)) for kind in kinds)
        carried, stacks = carried[: 1 + split], carried[1 + split :]
        first = [Constant(np.array(True)), *(arg[0] for arg in args[1 : 1 + split])]
        self._add(vm.Bind(node.found, self._add(vm.Sizes((0,) * len(node.found)))))
        self._carry(carried, first, node.found, "a loop's state")

        def body() -> None:
            state: list[list[vm.Value]] = [[variable] for variable in (step, *carried[1:])]
            results = self.function(node.body, [*state, *args[1 + split :]])
            for stack, row in zip(stacks, results[1 + split :], strict=True):
                self._append(stack, row, node.found)
            self._carry(carried, results[: 1 + split], node.found, "a loop's state")

        self._add(vm.Repeat(trips, step, count, carried[0], self._nested(body)))
        return [*carried[1:], *stacks]

    def _append(self, stack: vm.Variable, row: vm.Value, found: Sequence[Symbol]) -> None:
        trips, *declared = stack.type.shape
        shape, later = _type(row).shape, minimum(index(trips), index(1))
        for wanted, size in zip(declared, shape, strict=True):
            if wanted != size:  # The first row sets a size that is found here.
                scale = later if lone_atom(wanted) in found else 1
                self._same(dim(wanted * scale), dim(size * scale), "a loop's stacked output")
        self._bind(declared, shape, found)
        self.check_shapes([(trips + 1, *shape)], "a loop's stacked output")
        self._add(vm.Assign(stack, row, trips))

    def _carry(
        self,
        variables: Sequence[vm.Variable],
        values: Sequence[vm.Value],
        found: Sequence[Symbol],
        place: str,
    ) -> None:
        """Assign all at once, and then set the symbols that are `found` in their shapes."""
        declared = [size for variable in variables for size in variable.type.shape]
        actual = [size for value in values for size in _type(value).shape]
        for wanted, size in zip(declared, actual, strict=True):
            if wanted != size and lone_atom(wanted) not in found:
                self._same(wanted, size, place)
        moves = {
            v: value
            for v, value in zip(variables, values, strict=True)
            if vm.viewed(value) is not v
        }
        for variable, value in moves.items():
            if vm.viewed(value) in moves:  # It would be overwritten before it is read.
                moves[variable] = self._add(vm.Variable(_type(value)))
                self._add(vm.Assign(moves[variable], value))
        self.code += (vm.Assign(variable, value) for variable, value in moves.items())
        self._bind(declared, actual, found)

    def _bind(
        self, declared: Sequence[Dim], actual: Sequence[Dim], found: Sequence[Symbol]
    ) -> None:
        own = tuple(_symbol(size) if lone_atom(size) in found else None for size in declared)
        if any(own):
            self._add(vm.Bind(own, self._add(vm.Sizes(tuple(actual)))))

    def _same(self, wanted: Dim, size: Dim, place: str) -> None:
        complaint = "its size must stay {}, but is {}"
        self._add(vm.Require(Requirement("equal", (wanted, size), complaint), place))


def _in_order(function: Function) -> list[Node]:
    """Post-order, in which a node also waits for those that find the symbols of its type."""
    nodes = post_order([function.body])
    finders = {symbol: node for node in nodes for symbol in found_symbols(node)}
    given = symbols(size for p in function.params for t in tensors(p.type) for size in t.shape)

    def needs(node: Node) -> list[Node]:
        own = symbols(size for each in tensors(node.type) for size in each.shape)
        for symbol in own:
            if symbol.token and symbol not in finders and symbol not in given:
                raise Error(f"the size {symbol.name} comes from a value that the model drops")
        waits = (finders[symbol] for symbol in own if symbol in finders)
        return [*(each for each in waits if each is not node), *operands(node)]

    return post_order([function.body], needs)


def _symbol(size: Dim) -> Symbol:
    symbol = lone_atom(size)
    assert isinstance(symbol, Symbol)
    return symbol


def _type(value: Node | vm.Value) -> TensorType:
    assert isinstance(value.type, TensorType)
    return value.type
