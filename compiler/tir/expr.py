"""Typed scalar expressions, shared by TE and TIR.

The arithmetic, defined once:

- Integers wrap around. `div` rounds towards zero and `rem` takes the dividend's sign. Dividing
  by zero gives 0, and so does its remainder.
- A shift by a negative count, or by the type's width or more, moves every bit out. `shr` fills
  with the sign bit.
- Floats follow IEEE 754, except that a product may fuse with a sum, and a schedule may reorder a
  reduction. `min` and `max` pass a NaN on.
- A float cast to an integer is cut towards zero and saturates; NaN gives 0.
- float16 and bfloat16 have no arithmetic. A cast to either goes through float32, to the nearest.
- `Select` evaluates only the branch that it takes, so its condition can guard a load.

Nodes are immutable, compare by identity, and may be shared, so a walk must visit each once.
"""

from __future__ import annotations

from collections.abc import Callable, Iterable, Mapping
from dataclasses import dataclass, field
from math import prod
from typing import TypeAlias

from tunewell.compiler.dtypes import FLOATS, HALVES, INTEGERS, ITEMSIZE, Array
from tunewell.compiler.tir.index import Dim, Index, Var, size_of, typical
from tunewell.compiler.tir.layout import Layout
from tunewell.compiler.tir.weight_class import WeightClass

_ANY = ("bool", *INTEGERS, *FLOATS)
_NUMBERS = INTEGERS + FLOATS
_BITS = ("bool", *INTEGERS)
COMPARISONS = ("eq", "ne", "lt", "le")
# These have the names of C's functions, and their meanings.
ELEMENTARY = (
    *("sqrt", "exp", "expm1", "log", "log1p", "erf", "sin", "cos", "tan", "sinh", "cosh", "tanh"),
    *("asin", "acos", "atan", "asinh", "acosh", "atanh"),
)
# The operations that give the same bits another type, by their operand's.
REINTERPRETATIONS: Mapping[str, Mapping[str, str]] = {
    "to_bits": {name: f"uint{8 * ITEMSIZE[name]}" for name in FLOATS + HALVES},
    "to_float": {f"uint{bits}": f"float{bits}" for bits in (16, 32, 64)},
    "to_bfloat": {"uint16": "bfloat16"},
}

# Operation: how many operands it takes, and their possible types. Operands share one type.
OPERATIONS: Mapping[str, tuple[int, tuple[str, ...]]] = {
    **dict.fromkeys(("add", "sub", "mul", "div", "rem"), (2, _NUMBERS)),
    **dict.fromkeys(("min", "max", *COMPARISONS), (2, _ANY)),
    **dict.fromkeys(("and", "or", "xor"), (2, _BITS)),
    **dict.fromkeys(("neg", "abs"), (1, _NUMBERS)),
    **dict.fromkeys(("shl", "shr"), (2, INTEGERS)),
    **dict.fromkeys(ELEMENTARY, (1, FLOATS)),
    **{op: (1, tuple(types)) for op, types in REINTERPRETATIONS.items()},
    **dict.fromkeys(("floor", "ceil", "round"), (1, FLOATS)),  # round: halves go to even
    "pow": (2, FLOATS),
    "not": (1, _BITS),
}


@dataclass(frozen=True, slots=True)
class Packing:
    """How a weight of `shape` was re-tiled. Part of a rewritten workload's identity."""

    shape: tuple[int, ...]
    layout: Layout


@dataclass(frozen=True, slots=True, eq=False)
class Buffer:
    """A dense, row-major array. A constant one is a weight, and may remember its data.

    Where the shape is symbolic, `size` and `nbytes` are estimates.
    """

    name: str
    shape: tuple[Dim, ...]
    dtype: str
    constant: bool = False
    packing: Packing | None = None
    data: Array | None = field(default=None, repr=False)
    weight_class: WeightClass | None = None  # A packed one has that of its original.

    @property
    def sized_shape(self) -> tuple[int, ...]:
        """The shape with each symbol at its own size."""
        return tuple(map(size_of, self.shape))

    @property
    def size(self) -> int:
        return prod(map(typical, self.shape))

    @property
    def nbytes(self) -> int:
        return self.size * ITEMSIZE[self.dtype]


@dataclass(frozen=True, slots=True, eq=False)
class Const:
    value: float
    dtype: str


@dataclass(frozen=True, slots=True, eq=False)
class Operand:
    """A value that a reducer combines. Its identity is its meaning."""

    dtype: str


@dataclass(frozen=True, slots=True, eq=False)
class IndexValue:
    """An index, used as a number."""

    index: Index
    dtype: str = "int64"


@dataclass(frozen=True, slots=True, eq=False)
class NonNegative:
    """`index >= 0`: the one comparison of indices, from which bounds can be proved."""

    index: Index
    dtype: str = "bool"


@dataclass(frozen=True, slots=True, eq=False)
class Load:
    """An element. An index that is an int64 expression comes from data: it is checked at run
    time, and one outside `range(size)` fails the run without touching that memory."""

    buffer: Buffer
    indices: tuple[Index | Expr, ...]

    @property
    def dtype(self) -> str:
        return self.buffer.dtype


@dataclass(frozen=True, slots=True, eq=False)
class Apply:
    """One of `OPERATIONS`."""

    op: str
    args: tuple[Expr, ...]
    dtype: str


@dataclass(frozen=True, slots=True, eq=False)
class Cast:
    value: Expr
    dtype: str


@dataclass(frozen=True, slots=True, eq=False)
class Select:
    condition: Expr
    then: Expr
    otherwise: Expr
    dtype: str


Expr: TypeAlias = Const | Operand | IndexValue | NonNegative | Load | Apply | Cast | Select


@dataclass(frozen=True, slots=True, eq=False)
class Reducer:
    """A commutative, associative way to combine two tuples: `left, right -> combine`."""

    left: tuple[Operand, ...]
    right: tuple[Operand, ...]
    combine: tuple[Expr, ...]
    identity: tuple[Const, ...]

    @property
    def op(self) -> str | None:
        """The operation, if this is just one applied to the two sides."""
        match self.combine:
            case [Apply(op, args)] if args == (*self.left, *self.right):
                return op
        return None


def apply(op: str, *args: Expr) -> Apply:
    dtype = args[0].dtype
    if op in REINTERPRETATIONS:
        return Apply(op, args, REINTERPRETATIONS[op].get(dtype, dtype))
    return Apply(op, args, "bool" if op in COMPARISONS else dtype)


def children(expr: Expr) -> tuple[Expr, ...]:
    """Every pass calls this for every node, and `match` takes three times as long."""
    if type(expr) is Apply:
        return expr.args
    if isinstance(expr, Load):
        return tuple([part for part in expr.indices if not isinstance(part, Index)])
    if type(expr) is Select:
        return expr.condition, expr.then, expr.otherwise
    return (expr.value,) if type(expr) is Cast else ()


def indices(expr: Expr) -> tuple[Index, ...]:
    """The indices that a node holds itself."""
    if isinstance(expr, Load):
        return tuple(part for part in expr.indices if isinstance(part, Index))
    return (expr.index,) if isinstance(expr, IndexValue | NonNegative) else ()


def is_uniform(expr: Expr) -> bool:
    """Whether this is a number, or one element that is the same at every point."""
    if isinstance(expr, Load):
        return all(isinstance(at, Index) and not at.terms for at in expr.indices)
    return isinstance(expr, Const)


def walk(roots: Iterable[Expr]) -> list[Expr]:
    """Every node once, operands first."""
    done: dict[Expr, None] = {}
    path: list[Expr] = []
    waiting = [iter(roots)]
    while waiting:
        for expr in waiting[-1]:
            if expr not in done:
                if operands := children(expr):
                    path.append(expr)
                    waiting.append(iter(operands))
                    break
                done[expr] = None
        else:
            waiting.pop()
            if path:
                done[path.pop()] = None
    return list(done)


def loads(roots: Iterable[Expr]) -> list[Load]:
    return [expr for expr in walk(roots) if isinstance(expr, Load)]


def rewrite(roots: Iterable[Expr], rule: Callable[[Expr], Expr]) -> tuple[Expr, ...]:
    """Apply `rule` to every node once, after its operands."""
    roots = tuple(roots)
    new: dict[Expr, Expr] = {}
    for old in walk(roots):
        expr = old
        if (own := children(old)) and (parts := tuple(map(new.__getitem__, own))) != own:
            if isinstance(old, Apply):
                expr = Apply(old.op, parts, old.dtype)
            elif isinstance(old, Load):
                at = (i if isinstance(i, Index) else new[i] for i in old.indices)
                expr = Load(old.buffer, tuple(at))
            elif isinstance(old, Select):
                expr = Select(parts[0], parts[1], parts[2], old.dtype)
            else:
                expr = Cast(parts[0], old.dtype)
        new[old] = rule(expr)
    return tuple(new[root] for root in roots)


def substitute(roots: Iterable[Expr], values: Mapping[Var, Index]) -> tuple[Expr, ...]:
    """Replace variables in every index."""

    def rule(expr: Expr) -> Expr:
        match expr:
            case IndexValue(position) | NonNegative(position):
                return type(expr)(position.substitute(values))
            case Load(buffer, indices):
                moved = (i.substitute(values) if isinstance(i, Index) else i for i in indices)
                return Load(buffer, tuple(moved))
        return expr

    return rewrite(roots, rule)


def implied(condition: Expr, holds: bool) -> list[Index]:
    """Indices that cannot be negative where `condition` has the value `holds`."""
    found: dict[Index, None] = {}
    stack, seen = [(condition, holds)], set()
    while stack:
        if (item := stack.pop()) in seen:
            continue
        seen.add(item)
        match item:
            case NonNegative(position), true:
                found[position if true else -position - 1] = None
            case Apply("not", [inner]), true:
                stack.append((inner, not true))
            case (Apply("and", args), True) | (Apply("or", args), False):
                stack.extend((arg, item[1]) for arg in reversed(args))
    return list(found)
