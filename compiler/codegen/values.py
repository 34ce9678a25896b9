"""A block's expressions at one point, or at one vector of points."""

from __future__ import annotations

from collections import ChainMap
from collections.abc import Mapping, MutableMapping, Sequence
from dataclasses import dataclass, field, replace

from tunewell.compiler.codegen import memory
from tunewell.compiler.codegen.arithmetic import (
    APPROXIMATED,
    cast,
    operate,
    round_to_byte,
    within_byte,
)
from tunewell.compiler.codegen.builder import Builder, Value, literal
from tunewell.compiler.codegen.indexing import index_value, non_negative
from tunewell.compiler.codegen.memory import Lanes, Storage
from tunewell.compiler.codegen.transposes import STEPS
from tunewell.compiler.dtypes import ITEMSIZE
from tunewell.compiler.target import abi
from tunewell.compiler.target.target import Target
from tunewell.compiler.tir import expr as ex
from tunewell.compiler.tir.bounds import conditional_nodes, needed_either_way
from tunewell.compiler.tir.expr import Buffer, Expr
from tunewell.compiler.tir.index import Dim, Index, Leaf, Var, atom_leaves, index, volume
from tunewell.compiler.tir.nodes import Realize
from tunewell.compiler.tir.verify import depth

CONTEXT = Value("%context", "ptr")
_NOMINAL_DIMENSION = 128
_LONG_CHAIN = 18  # operations, each of which waits for the last


@dataclass(slots=True)
class Frame:
    """One LLVM function in the making, and the buffers and loop variables that it can see."""

    b: Builder
    target: Target
    storage: dict[Buffer, Storage] = field(default_factory=dict)
    variables: dict[Leaf, Value] = field(default_factory=dict)

    def context_field(self, name: str) -> Value:
        return self.b.offset(CONTEXT, "uint8", literal(abi.context_offset(name), "int64"))


class BoundBlock:
    """A block's indices in terms of its loops, worked out once for all of its unrolled steps."""

    def __init__(self, stmt: Realize, storage: Mapping[Buffer, Storage]) -> None:
        self.stmt = stmt
        block = stmt.block
        bindings = dict(zip(block.all_axes, stmt.bindings, strict=True))
        element = stmt.bindings[: len(block.axes)]
        self.writes = [storage[buffer].offset(element) for buffer in block.writes if block.values]
        self.reducing = frozenset().union(*(bindings[axis].leaves for axis in block.reduce_axes))
        self.streamed = _streamed(stmt, storage)
        self.indices: dict[Expr, Index] = {}
        self.from_data: dict[Expr, list[tuple[Var, Expr]]] = {}
        values = block.exprs if stmt.part != "init" else ()
        exprs = values + (block.reducer.combine if block.reducer and values else ())
        self.has_long_chains = depth(exprs) >= _LONG_CHAIN or any(
            isinstance(expr, ex.Apply) and expr.op in APPROXIMATED for expr in ex.walk(exprs)
        )
        self.conditional = conditional_nodes(values)
        self.either_way = needed_either_way(values, self.conditional)
        self.reads = tuple({load.buffer: None for load in block.loads}) if values else ()
        self.loops: dict[Expr, frozenset[Leaf]] = {}  # The variables that each node depends on.
        for expr in ex.walk(values):
            if isinstance(expr, ex.Load):
                self.indices[expr] = storage[expr.buffer].offset(self._element(expr, bindings))
            elif isinstance(expr, ex.IndexValue | ex.NonNegative):
                self.indices[expr] = expr.index.substitute(bindings)
            own = self.indices[expr].leaves if expr in self.indices else frozenset()
            self.loops[expr] = own.union(*(self.loops[child] for child in ex.children(expr)))
        # Each unrolled step would otherwise walk these again, with their indices.
        self.shared = {expr for expr in self.loops if isinstance(expr, ex.Load | ex.Select)}

    def _element(self, load: ex.Load, bindings: Mapping[Var, Index]) -> list[Index]:
        element = []
        self.from_data[load] = []
        for position, size in zip(load.indices, load.buffer.shape, strict=True):
            if isinstance(position, Index):
                element.append(position.substitute(bindings))
            else:
                self.from_data[load].append((checked := Var("checked", size), position))
                element.append(index(checked))
        return element


def _streamed(stmt: Realize, storage: Mapping[Buffer, Storage]) -> list[Buffer]:
    """The buffers to prefetch: a reduction's weights, or else a block's largest parameters."""
    if not stmt.prefetch.distance or stmt.part == "init":
        return []
    params = [b for b in stmt.block.reads + stmt.block.writes if not storage[b].allocation]
    if stmt.block.reducer and (weights := [buffer for buffer in params if buffer.constant]):
        return weights
    most = max(map(_nominal_size, params), default=0)
    return [buffer for buffer in params if _nominal_size(buffer) == most]


def _nominal_size(buffer: Buffer) -> int:
    """A trace gives the same code whatever sizes it was made for, so variants can share that."""
    count = index(volume(buffer.shape))
    return count.substitute(dict.fromkeys(count.leaves, index(_NOMINAL_DIMENSION))).const


@dataclass(frozen=True, slots=True)
class Point:
    """`steps` gives the unrolled and vector loops' variables; `mask` the lanes that count."""

    frame: Frame
    bound: BoundBlock
    steps: Mapping[Var, Index]
    lanes: Lanes
    mask: Value | None
    known: MutableMapping[Expr, Value] = field(default_factory=dict)
    outer: Point | None = None

    def evaluate(self, expr: Expr) -> Value:
        if self.outer and expr not in self.bound.conditional:
            return self.outer.evaluate(expr)
        if (value := self.known.get(expr)) is None:
            shared = expr in self.bound.shared
            value = self.known[expr] = self._shared(expr) if shared else self._emit(expr)
        return value

    def combine(self, left: Sequence[Value], right: Sequence[Value]) -> list[Value]:
        reducer = self.bound.stmt.block.reducer
        assert reducer
        operands = zip((*reducer.left, *reducer.right), (*left, *right), strict=True)
        point = replace(self, known=dict(operands))
        return [point.evaluate(expr) for expr in reducer.combine]

    def prefetch(self, storage: Storage, offset: Index) -> None:
        wanted = storage.buffer in self.bound.streamed and self.lanes.varies(offset)
        if wanted and (first := self.lanes.start(offset)) is not None:
            self.prefetch_from(storage, first)

    def prefetch_from(self, storage: Storage, first: Index) -> None:
        if storage.buffer in self.bound.streamed:
            memory.prefetch(self.frame.b, storage, self._ahead(first, storage), self.lanes)

    def _ahead(self, offset: Index, storage: Storage) -> Index:
        stmt, itemsize = self.bound.stmt, ITEMSIZE[storage.buffer.dtype]
        distance, turns = stmt.prefetch.distance // itemsize, stmt.prefetch.turns
        line = abi.ALIGNMENT // itemsize
        if turns == 1:  # Vectors that share a line ask for it once.
            return offset - offset.const % line + distance
        # The reduction walks a panel. This tile walks its share of the next one, as much slower.
        terms = {
            atom: scale if atom_leaves(atom).isdisjoint(self.bound.reducing) else -(-scale // turns)
            for atom, scale in offset.terms.items()
        }
        spatial = (at.substitute(self.steps) for at in stmt.bindings[: len(stmt.block.axes)])
        rows = {
            a: 1
            for at in spatial
            for a in at.terms
            if a not in terms and not self.lanes.varies(index(a))
        }
        share = Index(rows) % turns * (distance // turns // line * line)
        return Index(terms, offset.const // turns // line * line) + share + distance

    def _shared(self, expr: Expr) -> Value:
        """Unrolled steps that a node does not depend on need not even work out its indices."""
        loops, storage = self.bound.loops[expr], self.frame.storage
        steps = tuple([at for var, at in self.steps.items() if var in loops])
        versions = tuple([storage[buffer].version for buffer in self.bound.reads])
        key = self.bound, expr, steps, versions, self.mask, self.lanes.lane
        known = self.frame.b.known_here
        if key not in known:
            known[key] = self._emit(expr)
        return known[key]

    def _emit(self, expr: Expr) -> Value:
        b = self.frame.b
        match expr:
            case ex.Apply(op, args):
                return self._apply(op, [self.evaluate(arg) for arg in args])
            case ex.Load():
                return self._load(expr)
            case ex.Const(number, dtype):
                return literal(number, dtype)
            case ex.Cast(ex.Cast(ex.Apply("round", [value], "float32"), "uint8"), "float32"):
                return operate(b, "round", [within_byte(b, self.evaluate(value))])
            case ex.Cast(ex.Apply("round", [value], "float32"), "uint8"):
                return round_to_byte(b, self.evaluate(value))
            case ex.Cast(value, dtype):
                return cast(b, self.evaluate(value), dtype, self.frame.target)
            case ex.Select():
                return self._select(expr)
        position = self.bound.indices[expr].substitute(self.steps)
        if isinstance(expr, ex.IndexValue):
            return index_value(b, position, self.frame.variables)
        if (holds := self.lanes.facts.decide(position)) is not None:
            return literal(holds, "bool")
        return non_negative(b, position, self.frame.variables)

    def _apply(self, op: str, args: list[Value]) -> Value:
        if op in ("and", "or") and args[0].dtype == "bool":
            for settled, other in (args, args[::-1]):
                if settled in (_TRUE, _FALSE):
                    return other if (settled == _TRUE) == (op == "and") else settled
        return operate(self.frame.b, op, args)

    def _select(self, expr: ex.Select) -> Value:
        b = self.frame.b
        while (condition := self.evaluate(expr.condition)) in (_TRUE, _FALSE):
            chosen = expr.then if condition == _TRUE else expr.otherwise
            if not isinstance(chosen, ex.Select) or self.outer:
                return self.evaluate(chosen)
            expr = chosen
        match expr:
            case ex.Select(_, ex.Load() as load, border) if (
                condition.lanes == 1
                and ex.is_uniform(border)
                and not (self.mask or ex.children(load))
            ):  # A border needs no blend: the load's address alone is chosen.
                storage = self.frame.storage[load.buffer]
                offset = self.bound.indices[load].substitute(self.steps)
                self.prefetch(storage, offset)
                if isinstance(border, ex.Const) and str(border.value) in ("0", "0.0"):
                    return memory.load_or_zero(b, storage, offset, self.lanes, condition)
                if (
                    border not in self.bound.conditional
                    and load.dtype in ("uint8", "int8")
                    and (
                        value := memory.load_or(
                            b, storage, offset, self.lanes, condition, self.evaluate(border)
                        )
                    )
                ):
                    return value
        # Left to the sides, these would double the code at each select of a chain.
        for needed in self.bound.either_way.get(expr, ()):
            self.evaluate(needed)
        sides = []
        for side, holds in ((expr.then, True), (expr.otherwise, False)):
            point = self
            if side in self.bound.conditional:
                mask = condition if holds else operate(b, "not", [condition])
                mask = b.binary("and", self.mask, mask) if self.mask else mask
                point = replace(self, mask=mask, known=ChainMap({}, self.known), outer=self)
            sides.append(point.evaluate(side))
        return b.select(condition, *sides)

    def locate(self, load: ex.Load) -> tuple[Index, Value | None]:
        """An element's offset. With a mask, it may be touched only where that holds."""
        b, usable = self.frame.b, None
        positions = [(var, self.evaluate(source)) for var, source in self.bound.from_data[load]]
        for var, position in positions:
            self.frame.variables[var], inside = self._checked(position, var.extent)
            if not isinstance(var.extent, int) or not var.extent:  # There may be no element 0.
                usable = b.binary("and", usable, inside) if usable else inside
        if usable and self.mask:
            usable = b.binary("and", self.mask, usable)
        return self.bound.indices[load].substitute(self.steps), usable

    def _load(self, load: ex.Load) -> Value:
        storage, (offset, usable) = self.frame.storage[load.buffer], self.locate(load)
        self.prefetch(storage, offset)
        if usable:
            return memory.load_or_zero(self.frame.b, storage, offset, self.lanes, usable)
        step = self._among_neighbours(load)
        if step is not None and (
            value := memory.load_transposed(self.frame.b, storage, offset, step, self.lanes)
        ):
            return value
        return memory.load(self.frame.b, storage, offset, self.lanes, self.mask)

    def _among_neighbours(self, load: ex.Load) -> int | None:
        """This step's place among those of an unrolled loop that moves a load by one element."""
        terms = self.bound.indices[load].terms
        for var, at in self.steps.items():
            if terms.get(var) == 1 and not at.terms and var.typical >= STEPS:
                return at.const % STEPS
        return None

    def _checked(self, position: Value, size: Dim) -> tuple[Value, Value]:
        """An index from data, and whether it is in range. One that is not fails the run, and
        stands for element 0 meanwhile."""
        b = self.frame.b
        inside = b.binary("icmp ult", position, index_value(b, size, self.frame.variables))
        outside = operate(b, "not", [inside])
        counts = b.binary("and", outside, self.mask) if self.mask else outside
        with b.branch(self.lanes.any(b, counts)):
            status = self.frame.context_field("status")
            b.effect(f"store atomic i64 {abi.INDEX_OUT_OF_RANGE}, {status} monotonic, align 8")
        return b.select(inside, position, literal(0, "int64")), inside


_TRUE, _FALSE = literal(True, "bool"), literal(False, "bool")
