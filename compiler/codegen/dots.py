"""The dot products of `tir.dots`: a few instructions each, on 32-bit words of operands."""

from collections.abc import Callable, Sequence
from contextlib import nullcontext
from dataclasses import replace
from functools import cache, partial, reduce
from typing import TypeAlias

from tunewell.compiler.codegen import memory
from tunewell.compiler.codegen.builder import Builder, Value, literal, llvm_type
from tunewell.compiler.codegen.indexing import address
from tunewell.compiler.codegen.values import Point
from tunewell.compiler.dtypes import SIGNED
from tunewell.compiler.target.target import Target
from tunewell.compiler.tir.dots import Dot, Product, find_dot
from tunewell.compiler.tir.expr import Load
from tunewell.compiler.tir.index import Index, Var, index
from tunewell.compiler.tir.weight_class import WINDOW, WORD

_PMADDWD = {4: "sse2.pmadd.wd", 8: "avx2.pmadd.wd", 16: "avx512.pmaddw.d.512"}
_PMADDUBSW = {4: "ssse3.pmadd.ub.sw.128", 8: "avx2.pmadd.ub.sw", 16: "avx512.pmaddubs.w.512"}
_PSHUFB = {4: "ssse3.pshuf.b.128", 8: "avx2.pshuf.b", 16: "avx512.pshuf.b.512"}

Read: TypeAlias = Callable[[], Value]  # It loads an operand at the place where it is called.


def emit_dot(points: Sequence[Point], steps: Var) -> bool:
    """Add all of a tensorized loop's steps to these vectors of sums. False, with nothing stored, if
    the target has no instruction or the operands do not lie in words."""
    frame, block, width = points[0].frame, points[0].bound.stmt.block, points[0].lanes.width
    found, b, target = find_dot(block), frame.b, frame.target
    assert found
    dot, window = found.dot, found.window
    wide = width == 4 or {8: "avx2", 16: "avx512bw"}.get(width) in target.features
    if not (wide and (dot.result == "int32" or target.has_dot("bfloat16", "bfloat16"))):
        return False
    if window and not (target.sums_pairs and _share_window(found, points, steps)):
        return False
    step = Var("step", dot.word)
    words = [{steps: index(step) + first} for first in range(0, dot.depth, dot.word)]
    by_word = [[replace(point, steps={**point.steps, **at}) for point in points] for at in words]
    again = not found.shift and target.rereads_weights(dot.left, dot.right, bool(dot.pairs))
    if found.shift and found.mask < 128 and target.has_dot("int8", "int8"):
        dot = replace(dot, left="int8")
    lefts = [[_left(point, found, step) for point in own] for own in by_word]
    rights = [[_words(point, found.right, step, again) for point in own] for own in by_word]
    if not all(map(all, lefts + rights)):
        return False

    storage, pairs = frame.storage[block.writes[0]], dot.pairs * target.sums_pairs
    places = [point.bound.writes[0].substitute(point.steps) for point in points]
    start = _start(points[0], found, steps)
    counts = start and window and b.binary("icmp ule", start, literal(window.last, "uint16"))
    with b.branch(counts) if counts else nullcontext():
        if start:
            choose = _chooser(points[0], found, start)
            lefts = [[cache(partial(choose, first))] * len(points) for first, *_ in lefts if first]
        sums = [
            b.splat(memory.load(b, storage, place, point.lanes, point.mask), width)
            for point, place in zip(points, places, strict=True)
        ]
        for first in range(0, len(words), pairs or 1):
            for n in range(len(points)):
                run = ((lefts[w][n], rights[w][n]) for w in range(first, first + (pairs or 1)))
                sides = ((left(), right()) for left, right in run if left and right)
                if pairs:
                    sums[n] = _add_pairs(b, sums[n], [_pair_sums(b, *each) for each in sides])
                else:
                    sums[n] = _accumulate(b, target, dot, sums[n], *next(sides))
        for point, place, own in zip(points, places, sums, strict=True):
            memory.store(b, storage, place, own, point.lanes, point.mask)
    return True


def _left(point: Point, found: Product, step: Var) -> Read | None:
    """With a window, it is the picks, which all vectors share."""
    if found.window:
        return _words(point, found.window.pick, step, True)
    if not found.shift:
        return _words(point, found.left, step, False)
    shift = point.bound.indices[found.shift].substitute(point.steps) - index(step) * 8
    place = point.bound.indices[found.left].substitute(point.steps)
    if shift.terms or step in place.leaves or not 0 <= shift.const <= 8 - found.mask.bit_length():
        return None

    def read() -> Value:
        b, whole = point.frame.b, replace(point, known={}).evaluate(found.left)
        words = b.splat(whole._replace(dtype="int32"), point.lanes.width)
        fields = b.binary("lshr", words, literal(shift.const, "int32")) if shift.const else words
        return b.binary("and", fields, literal(found.mask * 0x01010101, "int32"))

    return read


def _words(point: Point, load: Load, step: Var, again: bool) -> Read | None:
    """One word for each lane, which holds its operand for every step. What is read `again` is
    shared with no other row, so that its load becomes a part of the instruction."""
    b, lanes, storage = point.frame.b, point.lanes, point.frame.storage[load.buffer]
    offset, depth = point.bound.indices[load].substitute(point.steps), step.typical
    first = offset - index(step)
    if step in first.leaves:
        return None
    if varies := lanes.varies(first):
        first -= index(lanes.lane) * depth
    count = lanes.width if varies else 1
    if lanes.varies(first):
        return None
    # What the block's own points read is in bounds. Lanes that are off must be shown to be.
    idle = point.mask or (varies and lanes.active < lanes.width)
    masked = idle and not lanes.facts.within(first, storage.size - count * depth + 1)
    if masked and not varies:
        return None
    _lift(point, load, first)
    if varies and not masked:
        point.prefetch_from(storage, first)

    def read() -> Value:
        pointer = address(b, storage.pointer, load.dtype, first, lanes.variables)
        if masked:
            words = replace(storage, buffer=replace(storage.buffer, dtype="int32"))
            return memory.masked_read(b, "load", words, pointer, lanes.enabled(b, point.mask))
        own = again and varies and not storage.on_stack
        text = f"load {'volatile ' * own}{llvm_type('int32', count)}, {pointer}, align 1"
        version = b.step() if own else storage.version
        return b.splat(b.read(text, "int32", count, version), lanes.width)

    return read


def _lift(point: Point, load: Load, offset: Index) -> None:
    """Work out what rows share of an address now: nothing would be lifted out of a branch."""
    frame = point.frame
    pointer = frame.storage[load.buffer].pointer
    address(frame.b, pointer, load.dtype, Index(offset.terms), frame.variables)


def _row(point: Point, found: Product) -> Index:
    """Where the left operand's row begins, whose last index comes from data."""
    [(position, _)] = point.bound.from_data[found.left]
    return point.bound.indices[found.left].substitute({**point.steps, position: index(0)})


def _share_window(found: Product, points: Sequence[Point], steps: Var) -> bool:
    """Whether all steps and lanes pick from the same 16 neighbouring bytes, which exist."""
    assert found.window
    first, start = points[0], found.window.start
    [(position, _)] = first.bound.from_data[found.left]
    starts = {first.bound.indices[start].substitute(point.steps) for point in points}
    picks = first.bound.indices[found.window.pick]
    # The last vector may have fewer lanes than the first.
    share_picks = all(
        picks.substitute(first.steps).substitute({first.lanes.lane: index(point.lanes.lane)})
        == picks.substitute(point.steps)
        for point in points
    )
    rows = {_row(point, found) for point in points}
    row, at = rows.pop(), starts.pop()
    size, facts = first.frame.storage[found.left.buffer].size, first.lanes.facts
    return (
        share_picks
        and not (rows or starts)
        and position not in (first.bound.indices[found.left] - index(position)).leaves
        and not any(steps in each.leaves or first.lanes.varies(each) for each in (row, at))
        and (not any(p.mask for p in points) or facts.within(row, size - position.extent + 1))
    )


def _start(point: Point, found: Product, steps: Var) -> Value | None:
    if not found.window:
        return None
    _lift(point, found.left, _row(point, found))
    return replace(point, steps={**point.steps, steps: index(0)}).evaluate(found.window.start)


def _chooser(point: Point, found: Product, start: Value) -> Callable[[Read], Value]:
    """It turns each lane's picks into the bytes that they name."""
    b, width, storage = point.frame.b, point.lanes.width, point.frame.storage[found.left.buffer]
    row = address(b, storage.pointer, "uint8", _row(point, found), point.lanes.variables)
    pointer = b.offset(row, "uint8", b.convert("zext", start, "int64"))
    window = b.read(f"load <{WINDOW} x i8>, {pointer}, align 1", "uint8", WINDOW, storage.version)
    copies = b.shuffle(window, [n % WINDOW for n in range(width * WORD)])
    return lambda picks: b.intrinsic(
        f"x86.{_PSHUFB[width]}", "uint8", copies.lanes, [copies, _cut(b, picks(), "uint8", WORD)]
    )


def _pair_sums(b: Builder, left: Value, right: Value) -> Value:
    """This instruction saturates, but not on weights of the class."""
    sides = [left if left.dtype == "uint8" else _cut(b, left, "uint8", WORD)]
    sides.append(_cut(b, right, "int8", WORD))
    return b.intrinsic(f"x86.{_PMADDUBSW[right.lanes]}", "int16", 2 * right.lanes, sides)


def _add_pairs(b: Builder, sums: Value, parts: Sequence[Value]) -> Value:
    halves = reduce(partial(b.binary, "add"), parts)
    return _add_products(b, sums, halves, literal(1, "int16", halves.lanes))


def _add_products(b: Builder, sums: Value, left: Value, right: Value) -> Value:
    products = b.intrinsic(f"x86.{_PMADDWD[sums.lanes]}", "int32", sums.lanes, [left, right])
    return b.binary("add", sums, products)


def _accumulate(
    b: Builder, target: Target, dot: Dot, sums: Value, left: Value, right: Value
) -> Value:
    lanes, call = sums.lanes, partial(b.intrinsic, dtype=sums.dtype, lanes=sums.lanes)
    if dot.result == "float32":
        halves = [_cut(b, word, "bfloat", 2) for word in (left, right)]
        return call(f"x86.avx512bf16.dpbf16ps.{32 * lanes}", args=[sums, *halves])
    if target.has_dot(dot.left, dot.right):
        operands = [_cut(b, word, dot.right, dot.word) for word in (left, right)]
        if target.arch == "aarch64":
            name = f"aarch64.neon.{'s' if dot.left in SIGNED else 'u'}dot.v4i32.v16i8"
            return call(name, args=[sums, *operands[::-1]])
        if "avx512vnni" in target.features or lanes <= 8:
            name = f"x86.avx512.{'vpdpbusd' if dot.word == WORD else 'vpdpwssd'}.{32 * lanes}"
            return call(name, args=[sums, *operands])
    # Nothing is known of these weights, so even and odd bytes are widened.
    for pair in zip(_widened(b, left, dot.left), _widened(b, right, dot.right), strict=True):
        if target.arch == "aarch64":
            products = b.binary("mul", *(b.convert("sext", side, "int32") for side in pair))
            even, odd = (b.shuffle(products, range(start, 2 * lanes, 2)) for start in range(2))
            sums = b.binary("add", sums, b.binary("add", even, odd))
        else:
            sums = _add_products(b, sums, *pair)
    return sums


def _widened(b: Builder, words: Value, dtype: str) -> list[Value]:
    """The operands in 16 bits, two to a word."""
    halves, eight = _cut(b, words, "int16", 2), literal(8, "int16")
    if dtype == "int16":
        return [halves]
    if dtype == "uint8":
        return [b.binary("and", halves, literal(255, "int16")), b.binary("lshr", halves, eight)]
    return [b.binary("ashr", each, eight) for each in (b.binary("shl", halves, eight), halves)]


def _cut(b: Builder, words: Value, dtype: str, parts: int) -> Value:
    return b.bitcast(words, dtype, words.lanes * parts)
