"""Floats to bytes, several vectors at a time. x86's packing instructions saturate on the way."""

from collections.abc import Sequence
from dataclasses import replace

from tunewell.compiler.codegen import memory
from tunewell.compiler.codegen.builder import Builder, Value, literal, vector_literal
from tunewell.compiler.codegen.values import Point
from tunewell.compiler.tir import expr as ex
from tunewell.compiler.tir.index import Var, index

VECTORS, _LANES = 4, 8


def store_bytes(points: Sequence[Point]) -> bool:
    """Compute and store up to four vectors of a cast from float32 to uint8. False, with nothing
    done, for another block, or if the vectors are not whole and side by side in memory."""
    first = points[0]
    b, block, lanes = first.frame.b, first.bound.stmt.block, first.lanes
    match block.values:
        case [ex.Cast(source, "uint8")] if source.dtype == "float32" and not block.reducer:
            pass
        case _:
            return False
    places = [point.bound.writes[0].substitute(point.steps) for point in points]
    if (
        "avx2" not in first.frame.target.features
        or any(p.lanes.active != _LANES or p.lanes.width != _LANES or p.mask for p in points)
        or (start := lanes.start(places[0])) is None
        or any(place != places[0] + _LANES * n for n, place in enumerate(places))
    ):
        return False
    rounds = isinstance(source, ex.Apply) and source.op == "round"
    with b.interleaved():
        words = [
            _to_words(b, point.evaluate(ex.children(source)[0] if rounds else source), rounds)
            for point in points
        ]
    storage, lane = first.frame.storage[block.writes[0]], Var("byte", _LANES * len(points))
    first.frame.variables[lane] = vector_literal(range(_LANES * VECTORS), "int64")
    first.prefetch(storage, places[0])
    wide = replace(lanes, width=_LANES * VECTORS, lane=lane, spare=False)
    memory.store(b, storage, start + index(lane), _packed(b, words), wide, None)
    return True


def _to_words(b: Builder, value: Value, rounds: bool) -> Value:
    """NaN, and whatever is too far below zero, becomes the lowest integer."""
    value, end = b.splat(value, _LANES), literal(255, "float32")
    value = b.select(b.binary("fcmp olt", end, value), end, value)
    return b.intrinsic(f"x86.avx.cvt{'' if rounds else 't'}.ps2dq.256", "int32", _LANES, [value])


def _packed(b: Builder, words: Sequence[Value]) -> Value:
    """Each instruction keeps to the halves of a vector, so one shuffle puts the words in order."""
    four = [*words, *words, *words, *words][:VECTORS]
    halves = [b.intrinsic("x86.avx2.packssdw", "int16", 16, four[n : n + 2]) for n in (0, 2)]
    mixed = b.intrinsic("x86.avx2.packuswb", "uint8", 32, halves)
    return b.bitcast(b.shuffle(b.bitcast(mixed, "int32", 8), (0, 4, 1, 5, 2, 6, 3, 7)), "uint8", 32)
