"""The dot products of `tir.dots`: a few instructions each, on 32-bit words of operands."""

from dataclasses import replace

from tunewell.compiler.codegen import memory
from tunewell.compiler.codegen.builder import Builder, Value, literal, llvm_type
from tunewell.compiler.codegen.indexing import address
from tunewell.compiler.codegen.values import Point
from tunewell.compiler.dtypes import SIGNED
from tunewell.compiler.target.target import Target
from tunewell.compiler.tir.dots import Dot, find_dot
from tunewell.compiler.tir.expr import Load
from tunewell.compiler.tir.index import Var, index

_PMADDWD = {4: "sse2.pmadd.wd", 8: "avx2.pmadd.wd", 16: "avx512.pmaddw.d.512"}


def emit_dot(point: Point, steps: Var) -> bool:
    """Add all of a tensorized loop's steps to a vector of sums. False, with nothing stored, if
    the target has no instruction or the operands do not lie in words."""
    frame, block, width = point.frame, point.bound.stmt.block, point.lanes.width
    found = find_dot(block)
    assert found
    wide = width == 4 or {8: "avx2", 16: "avx512bw"}.get(width) in frame.target.features
    if not (wide and (found[0].result == "int32" or frame.target.has_dot("bfloat16", "bfloat16"))):
        return False
    if not ((left := _words(point, found[1], steps)) and (right := _words(point, found[2], steps))):
        return False
    b, storage = frame.b, frame.storage[block.writes[0]]
    offset = point.bound.writes[0].substitute(point.steps)
    sums = b.splat(memory.load(b, storage, offset, point.lanes, point.mask), width)
    sums = _accumulate(b, frame.target, found[0], sums, left, right)
    memory.store(b, storage, offset, sums, point.lanes, point.mask)
    return True


def _words(point: Point, load: Load, steps: Var) -> Value | None:
    """One word for each lane, which holds its operand for every step."""
    b, lanes, storage = point.frame.b, point.lanes, point.frame.storage[load.buffer]
    offset, depth = point.bound.indices[load].substitute(point.steps), steps.typical
    first = offset - index(steps)
    if steps in first.leaves:
        return None
    if varies := lanes.varies(first):
        first -= index(lanes.lane) * depth
    count = lanes.width if varies else 1
    if lanes.varies(first):
        return None
    # What the block's own points read is in bounds. Lanes that are off must be shown to be.
    idle = point.mask or (varies and lanes.active < lanes.width)
    if idle and not lanes.facts.within(first, storage.size - count * depth + 1):
        if not varies:
            return None
        pointer = address(b, storage.pointer, load.dtype, first, lanes.variables)
        words = replace(storage, buffer=replace(storage.buffer, dtype="int32"))
        return memory.masked_read(b, "load", words, pointer, lanes.enabled(b, point.mask))
    if varies:
        point.prefetch_from(storage, first)
    pointer = address(b, storage.pointer, load.dtype, first, lanes.variables)
    text = f"load {llvm_type('int32', count)}, {pointer}, align 1"
    return b.splat(b.read(text, "int32", count, storage.version), lanes.width)


def _accumulate(
    b: Builder, target: Target, dot: Dot, sums: Value, left: Value, right: Value
) -> Value:
    lanes = sums.lanes
    if dot.result == "float32":
        halves = [_cut(b, word, "bfloat", 2) for word in (left, right)]
        return _call(b, f"x86.avx512bf16.dpbf16ps.{32 * lanes}", sums, [sums, *halves])
    if target.has_dot(dot.left, dot.right):
        operands = [_cut(b, word, dot.right, dot.depth) for word in (left, right)]
        if target.arch == "aarch64":
            name = f"aarch64.neon.{'s' if dot.left in SIGNED else 'u'}dot.v4i32.v16i8"
            return _call(b, name, sums, [sums, *operands[::-1]])
        if "avx512vnni" in target.features or lanes <= 8:
            name = f"x86.avx512.{'vpdpbusd' if dot.depth == 4 else 'vpdpwssd'}.{32 * lanes}"
            return _call(b, name, sums, [sums, *operands])
    # x86's instruction for bytes saturates, so even and odd ones are widened.
    for pair in zip(_widened(b, left, dot.left), _widened(b, right, dot.right), strict=True):
        if target.arch == "aarch64":
            products = b.binary("mul", *(b.convert("sext", side, "int32") for side in pair))
            even, odd = (b.shuffle(products, range(start, 2 * lanes, 2)) for start in range(2))
            sums = b.binary("add", sums, b.binary("add", even, odd))
        else:
            sums = b.binary("add", sums, _call(b, f"x86.{_PMADDWD[lanes]}", sums, list(pair)))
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
    lanes = words.lanes * parts
    return b.pure(f"bitcast {words} to {llvm_type(dtype, lanes)}", dtype, lanes, words)


def _call(b: Builder, name: str, like: Value, args: list[Value]) -> Value:
    return b.pure(b.callee(f"llvm.{name}", like.type, args), like.dtype, like.lanes, *args)
