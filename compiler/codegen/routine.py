"""A routine's steps at one point of its block."""

from collections.abc import Sequence
from dataclasses import replace

from tunewell.compiler.codegen import memory
from tunewell.compiler.codegen.builder import Value, integer, literal, vector_literal
from tunewell.compiler.codegen.externs import call_draw, call_sort
from tunewell.compiler.codegen.indexing import index_value
from tunewell.compiler.codegen.values import CONTEXT, Frame, Point
from tunewell.compiler.dtypes import ITEMSIZE
from tunewell.compiler.target import abi
from tunewell.compiler.tir import expr as ex
from tunewell.compiler.tir import routine as rt
from tunewell.compiler.tir.expr import Buffer, Expr
from tunewell.compiler.tir.index import Dim, index, volume

_VECTOR_WIDTHS = 4, 8, 16


def emit_routine(point: Point) -> None:
    _emit(point, point.bound.stmt.block.routine)


def _emit(point: Point, routine: Sequence[rt.Step]) -> None:
    frame, b = point.frame, point.frame.b
    for step in routine:
        b.step()
        match step:
            case rt.Store(place, value):
                here = replace(point, known={})
                stored, (offset, usable) = here.evaluate(value), here.locate(place)
                memory.store(b, frame.storage[place.buffer], offset, stored, here.lanes, usable)
            case rt.Clear(buffer):
                args = [
                    _pointer(frame, buffer),
                    literal(0, "uint8"),
                    _nbytes(frame, buffer),
                    _FALSE,
                ]
                b.effect(b.callee("llvm.memset.p0.i64", "void", args))
            case rt.Splice(buffer, row, source):
                start = _value(frame, row * volume(buffer.shape[1:]) * ITEMSIZE[buffer.dtype])
                into = b.offset(_pointer(frame, buffer), "uint8", start)
                args = [into, _pointer(frame, source), _nbytes(frame, source), _FALSE]
                b.effect(b.callee("llvm.memcpy.p0.p0.i64", "void", args))
            case rt.Extern() if step.function:
                _call_user(frame, step)
            case rt.Extern(name, [], [result]):
                call_draw(b, name, _pointer(frame, result))
            case rt.Extern(name, inputs, outputs):
                pointers = [_pointer(frame, buffer) for buffer in inputs + outputs]
                shape = inputs[0].shape
                sizes = [_value(frame, size) for size in (volume(shape[:-1]), shape[-1])]
                call_sort(b, name, inputs[0].dtype, pointers, sizes)
            case rt.Each(var, body) if _is_one_vector(step):
                frame.variables[var] = vector_literal(range(var.typical), "int64")
                _emit(replace(point, lanes=replace(point.lanes, width=var.typical, lane=var)), body)
            case rt.Each(var, body):
                with b.loop(integer(0), _value(frame, var.extent), may_be_empty=True) as counter:
                    frame.variables[var] = counter
                    _emit(point, body)
            case rt.While(condition, body):
                with b.repeat(lambda test=condition: _goes_on(point, test)):  # type: ignore[misc]
                    _emit(point, body)
            case rt.When(condition, body, otherwise):
                test = replace(point, known={}).evaluate(condition)
                for side, holds in (body, True), (otherwise, False):
                    with b.branch(test, holds):
                        _emit(point, side)
        for buffer in rt.written(step):
            frame.storage[buffer].version = b.step()


def _is_one_vector(loop: rt.Each) -> bool:
    """Whether it is one store, and each step has one element of that row to itself."""
    match loop.body:
        case [rt.Store(place, value)] if loop.var.extent in _VECTOR_WIDTHS:
            *row, last = place.indices or [None]
            from_data = ex.walk(ex.children(place))
            positions = (*ex.indices(place)[:-1], *(at for e in from_data for at in ex.indices(e)))
            own = (x for x in ex.loads([place, value]) if x.buffer is place.buffer)
            return (
                last == index(loop.var)
                and not any(loop.var in at.leaves for at in positions)
                and all(load.indices == (*row, last) for load in own)
            )
    return False


def _goes_on(point: Point, condition: Expr) -> Value:
    """After a bad index the values mean nothing, and the loop might never end."""
    b, holds = point.frame.b, replace(point, known={}).evaluate(condition)
    text = f"load atomic i64, {point.frame.context_field('status')} monotonic, align 8"
    return b.binary("and", holds, b.binary("icmp eq", b.read(text, "int64", 1), integer(0)))


def _call_user(frame: Frame, call: rt.Extern) -> None:
    b, words = frame.b, [integer(len(call.inputs)), integer(len(call.outputs))]
    for buffer in call.inputs + call.outputs:
        kind = list(ITEMSIZE).index(buffer.dtype)
        words += [_pointer(frame, buffer), integer(kind), integer(len(buffer.shape))]
        words += (_value(frame, size) for size in buffer.shape)
    table = b.alloca(8 * len(words), 8)
    for number, word in enumerate(words):
        b.effect(f"store {word}, {b.offset(table, 'int64', integer(number))}")
    b.effect(b.callee(abi.extern_symbol(call.name), "void", [table, CONTEXT]))


def _pointer(frame: Frame, buffer: Buffer) -> Value:
    return frame.storage[buffer].pointer


def _nbytes(frame: Frame, buffer: Buffer) -> Value:
    return _value(frame, volume(buffer.shape) * ITEMSIZE[buffer.dtype])


def _value(frame: Frame, size: Dim) -> Value:
    return index_value(frame.b, size, frame.variables)


_FALSE = literal(False, "bool")
