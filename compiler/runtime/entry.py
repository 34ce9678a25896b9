"""Generates a program's entry point, which runs a folded procedure with no Python in between."""

from collections.abc import Callable, Mapping, Sequence
from dataclasses import dataclass, field
from functools import partial, reduce

from tunewell.compiler.codegen.abi import ALIGNMENT, KernelCode
from tunewell.compiler.codegen.builder import Builder, Value, integer, literal, llvm_type
from tunewell.compiler.codegen.indexing import index_value
from tunewell.compiler.graph.nodes import Function
from tunewell.compiler.graph.requirements import MAX_ELEMENTS, Requirement
from tunewell.compiler.graph.types import tensors
from tunewell.compiler.runtime.context import FAILED_CHECK, FIELDS
from tunewell.compiler.runtime.executable import ARENA, FrameLayout, TensorSpec, kernel_symbol
from tunewell.compiler.runtime.memory import round_up
from tunewell.compiler.runtime.placement import Place, Placement, Slot, nbytes, owner
from tunewell.compiler.runtime.prelude import FRAME, PRELUDE, RESERVE
from tunewell.compiler.tir.index import MAX_DIMENSION, Dim, Index, Leaf, Symbol, index, symbols
from tunewell.compiler.vm import dialect as vm
from tunewell.compiler.vm.shapes import Need, ShapeFunction

ENTRY_SYMBOL = "tunewell_main"

# LLVM's time grows faster than a function's length, so a long program is cut into parts.
_PART_LENGTH = 256
_ARGS, _CONTEXT = Value("%args", "ptr"), Value("%context", "ptr")


@dataclass(frozen=True, slots=True)
class Compiled:
    """A kernel's variants, each under the sizes that it was scheduled for.

    Its `symbols` stand for the model's dimensions `dims`, in which `shapes` are its own extents.
    """

    variants: Mapping[tuple[int, ...], KernelCode]
    dims: tuple[Index, ...] = ()
    symbols: tuple[Symbol, ...] = ()
    shapes: Sequence[tuple[Dim, ...]] = ()
    externs: Mapping[str, Callable[..., object]] = field(default_factory=dict)


class Entry:
    """`text` defines a function with a kernel's signature, on a frame of `words` words."""

    def __init__(
        self,
        procedure: vm.Procedure,
        placement: Placement,
        callees: Mapping[Function | ShapeFunction, Compiled],
        inputs: Sequence[TensorSpec],
        outputs: Sequence[TensorSpec],
    ) -> None:
        every = (code for callee in callees.values() for code in callee.variants.values())
        self.codes = {code: n for n, code in enumerate(dict.fromkeys(every))}
        self.checks: list[tuple[str, str]] = []
        fixed = [code for code in self.codes if not _scratch_varies(code)]
        self.fixed_scratch = (
            max((code.shared_scratch for code in fixed), default=0),
            max((code.thread_scratch for code in fixed), default=0),
        )
        # The last slot is scratch memory, and the arena ends with the sizes for a kernel.
        self.slots = placement.slots + (len(fixed) < len(self.codes))
        self._sizes = Place(ARENA, round_up(placement.arena_bytes, ALIGNMENT))
        self.arena_bytes = self._sizes.offset + 8 * max(
            (len(c.dims) for c in callees.values()), default=0
        )
        self._layout = layout = FrameLayout(inputs, outputs, self.slots)
        self._symbols = {Symbol(name): layout.sizes + n for n, name in enumerate(layout.dimensions)}
        self._places, self._callees = placement.places, callees
        self._steps = {
            callee: n for n, callee in enumerate(callees) if isinstance(callee, Function)
        }
        self._lines: dict[str, None] = {}
        self._definitions: list[str] = []
        self._widest, self._version = 2, 0
        self._b = Builder(self._lines)

        self._emit(procedure.body)
        for position, result in enumerate(procedure.results):
            self._part(partial(self._hand_over, position, result))
        start = f"%list = alloca [{self._widest} x ptr]\ncall void @read_clock({_CONTEXT}, i64 0)"
        self.words = layout.own + len(self._symbols) - len(layout.dimensions)
        self.text = "\n".join(
            (
                PRELUDE + RESERVE * bool(self.slots),
                *(f"declare void @{kernel_symbol(n)}(ptr, ptr)" for n in self.codes.values()),
                *self._lines,
                *self._definitions,
                self._b.define(f"void @{ENTRY_SYMBOL}({_ARGS}, {_CONTEXT})", start),
            )
        )

    def _emit(self, code: vm.Code) -> None:
        for start in range(0, len(code), _PART_LENGTH):
            self._part(lambda: list(map(self._instruction, code[start : start + _PART_LENGTH])))  # noqa: B023

    def _part(self, emit: Callable[[], object]) -> None:
        outer, self._b = self._b, Builder(self._lines)
        emit()
        if text := self._b.text:
            name = f"@part{len(self._definitions)}"
            self._definitions.append(self._b.define(f"internal void {name}({FRAME})"))
        self._b = outer
        if text:
            outer.effect(f"call void {name}({FRAME})")
            self._version += 1

    def _instruction(self, each: vm.Instruction) -> None:
        b = self._b
        match each:
            case vm.AllocStorage():
                self._reserve(self._places[each], self._value(nbytes(each)))
            case vm.InvokeOp(kernel, inputs, outputs):
                self._invoke(kernel, [*inputs, *outputs])
            case vm.ShapeFunc(function, inputs, outputs):
                kinds = (kind for need in function.needs for kind in need)
                data = (value for value, k in zip(inputs, kinds, strict=True) if k is Need.DATA)
                self._invoke(function, [*data, *outputs])
            case vm.Require(requirement, place):
                self._require(requirement, place)
            case vm.Bind(found, shape):
                if isinstance(shape, vm.Sizes):
                    sizes = list(map(self._value, shape.dims))
                else:
                    sizes = [self._element(shape, "int64", n) for n in range(len(found))]
                for symbol, size in zip(found, sizes, strict=True):
                    if symbol:
                        self._store(self._word_of(symbol), size)
            case vm.Assign(variable, value, row):
                size = self._value(nbytes(value))
                skip = b.binary("mul", size, self._value(row or 0))
                self._reserve(self._places[variable], b.binary("add", skip, size), skip)
                self._copy(value, self._place(variable), skip)
            case vm.Branch(condition, then, otherwise):
                with b.branch(self._healthy()):
                    holds = self._is_set(condition)
                    for arm, taken in (then, True), (otherwise, False):
                        with b.branch(holds, taken):
                            self._emit(arm)
            case vm.Repeat():
                self._repeat(each)

    def _repeat(self, loop: vm.Repeat) -> None:
        b, trips = self._b, index(loop.trips)

        def goes_on() -> Value:
            below = b.binary("icmp slt", self._value(trips), count)
            return reduce(
                partial(b.binary, "and"), (below, self._is_set(loop.go_on), self._healthy())
            )

        with b.branch(self._healthy()):
            count = self._element(loop.count, "int64", 0)
            with b.repeat(goes_on):
                b.effect(f"store {self._value(trips)}, {self._pointer(self._place(loop.step))}")
                self._emit(loop.body)
                self._store(self._word_of(loop.trips), self._value(trips + 1))

    def _invoke(self, callee: Function | ShapeFunction, values: Sequence[vm.Value]) -> None:
        b, compiled = self._b, self._callees[callee]
        places = [*map(self._place, values), *[self._sizes] * bool(compiled.dims)]
        sizes = list(map(self._value, compiled.dims))
        for n, size in enumerate(sizes):
            b.effect(f"store {size}, {b.offset(self._pointer(self._sizes), 'int64', integer(n))}")
        own: dict[Leaf, Value] = dict(zip(compiled.symbols, sizes, strict=True))
        options = [
            [Value(f"@{kernel_symbol(self.codes[code])}", "ptr"), self._scratch_bytes(code, own)]
            for code in compiled.variants.values()
        ]
        kernel, scratch = self._nearest(list(compiled.variants), sizes, options)
        varies = any(map(_scratch_varies, compiled.variants.values()))
        if varies:
            fixed, slot = self._context("scratch"), Slot(self.slots - 1)
            self._reserve(slot, scratch)
            self._set_context("scratch", self._word(self._slot_word(slot), "int64"))
        step = self._steps.get(callee, -1)  # type: ignore[arg-type]
        b.effect(f"call void @invoke({FRAME}, {self._table(places)}, {kernel}, i64 {step})")
        if varies:
            self._set_context("scratch", fixed)

    def _scratch_bytes(self, code: KernelCode, sizes: Mapping[Leaf, Value]) -> Value:
        if not sizes:
            return integer(0)
        assert code.scratch
        by_name = {
            leaf.name: size for leaf, size in sizes.items()
        }  # A variant has its own symbols.
        own: dict[Leaf, Value] = {each: by_name[each.name] for each in symbols(code.scratch)}
        shared, each = (index_value(self._b, size, own) for size in code.scratch)
        return self._b.binary("add", shared, self._b.binary("mul", each, self._context("threads")))

    def _nearest(
        self, tuned: Sequence[tuple[int, ...]], sizes: Sequence[Value], options: list[list[Value]]
    ) -> list[Value]:
        """The option whose sizes are off by the smallest factor."""
        b, best, least = self._b, options[0], None
        for own, option in (
            zip(tuned, options, strict=True) if len({o[0] for o in options}) > 1 else ()
        ):
            factor = literal(1, "float64")
            for size, wanted in zip(sizes, own, strict=True):
                ratio = b.binary(
                    "fmul", self._at_least_one(size), literal(1 / max(wanted, 1), "float64")
                )
                inverse = b.binary("fdiv", literal(1, "float64"), ratio)
                factor = b.binary(
                    "fmul", factor, b.select(b.binary("fcmp ogt", ratio, inverse), ratio, inverse)
                )
            closer = b.binary("fcmp ole", factor, least or factor)
            best = [b.select(closer, new, old) for new, old in zip(option, best, strict=True)]
            least = b.select(closer, factor, least or factor)
        return best

    def _require(self, requirement: Requirement, place: str) -> None:
        b, sizes = self._b, list(map(self._value, requirement.sizes))
        if requirement.kind == "shape":
            elements = reduce(partial(b.binary, "fmul"), map(self._at_least_one, sizes))
            tests = [b.binary("icmp ule", size, integer(MAX_DIMENSION)) for size in sizes]
            tests.append(b.binary("fcmp ole", elements, literal(MAX_ELEMENTS, "float64")))
            holds = reduce(partial(b.binary, "and"), tests)
        else:
            holds = b.binary("icmp sge" if requirement.kind == "at least" else "icmp eq", *sizes)
        if requirement.kind == "one or equal":
            holds = b.binary("or", holds, b.binary("icmp eq", sizes[0], integer(1)))
        with b.branch(holds, False), b.branch(self._healthy()):
            for n, size in enumerate(sizes):
                b.effect(f"store {size}, {self._word_at(self._layout.reported + n)}")
            self._set_context("status", integer(FAILED_CHECK))
            self._set_context("step", integer(len(self.checks)))
        self.checks.append((place, requirement.complaint))

    def _hand_over(self, position: int, result: vm.Value) -> None:
        """An output of a fixed shape is copied, unless it was written in place. Of any other, the
        caller gets the address and the shape."""
        word, source = self._layout.outputs + position, self._place(result)
        if (shape := self._layout.shapes.get(position)) is not None:
            self._store(word, self._pointer(source))
            for n, size in enumerate(tensors(result.type)[0].shape):  # type: ignore[arg-type]
                self._store(shape + n, self._value(size))
        elif source != Place(word):
            self._copy(result, Place(word), integer(0))

    def _reserve(self, slot: Place | Slot, size: Value, kept: Value | None = None) -> None:
        if isinstance(slot, Slot):
            at, asked = self._word_at(self._slot_word(slot)), self._word_at(self._layout.reported)
            self._b.effect(
                f"call void @reserve({_CONTEXT}, {at}, {size}, {kept or integer(0)}, {asked})"
            )

    def _copy(self, value: vm.Value, to: Place, skip: Value) -> None:
        table, size = self._table([self._place(value), to]), self._value(nbytes(value))
        self._b.effect(f"call void @copy({FRAME}, {table}, {size}, {skip})")

    def _table(self, places: Sequence[Place]) -> str:
        words = [len(places), *(word for place in places for word in (place.word, place.offset))]
        name, listed = f"@table{len(self._definitions)}", ", ".join(f"i64 {w}" for w in words)
        self._definitions.append(f"{name} = private constant [{len(words)} x i64] [{listed}]")
        self._widest = max(self._widest, len(places))
        return f"ptr {name}"

    def _place(self, value: vm.Value) -> Place:
        place = self._places[owner(value)]
        return Place(self._slot_word(place)) if isinstance(place, Slot) else place

    def _slot_word(self, slot: Slot) -> int:
        return self._layout.slots + 2 * slot.number

    def _word_of(self, symbol: Symbol) -> int:
        own = len(self._symbols) - len(self._layout.dimensions)
        return self._symbols.setdefault(symbol, self._layout.own + own)

    def _value(self, size: Dim) -> Value:
        reads: dict[Leaf, Value] = {
            symbol: self._b.read(
                f"load i64, {self._word_at(self._symbols[symbol])}", "int64", 1, self._version
            )
            for symbol in symbols([size])
        }
        return index_value(self._b, size, reads)

    def _at_least_one(self, size: Value) -> Value:
        one = self._b.select(self._b.binary("icmp sgt", size, integer(1)), size, integer(1))
        return self._b.convert("sitofp", one, "float64")

    def _word_at(self, word: int) -> Value:
        return self._b.offset(_ARGS, "int64", integer(word))

    def _word(self, word: int, dtype: str) -> Value:
        return self._load(self._word_at(word), dtype)

    def _store(self, word: int, value: Value) -> None:
        self._b.effect(f"store {value}, {self._word_at(word)}")
        self._version += 1

    def _pointer(self, place: Place) -> Value:
        return self._b.offset(self._word(place.word, "ptr"), "uint8", integer(place.offset))

    def _element(self, tensor: vm.Value, dtype: str, position: int) -> Value:
        start = self._pointer(self._place(tensor))
        return self._load(self._b.offset(start, dtype, integer(position)), dtype)

    def _is_set(self, flag: vm.Value) -> Value:
        return self._b.binary("icmp ne", self._element(flag, "uint8", 0), literal(0, "uint8"))

    def _load(self, pointer: Value, dtype: str) -> Value:
        """Calls change memory, so this is never shared."""
        return self._b.read(f"load {llvm_type(dtype)}, {pointer}", dtype, 1, -self._b.step())

    def _context(self, name: str) -> Value:
        return self._load(self._b.offset(_CONTEXT, "int64", integer(FIELDS.index(name))), "int64")

    def _set_context(self, name: str, value: Value) -> None:
        at = self._b.offset(_CONTEXT, "int64", integer(FIELDS.index(name)))
        self._b.effect(f"store {value}, {at}")

    def _healthy(self) -> Value:
        return self._b.binary("icmp eq", self._context("status"), integer(0))


def _scratch_varies(code: KernelCode) -> bool:
    return bool(symbols(code.scratch or ()))
