"""A hybrid's expressions. What depends on no tensor and no loop stays a Python value."""

import ast
import operator
from collections.abc import Callable, Iterator, Mapping, Sequence
from contextlib import contextmanager
from dataclasses import dataclass
from functools import reduce
from types import ModuleType
from typing import Any

import numpy.typing as npt

from tunewell.compiler.errors import Error
from tunewell.compiler.te import functions
from tunewell.compiler.te.build import Size
from tunewell.compiler.te.tensor import Tensor
from tunewell.compiler.te.value import Value, const, select, unify
from tunewell.compiler.tir.expr import loads
from tunewell.compiler.tir.index import Index


def zeros(shape: Sequence[Size], dtype: npt.DTypeLike = "float32") -> Any:
    """In a hybrid: a new array, which it may store into and return."""
    raise Error("te.zeros makes an array in a te.hybrid function; write `name = te.zeros(...)`")


class _LocatedError(Error):
    pass


@dataclass(frozen=True, slots=True)
class Source:
    file: str
    lines: Mapping[int, str]

    @contextmanager
    def at(self, node: ast.stmt | ast.expr) -> Iterator[None]:
        """An error inside shows the line of the innermost node that it belongs to."""
        try:
            yield
        except _LocatedError:
            raise
        except (Error, ArithmeticError, IndexError, TypeError, ValueError) as error:
            text = self.lines[node.lineno].strip()
            raise _LocatedError(f"{self.file}, line {node.lineno}: {error}\n    {text}") from None


OPERATORS: Mapping[type[ast.AST], Callable[..., Any]] = {
    ast.Add: operator.add,
    ast.Sub: operator.sub,
    ast.Mult: operator.mul,
    ast.Div: operator.truediv,
    ast.FloorDiv: operator.floordiv,
    ast.Mod: operator.mod,
    ast.Pow: operator.pow,
    ast.LShift: operator.lshift,
    ast.RShift: operator.rshift,
    ast.BitAnd: operator.and_,
    ast.BitOr: operator.or_,
    ast.BitXor: operator.xor,
    ast.USub: operator.neg,
    ast.UAdd: operator.pos,
    ast.Invert: operator.invert,
    ast.Eq: operator.eq,
    ast.NotEq: operator.ne,
    ast.Lt: operator.lt,
    ast.LtE: operator.le,
    ast.Gt: operator.gt,
    ast.GtE: operator.ge,
}


def _extreme(known: Callable[..., Any], pair: Callable[..., Value]) -> Callable[..., Any]:
    def extreme(first: Any, second: Any, *others: Any) -> Any:
        values = (first, second, *others)
        return reduce(pair if any(isinstance(each, Value) for each in values) else known, values)

    return extreme


_SCALAR = "sqrt exp expm1 log log1p erf tanh sigmoid sin cos floor ceil maximum minimum"
_FUNCTIONS: Mapping[object, Callable[..., Any]] = {
    min: _extreme(min, functions.minimum),
    max: _extreme(max, functions.maximum),
    **{f: f for f in (abs, const, select, zeros, *map(vars(functions).get, _SCALAR.split())) if f},
}


def operand(value: Any) -> Any:
    """Symbolic sizes take part in arithmetic as values."""
    if isinstance(value, tuple | list):
        return tuple(map(operand, value))
    return Value(value) if isinstance(value, Index) else value


def condition(value: Any) -> Value | bool:
    if isinstance(value, Value):
        if value.dtype != "bool":
            raise Error(f"a condition must be a bool, not {value.dtype}; compare it with something")
        return value
    if isinstance(value, Tensor):
        raise Error(f"{value.name!r} is a whole tensor; index it to get a condition")
    return bool(value)


def both(left: Value, right: Value | bool) -> Value:
    """`left and right`. Bounds are proved from `&`, but that would read what `left` guards."""
    return select(left, right, False) if loads(unify(right)) else left & right


@dataclass(frozen=True, slots=True)
class Evaluator:
    source: Source
    lookup: Callable[[str], Any]

    def __call__(self, node: ast.expr) -> Any:
        with self.source.at(node):
            return operand(self._value(node))

    def call(self, node: ast.Call, function: Callable[..., Any]) -> Any:
        if not all(each.arg for each in node.keywords):
            raise Error("a hybrid cannot unpack keywords; name each")
        return function(
            *self._items(node.args), **{str(each.arg): self(each.value) for each in node.keywords}
        )

    def _value(self, node: ast.expr) -> Any:
        match node:
            case ast.Constant(value):
                return value
            case ast.Name(name):
                return self.lookup(name)
            case ast.Tuple(items) | ast.List(items):
                return self._items(items)
            case ast.Attribute(owner, name):
                return _attribute(self(owner), name)
            case ast.Subscript(owner, at):
                return self._element(self(owner), at)
            case ast.UnaryOp(ast.Not(), inner):
                test = condition(self(inner))
                return ~test if isinstance(test, Value) else not test
            case ast.UnaryOp(op, inner):
                return OPERATORS[type(op)](self(inner))
            case ast.BinOp(left, op, right) if type(op) in OPERATORS:
                return OPERATORS[type(op)](self(left), self(right))
            case ast.Compare(left, [op], [right]) if type(op) in OPERATORS:
                sides = self(left), self(right)
                if any(isinstance(side, Tensor) for side in sides):
                    raise Error("a whole tensor cannot be compared; index it")
                return OPERATORS[type(op)](*sides)
            case ast.Compare(left, [_, _, *_] as ops, rights):
                links = zip([left, *rights], ops, rights, strict=False)
                tests = [ast.copy_location(ast.Compare(a, [op], [b]), node) for a, op, b in links]
                return self._chain(tests, all_of=True)
            case ast.BoolOp(op, values):
                return self._chain(values, all_of=isinstance(op, ast.And))
            case ast.IfExp(test, then, otherwise):
                if isinstance(chosen := condition(self(test)), Value):
                    return select(chosen, self(then), self(otherwise))
                return self(then if chosen else otherwise)
            case ast.Call(ast.Attribute(owner, "astype")):
                value = self(owner)
                return self.call(node, Value(unify(value)[0]).astype)
            case ast.Call(function):
                if (known := _FUNCTIONS.get(self(function))) is None:
                    raise Error(
                        f"a hybrid cannot call {ast.unparse(function)}; use min, max, abs, "
                        ".astype or te's functions of scalars"
                    )
                return self.call(node, known)
        raise Error(f"a hybrid cannot hold `{ast.unparse(node)}`; see docs/guide/te.md")

    def _items(self, nodes: Sequence[ast.expr]) -> tuple[Any, ...]:
        items: list[Any] = []
        for node in nodes:
            items += self._tuple(node.value) if isinstance(node, ast.Starred) else [self(node)]
        return tuple(items)

    def _tuple(self, node: ast.expr) -> tuple[Any, ...]:
        if not isinstance(items := self(node), tuple):
            raise Error("only a tuple can be unpacked; index a tensor's elements one by one")
        return items

    def _element(self, owner: Any, at: ast.expr) -> Any:
        if not isinstance(owner, Tensor | tuple):
            raise Error(f"a {type(owner).__name__} cannot be indexed; pass a tensor or a tuple")
        if isinstance(owner, tuple) and isinstance(at, ast.Slice):
            ends: list[Any] = [end and self(end) for end in (at.lower, at.upper, at.step)]
            return owner[slice(*ends)]
        return owner[self(at)]

    def _chain(self, tests: Sequence[ast.expr], all_of: bool) -> Value | bool:
        first, rest = condition(self(tests[0])), tests[1:]
        if not rest or (isinstance(first, bool) and first != all_of):
            return first
        others = self._chain(rest, all_of)
        if isinstance(first, bool):
            return others
        if all_of:
            return both(first, others)
        return select(first, True, others) if loads(unify(others)) else first | others


def _attribute(owner: Any, name: str) -> Any:
    if (
        (isinstance(owner, ModuleType) and hasattr(owner, name))
        or (isinstance(owner, Tensor) and name in ("shape", "dtype", "ndim"))
        or (isinstance(owner, Value) and name == "dtype")
    ):
        return getattr(owner, name)
    raise Error(f"a hybrid cannot use .{name}; a tensor has .shape, .dtype and .ndim")
