"""A scheduled function's loops and storage, as LLVM functions that follow `abi`."""

from collections.abc import Mapping, Sequence

from tunewell.compiler.codegen import abi
from tunewell.compiler.codegen.builder import Builder, Value, literal
from tunewell.compiler.codegen.indexing import non_negative
from tunewell.compiler.codegen.llvm import compile_module
from tunewell.compiler.codegen.memory import SLACK_BYTES, Storage
from tunewell.compiler.codegen.statement import emit_statement
from tunewell.compiler.codegen.tails import separate_tails
from tunewell.compiler.codegen.values import CONTEXT, BoundBlock, Frame
from tunewell.compiler.target import Target
from tunewell.compiler.tir.facts import Facts
from tunewell.compiler.tir.index import Index, Var, index
from tunewell.compiler.tir.nodes import Allocate, For, Function, If, Realize, Stmt, statements

_MAX_STACK_BUFFER = 4 << 10
_MAX_STACK = 64 << 10
_LONG_BODY = 8
_ARGS = Value("%args", "ptr")
_CLOSURE = Value("%closure", "ptr")


def build_kernel(function: Function, target: Target, symbol: str = "kernel") -> abi.KernelCode:
    module = _Module(function, target, symbol)
    code = compile_module(module.text, target)
    return abi.KernelCode(symbol, code, module.scratch["shared"], module.scratch["thread"])


def kernel_text(function: Function, target: Target, symbol: str = "kernel") -> str:
    return _Module(function, target, symbol).text


class _Module:
    """The kernel's function, and a task function for each of its parallel loops.

    Scratch memory holds what threads share, and then each thread's own.
    """

    def __init__(self, function: Function, target: Target, symbol: str) -> None:
        assert symbol.isidentifier() and symbol.isascii()
        self.function, self.target = function, target
        self.scratch = {"shared": 0, "thread": 0}
        self.shared_offsets: dict[Allocate, int] = {}
        self.bound: dict[Realize, BoundBlock] = {}
        self.declarations: dict[str, None] = {}
        self.tasks: list[str] = []

        main = _Body(self, "shared")
        main.bind(_ARGS)
        main.emit(separate_tails(function.body), {}, Facts())
        self.text = "\n".join(
            (
                *self.declarations,
                # Tasks need these sizes, which are only known now. LLVM folds their loads.
                *(f"@{r}_bytes = private constant i64 {size}" for r, size in self.scratch.items()),
                *self.tasks,
                main.b.define(f"void @{symbol}({_ARGS}, {CONTEXT})"),
            )
        )


class _Body:
    """The statements of one LLVM function, whose temporaries go into one `region` of scratch."""

    def __init__(self, module: _Module, region: str) -> None:
        self.module, self.region = module, region
        self.b = Builder(module.declarations)
        self.frame = Frame(self.b, module.target)
        self.scratch = Value("poison", "ptr")
        self.used = self.stack = 0

    def bind(self, args: Value) -> None:
        for number, buffer in enumerate(self.module.function.params):
            self.frame.storage[buffer] = Storage(buffer, self._pointer_at(args, number))
        self.scratch = self.b.read(f"load ptr, {self.frame.context_field('scratch')}", "ptr", 1)

    def emit(self, body: Sequence[Stmt], steps: Mapping[Var, Index], facts: Facts) -> None:
        b, used = self.b, self.used
        threaded = any(isinstance(stmt, For) and stmt.kind == "parallel" for stmt in body)
        for stmt in body:
            match stmt:
                case Realize():
                    emit_statement(self.frame, self._bound(stmt), steps, facts, None)
                case Allocate():
                    self._allocate(stmt, threaded)
                case If(condition, then, otherwise):
                    test = non_negative(b, condition, self.frame.variables)
                    for side, holds in ((then, True), (otherwise, False)):
                        with b.branch(test, holds):
                            self.emit(
                                side, steps, facts.assume(condition if holds else -condition - 1)
                            )
                case For(var) if not var.extent:
                    pass
                case For(var, "vector", [Realize() as inner]):
                    emit_statement(self.frame, self._bound(inner), steps, facts, var)
                case For(_, "parallel"):
                    self._parallel(stmt)
                case For(var, kind, inside) if kind == "unrolled" or var.extent == 1:
                    for step in range(var.extent):
                        self.emit(inside, {**steps, var: index(step)}, facts)
                case For(var, _, inside):
                    with b.loop(_int(0), _int(var.extent)) as counter:
                        self._count(stmt, counter)
                        self.emit(inside, steps, facts)
        self.used = used

    def _count(self, loop: For, counter: Value) -> None:
        """LLVM's strength reduction takes longer than all its other passes on an innermost loop
        with dozens of addresses, and saves nothing beside so long a body. So hide its counter."""
        inside = list(statements(loop.body))
        loops = [stmt for stmt in inside if isinstance(stmt, For)]
        long = sum(each.var.extent for each in loops if each.kind == "unrolled") >= _LONG_BODY
        summing = any(isinstance(stmt, Realize) and stmt.part == "update" for stmt in inside)
        hidden = long and not summing and all(each.kind != "serial" for each in loops)
        self.frame.variables[loop.var] = self.b.opaque(counter) if hidden else counter

    def _bound(self, stmt: Realize) -> BoundBlock:
        if stmt not in self.module.bound:
            self.module.bound[stmt] = BoundBlock(stmt, self.frame.storage)
        return self.module.bound[stmt]

    def _allocate(self, stmt: Allocate, threaded: bool) -> None:
        size = stmt.nbytes + -stmt.nbytes % abi.ALIGNMENT
        on_stack = not threaded and size <= min(_MAX_STACK_BUFFER, _MAX_STACK - self.stack)
        if on_stack:
            pointer = self.b.alloca(size + SLACK_BYTES, abi.ALIGNMENT)
            self.stack += size + SLACK_BYTES
        else:
            pointer = self.b.offset(self.scratch, "uint8", _int(self.used))
            if threaded:
                self.module.shared_offsets[stmt] = self.used
            self.used += size
            self.module.scratch[self.region] = max(self.module.scratch[self.region], self.used)
        self.frame.storage[stmt.buffer] = Storage(stmt.buffer, pointer, stmt, on_stack)

    def _parallel(self, loop: For) -> None:
        module, b = self.module, self.b
        name = f"@task{len(module.tasks)}"
        task = _Body(module, "thread")
        task.b.effect(f"{CONTEXT.name} = load ptr, {_CLOSURE}")
        task.bind(task._pointer_at(_CLOSURE, 1))
        for held, offset in module.shared_offsets.items():
            pointer = task.b.offset(task.scratch, "uint8", _int(offset))
            task.frame.storage[held.buffer] = Storage(held.buffer, pointer, held)
        begin, end, thread = (Value(f"%{each}", "int64") for each in ("begin", "end", "thread"))
        shared, each = (
            task.b.read(f"load i64, ptr @{r}_bytes", "int64", 1) for r in module.scratch
        )
        own = task.b.binary("add", shared, task.b.binary("mul", each, thread))
        task.scratch = task.b.offset(task.scratch, "uint8", own)
        with task.b.loop(begin, end) as counter:
            task._count(loop, counter)
            task.emit(loop.body, {}, Facts())
        module.tasks.append(
            task.b.define(f"private void {name}({_CLOSURE}, {begin}, {end}, {thread})")
        )

        closure = b.alloca(16, 8)
        b.effect(f"store {CONTEXT}, {closure}")
        b.effect(f"store {_ARGS}, {b.offset(closure, 'ptr', _int(1))}")
        run = b.read(f"load ptr, {self.frame.context_field('parallel')}", "ptr", 1)
        b.effect(f"call void {run.name}({CONTEXT}, ptr {name}, {closure}, {_int(loop.var.extent)})")

    def _pointer_at(self, table: Value, number: int) -> Value:
        return self.b.read(f"load ptr, {self.b.offset(table, 'ptr', _int(number))}", "ptr", 1)


def _int(number: int) -> Value:
    return literal(number, "int64")
