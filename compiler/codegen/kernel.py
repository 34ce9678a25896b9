"""A scheduled function's loops and storage, as LLVM functions that follow `abi`."""

from collections.abc import Iterator, Mapping, Sequence
from contextlib import AbstractContextManager, suppress
from functools import reduce

from tunewell.compiler.codegen.builder import Builder, CodeTooLarge, Value, integer, llvm_type
from tunewell.compiler.codegen.indexing import index_value, non_negative
from tunewell.compiler.codegen.interiors import Interior, separate_interiors
from tunewell.compiler.codegen.memory import SLACK_BYTES, Storage
from tunewell.compiler.codegen.skips import Skippable, skip_unread
from tunewell.compiler.codegen.statement import emit_statement
from tunewell.compiler.codegen.sums import Span, Total, block_sums
from tunewell.compiler.codegen.tails import needed_steps, separate_tails
from tunewell.compiler.codegen.values import CONTEXT, BoundBlock, Frame
from tunewell.compiler.dtypes import ITEMSIZE
from tunewell.compiler.target import abi
from tunewell.compiler.target.llvm import compile_module
from tunewell.compiler.target.target import Target
from tunewell.compiler.tir.facts import Facts
from tunewell.compiler.tir.index import (
    Dim,
    Index,
    Var,
    atom_bounds,
    ceil_div,
    dim,
    index,
    maximum,
    size_of,
    volume,
)
from tunewell.compiler.tir.nodes import Allocate, For, Function, If, Realize, Stmt, statements

_MAX_STACK_BUFFER = 4 << 10
_MAX_STACK = 64 << 10
_LONG_BODY = 8
_NESTED_CASES = 8, 2
_ARGS = Value("%args", "ptr")
_CLOSURE = Value("%closure", "ptr")
_SCRATCH_SIZES = Value("%shared", "int64"), Value("%own", "int64")


def build_kernel(
    function: Function, target: Target, symbol: str = "kernel", vectorise: bool = False
) -> abi.KernelCode:
    module = _module(function, target, symbol)
    code = compile_module(module.text, target, vectorise)
    shared, each = module.scratch.values()
    formulas = (shared, each) if function.symbols else None
    return abi.KernelCode(symbol, code, size_of(shared), size_of(each), None, formulas)


def kernel_text(function: Function, target: Target, symbol: str = "kernel") -> str:
    return _module(function, target, symbol).text


def _module(function: Function, target: Target, symbol: str) -> "_Module":
    """Each case copies code, which no schedule shows. A kernel that grows too large gets fewer."""
    for nesting in _NESTED_CASES:
        with suppress(CodeTooLarge):
            return _Module(function, target, symbol, nesting)
    return _Module(function, target, symbol, 0)


class _Module:
    """The kernel's function, and a task function for each of its parallel loops.

    Scratch memory holds what threads share, and then each thread's own.
    """

    def __init__(self, function: Function, target: Target, symbol: str, nesting: int) -> None:
        assert symbol.isidentifier() and symbol.isascii()
        self.function, self.target = function, target
        self.scratch: dict[str, Dim] = {"shared": 0, "own": 0}
        self.shared_offsets: dict[Allocate, Dim] = {}
        self.bound: dict[Realize, BoundBlock] = {}
        self.declarations: dict[str, None] = {}
        self.tasks: list[str] = []

        main = _Body(self, "shared")
        main.bind(_ARGS)
        body = separate_tails(skip_unread(function.body), frozenset(function.symbols), nesting)
        main.emit(separate_interiors(block_sums(body)), {}, Facts(thorough=False))
        self.text = "\n".join(
            (
                *self.declarations,
                *self.tasks,
                main.b.define(f"void @{symbol}({_ARGS}, {CONTEXT})", self._prologue()),
            )
        )

    def _prologue(self) -> str:
        """Tasks need the sizes of scratch memory, which are known only once all are written."""
        body = _Body(self, "shared", prefix="p")
        body.bind(_ARGS)
        for region, size in self.scratch.items():
            body.b.effect(f"%{region} = add {body.value(size)}, 0")
        return body.b.text


class _Body:
    """The statements of one LLVM function, whose temporaries go into one `region` of scratch."""

    def __init__(self, module: _Module, region: str, prefix: str = "v") -> None:
        self.module, self.region = module, region
        self.b = Builder(module.declarations, prefix)
        self.frame = Frame(self.b, module.target)
        self.scratch = Value("poison", "ptr")
        self.used: Dim = 0
        self.stack = 0
        self.counters: list[Var] = []  # of the loops around this point

    def bind(self, args: Value) -> None:
        function, b = self.module.function, self.b
        for number, buffer in enumerate(function.params):
            self.frame.storage[buffer] = Storage(buffer, self._word(args, number, "ptr"))
        for number, symbol in enumerate(function.symbols):
            sizes = self._word(args, len(function.params), "ptr")
            self.frame.variables[symbol] = self._word(sizes, number, "int64")
        self.scratch = b.read(f"load ptr, {self.frame.context_field('scratch')}", "ptr", 1)

    def value(self, size: Dim) -> Value:
        return index_value(self.b, size, self.frame.variables)

    def emit(self, body: Sequence[Stmt], steps: Mapping[Var, Index], facts: Facts) -> None:
        b, used = self.b, self.used
        threaded = any(isinstance(stmt, For) and stmt.kind == "parallel" for stmt in _outer(body))
        for stmt in body:
            match stmt:
                case Realize():
                    emit_statement(self.frame, self._bound(stmt), steps, facts, None)
                case Allocate():
                    self._allocate(stmt, threaded)
                case Interior(condition, then, otherwise, margins):
                    test = non_negative(b, condition.substitute(steps), self.frame.variables)
                    known = (margin.substitute(steps) for margin in margins)
                    with b.branch(test):
                        self.emit(then, steps, reduce(Facts.assume, known, facts))
                    with b.branch(test, False):
                        self.emit(otherwise, steps, facts)
                case If(condition, then, otherwise):
                    test = non_negative(b, condition, self.frame.variables)
                    for side, holds in ((then, True), (otherwise, False)):
                        with b.branch(test, holds):
                            self.emit(
                                side, steps, facts.assume(condition if holds else -condition - 1)
                            )
                case Skippable(_, _, inside, flag):
                    needed = b.read(
                        f"load i8, {self.frame.storage[flag].pointer}", "uint8", 1, b.step()
                    )
                    with b.branch(b.convert("trunc", needed, "bool")):
                        self.emit(inside, steps, facts)
                case For(var) if var.extent == 0:
                    pass
                case For(var, "vector", [Realize() as inner]):
                    emit_statement(self.frame, self._bound(inner), steps, facts, var)
                case For(dot, "tensorized", [For(var, "vector", [Realize() as inner])]):
                    emit_statement(self.frame, self._bound(inner), steps, facts, var, dot)
                case For(_, "parallel"):
                    self._parallel(stmt)
                case Span(_, _, _, begin, end):
                    self._serial(stmt, b.loop(self.value(begin), self.value(end)), steps, facts)
                case For(var, kind, inside) if kind != "serial" or var.extent == 1:
                    for step in range(size_of(var.extent)):
                        self.emit(inside, {**steps, var: index(step)}, facts)
                case For(var):
                    extent = needed_steps(stmt)
                    count = self.value(index(extent).substitute(steps))
                    turns = b.loop(integer(0), count, may_be_empty=isinstance(extent, Index))
                    self._serial(stmt, turns, steps, facts)
        self.used = used

    def _serial(
        self,
        loop: For,
        turns: AbstractContextManager[Value],
        steps: Mapping[Var, Index],
        facts: Facts,
    ) -> None:
        with turns as counter:
            self._count(loop, counter)
            self.counters.append(loop.var)
            self.emit(loop.body, steps, facts)
            self.counters.pop()

    def _count(self, loop: For, counter: Value) -> None:
        """LLVM's strength reduction takes longer than all its other passes on an innermost loop
        with dozens of addresses, and saves nothing beside so long a body. So hide its counter."""
        inside = list(statements(loop.body))
        loops = [stmt for stmt in inside if isinstance(stmt, For)]
        long = sum(each.var.typical for each in loops if each.kind == "unrolled") >= _LONG_BODY
        summing = any(isinstance(stmt, Realize) and stmt.part == "update" for stmt in inside)
        hidden = long and not summing and all(each.kind != "serial" for each in loops)
        self.frame.variables[loop.var] = self.b.opaque(counter) if hidden else counter

    def _bound(self, stmt: Realize) -> BoundBlock:
        if stmt not in self.module.bound:
            self.module.bound[stmt] = BoundBlock(stmt, self.frame.storage)
        return self.module.bound[stmt]

    def _allocate(self, stmt: Allocate, threaded: bool) -> None:
        nbytes = volume(stmt.shape) * ITEMSIZE[stmt.buffer.dtype]
        size, scratch = dim(ceil_div(nbytes, abi.ALIGNMENT) * abi.ALIGNMENT), self.module.scratch
        in_memory = threaded or isinstance(stmt, Total)
        room = -1 if in_memory else min(_MAX_STACK_BUFFER, _MAX_STACK - self.stack)
        if on_stack := isinstance(size, int) and size <= room:
            pointer = self.b.alloca(size_of(size) + SLACK_BYTES, abi.ALIGNMENT)
            self.stack += size_of(size) + SLACK_BYTES
        else:
            pointer = self.b.offset(self.scratch, "uint8", self.value(self.used))
            if threaded:
                self.module.shared_offsets[stmt] = self.used
            self.used += size
            scratch[self.region] = _upper_bound(scratch[self.region], self.used)
        self.frame.storage[stmt.buffer] = Storage(stmt.buffer, pointer, stmt, on_stack)

    def _parallel(self, loop: For) -> None:
        module, b = self.module, self.b
        name = f"@task{len(module.tasks)}"
        task = _Body(module, "own")
        task.b.effect(f"{CONTEXT.name} = load ptr, {_CLOSURE}")
        task.bind(task._word(_CLOSURE, 1, "ptr"))
        for number, var in enumerate(self.counters, 4):
            task.frame.variables[var] = task._word(_CLOSURE, number, "int64")
        for held, offset in module.shared_offsets.items():
            pointer = task.b.offset(task.scratch, "uint8", task.value(offset))
            task.frame.storage[held.buffer] = Storage(held.buffer, pointer, held)
        begin, end, thread = (Value(f"%{each}", "int64") for each in ("begin", "end", "thread"))
        shared, each = (task._word(_CLOSURE, number, "int64") for number in (2, 3))
        own = task.b.binary("add", shared, task.b.binary("mul", each, thread))
        task.scratch = task.b.offset(task.scratch, "uint8", own)
        with task.b.loop(begin, end) as counter:
            task._count(loop, counter)
            task.emit(loop.body, {}, Facts(thorough=False))
        module.tasks.append(
            task.b.define(f"private void {name}({_CLOSURE}, {begin}, {end}, {thread})")
        )

        words = [
            CONTEXT,
            _ARGS,
            *_SCRATCH_SIZES,
            *(self.frame.variables[var] for var in self.counters),
        ]
        closure, count = b.alloca(8 * len(words), 8), self.value(loop.var.extent)
        for number, word in enumerate(words):
            b.effect(f"store {word}, {b.offset(closure, 'ptr', integer(number))}")
        with b.branch(b.binary("icmp sgt", count, integer(0))):
            run = b.read(f"load ptr, {self.frame.context_field('parallel')}", "ptr", 1)
            b.effect(f"call void {run.name}({CONTEXT}, ptr {name}, {closure}, {count})")

    def _word(self, table: Value, number: int, dtype: str) -> Value:
        at = self.b.offset(table, "ptr", integer(number))
        return self.b.read(f"load {llvm_type(dtype)}, {at}", dtype, 1)


def _outer(body: Sequence[Stmt]) -> Iterator[Stmt]:
    """The statements of a body, and those of the scans in it."""
    for stmt in body:
        yield stmt
        yield from stmt.body if isinstance(stmt, For) else ()


def _upper_bound(first: Dim, second: Dim) -> Dim:
    """Term by term, which keeps a formula small however many amounts it covers."""
    a, b = index(first), index(second)
    atoms = {**a.terms, **b.terms}
    if any(atom_bounds(atom)[0] < 0 for atom in atoms):
        return dim(maximum(a, b))
    scales = {atom: max(a.terms.get(atom, 0), b.terms.get(atom, 0)) for atom in atoms}
    return dim(
        Index({atom: scale for atom, scale in scales.items() if scale}, max(a.const, b.const))
    )
