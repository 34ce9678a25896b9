"""Generates a program's entry point, which runs a folded procedure with no Python in between."""

from collections.abc import Callable, Iterator, Mapping, Sequence
from contextlib import contextmanager, nullcontext
from dataclasses import dataclass, field

from tunewell.compiler.codegen.builder import Builder, Value, integer, literal
from tunewell.compiler.dtypes import ITEMSIZE
from tunewell.compiler.graph.nodes import Function
from tunewell.compiler.graph.requirements import Requirement
from tunewell.compiler.runtime.context import FAILED_CHECK, POLL_SYMBOL
from tunewell.compiler.runtime.executable import ARENA, FrameLayout, TensorSpec, kernel_symbol
from tunewell.compiler.runtime.memory import round_up
from tunewell.compiler.target.abi import ALIGNMENT, KernelCode
from tunewell.compiler.tir.index import Dim, Index, Symbol, index, volume
from tunewell.compiler.vm import dialect as vm
from tunewell.compiler.vm.frame import ARGS, CONTEXT, FrameAccess
from tunewell.compiler.vm.placement import Place, Placement, Slot, nbytes, owner
from tunewell.compiler.vm.prelude import FRAME, PRELUDE, RESERVE
from tunewell.compiler.vm.shapes import Need, ShapeFunction
from tunewell.compiler.vm.sizes import is_met, nearest, scratch_bytes, scratch_varies

ENTRY_SYMBOL = "tunewell_main"

# LLVM's time grows faster than a function's length, so a long program is cut into parts.
_PART_LENGTH = 256
_ZERO = integer(0)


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


class EntryPoint:
    """`text` defines a function with a kernel's signature, on a frame of `words` words.

    `steps` says in which row of a profile a callee's time counts.
    """

    def __init__(
        self,
        procedure: vm.Procedure,
        placement: Placement,
        callees: Mapping[Function | ShapeFunction, Compiled],
        steps: Mapping[object, int],
        inputs: Sequence[TensorSpec],
        outputs: Sequence[TensorSpec],
    ) -> None:
        every = (code for callee in callees.values() for code in callee.variants.values())
        self.codes = {code: n for n, code in enumerate(dict.fromkeys(every))}
        self.checks: list[tuple[str, str]] = []
        fixed = [code for code in self.codes if not scratch_varies(code)]
        self.fixed_scratch = (
            max((code.shared_scratch for code in fixed), default=0),
            max((code.thread_scratch for code in fixed), default=0),
        )
        # The last slot is scratch memory, and the arena ends with the sizes for a kernel.
        self.slots = placement.slots + (len(fixed) < len(self.codes))
        self._sizes = Place(ARENA, round_up(placement.arena_bytes, ALIGNMENT))
        most_sizes = max((len(callee.dims) for callee in callees.values()), default=0)
        self.arena_bytes = self._sizes.offset + 8 * most_sizes

        self._layout = FrameLayout(inputs, outputs, self.slots)
        self._places, self._callees, self._steps = placement.places, callees, steps
        self._declarations: dict[str, None] = {}
        self._definitions: list[str] = []
        self._widest = 2
        self._frame = FrameAccess(self._layout, Builder(self._declarations))

        self._emit(procedure.body)
        for position, result in enumerate(procedure.results):
            with self._part():
                self._hand_over(position, result)
        start = f"%list = alloca [{self._widest} x ptr]\ncall void @read_clock({CONTEXT}, i64 0)"
        self.words = self._frame.words
        self.text = "\n".join(
            (
                PRELUDE + RESERVE * bool(self.slots),
                *(f"declare void @{kernel_symbol(n)}(ptr, ptr)" for n in self.codes.values()),
                *self._declarations,
                *self._definitions,
                self._frame.b.define(f"void @{ENTRY_SYMBOL}({ARGS}, {CONTEXT})", start),
            )
        )

    def _emit(self, code: vm.Code) -> None:
        for start in range(0, len(code), _PART_LENGTH):
            with self._part():
                for each in code[start : start + _PART_LENGTH]:
                    self._instruction(each)

    @contextmanager
    def _part(self) -> Iterator[None]:
        """What is written inside goes into a function of its own."""
        frame = self._frame
        outer, frame.b = frame.b, Builder(self._declarations)
        yield
        inner, frame.b = frame.b, outer
        if inner.text:
            name = f"@part{len(self._definitions)}"
            self._definitions.append(inner.define(f"internal void {name}({FRAME})"))
            outer.effect(f"call void {name}({FRAME})")
            frame.forget_sizes()

    def _instruction(self, each: vm.Instruction) -> None:
        frame, b = self._frame, self._frame.b
        match each:
            case vm.AllocStorage():
                self._reserve(self._places[each], frame.size(nbytes(each)))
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
                    sizes = list(map(frame.size, shape.dims))
                else:
                    at = self._place(shape)
                    sizes = [frame.element(at, "int64", n) for n in range(len(found))]
                for symbol, size in zip(found, sizes, strict=True):
                    if symbol:
                        frame.bind(symbol, size)
            case vm.Assign(variable, value, row):
                size = frame.size(nbytes(value))
                skip = b.binary("mul", size, frame.size(row or 0))
                self._reserve(self._places[variable], b.binary("add", skip, size), skip)
                self._copy(value, self._place(variable), skip)
            case vm.Append(state, rows, start, kind):
                before = start * volume(kind.shape[1:]) * ITEMSIZE[kind.dtype]
                self._copy(rows, self._place(state), frame.size(before))
            case vm.Branch(condition, then, otherwise):
                with b.branch(frame.healthy()):
                    holds = self._is_set(condition)
                    for arm, taken in (then, True), (otherwise, False):
                        with b.branch(holds, taken):
                            self._emit(arm)
            case vm.Repeat():
                self._repeat(each)

    def _repeat(self, loop: vm.Repeat) -> None:
        frame, b, trips = self._frame, self._frame.b, index(loop.trips)

        def goes_on() -> Value:
            b.effect(b.callee(POLL_SYMBOL, "void", [CONTEXT]))
            below = b.binary("icmp slt", frame.size(trips), count)
            return b.binary(
                "and", below, b.binary("and", self._is_set(loop.go_on), frame.healthy())
            )

        with b.branch(frame.healthy()):
            count = frame.element(self._place(loop.count), "int64")
            with b.repeat(goes_on):
                b.effect(f"store {frame.size(trips)}, {frame.pointer(self._place(loop.step))}")
                self._emit(loop.body)
                frame.bind(loop.trips, frame.size(trips + 1))

    def _invoke(self, callee: Function | ShapeFunction, values: Sequence[vm.Value]) -> None:
        frame, b, compiled = self._frame, self._frame.b, self._callees[callee]
        sizes = list(map(frame.size, compiled.dims))
        for n, size in enumerate(sizes):
            b.effect(f"store {size}, {frame.pointer(self._sizes, 'int64', n)}")
        options = {
            own: [Value(f"@{kernel_symbol(self.codes[code])}", "ptr")]
            for own, code in compiled.variants.items()
        }
        if any(map(scratch_varies, compiled.variants.values())):
            named = {own.name: size for own, size in zip(compiled.symbols, sizes, strict=True)}
            threads = frame.context("threads")
            for own, code in compiled.variants.items():
                options[own].append(scratch_bytes(b, code, named, threads))
        kernel, *scratch = nearest(b, options, sizes)
        table = self._table([*map(self._place, values), *[self._sizes] * bool(sizes)])
        step = self._steps.get(callee, -1)
        with self._own_scratch(*scratch) if scratch else nullcontext():
            b.effect(f"call void @invoke({FRAME}, {table}, {kernel}, i64 {step})")

    @contextmanager
    def _own_scratch(self, size: Value) -> Iterator[None]:
        frame, slot = self._frame, Slot(self.slots - 1)
        fixed = frame.context("scratch")
        self._reserve(slot, size)
        frame.set_context("scratch", frame.pointer(Place(self._slot_word(slot))))
        yield
        frame.set_context("scratch", fixed)

    def _require(self, requirement: Requirement, place: str) -> None:
        frame, b = self._frame, self._frame.b
        sizes = list(map(frame.size, requirement.sizes))
        with b.branch(is_met(b, requirement, sizes), False), b.branch(frame.healthy()):
            for word, size in enumerate(sizes, self._layout.reported):
                frame.store(word, size)
            frame.set_context("status", integer(FAILED_CHECK))
            frame.set_context("step", integer(len(self.checks)))
        self.checks.append((place, requirement.complaint))

    def _hand_over(self, position: int, result: vm.Value) -> None:
        """An output of a fixed shape is copied, unless it was written in place. Of any other, the
        caller gets the address and the shape."""
        frame, word, source = self._frame, self._layout.outputs + position, self._place(result)
        if (shape := self._layout.shapes.get(position)) is not None:
            frame.store(word, frame.pointer(source))
            for at, size in enumerate(vm.tensor_type(result).shape, shape):
                frame.store(at, frame.size(size))
        elif source != Place(word):
            self._copy(result, Place(word), _ZERO)

    def _reserve(self, slot: Place | Slot, size: Value, kept: Value = _ZERO) -> None:
        if isinstance(slot, Slot):
            at, asked = map(self._frame.address, (self._slot_word(slot), self._layout.reported))
            self._frame.b.effect(f"call void @reserve({CONTEXT}, {at}, {size}, {kept}, {asked})")

    def _copy(self, value: vm.Value, to: Place, skip: Value) -> None:
        table, size = self._table([self._place(value), to]), self._frame.size(nbytes(value))
        self._frame.b.effect(f"call void @copy({FRAME}, {table}, {size}, {skip})")

    def _is_set(self, flag: vm.Value) -> Value:
        byte = self._frame.element(self._place(flag), "uint8")
        return self._frame.b.binary("icmp ne", byte, literal(0, "uint8"))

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
