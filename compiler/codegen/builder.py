"""Writing one LLVM function as text, sharing equal instructions and lifting them out of loops."""

from __future__ import annotations

import re
import struct
from collections.abc import Callable, Hashable, Iterator, Sequence
from contextlib import contextmanager
from dataclasses import dataclass, field
from functools import cache, lru_cache
from typing import NamedTuple

import numpy as np

from tunewell.compiler.dtypes import FLOATS, HALVES, ITEMSIZE
from tunewell.compiler.errors import ScheduleError

MAX_INSTRUCTIONS = 40_000  # In one function. LLVM's time grows faster than their number.
MAX_STEPS = 400_000  # Instructions asked for, shared ones included: this bounds our own time.

_TYPES = {
    **{dtype: f"i{8 * size}" for dtype, size in ITEMSIZE.items()},
    "bool": "i1",
    "float32": "float",
    "float64": "double",
    "ptr": "ptr",
    # Only instructions take these two. Elsewhere a 16-bit float is its bits.
    "bfloat": "bfloat",
    "half": "half",
}


class CodeTooLarge(ScheduleError):
    pass


@cache
def llvm_type(dtype: str, lanes: int = 1) -> str:
    return _TYPES[dtype] if lanes == 1 else f"<{lanes} x {_TYPES[dtype]}>"


class Value(NamedTuple):
    """A register or a literal, defined in the scope at `depth`."""

    name: str
    dtype: str
    lanes: int = 1
    depth: int = 0

    @property
    def type(self) -> str:
        return llvm_type(self.dtype, self.lanes)

    def __str__(self) -> str:
        return f"{llvm_type(self.dtype, self.lanes)} {self.name}"


def literal(number: float, dtype: str, lanes: int = 1) -> Value:
    # As keys, 0.0 and -0.0 are one.
    return (_literal if number else _literal.__wrapped__)(number, dtype, lanes)


@lru_cache(maxsize=4096)
def _literal(number: float, dtype: str, lanes: int) -> Value:
    if dtype in FLOATS:
        # LLVM spells a float as the bits of the double that equals it.
        exact = struct.unpack("f", struct.pack("f", number))[0] if dtype == "float32" else number
        text = "0x" + struct.pack(">d", exact).hex()
    elif dtype in HALVES:
        text = str(np.array(number, dtype).view("uint16"))
    else:
        text = str(int(number))
    return Value(text if lanes == 1 else f"splat ({_TYPES[dtype]} {text})", dtype, lanes)


def integer(number: int) -> Value:
    return _literal(number, "int64", 1)


def vector_literal(numbers: Sequence[int], dtype: str) -> Value:
    return _vector_literal(tuple(numbers), dtype)


@lru_cache(maxsize=1024)
def _vector_literal(numbers: tuple[int, ...], dtype: str) -> Value:
    return Value(f"<{', '.join(str(literal(n, dtype)) for n in numbers)}>", dtype, len(numbers))


@dataclass(slots=True)
class _Scope:
    floor: int  # Nothing is lifted above this depth: a branch's work stays in that branch.
    lines: list[str] = field(default_factory=list)
    known: dict[Hashable, Value] = field(default_factory=dict)
    last_branch: tuple[Value, bool, int] | None = None  # Its test, and the line after its end.


class Builder:
    """`declarations` collects what the module must declare for this function."""

    def __init__(self, declarations: dict[str, None], prefix: str = "v") -> None:
        self.declarations, self._prefix = declarations, prefix
        self._allocas: list[str] = []
        self._scopes = [_Scope(0)]
        self._names = 0
        self._steps = 0

    @property
    def known_here(self) -> dict[Hashable, Value]:
        """Values that stay valid for the rest of the innermost loop body or branch."""
        return self._scopes[-1].known

    @property
    def text(self) -> str:
        return "\n".join(self._allocas + self._scopes[0].lines)

    def define(self, header: str, prologue: str = "") -> str:
        return f"define {header} #0 {{\n{prologue}\n{self.text}\nret void\n}}"

    def step(self) -> int:
        """Count some work, and give a number that is never given again."""
        self._steps += 1
        if self._steps > MAX_STEPS or self._names > MAX_INSTRUCTIONS:
            raise CodeTooLarge("the kernel's code is too large; unroll less, or split the kernel")
        return self._steps

    def pure(self, text: str, dtype: str, lanes: int, *operands: Value) -> Value:
        """An instruction that cannot fail and touches no memory."""
        self.step()
        depth = 0
        for operand in operands:
            if operand.depth > depth:  # Faster than `max`, for each instruction.
                depth = operand.depth
        for scope in self._scopes[depth:]:
            if value := scope.known.get(text):
                return value
        return self._add(text, text, dtype, lanes, max(depth, self._scopes[-1].floor))

    def read(self, text: str, dtype: str, lanes: int, version: int = 0) -> Value:
        """An instruction that stays where it is, and is shared while `version` is the same."""
        self.step()
        key = f"{text} ; {version}"
        depth = len(self._scopes) - 1
        return self._scopes[-1].known.get(key) or self._add(key, text, dtype, lanes, depth)

    def effect(self, text: str) -> None:
        self.step()
        self._scopes[-1].lines.append(text)

    def hint(self, text: str) -> None:
        """An effect that is no use twice in one scope."""
        if text not in self._scopes[-1].known:
            self._scopes[-1].known[text] = Value("poison", "ptr")
            self.effect(text)

    def alloca(self, size: int, alignment: int) -> Value:
        name = self._name()
        self._allocas.append(f"{name} = alloca [{size} x i8], align {alignment}")
        return Value(name, "ptr")

    def callee(self, name: str, result: str, args: Sequence[Value]) -> str:
        """Declare a function, and give the text that calls it."""
        self.declarations[f"declare {result} @{name}({', '.join(a.type for a in args)})"] = None
        return f"call {result} @{name}({', '.join(map(str, args))})"

    def intrinsic(self, name: str, dtype: str, lanes: int, args: Sequence[Value]) -> Value:
        """One of LLVM's that touches no memory."""
        text = self.callee(f"llvm.{name}", llvm_type(dtype, lanes), args)
        return self.pure(text, dtype, lanes, *args)

    def bitcast(self, value: Value, dtype: str, lanes: int) -> Value:
        return self.pure(f"bitcast {value} to {llvm_type(dtype, lanes)}", dtype, lanes, value)

    def splat(self, value: Value, lanes: int) -> Value:
        if value.lanes == lanes:
            return value
        if not value.name.startswith(("%", "@")):
            return Value(f"splat ({value})", value.dtype, lanes)
        return self.shuffle(self.insert(None, value, 0, lanes), [0] * lanes)

    def insert(self, vector: Value | None, value: Value, lane: int, lanes: int) -> Value:
        vector = vector or Value("poison", value.dtype, lanes)
        text = f"insertelement {vector}, {value}, i32 {lane}"
        return self.pure(text, value.dtype, lanes, vector, value)

    def gather(self, values: Sequence[Value], lanes: int) -> Value:
        """A vector of these scalars, and zeros after them."""
        vector = literal(0, values[0].dtype, lanes) if len(values) < lanes else None
        for lane, value in enumerate(values):
            vector = self.insert(vector, value, lane, lanes)
        assert vector
        return vector

    def extract(self, vector: Value, lane: int) -> Value:
        if vector.lanes == 1:
            return vector
        return self.pure(f"extractelement {vector}, i32 {lane}", vector.dtype, 1, vector)

    def shuffle(self, vector: Value, order: Sequence[int]) -> Value:
        if len(order) == 1:
            return self.extract(vector, order[0])
        text = f"shufflevector {vector}, {vector.type} poison, {vector_literal(order, 'int32')}"
        return self.pure(text, vector.dtype, len(order), vector)

    def binary(self, opcode: str, left: Value, right: Value) -> Value:
        lanes = max(left.lanes, right.lanes)
        if left.lanes != right.lanes:
            left, right = self.splat(left, lanes), self.splat(right, lanes)
        dtype = "bool" if opcode.startswith(("icmp", "fcmp")) else left.dtype
        return self.pure(
            f"{opcode} {llvm_type(left.dtype, lanes)} {left.name}, {right.name}",
            dtype,
            lanes,
            left,
            right,
        )

    def select(self, condition: Value, then: Value, otherwise: Value) -> Value:
        lanes = max(condition.lanes, then.lanes, otherwise.lanes)
        then, otherwise = self.splat(then, lanes), self.splat(otherwise, lanes)
        text = f"select {condition}, {then}, {otherwise}"
        return self.pure(text, then.dtype, lanes, condition, then, otherwise)

    def any(self, mask: Value) -> Value:
        if mask.lanes == 1:
            return mask
        text = self.callee(f"llvm.vector.reduce.or.v{mask.lanes}i1", "i1", [mask])
        return self.pure(text, "bool", 1, mask)

    def convert(self, opcode: str, value: Value, dtype: str) -> Value:
        text = f"{opcode} {value} to {llvm_type(dtype, value.lanes)}"
        return self.pure(text, dtype, value.lanes, value)

    def opaque(self, counter: Value) -> Value:
        """The same number, of which LLVM knows nothing."""
        return self.pure(f'call i64 asm "", "=r,0"({counter}) memory(none)', "int64", 1, counter)

    def offset(self, pointer: Value, dtype: str, elements: Value) -> Value:
        text = f"getelementptr {_TYPES[dtype]}, {pointer}, {elements}"
        return self.pure(text, "ptr", max(pointer.lanes, elements.lanes), pointer, elements)

    @contextmanager
    def loop(self, begin: Value, end: Value, *, may_be_empty: bool = False) -> Iterator[Value]:
        counter = Value(self._name(), "int64", 1, len(self._scopes))
        name, label = counter.name, counter.name[1:]
        enter = f"br label {name}.enter"
        if may_be_empty:
            runs = self.binary("icmp slt", begin, end)
            enter = f"br {runs}, label {name}.enter, label {name}.exit"
        self._scopes.append(_Scope(self._scopes[-1].floor))
        yield counter
        body = self._scopes.pop().lines
        self._scopes[-1].lines += [
            f"{enter}\n{label}.enter:\nbr label {name}.loop\n{label}.loop:",
            f"{name} = phi i64 [{begin.name}, {name}.enter], [{name}.next, {name}.latch]",
            *body,
            f"br label {name}.latch\n{label}.latch:\n{name}.next = add nuw nsw {counter}, 1",
            f"{name}.done = icmp eq i64 {name}.next, {end.name}",
            f"br i1 {name}.done, label {name}.exit, label {name}.loop\n{label}.exit:",
        ]

    @contextmanager
    def repeat(self, condition: Callable[[], Value]) -> Iterator[None]:
        """A loop that works out its condition anew before each turn."""
        name = self._name()
        self._scopes.append(_Scope(len(self._scopes)))
        self.effect(f"br {condition()}, label {name}.body, label {name}.exit\n{name[1:]}.body:")
        yield
        body = self._scopes.pop().lines
        self._scopes[-1].lines += [
            f"br label {name}.test\n{name[1:]}.test:",
            *body,
            f"br label {name}.test\n{name[1:]}.exit:",
        ]

    @contextmanager
    def branch(self, condition: Value, holds: bool = True) -> Iterator[None]:
        """Code that runs only where `condition` has the value `holds`."""
        name, outer = self._name(), self._scopes[-1]
        self._scopes.append(_Scope(len(self._scopes)))
        yield
        body = self._scopes.pop().lines
        if outer.last_branch == (condition, holds, len(outer.lines)):  # Neighbours share one test.
            outer.lines[-1:-1] = body
            outer.last_branch = condition, holds, len(outer.lines)
            return
        first, second = ("then", "join") if holds else ("join", "then")
        outer.last_branch = condition, holds, len(outer.lines) + len(body) + 2
        outer.lines += [
            f"br {condition}, label {name}.{first}, label {name}.{second}\n{name[1:]}.then:",
            *body,
            f"br label {name}.join\n{name[1:]}.join:",
        ]

    @contextmanager
    def interleaved(self) -> Iterator[None]:
        """Independent chains of instructions advance together. A processor looks only a few dozen
        instructions ahead, so it would otherwise wait for each long chain in turn."""
        lines = self._scopes[-1].lines
        start = len(lines)
        yield
        if not any(line.startswith(("br ", "store ")) for line in lines[start:]):
            levels: dict[str, int] = {}

            def level(line: str) -> int:
                names = re.findall(r"%[\w.]+", line)
                own = 1 + max((levels.get(name, 0) for name in names), default=0)
                return levels.setdefault(names[0], own) if line.startswith("%") else own

            lines[start:] = sorted(lines[start:], key=level)

    def _name(self) -> str:
        self._names += 1
        return f"%{self._prefix}{self._names}"

    def _add(self, key: str, text: str, dtype: str, lanes: int, depth: int) -> Value:
        # An open scope's lines join its parent's only when it closes, so these come before it.
        value = self._scopes[depth].known[key] = Value(self._name(), dtype, lanes, depth)
        self._scopes[depth].lines.append(f"{value.name} = {text}")
        return value
