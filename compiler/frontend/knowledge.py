"""What is known of a model's values while it is imported: constants, and arithmetic on shapes."""

import operator
from collections.abc import Callable, Mapping, Sequence
from functools import reduce
from itertools import count
from math import prod
from typing import TypeAlias

import numpy as np

from tunewell.compiler.dtypes import INTEGERS, Array
from tunewell.compiler.frontend.block_weights import Arranger
from tunewell.compiler.frontend.nibbles import Nibbles
from tunewell.compiler.graph.limits import is_too_long
from tunewell.compiler.graph.matching import operator_name, shape_of, tensor_type
from tunewell.compiler.graph.nodes import Call, Constant, Node, operands, post_order, with_operands
from tunewell.compiler.graph.types import TensorType
from tunewell.compiler.ops import call
from tunewell.compiler.ops.checks import least, most
from tunewell.compiler.passes.fold import fold
from tunewell.compiler.tir.facts import Facts
from tunewell.compiler.tir.index import MAX_DIMENSION, Dim, dim, index, symbols

Element: TypeAlias = Dim | None  # None is known only at run time. A bool is 0 or 1.

_MAX_ENTRIES = 64
# A formula with larger numbers is no size, and is left to arithmetic that wraps around.
_MAX_SCALES = {"int32": 2**16, "int64": MAX_DIMENSION}
# Operators that only move elements, with how many of their first arguments hold those.
_MOVES = {
    **dict.fromkeys(("reshape", "slice", "gather", "transpose", "broadcast_to"), 1),
    "concat": _MAX_ENTRIES,
}


class Knowledge:
    def __init__(self, given: Mapping[Node, Node], generating: bool = False) -> None:
        """`given` has a constant for each input whose value converters may count on. A model that
        is `generating` has one sequence, with no padding in its tokens or in its cache."""
        self.generating, self.arranger = generating, Arranger()
        self.nibbles: dict[Node | None, Nibbles] = {}  # By the constant that holds their bytes
        self.streams = count()  # Each random operator has one of its own.
        self._folded = dict(given)
        self._entries: dict[Node, Array | None] = {}  # None, where `value` tells as much
        self._bounds: dict[tuple[Dim, Dim], None] = {}

    def assuming(self, x: Node, size: Dim, bound: Dim) -> Node:
        """`x`, in a graph whose run fails unless a Reshape's size is at least `bound`.

        A check would stop fusion, so it is left to the graph's end unless a run finds the size.
        """
        if Facts().holds(index(size) - bound):
            return x
        if any(symbol.token for symbol in symbols([size, bound])):
            return call("expect_sizes", x, sizes=[size], least=[bound])
        self._bounds[size, bound] = None
        return x

    def checked(self, results: Sequence[Node]) -> list[Node]:
        """A graph's results, behind the check of what has been assumed in it."""
        if not self._bounds:
            return list(results)
        sizes, bounds = zip(*self._bounds, strict=True)
        return [*results[:-1], call("expect_sizes", results[-1], sizes=sizes, least=bounds)]

    def apart(self, build: Callable[[], Sequence[Node]]) -> list[Node]:
        """The results of a graph that may never run, and so checks its own assumptions."""
        outer, self._bounds = self._bounds, {}
        try:
            return self.checked(build())
        finally:
            self._bounds = outer

    def value(self, root: Node) -> Array | None:
        """Fold just what an argument such as a shape needs."""
        folded = self._folded
        for node in post_order([root], lambda n: () if n in folded else operands(n)):
            if node not in folded:
                new = [folded[each] for each in operands(node)]
                settled = isinstance(node, Call) and all(isinstance(n, Constant) for n in new)
                folded[node] = fold(with_operands(node, new)) if settled else node
        result = folded[root]
        return result.data if isinstance(result, Constant) else None

    def entries(self, node: Node) -> Array:
        """Each element of a small tensor of integers, as an `Element`."""
        if (found := self._entries.get(node)) is None:
            data = self.value(node)
            return np.full(tensor_type(node).fixed_shape, None) if data is None else _objects(data)
        return found

    def settled(self, root: Node) -> Node:
        """The node, or a plainer one if its value follows from the shapes of the model's inputs."""
        known = self._entries

        def needs(node: Node) -> Sequence[Node]:
            return operands(node) if _is_small(node) and node not in known else ()

        for node in post_order([root], needs):
            if node not in known:
                known[node] = self._work_out(node)
        if (found := known[root]) is None or any(entry is None for entry in found.flat):
            return root
        values, dtype = tuple(found.flat), tensor_type(root).dtype
        if all(isinstance(value, int) for value in values):
            return Constant(np.array(values, dtype).reshape(found.shape))
        if any(symbol.token for symbol in symbols(values)):  # It must wait for whoever finds those.
            return root
        plain = call("cast", call("sizes", values=values, shape=found.shape), dtype=dtype)
        known[plain] = known[plain.args[0]] = found
        return plain.args[0] if dtype == "int64" else plain

    def _work_out(self, node: Node) -> Array | None:
        if not (isinstance(node, Call) and _is_small(node)):
            return None
        name, shape = operator_name(node) or "", tensor_type(node).fixed_shape
        if name in ("shape_of", "sizes"):
            values = shape_of(node.args[0]) if node.args else node.attrs["values"]
            return np.array(values, object).reshape(shape)
        if not all(map(_is_small, node.args)):
            return None
        mixed = name == "concat" and len({isinstance(a, Constant) for a in node.args}) == 2
        if not mixed and all(self._entries[a] is None for a in node.args):
            return None
        args = list(map(self.entries, node.args))
        if name in _MOVES:
            return self._moved(node, args[: _MOVES[name]])
        if name in ("sum", "prod"):
            combine = _known(operator.add if name == "sum" else operator.mul)
            columns = np.moveaxis(args[0], node.attrs["axes"], range(len(node.attrs["axes"])))
            rows = columns.reshape(prod(columns.shape) // max(prod(shape), 1), prod(shape)).T
            start: Element = int(name == "prod")
            found = [reduce(combine, row, start) for row in rows]
        elif name in _ELEMENTWISE:
            flat = (np.broadcast_to(arg, shape).flat for arg in args)
            found = list(map(_ELEMENTWISE[name], *flat))
        else:
            return None
        held = [_held(entry, tensor_type(node).dtype) for entry in found]
        return np.array(held, object).reshape(shape)

    def _moved(self, node: Call, sources: Sequence[Array]) -> Array | None:
        """The operator itself says where each element goes, when it is given their positions."""
        starts = np.cumsum([0, *(source.size for source in sources)])
        places = [
            np.arange(s.size).reshape(s.shape) + n for s, n in zip(sources, starts, strict=False)
        ]
        others = [self.value(arg) for arg in node.args[len(sources) :]]
        args = tuple(Constant(np.asarray(data)) for data in (*places, *others) if data is not None)
        if len(args) < len(node.args):
            return None
        moved = fold(Call(node.callee, args, node.attrs))
        if not isinstance(moved, Constant):
            return None
        pool = np.concatenate([source.reshape(-1) for source in sources])
        return pool[moved.data.reshape(-1)].reshape(moved.data.shape)


def _is_small(node: Node) -> bool:
    kind = node.type
    return (
        isinstance(kind, TensorType)
        and kind.dtype in ("bool", *INTEGERS)
        and kind.is_fixed
        and prod(kind.fixed_shape) <= _MAX_ENTRIES
    )


def _objects(data: Array) -> Array:
    return np.array([int(number) for number in data.flat], object).reshape(data.shape)


def _held(entry: Element, dtype: str) -> Element:
    """An entry as a value of this type, if it certainly fits. Sizes are taken to fit 32 bits."""
    if entry is None:
        return None
    if dtype == "bool":
        return _not(_equal(entry, 0))
    limits = np.iinfo(dtype)
    if isinstance(entry := dim(entry), int):
        return entry if limits.min <= entry <= limits.max else None
    largest = max(map(abs, (entry.const, *entry.terms.values())))
    return entry if largest <= _MAX_SCALES.get(dtype, 0) and not is_too_long(entry) else None


def _known(rule: Callable[..., Element]) -> Callable[..., Element]:
    return lambda *entries: None if any(entry is None for entry in entries) else rule(*entries)


def _at_most(left: Dim, right: Dim) -> Element:
    verdict = Facts().decide(index(right) - left)
    return None if verdict is None else int(verdict)


def _equal(left: Dim, right: Dim) -> Element:
    if dim(left) == dim(right):
        return 1
    return 0 if 0 in (_at_most(left, right), _at_most(right, left)) else None


def _not(entry: Element) -> Element:
    return None if entry is None else 1 - entry


def _dividing(rule: Callable[[Dim, Dim], Dim]) -> Callable[[Dim, Dim], Element]:
    """Where rounding down is rounding towards zero."""
    return lambda a, b: rule(a, b) if b and _at_most(0, a) and _at_most(0, b) else None


_ELEMENTWISE: Mapping[str, Callable[..., Element]] = {
    "where": lambda test, then, otherwise: None if test is None else then if test else otherwise,
    **{
        name: _known(rule)
        for name, rule in dict[str, Callable[..., Element]](
            cast=lambda x: x,
            negative=operator.neg,
            add=operator.add,
            subtract=operator.sub,
            multiply=operator.mul,
            divide=_dividing(operator.floordiv),
            mod=_dividing(operator.mod),
            fmod=_dividing(operator.mod),
            minimum=least,
            maximum=most,
            equal=_equal,
            less=lambda a, b: _at_most(a + 1, b),
            less_equal=_at_most,
            logical_not=_not,
            logical_and=min,
            logical_or=max,
        ).items()
    },
}
