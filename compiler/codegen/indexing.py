"""Indices as machine integers and addresses."""

from collections.abc import Mapping
from functools import lru_cache

from tunewell.compiler.codegen.builder import Builder, Value, literal
from tunewell.compiler.tir.index import Atom, Div, Index, Min, Mod, Product, Var


def index_value(b: Builder, position: Index, variables: Mapping[Var, Value]) -> Value:
    """An int64; a vector if one of its variables is."""
    total = None
    for term in _terms(b, position, variables):
        total = b.binary("add", total, term) if total else term
    if total and not position.const:
        return total
    return b.binary("add", total, _int(position.const)) if total else _int(position.const)


def non_negative(b: Builder, position: Index, variables: Mapping[Var, Value]) -> Value:
    varying = index_value(b, Index(position.terms), variables)
    return b.binary("icmp sge", varying, _int(-position.const))


def address(
    b: Builder, base: Value, dtype: str, position: Index, variables: Mapping[Var, Value]
) -> Value:
    """One step for each term, so that outer loops compute theirs once, and the constant last,
    where it becomes an instruction's displacement."""
    for term in _terms(b, position, variables):
        base = b.offset(base, dtype, term)
    return b.offset(base, dtype, _int(position.const)) if position.const else base


def _terms(b: Builder, position: Index, variables: Mapping[Var, Value]) -> list[Value]:
    """Scalars first, and those of outer loops first among them."""
    terms = []
    for atom, scale in position.terms.items():
        value = _atom(b, atom, variables)
        terms.append(value if scale == 1 else b.binary("mul", value, _int(scale)))
    return sorted(terms, key=lambda term: (term.lanes, term.depth))


def _atom(b: Builder, atom: Atom, variables: Mapping[Var, Value]) -> Value:
    match atom:
        case Div(value, divisor) | Mod(value, divisor):
            # Lifted to where it cannot be negative, unsigned division rounds down.
            lift = max(-(value.bounds[0] // divisor), 0)
            lifted = value + lift * divisor
            dividend = index_value(b, lifted, variables)
            narrow = max(lifted.bounds[1], divisor) < 2**31  # 32 bits are far cheaper to divide.
            if narrow:
                dividend = b.convert("trunc", dividend, "uint32")
            opcode = "udiv" if isinstance(atom, Div) else "urem"
            result = b.binary(opcode, dividend, literal(divisor, dividend.dtype))
            result = b.convert("zext", result, "int64") if narrow else result
            return b.binary("sub", result, _int(lift)) if lift and opcode == "udiv" else result
        case Min(left, right) | Product(left, right):
            first, second = index_value(b, left, variables), index_value(b, right, variables)
            if isinstance(atom, Product):
                return b.binary("mul", first, second)
            return b.select(b.binary("icmp slt", first, second), first, second)
    assert isinstance(atom, Var), f"the dimension {atom.name} has no value"
    return variables[atom]


@lru_cache(maxsize=4096)
def _int(number: int) -> Value:
    return literal(number, "int64")
