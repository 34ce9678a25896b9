"""Integer index arithmetic, always in simplified form.

An `Index` is a constant plus a sum of atoms with integer coefficients. The arithmetic is exact:
`//` rounds down, `%` is never negative, and both take a positive constant divisor. A variable
carries its own range, so every index has bounds, and the operators use them to simplify.
"""

from __future__ import annotations

from collections.abc import Iterable, Mapping, Sequence
from dataclasses import dataclass
from math import gcd
from typing import TypeAlias

MAX_DIMENSION = 2**31 - 1


@dataclass(frozen=True, slots=True, eq=False)
class Var:
    """A loop or axis variable in `range(extent)`. Its name is only for people."""

    name: str
    extent: int


@dataclass(frozen=True, slots=True)
class Symbol:
    """A model's named dimension, whose size is not known yet."""

    name: str


@dataclass(frozen=True, slots=True)
class Div:
    value: Index
    divisor: int


@dataclass(frozen=True, slots=True)
class Mod:
    value: Index
    divisor: int


@dataclass(frozen=True, slots=True)
class Min:
    left: Index
    right: Index


@dataclass(frozen=True, slots=True)
class Product:
    left: Index
    right: Index


Atom: TypeAlias = Var | Symbol | Div | Mod | Min | Product
Leaf: TypeAlias = Var | Symbol


class Index:
    """`const + sum(coefficient * atom)`. Immutable, and equal to any index of the same form."""

    __slots__ = ("_bounds", "_hash", "_leaves", "const", "terms")

    def __init__(self, terms: Mapping[Atom, int], const: int = 0) -> None:
        self.terms = terms
        self.const = const
        self._hash: int | None = None
        self._bounds: tuple[int, int] | None = None
        self._leaves: frozenset[Leaf] | None = None

    def __eq__(self, other: object) -> bool:
        return isinstance(other, Index) and self.const == other.const and self.terms == other.terms

    def __hash__(self) -> int:
        if self._hash is None:
            self._hash = hash((frozenset(self.terms.items()), self.const))
        return self._hash

    def __reduce__(self) -> tuple[type[Index], tuple[Mapping[Atom, int], int]]:
        # The cached hash depends on addresses, so it must not travel to another process.
        return Index, (self.terms, self.const)

    def __repr__(self) -> str:
        return format_index(self, {})

    @property
    def bounds(self) -> tuple[int, int]:
        """A lowest and a highest value, both included. They may be loose."""
        if self._bounds is None:
            low = high = self.const
            for atom, scale in self.terms.items():
                first, last = atom_bounds(atom)
                low += scale * (first if scale > 0 else last)
                high += scale * (last if scale > 0 else first)
            self._bounds = low, high
        return self._bounds

    @property
    def leaves(self) -> frozenset[Leaf]:
        """The variables and symbols that it depends on."""
        if self._leaves is None:
            self._leaves = frozenset().union(*map(atom_leaves, self.terms))
        return self._leaves

    def __add__(self, other: Index | int) -> Index:
        if isinstance(other, int):
            return Index(self.terms, self.const + other)
        return linear(((self, 1), (other, 1)))

    __radd__ = __add__

    def __sub__(self, other: Index | int) -> Index:
        return self + -other

    def __rsub__(self, other: int) -> Index:
        return -self + other

    def __neg__(self) -> Index:
        return self * -1

    def __mul__(self, other: Index | int) -> Index:
        if isinstance(other, int):
            return linear(((self, other),))
        if not other.terms:
            return self * other.const
        return Index({Product(self, other): 1}) if self.terms else other * self.const

    __rmul__ = __mul__

    def __floordiv__(self, divisor: int) -> Index:
        whole, rest = _split(self, divisor)  # (d*w + r) // d = w + r // d
        low, high = rest.bounds
        if low // divisor == high // divisor:
            return whole + low // divisor
        if factored := _factor(rest, divisor):  # (g*a + r) // (g*c) = a // c, for r in [0, g)
            factor, coarse, _ = factored
            return whole + coarse // (divisor // factor)
        for atom, scale in rest.terms.items():
            if isinstance(atom, Div) and scale == 1:  # (x // a + y) // d = (x + a*y) // (a*d)
                others = rest - Index({atom: 1})
                return whole + (atom.value + others * atom.divisor) // (atom.divisor * divisor)
        return whole + Index({Div(rest, divisor): 1})

    def __mod__(self, divisor: int) -> Index:
        _, rest = _split(self, divisor)  # (d*w + r) % d = r % d
        low, high = rest.bounds
        if low // divisor == high // divisor:
            return rest - low // divisor * divisor
        if factored := _factor(rest, divisor):  # (g*a + r) % (g*c) = g * (a % c) + r
            factor, coarse, fine = factored
            return coarse % (divisor // factor) * factor + fine
        for atom, scale in rest.terms.items():
            if isinstance(atom, Mod) and atom.divisor % divisor == 0:  # x % (k*d) % d = x % d
                return (rest + (atom.value - Index({atom: 1})) * scale) % divisor
        return Index({Mod(rest, divisor): 1})

    def substitute(self, values: Mapping[Var, Index] | Mapping[Symbol, Index]) -> Index:
        """Replace variables or symbols, and simplify the result."""
        if self.leaves.isdisjoint(values):
            return self
        return linear(
            ((_substitute_atom(atom, values), scale) for atom, scale in self.terms.items()),
            self.const,
        )


Dim: TypeAlias = int | Index


def index(value: Atom | Index | int) -> Index:
    """An index for a number or an atom. A variable with one value is zero."""
    if isinstance(value, Index):
        return value
    if isinstance(value, int):
        return Index({}, value)
    return Index({} if isinstance(value, Var) and value.extent == 1 else {value: 1})


def dim(value: Dim) -> Dim:
    """A dimension in its plainest form: an int wherever it is constant."""
    return value.const if isinstance(value, Index) and not value.terms else value


def linear(parts: Iterable[tuple[Index, int]], const: int = 0) -> Index:
    """`const + sum(part * scale)`."""
    terms: dict[Atom, int] = {}
    for part, scale in parts:
        const += part.const * scale
        for atom, coefficient in part.terms.items():
            if total := terms.get(atom, 0) + coefficient * scale:
                terms[atom] = total
            else:
                terms.pop(atom, None)
    return Index(terms, const)


def minimum(left: Index, right: Index) -> Index:
    low, high = (left - right).bounds
    if high <= 0:
        return left
    return right if low >= 0 else Index({Min(left, right): 1})


def maximum(left: Index, right: Index) -> Index:
    return -minimum(-left, -right)


def flatten(indices: Sequence[Index], shape: Sequence[int]) -> Index:
    """The row-major offset of an element."""
    offset = index(0)
    for position, size in zip(indices, shape, strict=True):
        offset = linear(((offset, size), (position, 1)))
    return _recombine(offset)


def unflatten(offset: Index, shape: Sequence[int]) -> tuple[Index, ...]:
    """The element at a row-major offset, which must lie inside the shape."""
    indices = []
    for size in reversed(shape[1:]):
        indices.append(offset % max(size, 1))
        offset //= max(size, 1)
    return (offset, *reversed(indices)) if shape else ()


def atom_bounds(atom: Atom) -> tuple[int, int]:
    match atom:
        case Var():
            return 0, max(atom.extent - 1, 0)
        case Div(value, divisor):
            return value.bounds[0] // divisor, value.bounds[1] // divisor
        case Mod(_, divisor):
            return 0, divisor - 1
        case Min(left, right):
            mean = (left + right).bounds[1] // 2  # This is what shows that abs(x) is not negative.
            return min(left.bounds[0], right.bounds[0]), min(left.bounds[1], right.bounds[1], mean)
        case Product(left, right):
            corners = [a * b for a in left.bounds for b in right.bounds]
            return min(corners), max(corners)
        case Symbol():
            return 0, MAX_DIMENSION


def atom_leaves(atom: Atom) -> frozenset[Leaf]:
    match atom:
        case Var() | Symbol():
            return frozenset((atom,))
        case Div(value) | Mod(value):
            return value.leaves
        case Min(left, right) | Product(left, right):
            return left.leaves | right.leaves


def format_index(value: Index, names: Mapping[Var, str]) -> str:
    """Python's notation. `names` overrides the variables' own."""

    def operand(part: Index) -> str:
        text = format_index(part, names)
        return f"({text})" if " " in text else text

    def spell(atom: Atom) -> str:
        match atom:
            case Var():
                return names.get(atom, atom.name)
            case Symbol(name):
                return name
            case Div(inner, divisor):
                return f"{operand(inner)} // {divisor}"
            case Mod(inner, divisor):
                return f"{operand(inner)} % {divisor}"
            case Min(left, right):
                return f"min({format_index(left, names)}, {format_index(right, names)})"
            case Product(left, right):
                return f"{operand(left)} * {operand(right)}"

    signed = [
        (scale, spell(atom) + (f" * {abs(scale)}" if abs(scale) != 1 else ""))
        for atom, scale in value.terms.items()
    ]
    if value.const or not signed:
        signed.append((value.const, str(abs(value.const))))
    signed.sort(key=lambda term: term[0] < 0)
    text = " ".join(f"{'-' if scale < 0 else '+'} {term}" for scale, term in signed)
    return text[2:] if text[0] == "+" else f"0 {text}" if value.terms else str(value.const)


def _substitute_atom(atom: Atom, values: Mapping[Var, Index] | Mapping[Symbol, Index]) -> Index:
    match atom:
        case Var() | Symbol():
            return values[atom] if atom in values else Index({atom: 1})  # type: ignore[index]
        case Div(value, divisor):
            return value.substitute(values) // divisor
        case Mod(value, divisor):
            return value.substitute(values) % divisor
        case Min(left, right):
            return minimum(left.substitute(values), right.substitute(values))
        case Product(left, right):
            return left.substitute(values) * right.substitute(values)


def _split(value: Index, divisor: int) -> tuple[Index, Index]:
    """`whole, rest` with `value = divisor * whole + rest`, moving the terms that divide."""
    whole = {atom: scale // divisor for atom, scale in value.terms.items() if scale % divisor == 0}
    rest = {atom: scale for atom, scale in value.terms.items() if scale % divisor}
    return Index(whole, value.const // divisor), Index(rest, value.const % divisor)


def _factor(value: Index, divisor: int) -> tuple[int, Index, Index] | None:
    """`g, a, r` with `value = g * a + r`, where g divides the divisor and r lies in [0, g)."""
    for factor in sorted({gcd(scale, divisor) for scale in value.terms.values()})[::-1]:
        coarse, fine = _split(value, factor)
        low, high = fine.bounds
        if factor > 1 and low // factor == high // factor:
            return factor, coarse + low // factor, fine - low // factor * factor
    return None


def _recombine(value: Index) -> Index:
    """Use `x % c = x - c * (x // c)` wherever that cancels against another term."""

    def divisions(candidate: Index) -> int:
        return sum(isinstance(atom, Div | Mod) for atom in candidate.terms)

    def expand(atoms: Iterable[Mod]) -> Index:
        changes = (
            (mod.value - mod.value // mod.divisor * mod.divisor - index(mod), value.terms[mod])
            for mod in atoms
        )
        return value + linear(changes)

    mods = [atom for atom in value.terms if isinstance(atom, Mod)]
    for chosen in (mods, *([mod] for mod in mods)):
        if chosen and divisions(simpler := expand(chosen)) < divisions(value):
            return _recombine(simpler)
    return value
