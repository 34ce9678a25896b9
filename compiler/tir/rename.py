"""Blocks on other buffers, or at other sizes."""

from collections.abc import Callable, Iterable, Mapping, Sequence
from dataclasses import replace
from typing import Any, cast

from tunewell.compiler.tir import expr as ex
from tunewell.compiler.tir import routine as rt
from tunewell.compiler.tir.expr import Buffer, Expr
from tunewell.compiler.tir.index import Dim, Index, Symbol, Var, dim, index
from tunewell.compiler.tir.nodes import Block


class Renaming:
    """Replaces some buffers, by others or by numbers, and some symbols. Any other buffer becomes a
    new one, the same wherever this renaming meets it. `rule` sees each expression last."""

    def __init__(
        self,
        buffers: Mapping[Buffer, Buffer | ex.Const],
        sizes: Mapping[Symbol, Index] | None = None,
        rule: Callable[[Expr, Expr], Expr] = lambda old, new: new,
    ) -> None:
        self.buffers, self._rule = dict(buffers), rule
        self._values: dict[Any, Index] = dict(sizes or {})
        self._vars: dict[Var, Var] = {}

    def shape(self, shape: Iterable[Dim]) -> tuple[Dim, ...]:
        return tuple(dim(index(size).substitute(self._values)) for size in shape)

    def buffer(self, old: Buffer) -> Buffer:
        if old not in self.buffers:
            self.buffers[old] = Buffer(old.name, self.shape(old.shape), old.dtype)
        new = self.buffers[old]
        assert isinstance(new, Buffer), "a number cannot stand for a whole buffer"
        return new

    def block(self, old: Block) -> Block:
        time = old.time and self._var(old.time)
        return replace(
            old,
            time=time,
            axes=tuple(map(self._var, old.axes)),
            reduce_axes=tuple(map(self._var, old.reduce_axes)),
            writes=tuple(map(self.buffer, old.writes)),
            locals=tuple(map(self.buffer, old.locals)),
            values=self._exprs(old.values),
            routine=self._routine(old.routine),
        )

    def _var(self, old: Var) -> Var:
        if old not in self._vars:
            [extent] = self.shape([old.extent])
            self._vars[old] = old if extent == old.extent else Var(old.name, extent)
            if extent != old.extent:
                self._values[old] = index(self._vars[old])
        return self._vars[old]

    def _exprs(self, roots: Sequence[Expr]) -> tuple[Expr, ...]:
        originals = iter(ex.walk(roots))
        return ex.rewrite(roots, lambda expr: self._rule(next(originals), self._expr(expr)))

    def _expr(self, expr: Expr) -> Expr:
        match expr:
            case ex.IndexValue(position) | ex.NonNegative(position):
                return type(expr)(position.substitute(self._values))
            case ex.Load(buffer, indices):
                if isinstance(number := self.buffers.get(buffer), ex.Const):
                    return number
                at = (i.substitute(self._values) if isinstance(i, Index) else i for i in indices)
                return ex.Load(self.buffer(buffer), tuple(at))
        return expr

    def _routine(self, routine: Sequence[rt.Step]) -> tuple[rt.Step, ...]:
        return tuple(map(self._step, routine))

    def _step(self, step: rt.Step) -> rt.Step:
        exprs = self._exprs(rt.own_exprs(step))
        match step:
            case rt.Store():
                return rt.Store(cast(ex.Load, exprs[0]), exprs[1])
            case rt.Clear(buffer):
                return rt.Clear(self.buffer(buffer))
            case rt.Splice(buffer, row, source):
                row = row.substitute(self._values)
                return rt.Splice(self.buffer(buffer), row, self.buffer(source))
            case rt.Extern(name, inputs, outputs, function):
                given, made = (tuple(map(self.buffer, part)) for part in (inputs, outputs))
                return rt.Extern(name, given, made, function)
            case rt.Each(var, body):
                return rt.Each(self._var(var), self._routine(body))
            case rt.While(_, body):
                return rt.While(exprs[0], self._routine(body))
            case rt.When(_, body, otherwise):
                return rt.When(exprs[0], self._routine(body), self._routine(otherwise))
