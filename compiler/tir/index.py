"""Integer index arithmetic, always in simplified form.

An `Index` is a constant plus a sum of atoms with integer coefficients, with products multiplied
out. The arithmetic is exact: `//` rounds down, and `%` is never negative. Their divisor is a
positive number or a dimension, which counts as 1 where it is 0. A variable carries its own range,
so every index has bounds, and the operators use them to simplify.
"""

from __future__ import annotations

from collections import Counter
from collections.abc import Iterable, Mapping, Sequence
from dataclasses import dataclass, field
from functools import reduce
from math import gcd, prod
from typing import Any, TypeAlias

MAX_DIMENSION = 2**31 - 1


@dataclass(frozen=True, slots=True, eq=False)
class Var:
    """A loop or axis variable in `range(extent)`. Its name is only for people."""

    name: str
    extent: Dim

    @property
    def typical(self) -> int:
        return self.extent if isinstance(self.extent, int) else typical(self.extent)

    @property
    def steps(self) -> int:
        """At the sizes being tuned. A batch of one is typically two, but keeps one thread busy."""
        return max(size_of(self.extent), 1)


@dataclass(frozen=True, slots=True)
class Symbol:
    """A dimension whose size is known only at run time.

    `size` is the one that a kernel is scheduled and measured for, and never decides a value.
    A `token` sets a dimension that a model finds as it runs apart from all others of its name.
    """

    name: str
    size: int = 1
    token: object = field(default=None, repr=False)


@dataclass(frozen=True, slots=True)
class Div:
    value: Index
    divisor: Dim


@dataclass(frozen=True, slots=True)
class Mod:
    value: Index
    divisor: Dim


@dataclass(frozen=True, slots=True)
class Min:
    left: Index
    right: Index


@dataclass(frozen=True, slots=True, eq=False)
class Product:
    """Of at least two atoms, none of them a product. Their order does not count."""

    factors: tuple[Atom, ...]
    _hash: int = field(init=False, repr=False)

    def __post_init__(self) -> None:
        object.__setattr__(self, "_hash", hash(sum(map(hash, self.factors))))

    def __eq__(self, other: object) -> bool:
        return isinstance(other, Product) and (
            self.factors == other.factors or Counter(self.factors) == Counter(other.factors)
        )

    def __hash__(self) -> int:
        return self._hash


@dataclass(frozen=True, slots=True, eq=False)
class Broadcast:
    """The size that these dimensions broadcast to: one that is not 1, if there is any."""

    parts: tuple[Index, ...]

    def __eq__(self, other: object) -> bool:
        return isinstance(other, Broadcast) and set(self.parts) == set(other.parts)

    def __hash__(self) -> int:
        return hash(frozenset(self.parts))


Atom: TypeAlias = Var | Symbol | Div | Mod | Min | Product | Broadcast
Leaf: TypeAlias = Var | Symbol


class Index:
    """`const + sum(coefficient * atom)`. Immutable, and equal to any index of the same form."""

    __slots__ = ("_bounds", "_hash", "_leaves", "_size", "const", "terms")

    def __init__(self, terms: Mapping[Atom, int], const: int = 0) -> None:
        self.terms = terms
        self.const = const
        self._hash: int | None = None
        self._bounds: tuple[int, int] | None = None
        self._leaves: frozenset[Leaf] | None = None
        self._size: int | None = None

    def __eq__(self, other: object) -> bool:
        if not isinstance(other, Index):
            return NotImplemented
        return self.const == other.const and self.terms == other.terms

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
            own = (atom for atom in self.terms if type(atom) is Var)
            others = (atom_leaves(atom) for atom in self.terms if type(atom) is not Var)
            self._leaves = frozenset(own).union(*others)
        return self._leaves

    @property
    def is_dynamic(self) -> bool:
        """Whether it, or the range of one of its variables, depends on a symbol."""
        return any(isinstance(x, Symbol) or not isinstance(x.extent, int) for x in self.leaves)

    @property
    def size(self) -> int:
        """A dimension's value, with each symbol at its own size."""
        if self._size is None:
            sizes = {leaf: index(leaf.size) for leaf in self.leaves if isinstance(leaf, Symbol)}
            self._size = self.substitute(sizes).const
        return self._size

    def __add__(self, other: Dim) -> Index:
        if isinstance(other, int):
            return Index(self.terms, self.const + other)
        return linear(((self, 1), (other, 1))) if isinstance(other, Index) else NotImplemented

    __radd__ = __add__

    def __sub__(self, other: Dim) -> Index:
        if isinstance(other, Index):
            return linear(((self, 1), (other, -1)))
        return self + -other

    def __rsub__(self, other: int) -> Index:
        return -self + other

    def __neg__(self) -> Index:
        return self * -1

    def __mul__(self, other: Dim) -> Index:
        if isinstance(other, int):
            terms = {atom: scale * other for atom, scale in self.terms.items()} if other else {}
            return Index(terms, self.const * other)
        if not isinstance(other, Index):
            return NotImplemented
        crossed = (
            (Index({Product((*factors(a), *factors(b))): 1}), s * t)
            for a, s in self.terms.items()
            for b, t in other.terms.items()
        )
        return linear(((self, other.const), (Index(other.terms), self.const), *crossed))

    __rmul__ = __mul__

    def __floordiv__(self, divisor: Dim) -> Index:
        if not isinstance(divisor := dim(divisor), int):
            return _divide(self, divisor)[0] if isinstance(divisor, Index) else NotImplemented
        whole, rest = _split(self, divisor)  # (d*w + r) // d = w + r // d
        low, high = rest.bounds
        if low // divisor == high // divisor:
            return whole + low // divisor
        if factored := _factor(rest, divisor):  # (g*a + r) // (g*c) = a // c, for r in [0, g)
            factor, coarse, _ = factored
            return whole + coarse // (divisor // factor)
        for atom, scale in rest.terms.items():
            # (x // a + y) // d = (x + a*y) // (a*d)
            if isinstance(atom, Div) and scale == 1 and isinstance(atom.divisor, int):
                others = rest - Index({atom: 1})
                return whole + (atom.value + others * atom.divisor) // (atom.divisor * divisor)
        return whole + Index({Div(rest, divisor): 1})

    def __rfloordiv__(self, other: int) -> Index:
        return index(other) // self

    def __mod__(self, divisor: Dim) -> Index:
        if not isinstance(divisor := dim(divisor), int):
            return _divide(self, divisor)[1] if isinstance(divisor, Index) else NotImplemented
        _, rest = _split(self, divisor)  # (d*w + r) % d = r % d
        low, high = rest.bounds
        if low // divisor == high // divisor:
            return rest - low // divisor * divisor
        if factored := _factor(rest, divisor):  # (g*a + r) % (g*c) = g * (a % c) + r
            factor, coarse, fine = factored
            return coarse % (divisor // factor) * factor + fine
        for atom, scale in rest.terms.items():
            # x % (k*d) % d = x % d
            if (
                isinstance(atom, Mod)
                and isinstance(atom.divisor, int)
                and not atom.divisor % divisor
            ):
                return (rest + (atom.value - Index({atom: 1})) * scale) % divisor
        return Index({Mod(rest, divisor): 1})

    def __rmod__(self, other: int) -> Index:
        return index(other) % self

    def substitute(self, values: Mapping[Any, Index]) -> Index:
        """Replace variables or symbols, and simplify the result."""
        if self.leaves.isdisjoint(values):
            return self
        terms: dict[Atom, int] = {}
        const = self.const
        for atom, scale in self.terms.items():  # `linear`, spelled out: code generation lives here.
            part = values.get(atom) if type(atom) is Var else _substitute_atom(atom, values)
            const += part.const * scale if part else 0
            for inner, coefficient in part.terms.items() if part else ((atom, 1),):
                if total := terms.get(inner, 0) + coefficient * scale:
                    terms[inner] = total
                else:
                    del terms[inner]
        return Index(terms, const)


Dim: TypeAlias = int | Index


def fresh_size(name: str) -> Index:
    """A dimension that a model finds as it runs."""
    return index(Symbol(name, token=object()))


def symbols(sizes: Iterable[Dim]) -> list[Symbol]:
    """Those that some dimensions depend on, in order of appearance."""
    found: dict[Symbol, None] = {}
    for atom in (atom for size in sizes if isinstance(size, Index) for atom in size.terms):
        found |= dict.fromkeys([atom] if isinstance(atom, Symbol) else symbols(operands(atom)))
    return list(found)


def size_of(size: Dim) -> int:
    """A dimension with each symbol at its own size."""
    return size if isinstance(size, int) else size.size


def typical(size: Dim) -> int:
    """`size_of`, for estimates. What is 0 or 1 at one size is more at others."""
    return size if isinstance(size, int) else max(size.size, 2 if size.terms else 0)


def volume(shape: Iterable[Dim]) -> Dim:
    return dim(prod(shape))


def ceil_div(size: Dim, divisor: int) -> Dim:
    return dim((size + (divisor - 1)) // divisor)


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


def broadcast_size(*sizes: Dim) -> Dim:
    """What dimensions that are each 1 or equal to the others broadcast to."""
    parts: dict[Index, None] = {}
    for size in map(dim, sizes):
        if isinstance(size, int):
            if size != 1:
                return size
        elif isinstance(atom := lone_atom(size), Broadcast):
            parts |= dict.fromkeys(atom.parts)
        else:
            parts[size] = None
    return index(Broadcast(tuple(parts))) if len(parts) > 1 else next(iter(parts), 1)


def lone_atom(value: Dim) -> Atom | None:
    """The atom that an index consists of, if it is nothing more."""
    if isinstance(value, Index) and not value.const and list(value.terms.values()) == [1]:
        return next(iter(value.terms))
    return None


def flatten(indices: Sequence[Index], shape: Sequence[Dim]) -> Index:
    """The row-major offset of an element."""
    offset = index(0)
    for position, size in zip(indices, shape, strict=True):
        if isinstance(size, int):
            offset = linear(((offset, size), (position, 1)))
        else:
            offset = _recombine(_recombine(offset) * size + position)
    return _recombine(offset)


def unflatten(offset: Index, shape: Sequence[Dim]) -> tuple[Index, ...]:
    """The element at a row-major offset, which must lie inside the shape."""
    indices = []
    for size in reversed(shape[1:]):
        indices.append(offset % (size or 1))
        offset //= size or 1
    return (offset, *reversed(indices)) if shape else ()


def factors(atom: Atom) -> tuple[Atom, ...]:
    return atom.factors if isinstance(atom, Product) else (atom,)


def linear_factor(atom: Atom) -> tuple[Var, Index] | None:
    """The variable and the rest, if an atom is one variable times nothing but dimensions."""
    if isinstance(atom, Var):
        return atom, index(1)
    varying = [f for f in factors(atom) if any(isinstance(x, Var) for x in atom_leaves(f))]
    if len(varying) != 1 or not isinstance(var := varying[0], Var):
        return None
    return var, prod((index(f) for f in factors(atom) if f is not var), start=index(1))


def operands(atom: Atom) -> tuple[Index, ...]:
    """The indices that an atom is made of."""
    match atom:
        case Div(value, divisor) | Mod(value, divisor):
            return (value,) if isinstance(divisor, int) else (value, divisor)
        case Min(left, right):
            return left, right
        case Product():
            return tuple(Index({factor: 1}) for factor in atom.factors)
        case Broadcast(parts):
            return parts
    return ()


def atom_bounds(atom: Atom) -> tuple[int, int]:
    match atom:
        case Var(_, extent) | Mod(_, extent):
            return 0, max((extent if isinstance(extent, int) else extent.bounds[1]) - 1, 0)
        case Div(value, int(divisor)):
            return value.bounds[0] // divisor, value.bounds[1] // divisor
        case Div(value):
            return min(value.bounds[0], 0), max(value.bounds[1], -1)
        case Min(left, right):
            mean = (left + right).bounds[1] // 2  # This is what shows that abs(x) is not negative.
            return min(left.bounds[0], right.bounds[0]), min(left.bounds[1], right.bounds[1], mean)
        case Product():
            return reduce(_multiply_bounds, map(atom_bounds, atom.factors))
        case Broadcast(parts):
            return min(part.bounds[0] for part in parts), max(part.bounds[1] for part in parts)
        case Symbol():
            return 0, MAX_DIMENSION


def atom_leaves(atom: Atom) -> frozenset[Leaf]:
    if isinstance(atom, Var | Symbol):
        return frozenset((atom,))
    if isinstance(atom, Product):
        return frozenset().union(*map(atom_leaves, atom.factors))
    return frozenset().union(*[part.leaves for part in operands(atom)])


def format_index(value: Index, names: Mapping[Var, str]) -> str:
    """Python's notation. `names` overrides the variables' own."""

    def operand(part: Dim) -> str:
        text = format_index(index(part), names)
        return f"({text})" if " " in text else text

    def spell(atom: Atom) -> str:
        match atom:
            case Var():
                return names.get(atom, atom.name)
            case Symbol(name):
                return name
            case Div(inner, divisor):
                return f"{operand(inner)} // {operand(divisor)}"
            case Mod(inner, divisor):
                return f"{operand(inner)} % {operand(divisor)}"
            case Min(left, right):
                return f"min({format_index(left, names)}, {format_index(right, names)})"
            case Product():
                return " * ".join(map(operand, operands(atom)))
            case Broadcast(parts):
                return f"broadcast({', '.join(format_index(part, names) for part in parts)})"

    signed = [
        (scale, spell(atom) + (f" * {abs(scale)}" if abs(scale) != 1 else ""))
        for atom, scale in value.terms.items()
    ]
    if value.const or not signed:
        signed.append((value.const, str(abs(value.const))))
    signed.sort(key=lambda term: term[0] < 0)
    text = " ".join(f"{'-' if scale < 0 else '+'} {term}" for scale, term in signed)
    return text[2:] if text[0] == "+" else f"0 {text}" if value.terms else str(value.const)


def _multiply_bounds(left: tuple[int, int], right: tuple[int, int]) -> tuple[int, int]:
    corners = [a * b for a in left for b in right]
    return min(corners), max(corners)


def _substitute_atom(atom: Atom, values: Mapping[Any, Index]) -> Index:
    if atom_leaves(atom).isdisjoint(values):
        return Index({atom: 1})
    match atom:
        case Var() | Symbol():
            return values[atom]
        case Div(value, divisor) | Mod(value, divisor):
            if isinstance(divisor, Index):
                divisor = dim(divisor.substitute(values))
                divisor = max(divisor, 1) if isinstance(divisor, int) else divisor
            value = value.substitute(values)
            return value // divisor if isinstance(atom, Div) else value % divisor
        case Min(left, right):
            return minimum(left.substitute(values), right.substitute(values))
        case Product():
            return prod((_substitute_atom(part, values) for part in atom.factors), start=index(1))
        case Broadcast(parts):
            return index(broadcast_size(*(part.substitute(values) for part in parts)))


def _divide(value: Index, divisor: Index) -> tuple[Index, Index]:
    """The quotient and the remainder by a symbolic dimension. Its multiples are taken out."""
    lead, step = max(divisor.terms.items(), key=lambda term: len(factors(term[0])))
    needed, whole = Counter(factors(lead)), index(0)
    for atom, scale in value.terms.items():
        if scale % step == 0 and needed <= (has := Counter(factors(atom))):
            whole += prod(map(index, (has - needed).elements()), start=index(scale // step))
    if len((rest := value - whole * divisor).terms) >= len(value.terms):
        whole, rest = index(0), value
    alone = lone_atom(rest)
    if rest == index(0) or (isinstance(alone, Var) and alone.extent == divisor):
        return whole, rest
    return whole + index(Div(rest, divisor)), index(Mod(rest, divisor))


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
        return sum(isinstance(f, Div | Mod) for atom in candidate.terms for f in factors(atom))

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
