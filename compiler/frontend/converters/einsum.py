"""Einsum, as transposes, sums and matrix products."""

import re
from collections import Counter
from collections.abc import Collection, Sequence
from dataclasses import dataclass
from math import prod

from tunewell.compiler.errors import Error
from tunewell.compiler.frontend.building import expected, positions
from tunewell.compiler.frontend.onnx_node import OnnxNode, converts
from tunewell.compiler.graph.matching import is_call, narrow_weights, shape_of, tensor_type
from tunewell.compiler.graph.nodes import Constant, Node
from tunewell.compiler.ops import call
from tunewell.compiler.ops.indexing import replaced
from tunewell.compiler.tir.index import Dim, volume

_TERM = re.compile(r"([A-Za-z]*)(\.\.\.)?([A-Za-z]*)")
_TYPICAL_SIZE = 64  # What a symbolic size counts as when the order of the products is chosen.


@dataclass(frozen=True, slots=True)
class _Operand:
    """A tensor with a label for each axis. Those of an ellipsis are numbers, from the right."""

    node: Node
    labels: tuple[str, ...]

    @property
    def is_weight(self) -> bool:
        source = self.node
        while is_call(source, "reshape"):
            source = source.args[0]
        return isinstance(narrow_weights(source) or source, Constant)

    @property
    def sizes(self) -> dict[str, Dim]:
        return dict(zip(self.labels, shape_of(self.node), strict=True))

    def arranged(self, *groups: Sequence[str]) -> Node:
        """With one axis for each group of labels. A label that it lacks has size 1."""
        order = [self.labels.index(n) for group in groups for n in group if n in self.labels]
        shape = [volume([self.sizes.get(n, 1) for n in group]) for group in groups]
        return call("reshape", call("transpose", self.node, order=order), shape=shape)


def _parts(term: str) -> tuple[str, bool, str]:
    if not (found := _TERM.fullmatch(term)):
        raise Error(f"{term!r} is not letters with at most one ellipsis; correct the equation")
    return found[1], bool(found[2]), found[3]


def _labels(term: str, rank: int) -> tuple[str, ...]:
    before, dots, after = _parts(term)
    if (hidden := rank - len(before + after)) < 0 or (hidden and not dots):
        raise Error(f"{term!r} does not fit {rank} dimensions; correct the equation")
    return (*before, *map(str, reversed(range(hidden))), *after)


def _parsed(equation: str, args: Sequence[Node]) -> tuple[list[_Operand], tuple[str, ...]]:
    left, arrow, right = equation.replace(" ", "").partition("->")
    if len(terms := left.split(",")) != len(args):
        raise Error(f"{equation!r} does not have {len(args)} operands; correct the equation")
    operands = [_Operand(x, _labels(t, len(shape_of(x)))) for x, t in zip(args, terms, strict=True)]
    counts = Counter(label for operand in operands for label in operand.labels)
    if not arrow:
        right = "..." + "".join(sorted(n for n in counts if n.isalpha() and counts[n] == 1))
    before, dots, after = _parts(right)
    output = _labels(right, len(before + after) + dots * sum(map(str.isdigit, counts)))
    if len(set(output)) != len(output) or not counts.keys() >= set(output):
        raise Error(f"the output of {equation!r} repeats or invents a letter; correct the equation")
    return operands, output


def _plain(operand: _Operand) -> _Operand:
    """With each label once, and without the axes of size 1, which broadcast."""
    x, labels = operand.node, operand.labels
    for axis in reversed(range(len(labels))):
        if (first := labels.index(labels[axis])) != axis:
            x = expected(x, replaced(shape_of(x), axis, shape_of(x)[first]))
            shape = replaced(shape_of(x), axis, 1)
            diagonal = call("broadcast_to", positions(shape, first), shape=shape)
            x = call("gather_elements", x, diagonal, axis=axis)
            x, labels = call("reshape", x, shape=replaced(shape, axis)), replaced(labels, axis)
    sizes = {n: size for n, size in zip(labels, shape_of(x), strict=True) if size != 1}
    return _Operand(call("reshape", x, shape=list(sizes.values())), tuple(sizes))


def _summed(operand: _Operand, needed: Collection[str]) -> _Operand:
    if not (axes := [axis for axis, label in enumerate(operand.labels) if label not in needed]):
        return operand
    kept = tuple(label for label in operand.labels if label in needed)
    return _Operand(call("sum", operand.node, axes=axes), kept)


def _leads(a: _Operand, b: _Operand, labels: Sequence[str]) -> bool:
    return bool(labels) and labels[0] in a.labels and labels[-1] in b.labels


def _product(a: _Operand, b: _Operand, needed: Sequence[str]) -> _Operand:
    """The result's labels follow the order of `needed` as far as a matrix product allows."""
    a, b = _summed(a, (*needed, *b.labels)), _summed(b, (*needed, *a.labels))
    kept = [label for label in needed if label in a.labels + b.labels]
    if not (inner := [label for label in a.labels if label not in needed]):
        sides = (each.arranged(*([label] for label in kept)) for each in (a, b))
        return _Operand(call("multiply", *sides), tuple(kept))
    b = _Operand(expected(b.node, [(a if n in inner else b).sizes[n] for n in b.labels]), b.labels)
    batch = [label for label in kept if label in a.labels and label in b.labels]
    free = [label for label in kept if label not in batch]
    # Weights go on the right, where they are packed. Otherwise the last label does.
    if a.is_weight > b.is_weight or (a.is_weight == b.is_weight and _leads(b, a, free)):
        a, b = b, a
    rows, columns = ([label for label in free if label in each.labels] for each in (a, b))
    outer = [[label] for label in batch]
    product = call("matmul", a.arranged(*outer, rows, inner), b.arranged(*outer, inner, columns))
    shape = (*shape_of(product)[:-2], *map(a.sizes.get, rows), *map(b.sizes.get, columns))
    product = call("cast", product, dtype=tensor_type(a.node).dtype)
    return _Operand(call("reshape", product, shape=shape), (*batch, *rows, *columns))


def _growth(a: _Operand, b: _Operand) -> float:
    """Roughly, the factor by which a product with `b` changes the size of `a`."""
    sizes = {n: max(s, 1) if isinstance(s, int) else _TYPICAL_SIZE for n, s in b.sizes.items()}
    return prod(1 / size if label in a.labels else size for label, size in sizes.items())


@converts("Einsum")
def _einsum(op: OnnxNode) -> Node:
    operands, output = _parsed(op.attr("equation"), op.args)
    result, *rest = map(_plain, operands)
    while rest:
        growths = [_growth(result, each) for each in rest]
        other = rest.pop(growths.index(min(growths)))
        needed = dict.fromkeys((*output, *(label for each in rest for label in each.labels)))
        result = _product(result, other, list(needed))
    return _summed(result, output).arranged(*([label] for label in output))
