"""A NumPy interpreter of plain functions, for folding constants and as the tests' oracle."""

import itertools
import math
from collections.abc import Callable, Iterator, Mapping, Sequence
from functools import partial, reduce
from typing import Any, TypeAlias

import numpy as np

from tunewell.compiler.dtypes import FLOATS, HALVES, INTEGERS, Array, extremes
from tunewell.compiler.errors import Error
from tunewell.compiler.tir import expr as ex
from tunewell.compiler.tir import index as ix
from tunewell.compiler.tir.nodes import Block, Function

_CHUNK = 2**18  # A block is cut into pieces of about this many points, to bound its memory.

# The points that are evaluated at once. Every value broadcasts to one dimension for each axis.
_Box: TypeAlias = Mapping[ix.Var, range]


def evaluate(workload: Function, inputs: Sequence[Array]) -> list[Array]:
    """The outputs of a verified workload that has no routines, with each symbol at its own size.

    Raises `Error` if an index from data is out of range.
    """
    memory: dict[ex.Buffer, Array] = {}
    for buffer, data in zip(workload.inputs, inputs, strict=True):
        assert (data.shape, data.dtype.name) == (buffer.sized_shape, buffer.dtype), buffer
        memory[buffer] = np.asarray(data, order="C")
    with np.errstate(all="ignore"):
        for block in workload.blocks:
            memory.update(zip(block.writes, _run(block, memory), strict=True))
    return [memory[buffer] for buffer in workload.outputs]


def _run(block: Block, memory: Mapping[ex.Buffer, Array]) -> list[Array]:
    shape = block.writes[0].sized_shape
    if 0 in shape:
        return [np.empty(shape, buffer.dtype) for buffer in block.writes]
    if block.reducer is None:
        results = [np.empty(shape, buffer.dtype) for buffer in block.writes]
        for box in _slabs(block):
            place = tuple(slice(points.start, points.stop) for points in box.values())
            for result, value in zip(results, _values(block.values, box, memory, {}), strict=True):
                result[place] = value
        return results
    # All is combined as a tree, to keep a long sum accurate. Each total has a power of 2 of parts.
    totals: list[list[Array]] = []
    for number, part in enumerate(_parts(block, block.reducer, memory), 1):
        for _ in range((number & -number).bit_length() - 1):
            part = _combine(block.reducer, totals.pop(), part)
        totals.append(part)
    start = [np.asarray(each.value, each.dtype) for each in block.reducer.identity]
    whole = reduce(partial(_combine, block.reducer), totals, start)
    return [np.array(np.broadcast_to(total, shape), order="C") for total in whole]


def _parts(
    block: Block, reducer: ex.Reducer, memory: Mapping[ex.Buffer, Array]
) -> Iterator[list[Array]]:
    """The reductions of sets of terms, which together hold each term once."""
    for box in _pieces(block):
        sizes, shape = [len(points) for points in box.values()], block.writes[0].sized_shape
        values = _values(block.values, box, memory, {})
        rows = [np.broadcast_to(value, sizes).reshape(-1, *shape) for value in values]
        while (count := len(rows[0])) > 1:
            half = count // 2
            left, right = [row[:half] for row in rows], [row[half : 2 * half] for row in rows]
            if count % 2:
                yield [row[-1] for row in rows]
            rows = _combine(reducer, left, right)
        yield [row[0] for row in rows]


def _points(axis: ix.Var) -> range:
    return range(ix.size_of(axis.extent))


def _slabs(block: Block) -> Iterator[_Box]:
    """Boxes that cover the axes, cut along the longest, so that values stay in the cache."""
    whole = {axis: _points(axis) for axis in block.axes}
    if (count := block.writes[0].size // _CHUNK) < 2:
        yield whole
        return
    axis, points = max(whole.items(), key=lambda item: len(item[1]))
    step = -(-len(points) // count)
    for start in points[::step]:
        yield whole | {axis: points[start : start + step]}


def _pieces(block: Block) -> Iterator[_Box]:
    """Boxes that cover a reduction, with the reduced axes first and the others whole."""
    room = _CHUNK // block.writes[0].size
    cuts: list[list[range]] = []
    for axis in reversed(block.reduce_axes):
        step = max(1, min(room, len(points := _points(axis))))
        room //= step
        cuts.insert(0, [points[n : n + step] for n in points[::step]])
    whole = {axis: _points(axis) for axis in block.axes}
    for chosen in itertools.product(*cuts):
        yield dict(zip(block.reduce_axes, chosen, strict=True)) | whole


def _combine(reducer: ex.Reducer, left: list[Array], right: list[Array]) -> list[Array]:
    operands = zip(reducer.left + reducer.right, left + right, strict=True)
    results = _values(reducer.combine, {}, {}, dict(operands))
    return [np.broadcast_to(result, right[0].shape) for result in results]


def _values(
    roots: Sequence[ex.Expr],
    box: _Box,
    memory: Mapping[ex.Buffer, Array],
    values: dict[ex.Expr, Array],
) -> list[Array]:
    """Both sides of a `Select` are worked out, so a bad index only marks the points that it spoils,
    and is an error where such a point reaches a root."""
    spoiled: dict[ex.Expr, Any] = {}
    for expr in ex.walk(roots):
        marks = [spoiled[child] for child in ex.children(expr) if child in spoiled]
        match expr:
            case ex.Const(number, dtype):
                values[expr] = np.asarray(number, dtype)
            case ex.IndexValue(position):
                values[expr] = _positions(position, box)
            case ex.NonNegative(position):
                values[expr] = _positions(position, box) >= 0
            case ex.Cast(value, dtype):
                values[expr] = _cast(values[value], dtype)
            case ex.Apply(op, [value], dtype) if op in ex.REINTERPRETATIONS:
                values[expr] = np.asarray(values[value]).view(dtype)
            case ex.Apply(op, args):
                values[expr] = _OPERATIONS[op](*(values[arg] for arg in args))
            case ex.Select(condition, then, otherwise):
                values[expr] = np.where(values[condition], values[then], values[otherwise])
                if marks:
                    test, first, second = (spoiled.get(part, False) for part in ex.children(expr))
                    marks = [test, np.where(values[condition], first, second)]
            case ex.Load(buffer, indices):
                values[expr] = _load(memory[buffer], indices, box, values)
                for part, size in zip(indices, buffer.sized_shape, strict=True):
                    if not isinstance(part, ix.Index):
                        marks.append((values[part] < 0) | (values[part] >= size))
        if marks:
            spoiled[expr] = reduce(np.logical_or, marks)
    if any(np.any(spoiled[root]) for root in roots if root in spoiled):
        raise Error("an index that comes from data is out of range; check the indices")
    return [values[root] for root in roots]


def _load(
    data: Array,
    indices: Sequence[ix.Index | ex.Expr],
    box: _Box,
    values: Mapping[ex.Expr, Array],
) -> Array:
    if not data.size:
        return np.zeros((), data.dtype)
    offset = ix.flatten(
        [part if isinstance(part, ix.Index) else ix.index(0) for part in indices], data.shape
    )
    from_data = [
        values[part] * math.prod(data.shape[dimension + 1 :])
        for dimension, part in enumerate(indices)
        if not isinstance(part, ix.Index)
    ]
    low, high = offset.bounds
    if from_data or low < 0 or high >= data.size or not all(atom in box for atom in offset.terms):
        return np.asarray(data.take(sum(from_data, _positions(offset, box)), mode="clip"))
    steps = [(offset.terms.get(axis, 0), points) for axis, points in box.items()]
    first = offset.const + sum(step * points.start for step, points in steps)
    return np.lib.stride_tricks.as_strided(
        data.reshape(-1)[first:],
        [len(points) if step else 1 for step, points in steps],
        [step * data.itemsize for step, _ in steps],
    )


def _positions(position: ix.Index, box: _Box) -> Array:
    total = np.asarray(position.const, np.int64)
    for atom, scale in position.terms.items():
        match atom:
            case ix.Var():
                sizes = [-1 if axis is atom else 1 for axis in box]
                term = np.arange(box[atom].start, box[atom].stop).reshape(sizes)
            case ix.Div(value, divisor):
                term = _positions(value, box) // max(ix.size_of(divisor), 1)
            case ix.Mod(value, divisor):
                term = _positions(value, box) % max(ix.size_of(divisor), 1)
            case ix.Min(left, right):
                term = np.minimum(_positions(left, box), _positions(right, box))
            case ix.Product():
                term = reduce(np.multiply, (_positions(part, box) for part in ix.operands(atom)))
            case ix.Symbol() | ix.Broadcast():
                term = np.asarray(ix.index(atom).size)
        total = total + term * scale
    return total


def _cast(value: Array, dtype: str) -> Array:
    if value.dtype.name in HALVES or dtype in HALVES:
        value = value.astype("float32")
    if value.dtype.name in FLOATS and dtype in INTEGERS:
        low, high = extremes(dtype)
        too_high = value >= float(high + 1)
        inside = np.where(too_high | np.isnan(value), 0, np.maximum(value, float(low)))
        return np.where(too_high, np.asarray(high, dtype), inside.astype(dtype))
    return value.astype(dtype)


def _divide(left: Array, right: Array) -> Array:
    if left.dtype.kind == "f":
        return np.asarray(left / right)
    return np.asarray((left - np.fmod(left, right)) // right)


def _erf(value: Array) -> Array:
    return np.asarray(np.frompyfunc(math.erf, 1, 1)(value), value.dtype)


_OPERATIONS: Mapping[str, Callable[..., Array]] = {
    "add": np.add,
    "sub": np.subtract,
    "mul": np.multiply,
    "div": _divide,
    "rem": np.fmod,
    "min": np.minimum,
    "max": np.maximum,
    "eq": np.equal,
    "ne": np.not_equal,
    "lt": np.less,
    "le": np.less_equal,
    "and": np.bitwise_and,
    "or": np.bitwise_or,
    "xor": np.bitwise_xor,
    "not": np.invert,
    "neg": np.negative,
    "abs": np.abs,
    "shl": np.left_shift,
    "shr": np.right_shift,
    **{name: _erf if name == "erf" else getattr(np, name) for name in ex.ELEMENTARY},
    "floor": np.floor,
    "ceil": np.ceil,
    "round": np.rint,
    "pow": np.power,
}
