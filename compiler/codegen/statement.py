"""One block's statement, alone or as the body of a vector loop."""

from collections.abc import Iterator, Mapping, Sequence
from contextlib import ExitStack, nullcontext
from dataclasses import replace
from functools import cache

from tunewell.compiler.codegen import memory
from tunewell.compiler.codegen.builder import Value, literal, vector_literal
from tunewell.compiler.codegen.dots import emit_dot
from tunewell.compiler.codegen.indexing import non_negative
from tunewell.compiler.codegen.memory import Lanes, Storage
from tunewell.compiler.codegen.narrowing import VECTORS, store_bytes
from tunewell.compiler.codegen.routine import emit_routine
from tunewell.compiler.codegen.values import BoundBlock, Frame, Point
from tunewell.compiler.tir.dots import added_products
from tunewell.compiler.tir.facts import Facts
from tunewell.compiler.tir.index import Index, Var, index, size_of


def emit_statement(
    frame: Frame,
    bound: BoundBlock,
    steps: Mapping[Var, Index],
    facts: Facts,
    vector: Var | None,
    dot: Var | None = None,
) -> None:
    """`vector` and `dot` are the variables of the vector loop and the tensorized one around it."""
    stmt, b = bound.stmt, frame.b
    b.step()
    guards = [guard.substitute(steps) for guard in stmt.guards]
    if dot and not all(facts.holds(guard) for guard in guards if dot in guard.leaves):
        for step in range(size_of(dot.extent)):
            emit_statement(frame, bound, {**steps, dot: index(step)}, facts, vector)
        return
    guards = [guard for guard in guards if dot not in guard.leaves]
    by_lane = [guard for guard in guards if vector in guard.leaves]
    verdicts = {guard: facts.decide(guard) for guard in guards if guard not in by_lane}
    if False in verdicts.values():
        return
    with ExitStack() as branches:
        mask = None
        for guard in (guard for guard, verdict in verdicts.items() if verdict is None):
            holds = non_negative(b, guard, frame.variables)
            # Unrolled steps share their work only outside branches, so these mask their stores.
            if guard.is_dynamic and steps and stmt.part == "whole" and stmt.block.values:
                mask = b.binary("and", mask, holds) if mask else holds
            else:
                branches.enter_context(b.branch(holds))
        scalar = Point(frame, bound, steps, Lanes(1, _lane(1), frame.variables, facts), mask)
        if stmt.block.routine:
            emit_routine(scalar)
        elif vector is None:
            _write(scalar, _values(scalar))
        elif vector in bound.reducing:
            _reduce_lanes(scalar, _vectors(scalar, vector, by_lane))
        elif (points := list(_vectors(scalar, vector, by_lane))) and dot:
            if not emit_dot(points, dot):
                _write_vectors([each for point in points for each in _steps(point, dot)], 1)
        else:
            for group in (points[n : n + VECTORS] for n in range(0, len(points), VECTORS)):
                if not store_bytes(group):
                    _write_vectors(group, VECTORS if bound.has_long_chains else 1)


def _write_vectors(points: Sequence[Point], together: int) -> None:
    """So many at a time take turns, as a function such as exp needs."""
    for group in (points[n : n + together] for n in range(0, len(points), together)):
        with group[0].frame.b.interleaved() if together > 1 else nullcontext():
            results = list(map(_updated, group))
        for point, own in zip(group, results, strict=True):
            _store(point, own)


def _steps(point: Point, dot: Var) -> list[Point]:
    values = ({dot: index(step)} for step in range(size_of(dot.extent)))
    return [replace(point, steps={**point.steps, **at}, known={}) for at in values]


@cache
def _lane(active: int) -> Var:
    return Var("lane", active)


def _vectors(scalar: Point, vector: Var, guards: Sequence[Index]) -> Iterator[Point]:
    """The machine's vectors that make up a vector loop, less the lanes that guards rule out."""
    frame, facts = scalar.frame, scalar.lanes.facts
    native = min(frame.target.lanes(buffer.dtype) for buffer in scalar.bound.stmt.block.writes)
    extent = size_of(vector.extent)
    width = min(native, 1 << (extent - 1).bit_length())
    for start in range(0, extent, width):
        active = min(width, extent - start)
        for guard in guards:
            step = guard.terms.get(vector, 0)
            if step < 0 and vector not in (rest := guard - index(vector) * step).leaves:
                active = min(active, facts.highest(rest) // -step + 1 - start)
        if active <= 0:
            continue
        lane = _lane(active)
        frame.variables[lane] = vector_literal(range(width), "int64")
        position = {vector: index(lane) + start}
        mask = scalar.mask
        for guard in guards:
            if not facts.holds(here := guard.substitute(position)):
                holds = non_negative(frame.b, here, frame.variables)
                mask = frame.b.binary("and", mask, holds) if mask else holds
        spare = active < width and _owns_rows(scalar, vector, guards, start + width)
        lanes = Lanes(width, lane, frame.variables, facts, spare)
        yield replace(scalar, steps={**scalar.steps, **position}, lanes=lanes, mask=mask, known={})


def _owns_rows(point: Point, vector: Var, guards: Sequence[Index], reach: int) -> bool:
    """Whether a vector loop alone fills the rows that it writes, up to their padding. A lane that
    is off then stands for no element, unless it is only off for one step of a reduction."""
    stmt = point.bound.stmt
    if any(not guard.leaves.isdisjoint(point.bound.reducing) for guard in guards):
        return False
    for storage in map(point.frame.storage.__getitem__, stmt.block.writes):
        if (
            not storage.allocation
            or not storage.shape
            or index(storage.shape[-1]).bounds[0] < reach
        ):
            return False
        *row, column = storage.locate(stmt.bindings[: len(stmt.block.axes)])
        if column != index(vector) or any(vector in at.leaves for at in row):
            return False
    return True


def _values(point: Point) -> list[Value]:
    block = point.bound.stmt.block
    if block.reducer and point.bound.stmt.part == "init":
        return list(map(point.evaluate, block.reducer.identity))
    return list(map(point.evaluate, block.values))


def _write(point: Point, values: Sequence[Value]) -> None:
    _store(point, _combined(point, values))


def _places(point: Point) -> list[tuple[Storage, Index]]:
    buffers = zip(point.bound.stmt.block.writes, point.bound.writes, strict=True)
    return [(point.frame.storage[buffer], at.substitute(point.steps)) for buffer, at in buffers]


def _updated(point: Point) -> Sequence[Value]:
    """Products that one step adds join the sum one by one, so that each fuses with an addition."""
    stmt = point.bound.stmt
    if stmt.part != "update" or not (products := added_products(stmt.block)):
        return _combined(point, _values(point))
    total = _combined(point, [point.evaluate(products[0])])
    return point.combine(total, [point.evaluate(products[1])])


def _combined(point: Point, values: Sequence[Value]) -> Sequence[Value]:
    if point.bound.stmt.part != "update":
        return values
    so_far = [memory.load(point.frame.b, *at, point.lanes, point.mask) for at in _places(point)]
    return point.combine(so_far, values)


def _store(point: Point, values: Sequence[Value]) -> None:
    for place, value in zip(_places(point), values, strict=True):
        point.prefetch(*place)
        memory.store(point.frame.b, *place, value, point.lanes, point.mask)


def _reduce_lanes(scalar: Point, points: Iterator[Point]) -> None:
    """Combine the vectors with each other, then the halves of what is left, down to one lane."""
    b, reducer = scalar.frame.b, scalar.bound.stmt.block.reducer
    assert reducer
    total: list[Value] = []
    for point in points:
        width = point.lanes.width
        values = [b.splat(value, width) for value in _values(point)]
        if point.mask or point.lanes.active < width:
            counted = point.lanes.enabled(b, point.mask)
            values = [
                b.select(counted, value, literal(identity.value, identity.dtype))
                for value, identity in zip(values, reducer.identity, strict=True)
            ]
        total = [b.splat(v, width) for v in scalar.combine(total, values)] if total else values
    while total and (half := total[0].lanes // 2):
        low, high = ([b.shuffle(v, range(at, at + half)) for v in total] for at in (0, half))
        total = [b.splat(value, half) for value in scalar.combine(low, high)]
    if total:
        _write(scalar, total)
