"""A hybrid's statements, as the steps of a routine."""

import ast
from collections import Counter
from collections.abc import Iterator, Mapping, Sequence
from contextlib import contextmanager
from dataclasses import dataclass
from typing import Any

import numpy.typing as npt

from tunewell.compiler import dtypes
from tunewell.compiler.errors import Error
from tunewell.compiler.te.build import Size, checked_shape
from tunewell.compiler.te.hybrid_expressions import (
    OPERATORS,
    Evaluator,
    Source,
    both,
    condition,
    zeros,
)
from tunewell.compiler.te.tensor import Tensor
from tunewell.compiler.te.value import Value, as_index, unify
from tunewell.compiler.tir import routine as rt
from tunewell.compiler.tir.expr import Buffer, Load
from tunewell.compiler.tir.facts import Facts
from tunewell.compiler.tir.index import Dim, Index, Var, ceil_div, dim, index, maximum


@dataclass(frozen=True, slots=True)
class Routine:
    """`own` are its arrays and scalars. Those that are `private` are made inside a loop, and so
    carry nothing from one of its iterations to another. With `many`, it returns a tuple."""

    steps: tuple[rt.Step, ...]
    own: frozenset[Buffer]
    private: frozenset[Buffer]
    results: tuple[Buffer, ...]
    many: bool


@dataclass(frozen=True, slots=True)
class _Scalar:
    """A variable that may be assigned again."""

    buffer: Tensor


@dataclass(frozen=True, slots=True)
class _Jumps:
    """A loop's flags: whether its iteration goes on, and whether it does itself."""

    running: Value
    unbroken: Value


class Translator:
    """A name is visible only where it has certainly been assigned."""

    def __init__(
        self,
        source: Source,
        definition: ast.FunctionDef,
        params: Mapping[str, Any],
        outside: Mapping[str, Any],
    ) -> None:
        self._source, self._definition, self._outside = source, definition, outside
        self._evaluate = Evaluator(source, self._lookup)
        self._names = dict(params)
        self._assignments = Counter(
            node.id
            for node in ast.walk(definition)
            if isinstance(node, ast.Name) and isinstance(node.ctx, ast.Store)
        )
        self._steps: list[rt.Step] = []
        self._own: set[Buffer] = set()
        self._private: set[Buffer] = set()
        self._loops: list[_Jumps | None] = []
        self._other_branch: dict[str, Any] = {}

    def translate(self) -> Routine:
        *body, last = self._definition.body
        self._statements(body)
        with self._source.at(last):
            if not (isinstance(last, ast.Return) and last.value):
                raise Error("a hybrid must end by returning its results")
            many = isinstance(last.value, ast.Tuple)
            parts = last.value.elts if isinstance(last.value, ast.Tuple) else [last.value]
            results = tuple(map(self._result, parts))
            if not results or len(set(results)) != len(results):
                raise Error("a hybrid returns at least one result, and each only once")
        own, private = frozenset(self._own), frozenset(self._private)
        return Routine(tuple(self._steps), own, private, results, many)

    def _result(self, node: ast.expr) -> Buffer:
        named = self._names.get(node.id) if isinstance(node, ast.Name) else None
        if isinstance(named, _Scalar):
            return named.buffer
        value = self._evaluate(node)
        if isinstance(value, Tensor) and value in self._own:
            return value
        if isinstance(value, Tensor | tuple):
            raise Error("a hybrid returns only scalars, and arrays that it made with te.zeros")
        return self._scalar("result", value)

    def _lookup(self, name: str) -> Any:
        if name in self._names:
            found = self._names[name]
            return found.buffer[()] if isinstance(found, _Scalar) else found
        if name in self._assignments:
            raise Error(f"{name!r} may have no value here; assign it before the loop or the `if`")
        if name not in self._outside:
            raise Error(f"{name!r} is not defined; pass it as an argument")
        return self._outside[name]

    @contextmanager
    def _inside(self) -> Iterator[tuple[list[rt.Step], dict[str, Any]]]:
        outer = self._steps, self._names
        self._steps, self._names = [], dict(self._names)
        yield self._steps, self._names
        self._steps, self._names = outer

    def _statements(self, body: Sequence[ast.stmt]) -> None:
        for number, statement in enumerate(body, 1):
            with self._source.at(statement):
                self._statement(statement)
            if _jumps([statement]) and (jumps := self._loops[-1]) and body[number:]:
                with self._inside() as (rest, names):
                    self._statements(body[number:])
                self._steps.append(rt.When(jumps.running.expr, tuple(rest)))
                # What follows in this iteration is skipped too, unless these were assigned.
                self._names |= names
                return

    def _statement(self, statement: ast.stmt) -> None:
        match statement:
            case ast.Pass() | ast.Expr(ast.Constant()):
                pass
            case ast.Assign(
                [ast.Name(name)], ast.Call(ast.Name() | ast.Attribute() as f) as call
            ) if getattr(f, "attr", "") != "astype" and self._evaluate(f) is zeros:
                self._evaluate.call(call, lambda *args, **named: self._zeros(name, *args, **named))
            case ast.Assign([target], value):
                self._assign(target, self._evaluate(value))
            case ast.AugAssign(target, op, value) if type(op) in OPERATORS:
                old, change = self._evaluate(target), self._evaluate(value)
                self._assign(target, OPERATORS[type(op)](old, change))
            case ast.If(test, then, otherwise):
                self._branch(condition(self._evaluate(test)), then, otherwise)
            case ast.For(ast.Name(name), ast.Call(function) as call, body, []) if (
                self._evaluate(function) is range
            ):
                self._for(name, body, *self._evaluate.call(call, _range))
            case ast.For(orelse=[]):
                raise Error("a hybrid's `for` takes one name over a `range`; index with that")
            case ast.While(test, body, []):
                self._while(Value(unify(condition(self._evaluate(test)))[0]), body)
            case ast.Break() | ast.Continue():
                jumps = self._loops[-1]
                assert jumps
                self._store(jumps.running, False)
                if isinstance(statement, ast.Break):
                    self._store(jumps.unbroken, False)
            case ast.Return():
                raise Error("a hybrid returns only at its end; use `if` or `break`")
            case _:
                raise Error("a hybrid cannot hold this statement; see docs/guide/te.md")

    def _new(self, name: str, shape: tuple[Dim, ...], dtype: str) -> Tensor:
        self._own.add(made := Tensor(name, shape, dtype))
        if self._loops:
            self._private.add(made)
        return made

    def _scalar(self, name: str, value: Any) -> Tensor:
        made = self._new(name, (), unify(value)[0].dtype)
        self._store(made[()], value)
        return made

    def _zeros(self, name: str, /, shape: Sequence[Size], dtype: npt.DTypeLike = "float32") -> None:
        made = self._new(name, checked_shape(shape, name), dtypes.canonical(dtype))
        self._bind(name, made)
        self._steps.append(rt.Clear(made))

    def _bind(self, name: str, value: Any) -> None:
        if name in self._names:
            raise Error(f"{name!r} already stands for something else; use a new name")
        self._names[name] = value

    def _store(self, place: Any, value: Any) -> None:
        load = place.node if isinstance(place, Value) else None
        if not (isinstance(load, Load) and load.buffer in self._own):
            raise Error("a hybrid stores only into arrays that it made with te.zeros")
        self._steps.append(rt.Store(load, unify(place, value)[1]))

    def _assign(self, target: ast.expr, value: Any) -> None:
        match target:
            case ast.Subscript(owner) if isinstance(self._evaluate(owner), Tensor):
                self._store(self._evaluate(target), value)
            case ast.Name(name) if isinstance(variable := self._names.get(name), _Scalar):
                self._store(variable.buffer[()], value)
            case ast.Name(name) if self._assignments[name] == 1 and not _reads_data(value):
                self._bind(name, value)  # It stays a number or an index, which proofs can use.
            case ast.Name(name):
                if isinstance(variable := self._other_branch.get(name), _Scalar):
                    self._store(variable.buffer[()], value)
                else:
                    variable = _Scalar(self._scalar(name, value))
                self._bind(name, variable)
            case ast.Tuple(targets) if isinstance(value, tuple) and len(value) == len(targets):
                # Every value is read before any target changes, as a swap needs.
                held = [self._scalar("held", v)[()] if _reads_data(v) else v for v in value]
                for each, part in zip(targets, held, strict=True):
                    self._assign(each, part)
            case _:
                raise Error("assign one value to each name or element")

    def _branch(
        self, test: Value | bool, then: Sequence[ast.stmt], otherwise: Sequence[ast.stmt]
    ) -> None:
        if not isinstance(test, Value):
            self._statements(then if test else otherwise)
            return
        with self._inside() as (first, first_names):
            self._statements(then)
        # A variable that both sides assign is one variable.
        outer, self._other_branch = self._other_branch, self._other_branch | first_names
        with self._inside() as (second, second_names):
            self._statements(otherwise)
        self._other_branch = outer
        self._names |= {n: v for n, v in first_names.items() if second_names.get(n, self) is v}
        self._steps.append(rt.When(test.expr, tuple(first), tuple(second)))

    @contextmanager
    def _loop(self, jumps: _Jumps | None) -> Iterator[list[rt.Step]]:
        outer, self._other_branch = self._other_branch, {}
        self._loops.append(jumps)
        with self._inside() as (steps, _):
            yield steps
        self._loops.pop()
        self._other_branch = outer

    def _flags(self, body: Sequence[ast.stmt]) -> _Jumps | None:
        if not _jumps(body):
            return None
        return _Jumps(self._scalar("running", True)[()], self._scalar("unbroken", True)[()])

    def _iteration(self, body: Sequence[ast.stmt]) -> None:
        if jumps := self._loops[-1]:
            self._store(jumps.running, True)
        self._statements(body)

    def _while(self, test: Value, body: Sequence[ast.stmt]) -> None:
        with self._loop(jumps := self._flags(body)) as steps:
            self._iteration(body)
        self._steps.append(
            rt.While((both(jumps.unbroken, test) if jumps else test).expr, (*steps,))
        )

    def _for(self, name: str, body: Sequence[ast.stmt], start: Any, stop: Any, step: int) -> None:
        count = _count(start, stop, step)
        if count is not None and not any(isinstance(jump, ast.Break) for jump in _jumps(body)):
            var = Var(name, *checked_shape([count], name))
            with self._loop(None) as steps:
                self._loops[-1] = self._flags(body)  # Made inside, they leave the loop independent.
                self._bind(name, Value(index(var)) * step + start)
                self._iteration(body)
            self._steps.append(rt.Each(var, tuple(steps)))
            return
        counter, end = (
            self._scalar(own, Value(unify(value)[0]).astype("int64"))[()]
            for own, value in ((name, start), ("stop", stop))
        )
        with self._loop(jumps := self._flags(body)) as steps:
            self._bind(name, counter)
            self._iteration(body)
            self._store(counter, counter + step)
        test = counter < end if step > 0 else counter > end
        self._steps.append(rt.While((jumps.unbroken & test if jumps else test).expr, tuple(steps)))


def _range(*ends: Any) -> tuple[Any, Any, int]:
    start, stop, step = (0, *ends, 1) if len(ends) == 1 else (*ends, 1)[: max(len(ends), 3)]
    if any(unify(end)[0].dtype not in dtypes.INTEGERS for end in (start, stop)):
        raise Error("a range takes integers; convert with .astype first")
    if not isinstance(step, int) or not step:
        raise Error("a range's step must be a fixed integer other than 0; use `while`")
    return start, stop, step


def _count(start: Any, stop: Any, step: int) -> Dim | None:
    """The length of a range, unless that depends on data or on another loop."""
    first, end = as_index(start), as_index(stop)
    if first is None or end is None or any(isinstance(x, Var) for x in (end - first).leaves):
        return None
    count = index(ceil_div(end - first if step > 0 else first - end, abs(step)))
    return dim(count if Facts().holds(count) else maximum(count, index(0)))


def _reads_data(value: Any) -> bool:
    if isinstance(value, tuple):
        return any(map(_reads_data, value))
    return isinstance(value, Value) and not isinstance(value.node, Index)


def _jumps(body: Sequence[ast.stmt]) -> list[ast.stmt]:
    """The `break` and `continue` statements that leave this body."""
    found: list[ast.stmt] = []
    for statement in body:
        if isinstance(statement, ast.If):
            found += _jumps(statement.body + statement.orelse)
        elif isinstance(statement, ast.Break | ast.Continue):
            found.append(statement)
    return found
