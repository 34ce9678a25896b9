"""Indices as machine integers and addresses."""

from collections.abc import Mapping
from functools import partial, reduce

from tunewell.compiler.codegen.builder import Builder, Value, integer, literal
from tunewell.compiler.tir.index import (
    Atom,
    Broadcast,
    Dim,
    Div,
    Index,
    Leaf,
    Min,
    Mod,
    Product,
    index,
)

_HIGHEST = 2**61  # Symbolic bounds are looser than what the limit on a tensor's size allows.


def index_value(b: Builder, position: Dim, variables: Mapping[Leaf, Value]) -> Value:
    """An int64; a vector if one of its variables is."""
    total, position = None, index(position)
    for term in _terms(b, position, variables):
        total = b.binary("add", total, term) if total else term
    if total and not position.const:
        return total
    return b.binary("add", total, integer(position.const)) if total else integer(position.const)


def non_negative(b: Builder, position: Index, variables: Mapping[Leaf, Value]) -> Value:
    varying = index_value(b, Index(position.terms), variables)
    return b.binary("icmp sge", varying, integer(-position.const))


def address(
    b: Builder, base: Value, dtype: str, position: Index, variables: Mapping[Leaf, Value]
) -> Value:
    """One step for each term, so that outer loops compute theirs once, and the constant last,
    where it becomes an instruction's displacement."""
    # Unrolled steps mostly differ in the constant alone.
    key = base.name, dtype, *position.terms.items(), *[variables[x].name for x in position.leaves]
    if (known := b.known_here.get(key)) is None:
        for term in _terms(b, position, variables):
            base = b.offset(base, dtype, term)
        known = b.known_here[key] = base
    base = known
    return b.offset(base, dtype, integer(position.const)) if position.const else base


def _terms(b: Builder, position: Index, variables: Mapping[Leaf, Value]) -> list[Value]:
    """Scalars first, and those of outer loops first among them."""
    terms = []
    for atom, scale in position.terms.items():
        value = _atom(b, atom, variables)
        terms.append(value if scale == 1 else b.binary("mul", value, integer(scale)))
    return sorted(terms, key=_outermost)


def _atom(b: Builder, atom: Atom, variables: Mapping[Leaf, Value]) -> Value:
    match atom:
        case Div(value, Index() as size) | Mod(value, Index() as size):
            by = _pick(b, "sgt", integer(1), index_value(b, size, variables))
            dividend = index_value(b, value, variables)
            if value.bounds[0] >= 0:
                return b.binary("udiv" if isinstance(atom, Div) else "urem", dividend, by)
            rest = b.binary("srem", dividend, by)
            rest = b.select(b.binary("icmp slt", rest, integer(0)), b.binary("add", rest, by), rest)
            whole = b.binary("sdiv", b.binary("sub", dividend, rest), by)
            return whole if isinstance(atom, Div) else rest
        case Div(value, int(divisor)) | Mod(value, int(divisor)):
            # Lifted to where it cannot be negative, unsigned division rounds down.
            lift = min(max(-(value.bounds[0] // divisor), 0), _HIGHEST // divisor)
            lifted = value + lift * divisor
            dividend = index_value(b, lifted, variables)
            narrow = max(lifted.bounds[1], divisor) < 2**31  # 32 bits are far cheaper to divide.
            if narrow:
                dividend = b.convert("trunc", dividend, "uint32")
            opcode = "udiv" if isinstance(atom, Div) else "urem"
            result = b.binary(opcode, dividend, literal(divisor, dividend.dtype))
            result = b.convert("zext", result, "int64") if narrow else result
            return b.binary("sub", result, integer(lift)) if lift and opcode == "udiv" else result
        case Min(left, right):
            return _pick(b, "slt", *(index_value(b, side, variables) for side in (left, right)))
        case Product(factors):
            values = sorted((_atom(b, factor, variables) for factor in factors), key=_outermost)
            return reduce(partial(b.binary, "mul"), values)
        case Broadcast(parts):
            sizes = (index_value(b, part, variables) for part in parts)
            return reduce(lambda x, y: b.select(b.binary("icmp eq", x, integer(1)), y, x), sizes)
    assert isinstance(atom, Leaf)
    return variables[atom]


def _pick(b: Builder, comparison: str, first: Value, second: Value) -> Value:
    return b.select(b.binary(f"icmp {comparison}", first, second), first, second)


def _outermost(value: Value) -> tuple[int, int]:
    return value.lanes, value.depth
