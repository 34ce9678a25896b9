"""Loads and stores of one scalar or vector, which never touch memory outside their buffer."""

from collections.abc import Mapping, Sequence
from dataclasses import dataclass
from functools import cached_property

from tunewell.compiler.codegen.arithmetic import suffix
from tunewell.compiler.codegen.builder import (
    Builder,
    Value,
    integer,
    literal,
    llvm_type,
    vector_literal,
)
from tunewell.compiler.codegen.indexing import address, index_value, non_negative
from tunewell.compiler.codegen.transposes import STEPS, transposed
from tunewell.compiler.dtypes import ITEMSIZE
from tunewell.compiler.tir.expr import Buffer
from tunewell.compiler.tir.facts import Facts
from tunewell.compiler.tir.index import Dim, Index, Leaf, Var, flatten, index, minimum, volume
from tunewell.compiler.tir.nodes import Allocate

SLACK_BYTES = 128  # The widest vector: 16 lanes of 8 bytes.
_ZEROS = Value("@zeros", "ptr")


@dataclass
class Storage:
    """Where a buffer lives. One on the stack has `SLACK_BYTES` to spare behind it."""

    buffer: Buffer
    pointer: Value
    allocation: Allocate | None = None
    on_stack: bool = False
    version: int = 0

    @cached_property
    def shape(self) -> tuple[Dim, ...]:
        return self.allocation.shape if self.allocation else self.buffer.shape

    @cached_property
    def size(self) -> Dim:
        return volume(self.shape)

    def locate(self, element: Sequence[Index]) -> Sequence[Index]:
        """An element's indices within `shape`."""
        if held := self.allocation:
            element = [at - start for at, start in zip(element, held.origin, strict=True)]
            element = held.layout.locate(element) if held.layout else element
        return element

    def offset(self, element: Sequence[Index]) -> Index:
        return flatten(self.locate(element), self.shape)


@dataclass(frozen=True, slots=True)
class Lanes:
    """A vector of `width` lanes, of which `lane` runs over the first few, the active ones.

    With `spare`, the places that the other lanes would store to are never read.
    """

    width: int
    lane: Var
    variables: Mapping[Leaf, Value]
    facts: Facts
    spare: bool = False

    @property
    def active(self) -> int:
        return self.lane.typical

    def enabled(self, b: Builder, mask: Value | None) -> Value:
        """The active lanes for which `mask` holds."""
        prefix = vector_literal([n < self.active for n in range(self.width)], "bool")
        if mask and self.active == self.width:
            return b.splat(mask, self.width)
        return b.binary("and", prefix, mask) if mask else prefix

    def any(self, b: Builder, mask: Value) -> Value:
        return b.any(self.enabled(b, mask) if mask.lanes > 1 else mask)

    def varies(self, offset: Index) -> bool:
        return any([self.variables[leaf].lanes > 1 for leaf in offset.leaves])  # noqa: C419

    def start(self, offset: Index) -> Index | None:
        """The first lane's offset, if the others follow it in memory."""
        first = offset - index(self.lane)
        return None if self.varies(first) else first

    def each(self, offset: Index) -> list[Index] | None:
        """Each active lane's own offset, unless data decides it."""
        offsets = [offset.substitute({self.lane: index(n)}) for n in range(self.active)]
        return None if self.varies(offsets[0]) or self.varies(offsets[-1]) else offsets


def load(b: Builder, storage: Storage, offset: Index, lanes: Lanes, mask: Value | None) -> Value:
    """A scalar if all lanes read one element. Lanes that are off hold anything."""
    if mask and lanes.facts.within(offset, storage.size):
        mask = None
    return load_or_zero(b, storage, offset, lanes, mask)


def load_or_zero(
    b: Builder, storage: Storage, offset: Index, lanes: Lanes, mask: Value | None
) -> Value:
    """As `load`, and all zeros where a scalar mask is off."""
    value = _load(b, storage, offset, lanes, mask)
    if storage.buffer.dtype == "bool":
        return b.binary("icmp ne", value, literal(0, "uint8"))
    return value


def load_or(
    b: Builder, storage: Storage, offset: Index, lanes: Lanes, mask: Value, other: Value
) -> Value | None:
    """A whole vector that lies side by side in memory, or `other` where a scalar mask is off."""
    first = lanes.start(offset) if lanes.varies(offset) else None
    if first is None or lanes.active < lanes.width or not storage.size:
        return None
    if (filled := b.known_here.get(key := ("filled", other, lanes.width))) is None:
        filled = b.known_here[key] = b.alloca(lanes.width * ITEMSIZE[other.dtype], lanes.width)
        b.effect(f"store {b.splat(other, lanes.width)}, {filled}")
    return _plain(b, storage, b.select(mask, _at(b, storage, first, lanes), filled), lanes.width)


def load_transposed(
    b: Builder, storage: Storage, offset: Index, step: int, lanes: Lanes
) -> Value | None:
    """As `load`, for one of the unrolled steps that read neighbouring elements in each lane."""
    if (
        ITEMSIZE[storage.buffer.dtype] != 4
        or lanes.width < STEPS
        or not lanes.varies(offset)
        or lanes.start(offset) is not None
        or not (starts := lanes.each(offset - step))
    ):
        return None
    if not all(lanes.facts.within(at, storage.size - STEPS + 1) for at in starts):
        return None
    rows = [_plain(b, storage, _at(b, storage, at, lanes), STEPS) for at in starts]
    return transposed(b, rows + rows[-1:] * (lanes.width - len(rows)), step)


def store(
    b: Builder, storage: Storage, offset: Index, value: Value, lanes: Lanes, mask: Value | None
) -> None:
    if mask and mask.lanes == 1:
        with b.branch(mask):
            store(b, storage, offset, value, lanes, None)
        return
    if value.dtype == "bool":
        value = b.convert("zext", value, "uint8")
    size = ITEMSIZE[value.dtype]
    if not lanes.varies(offset):
        b.effect(f"store {b.extract(value, 0)}, {_at(b, storage, offset, lanes)}, align {size}")
    elif (first := lanes.start(offset)) is not None:
        pointer, value = _at(b, storage, first, lanes), b.splat(value, lanes.width)
        partial = lanes.active < lanes.width and not lanes.spare
        # Nobody else sees the stack, and LLVM keeps only unmasked memory in registers.
        blended = storage.on_stack and (not mask or lanes.facts.within(offset, storage.size))
        if (partial or mask) and blended:
            before = _plain(b, storage, pointer, lanes.width)
            value = b.select(lanes.enabled(b, mask), value, before)
        if blended or not (partial or mask):
            b.effect(f"store {value}, {pointer}, align {size}")
        elif mask:
            _masked_write(b, "store", value, pointer, lanes.enabled(b, mask))
        else:
            _store_prefix(b, value, pointer, lanes.active)
    elif not mask and (offsets := lanes.each(offset)):
        for n, own in enumerate(offsets):
            b.effect(f"store {b.extract(value, n)}, {_at(b, storage, own, lanes)}, align {size}")
    else:
        pointers = _at(b, storage, offset, lanes)
        _masked_write(b, "scatter", b.splat(value, lanes.width), pointers, lanes.enabled(b, mask))
    # Unique among all buffers, since two of them may use one address in turn.
    storage.version = b.step()


def prefetch(b: Builder, storage: Storage, offset: Index, lanes: Lanes) -> None:
    """A prefetch is only a hint: it may point past the buffer."""
    hints = [literal(n, "int32") for n in (0, 2, 1)]  # to read, into the second cache, data
    b.hint(b.callee("llvm.prefetch.p0", "void", [_at(b, storage, offset, lanes), *hints]))


def _load(b: Builder, storage: Storage, offset: Index, lanes: Lanes, mask: Value | None) -> Value:
    dtype, size = _stored_type(storage), storage.size
    if not size:
        return literal(0, dtype)
    width = lanes.width if lanes.varies(offset) else 1
    first = lanes.start(offset) if width > 1 else offset
    if first is not None:
        pointer = _at(b, storage, first, lanes)
        overruns = width > lanes.active and not (
            storage.on_stack or lanes.facts.holds(size - first - width)
        )
        if width > 1 and mask and mask.lanes > 1 and ITEMSIZE[dtype] < 4:
            return _plain(b, storage, _inside_or_copy(b, storage, first, lanes), width)
        if width > 1 and (overruns or (mask and mask.lanes > 1)):
            return masked_read(b, "load", storage, pointer, lanes.enabled(b, mask))
        if mask:
            b.declarations[f"@zeros = private constant [{SLACK_BYTES} x i8] zeroinitializer"] = None
            pointer = b.select(lanes.any(b, mask), pointer, _ZEROS)
        return _plain(b, storage, pointer, width)
    # Separate loads are as fast as a gather instruction, and much faster on some processors.
    if not (mask and mask.lanes > 1) and (offsets := lanes.each(offset)):
        return b.gather([_load(b, storage, own, lanes, mask) for own in offsets], width)
    return masked_read(b, "gather", storage, _at(b, storage, offset, lanes), lanes.enabled(b, mask))


def _inside_or_copy(b: Builder, storage: Storage, first: Index, lanes: Lanes) -> Value:
    """Where to read a vector that may reach out of its buffer. Most processors have no masked load
    of bytes, and LLVM would branch on each lane."""
    dtype, pointer = _stored_type(storage), _at(b, storage, first, lanes)
    start, size = (index_value(b, each, lanes.variables) for each in (first, storage.size))
    margin = minimum(first, index(storage.size) - first - lanes.width)
    is_inside, copy = non_negative(b, margin, lanes.variables), b.alloca(2 * lanes.width, 8)
    with b.branch(is_inside, holds=False):
        b.effect(f"store {literal(0, dtype, lanes.width)}, {copy}, align 1")
        with (
            b.loop(integer(0), integer(lanes.width)) as lane,
            b.branch(b.binary("icmp ult", b.binary("add", start, lane), size)),
        ):
            element = _plain(b, storage, b.offset(pointer, dtype, lane), 1)
            b.effect(f"store {element}, {b.offset(copy, dtype, lane)}, align 1")
    return b.select(is_inside, pointer, copy)


def _stored_type(storage: Storage) -> str:
    return "uint8" if storage.buffer.dtype == "bool" else storage.buffer.dtype


def _at(b: Builder, storage: Storage, offset: Index, lanes: Lanes) -> Value:
    return address(b, storage.pointer, _stored_type(storage), offset, lanes.variables)


def _plain(b: Builder, storage: Storage, pointer: Value, width: int) -> Value:
    dtype = _stored_type(storage)
    text = f"load {llvm_type(dtype, width)}, {pointer}, align {ITEMSIZE[dtype]}"
    return b.read(text, dtype, width, storage.version)


def masked_read(b: Builder, kind: str, storage: Storage, pointer: Value, mask: Value) -> Value:
    zero = literal(0, _stored_type(storage), mask.lanes)
    name = f"llvm.masked.{kind}.{suffix(zero.dtype, zero.lanes)}.{suffix('ptr', pointer.lanes)}"
    text = b.callee(name, zero.type, [pointer, mask, zero])
    return b.read(text, zero.dtype, zero.lanes, storage.version)


def _store_prefix(b: Builder, value: Value, pointer: Value, count: int) -> None:
    """As two narrower vectors at most, which may overlap. A masked store is slow on some
    processors, holds up later loads of the lanes that it left alone, and does not exist on Arm."""
    width = 1 << (count.bit_length() - 1)
    for start in sorted({0, count - width}):
        part, at = b.shuffle(value, range(start, start + width)), integer(start)
        b.effect(f"store {part}, {b.offset(pointer, part.dtype, at)}, align {ITEMSIZE[part.dtype]}")


def _masked_write(b: Builder, kind: str, value: Value, pointer: Value, mask: Value) -> None:
    name = f"llvm.masked.{kind}.{suffix(value.dtype, value.lanes)}.{suffix('ptr', pointer.lanes)}"
    b.effect(b.callee(name, "void", [value, pointer, mask]))
