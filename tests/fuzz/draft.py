"""A graph under construction, whose every node is checked and evaluated as it is added."""

import random
from contextlib import contextmanager
from dataclasses import dataclass
from functools import cache, partial
from itertools import count
from math import prod

import numpy as np
import onnx
from onnx import helper

from tests.fuzz.bounds import apply, exactly
from tests.fuzz.case import Leaf, Unfit

FLOATS = ("float32", "float64", "float16")
INTEGERS = tuple(f"{sign}int{bits}" for sign in ("", "u") for bits in (8, 16, 32, 64))
DTYPES = (*FLOATS, *INTEGERS, "bool")
# Around the widths of vectors and of register tiles.
_SIZES = (1, 2, 3, 4, *range(1, 10), 12, 15, 16, 17, 24, 31, 32, 33, 48, 63, 65, 97, 130)
_SCALARS = (0, 1, -1, 2, 3, 0.5, -0.0, 0.125, 4, 0.1, -2.5, 10, 1e-5)


class Size(int):
    """A dimension: its size in the first run, and in `each`. `source` is a value and its axis."""

    def __new__(cls, each, source=None):
        size = super().__new__(cls, each[0])
        size.each, size.source = tuple(each), source
        return size


def varies(size):
    return isinstance(size, Size) and len(set(size.each)) > 1


@dataclass(frozen=True, slots=True, eq=False)
class Value:
    name: str
    runs: list

    @property
    def dtype(self):
        return self.runs[0].dtype.name

    @property
    def rank(self):
        return self.runs[0].value.ndim

    @property
    def shapes(self):
        return [run.value.shape for run in self.runs]

    @property
    def shape(self):
        return [Size(each, (self, n)) for n, each in enumerate(zip(*self.shapes, strict=True))]


@cache
def schema(name, opset):
    try:
        found = onnx.defs.get_schema(name, opset)
    except onnx.defs.SchemaError:
        return None
    return None if found.deprecated else found


class Draft:
    """`d.Add(x, y)` adds a node. A keyword is an attribute or an input, as the opset has it, and
    is left out if it is neither. An array is a constant."""

    def __init__(self, seed, opsets):
        self.rng, self.noise = random.Random(seed), np.random.default_rng(seed)
        self.opset = self.rng.choice(opsets)
        self.runs = 3 if self.chance(0.2) else 1
        self.hostility = self.rng.choice([0, 0, 0.15, 0.5])
        self.emptiness = self.rng.choice([0, 0, 0, 0.1])
        self.usual = self.rng.choice(["float32"] * 14 + ["int32", "int64", *FLOATS, *DTYPES])
        self.leaves, self.nodes, self.pool, self.symbols = {}, [], [], []
        self.known = [{} for _ in range(self.runs)]
        self.names = (f"v{n}" for n in count())

    def chance(self, share):
        return self.rng.random() < share

    def one(self, *choices):
        return self.rng.choice(choices)

    def maybe(self, *choices):
        return self.one(*choices) if self.chance(0.5) else None

    def axis(self, rank):
        """Negative ones came with opset 11."""
        return self.rng.randrange(-rank if self.opset >= 11 else 0, rank)

    def axes(self, rank, least=1):
        chosen = self.rng.sample(range(rank), self.rng.randint(min(least, rank), rank))
        return [axis - rank * (self.opset >= 11 and self.chance(0.3)) for axis in chosen]

    def size(self, most=130):
        if self.chance(self.emptiness):
            return 0
        return self.rng.choice([size for size in _SIZES if size <= max(most, 1)])

    def dimension(self, most=130):
        """A size that may differ between runs."""
        if self.runs == 1 or self.chance(0.6):
            return self.size(most)
        if not self.symbols or self.chance(0.4):
            self.symbols.append(Size([self.size(min(most, 33)) for _ in range(self.runs)]))
        return self.rng.choice(self.symbols)

    def sizes(self, rank, room=3000):
        shape = []
        for _ in range(rank):
            shape.append(self.dimension(room // 2 ** (rank - len(shape) - 1)))
            room //= max(*getattr(shape[-1], "each", shape[-1:]), 1)
        return self.rng.sample(shape, rank)

    def data(self, shape, dtype, hostile=False):
        noise, dtype = self.noise, np.dtype(dtype)
        if dtype.kind == "b":
            return np.asarray(noise.random(shape) < self.one(0.5, 0.5, 0.1, 0.9))
        if dtype.kind == "f":
            limits = np.finfo(dtype)
            odd = [np.nan, np.inf, -np.inf, 0.0, -0.0]
            if self.chance(0.4):
                edges = (
                    limits.max,
                    limits.min,
                    limits.tiny,
                    limits.tiny / 4,
                    limits.smallest_subnormal,
                )
                odd = [0.0, -0.0, *edges, 100, -100, 2**31, 2**63]
            plain = self.one(
                noise.normal(size=shape),
                noise.normal(size=shape),
                noise.integers(-8, 9, shape) / 2,
                noise.uniform(0.1, self.one(1, 3), shape),
                noise.normal(self.one(0, 0, 100), self.one(0.05, 10), shape),
                noise.normal(size=shape) * (noise.random(shape) < 0.05),
                np.full(shape, self.one(0.1, 1, -3.3, 123.4567)),
            )
        else:
            limits = np.iinfo(dtype)
            odd = [limits.min, limits.max, limits.min + 1, limits.max - 1, 0, -(limits.min < 0)]
            reach = self.one(3, 9, 100, limits.max if hostile or dtype.itemsize == 1 else 20)
            plain = noise.integers(max(-reach, limits.min), reach, shape, dtype, endpoint=True)
        share = hostile * self.one(0.5, 0.1, 2 / max(prod(shape), 2))
        chosen = noise.choice(
            np.array(self.rng.sample(odd, self.one(1, 2, len(odd))), dtype), shape
        )
        return np.where(noise.random(shape) < share, chosen, np.asarray(plain).astype(dtype))

    def leaf(self, shape, dtype, constant=0.3, make=None):
        """An input, or with this chance a constant. `make` gives an array for a shape."""
        make = make or partial(self.data, dtype=dtype, hostile=self.chance(self.hostility))
        shapes = [
            tuple(size.each[run] if isinstance(size, Size) else size for size in shape)
            for run in range(self.runs)
        ]
        if max(map(prod, shapes)) > 60_000:
            raise Unfit("the tensor is too large")
        if len(set(shapes)) == 1 and self.chance(constant):
            return self.constant(np.asarray(make(shapes[0]), dtype))
        return self.add_leaf(Leaf("input", tuple(np.asarray(make(each), dtype) for each in shapes)))

    def weight(self, shape, dtype, low=None, high=None):
        make = None if low is None else partial(self.noise.uniform, low, high)
        return self.leaf(shape, dtype, 0.85, make)

    def constant(self, array):
        as_node = self.chance(0.15) and (self.opset >= 9 or array.dtype.kind == "f")
        return self.add_leaf(Leaf("node" if as_node else "initializer", (array,)))

    def given(self, values, dtype="int64"):
        """A shape, bounds or the like, which sometimes only a run supplies."""
        return self.leaf(np.shape(values), dtype, 0.85, lambda _: values)

    def scalar(self, dtype):
        odd = [np.inf, -np.inf, np.nan, 1e-20, 1e20] if self.chance(self.hostility) else _SCALARS
        return np.array(self.rng.choice(odd if dtype in FLOATS else _SCALARS[:5])).astype(dtype)

    def add_leaf(self, leaf):
        name = next(self.names)
        self.leaves[name] = leaf
        return self.bind(name, [exactly(leaf.at(run)) for run in range(self.runs)])

    def bind(self, name, runs):
        for known, value in zip(self.known, runs, strict=True):
            known[name] = value
        return Value(name, runs)

    def dtypes(self, name, position=0):
        """Those that an operator takes there."""
        if not (found := schema(name, self.opset)):
            raise Unfit(f"opset {self.opset} has no {name}")
        spelled = {"float32": "float", "float64": "double"}
        return [t for t in DTYPES if f"tensor({spelled.get(t, t)})" in found.inputs[position].types]

    def pick(self, dtypes=DTYPES, ranks=range(6), fits=lambda value: True):
        """A recent value if one suits, else a new one. `dtypes` may name an operator."""
        dtypes = self.dtypes(dtypes) if isinstance(dtypes, str) else dtypes
        suitable = [v for v in self.pool if v.dtype in dtypes and v.rank in ranks and fits(v)]
        if suitable and self.chance(0.93):
            return suitable[-1] if self.chance(0.65) else self.rng.choice(suitable)
        dtype = self.usual if self.usual in dtypes else self.one(dtypes[0], self.one(*dtypes))
        rank = self.rng.choices(ranks, [(1, 3, 5, 4, 4, 1)[rank] for rank in ranks])[0]
        self.pool.append(self.leaf(self.sizes(rank), dtype, 0.08))
        return self.pool[-1]

    def within(self, shape):
        """A shape that broadcasts to this one."""
        shape = shape[self.one(0, self.rng.randint(0, len(shape))) :]
        return [1 if self.chance(0.3) else size for size in shape]

    def partner(self, x, dtype=None):
        """Something that broadcasts with x."""
        dtype = dtype or x.dtype
        like = [v for v in self.pool if v.dtype == dtype and _broadcast(v.shapes, x.shapes)]
        if like and self.chance(0.35):
            return self.rng.choice(like)
        if self.chance(0.3):
            return self.constant(self.scalar(dtype))
        shape = [
            self.dimension(9) if set(s.each) == {1} and self.chance(0.3) else s for s in x.shape
        ]
        return self.leaf(self.within([self.size(3)] * self.chance(0.1) + shape), dtype, 0.5)

    def shape_tensor(self, sizes):
        """Sizes as a tensor, which reads from other values those that differ between runs."""
        if not any(map(varies, sizes)):
            return self.given([*map(int, sizes)])
        if not all(size.source for size in sizes if varies(size)):
            raise Unfit("no value has that size")
        parts = [
            self.Gather(self.Shape(s.source[0]), np.array([s.source[1]]))
            if varies(s)
            else np.array([int(s)])
            for s in sizes
        ]
        return self.Concat(*parts, axis=0)

    @contextmanager
    def scope(self):
        """Gives the list of a sub-graph's nodes."""
        outer = self.nodes, self.pool
        self.nodes, self.pool = [], list(self.pool)
        try:
            yield self.nodes
        finally:
            self.nodes, self.pool = outer

    def __getattr__(self, name):
        return partial(self.op, name)

    def op(self, name, *args, outputs=1, **keywords):
        if not (found := schema(name, self.opset)):
            raise Unfit(f"opset {self.opset} has no {name}")
        args, attrs, formals = list(args), {}, [each.name for each in found.inputs]
        for key, value in keywords.items():
            if value is not None and key in found.attributes:
                if isinstance(value, Value) or (isinstance(value, list) and not value):
                    raise Unfit(f"{key} cannot be written as an attribute")
                attrs[key] = value.tolist() if isinstance(value, np.ndarray) else value
            elif value is not None and key in formals:
                args += [None] * (formals.index(key) + 1 - len(args))
                args[formals.index(key)] = (
                    np.array(value, "int64") if isinstance(value, list | int) else value
                )
        while args and args[-1] is None:
            args.pop()
        args = [
            self.constant(np.asarray(a)) if isinstance(a, np.ndarray | np.generic) else a
            for a in args
        ]
        names = [next(self.names) for _ in range(outputs)]
        try:
            node = helper.make_node(name, [arg.name if arg else "" for arg in args], names, **attrs)
        except ValueError as error:
            raise Unfit(f"an attribute cannot hold it: {error}") from None
        runs = [apply(node, self.opset, known) for known in self.known]
        if any(
            len({run[n].value.ndim for run in runs}) > 1 or runs[0][n].value.ndim > 6
            for n in range(outputs)
        ):
            raise Unfit("the rank is too large, or differs between runs")
        results = [self.bind(each, [run[n] for run in runs]) for n, each in enumerate(names)]
        self.nodes.append(node)
        self.pool += reversed(results)
        return results[0] if outputs == 1 else results


def _broadcast(shapes, others):
    pairs = zip(shapes, others, strict=True)
    return all(
        a == b or 1 in (a, b) for x, y in pairs for a, b in zip(x[::-1], y[::-1], strict=False)
    )
