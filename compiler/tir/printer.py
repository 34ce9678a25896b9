"""TIR as text that reads like Python."""

import re
from collections import Counter
from collections.abc import Mapping, Sequence

import numpy as np

from tunewell.compiler.tir import expr as ex
from tunewell.compiler.tir import routine as rt
from tunewell.compiler.tir.expr import Buffer, Expr
from tunewell.compiler.tir.index import Index, Var, format_index, index
from tunewell.compiler.tir.nodes import Allocate, Block, For, Function, If, Realize, Stmt

_INFIX = {
    **{"add": "+", "sub": "-", "mul": "*", "div": "/", "and": "&", "or": "|", "xor": "^"},
    **{"eq": "==", "ne": "!=", "lt": "<", "le": "<="},
}


def format_function(function: Function) -> str:
    """A plain or a scheduled function. An expression that is used twice gets a name."""
    printer = _Printer()
    printer.write(0, f"def {_identifier(function.name)}(")
    for buffer in function.params:
        role = "out " if buffer in function.outputs else "const " if buffer.constant else ""
        packing = buffer.packing
        note = f"  # {list(packing.shape)} packed by {packing.layout}" if packing else ""
        shape = list(buffer.shape)
        printer.write(1, f"{printer.buffer(buffer)}: {role}{buffer.dtype}{shape},{note}")
    printer.write(0, "):")
    printer.body(function.body, {}, 1)
    return "\n".join(printer.lines)


class _Printer:
    """Buffers and shared values have names of their own. A loop's is unique in its nest."""

    def __init__(self) -> None:
        self.lines: list[str] = []
        self._buffers: dict[Buffer, str] = {}
        self._taken: set[str] = set()
        self._loop_names: set[str] = set()
        self._suffixes: Counter[str] = Counter()

    def write(self, depth: int, text: str) -> None:
        self.lines.append("    " * depth + text)

    def buffer(self, buffer: Buffer) -> str:
        if buffer not in self._buffers:
            self._buffers[buffer] = self._fresh(buffer.name)
        return self._buffers[buffer]

    def body(self, body: Sequence[Stmt], loops: Mapping[Var, str], depth: int) -> None:
        if not body:
            self.write(depth, "pass")
        for stmt in body:
            match stmt:
                case For(var, kind, inner):
                    name = self._variable(var, loops)
                    self.write(
                        depth,
                        f"for {name} in {'range' if kind == 'serial' else kind}({var.extent}):",
                    )
                    self.body(inner, {**loops, var: name}, depth + 1)
                case If(condition, then, otherwise):
                    self.write(depth, f"if {_nonnegative(condition, loops)}:")
                    self.body(then, loops, depth + 1)
                    if otherwise:
                        self.write(depth, "else:")
                        self.body(otherwise, loops, depth + 1)
                case Allocate(buffer):
                    self.write(depth, f"{self.buffer(buffer)} = {_allocation(stmt, loops)}")
                case Realize():
                    self._realize(stmt, loops, depth)

    def _realize(self, stmt: Realize, loops: Mapping[Var, str], depth: int) -> None:
        if stmt.guards:
            self.write(depth, f"if {' and '.join(_nonnegative(g, loops) for g in stmt.guards)}:")
            depth += 1
        block, reducer = stmt.block, stmt.block.reducer
        bound = dict(zip(block.all_axes, stmt.bindings, strict=False))
        if block.routine:
            self._routine(block.routine, bound, loops, depth)
            return
        element = _subscript([format_index(bound[axis], loops) for axis in block.axes])
        stores = [self.buffer(buffer) + element for buffer in block.writes]
        target = ", ".join(stores)
        if reducer and stmt.part == "init":
            self.write(depth, f"{target} = {self._values(reducer.identity, {}, loops, depth)}")
            return

        note = f"  # prefetch {ahead} bytes ahead" if (ahead := stmt.prefetch.distance) else ""
        values = ex.substitute(block.values, bound)
        if reducer and stmt.part == "whole":
            self._start(block, bound, target, loops, depth)
        if reducer is None:
            text = f"= {self._values(values, {}, loops, depth)}"
        elif reducer.op in ("add", "mul"):
            text = f"{_INFIX[reducer.op]}= {self._values(values, {}, loops, depth)}"
        else:
            new: dict[Expr, Expr] = dict(zip(reducer.right, values, strict=True))
            combined = ex.rewrite(reducer.combine, lambda expr: new.get(expr, expr))
            so_far: dict[Expr, str] = dict(zip(reducer.left, stores, strict=True))
            text = f"= {self._values(combined, so_far, loops, depth)}"
        self.write(depth, f"{target} {text}{note}")

    def _routine(
        self,
        routine: Sequence[rt.Step],
        bound: Mapping[Var, Index],
        loops: Mapping[Var, str],
        depth: int,
    ) -> None:
        def spell(expr: Expr) -> str:
            return self._values(ex.substitute([expr], bound), {}, loops, depth)

        if not routine:
            self.write(depth, "pass")
        for step in routine:
            match step:
                case rt.Store(place, value):
                    self.write(depth, f"{spell(place)} = {spell(value)}")
                case rt.Clear(buffer):
                    self.write(depth, f"{self.buffer(buffer)}[...] = 0")
                case rt.Splice(buffer, row, source):
                    at = format_index(row, loops) + ":" * (len(source.shape) == len(buffer.shape))
                    self.write(depth, f"{self.buffer(buffer)}[{at}] = {self.buffer(source)}")
                case rt.Extern(name, inputs, outputs):
                    given, made = (", ".join(map(self.buffer, part)) for part in (inputs, outputs))
                    self.write(depth, f"{made} = extern({name!r}, {given})")
                case rt.Each(var, body):
                    name = self._variable(var, loops)
                    self.write(depth, f"for {name} in range({var.extent}):")
                    self._routine(body, bound, {**loops, var: name}, depth + 1)
                case rt.While(condition, body) | rt.When(condition, body):
                    keyword = "while" if isinstance(step, rt.While) else "if"
                    self.write(depth, f"{keyword} {spell(condition)}:")
                    self._routine(body, bound, loops, depth + 1)
            if isinstance(step, rt.When) and step.otherwise:
                self.write(depth, "else:")
                self._routine(step.otherwise, bound, loops, depth + 1)

    def _start(
        self,
        block: Block,
        bound: Mapping[Var, Index],
        target: str,
        loops: Mapping[Var, str],
        depth: int,
    ) -> None:
        assert block.reducer
        moving = [bound[axis] for axis in block.reduce_axes if bound[axis].terms]
        first = " and ".join(f"{format_index(position, loops)} == 0" for position in moving)
        store = f"{target} = {self._values(block.reducer.identity, {}, loops, depth)}"
        self.write(depth, f"if {first}: {store}" if first else store)

    def _values(
        self, roots: Sequence[Expr], known: Mapping[Expr, str], loops: Mapping[Var, str], depth: int
    ) -> str:
        """Spell a tuple of expressions, after a line for each part that they share."""
        exprs = ex.walk(roots)
        uses = Counter([*roots, *(child for expr in exprs for child in ex.children(expr))])
        texts = dict(known)
        compound: set[Expr] = set()

        def operand(expr: Expr) -> str:
            return f"({texts[expr]})" if expr in compound else texts[expr]

        def spell(expr: Expr) -> str:
            match expr:
                case ex.Const(value, dtype):
                    return str(np.dtype(dtype).type(value))
                case ex.IndexValue(position, dtype):
                    return f"{dtype}({format_index(position, loops)})"
                case ex.NonNegative(position):
                    compound.add(expr)
                    return _nonnegative(position, loops)
                case ex.Load(buffer, indices):
                    parts = [
                        format_index(i, loops) if isinstance(i, Index) else texts[i]
                        for i in indices
                    ]
                    return self.buffer(buffer) + _subscript(parts)
                case ex.Apply(op, [left, right]) if op in _INFIX:
                    compound.add(expr)
                    return f"{operand(left)} {_INFIX[op]} {operand(right)}"
                case ex.Apply(op, args):
                    return f"{op}({', '.join(texts[arg] for arg in args)})"
                case ex.Cast(value, dtype):
                    return f"{dtype}({texts[value]})"
                case ex.Select(condition, then, otherwise):
                    compound.add(expr)
                    return f"{operand(then)} if {operand(condition)} else {operand(otherwise)}"
                case ex.Operand():
                    return known[expr]

        for expr in exprs:
            texts[expr] = spell(expr)
            if uses[expr] > 1 and not isinstance(expr, ex.Const | ex.Operand):
                name = self._fresh("t")
                self.write(depth, f"{name} = {texts[expr]}")
                texts[expr] = name
                compound.discard(expr)
        return ", ".join(texts[root] for root in roots)

    def _fresh(self, wanted: str) -> str:
        name = stem = _identifier(wanted)
        while name in self._taken or name in self._loop_names:
            self._suffixes[stem] += 1
            name = f"{stem}_{self._suffixes[stem]}"
        self._taken.add(name)
        return name

    def _variable(self, var: Var, loops: Mapping[Var, str]) -> str:
        name = _identifier(var.name)
        while name in self._taken or name in loops.values():
            name += "_"
        self._loop_names.add(name)
        return name


def _allocation(stmt: Allocate, loops: Mapping[Var, str]) -> str:
    parts = [f"{stmt.buffer.dtype}{list(stmt.extents)}"]
    if any(position != index(0) for position in stmt.origin):
        parts.append(f"origin={_subscript([format_index(i, loops) for i in stmt.origin])}")
    if stmt.layout:
        parts.append(f"layout={stmt.layout}")
    if stmt.multiples:
        parts.append(f"multiples={list(stmt.multiples)}")
    return f"allocate({', '.join(parts)})"


def _nonnegative(value: Index, loops: Mapping[Var, str]) -> str:
    """`value >= 0`, with the constant on the right: `i < 5` rather than `4 - i >= 0`."""
    varying = value - value.const
    if varying.terms and all(scale < 0 for scale in varying.terms.values()):
        return f"{format_index(-varying, loops)} < {value.const + 1}"
    return f"{format_index(varying, loops)} >= {-value.const}"


def _subscript(parts: Sequence[str]) -> str:
    return f"[{', '.join(parts) or '()'}]"


def _identifier(name: str) -> str:
    word = re.sub(r"\W+", "_", name)
    return word if word.isidentifier() else f"_{word}"
