"""Reading the JSON of `serialize`, which may come from anyone."""

import reprlib
from collections.abc import Iterator, Sequence
from dataclasses import dataclass, replace
from typing import Any, NoReturn, TypeVar, cast

from tunewell.compiler.dtypes import FLOATS, HALVES, ITEMSIZE, canonical, extremes
from tunewell.compiler.errors import Error
from tunewell.compiler.limits import MAX_RANK
from tunewell.compiler.tir import expr as ex
from tunewell.compiler.tir import index as ix
from tunewell.compiler.tir import routine as rt
from tunewell.compiler.tir.expr import Buffer, Expr
from tunewell.compiler.tir.index import MAX_DIMENSION, Atom, Dim, Index, Symbol, Var
from tunewell.compiler.tir.layout import Layout
from tunewell.compiler.tir.nodes import Block, Function, plain_function
from tunewell.compiler.tir.serialize import FORMAT_VERSION, MAX_NAME
from tunewell.compiler.tir.verify import runs_at_its_sizes, verify
from tunewell.compiler.tir.weight_class import WeightClass

MAX_BUFFERS = 4096
MAX_SYMBOLS = 32
MAX_VALUES = 1_000_000  # numbers, strings, lists and objects in the JSON
MAX_NESTING = 200

_ROUTINE_BUFFERS = ("writes", "locals")

T = TypeVar("T")


@dataclass(frozen=True, slots=True)
class _Scope:
    """What an index may refer to."""

    symbols: Sequence[Symbol]
    axes: Sequence[Var] = ()


def from_json(data: object, sizes: Sequence[int] = ()) -> Function:
    """A verified plain function, with the hash that it had. Its weights have no data.

    With `sizes`, one for each of its symbols, it is also safe to call at those.
    """
    try:
        _check_size(data)
        workload = _function(data, sizes)
        verify(workload)
        if sizes and not runs_at_its_sizes(workload):
            raise Error(f"it cannot run at the sizes {list(sizes)}")
    except Error as error:
        raise Error(f"the workload cannot be read: {error}") from None
    return workload


def size_from_json(data: object, symbols: Sequence[Symbol]) -> Dim:
    return ix.dim(_index(data, _Scope(symbols)))


def _check_size(data: object) -> None:
    level, count = [data], 1
    for _ in range(MAX_NESTING):
        inner: list[object] = []
        for item in level:
            if isinstance(item, list | dict):
                if (count := count + len(item)) > MAX_VALUES:
                    raise Error(f"it holds more than {MAX_VALUES} values; split the kernel")
                inner += item.values() if isinstance(item, dict) else item
        if not (level := inner):
            return
    raise Error(f"it nests more than {MAX_NESTING} deep; split the kernel")


def _function(data: object, sizes: Sequence[int]) -> Function:
    match data:
        case {"version": int(version)} if version != FORMAT_VERSION:
            raise Error(f"its format is not {FORMAT_VERSION}; upgrade Tunewell")
        case {
            "version": int(),
            "names": {
                "function": name,
                "buffers": list(buffer_names),
                "blocks": list(block_names),
                **named,
            },
            "structure": {
                "inputs": list(params),
                "blocks": list(stages),
                "outputs": list(results),
                **more,
            },
        } if results and len(block_names) == len(stages):
            if max(len(buffer_names), len(results)) > MAX_BUFFERS:
                raise Error(f"it has more than {MAX_BUFFERS} buffers; split the kernel")
            names = iter(buffer_names)
            scope = _Scope(_symbols(more.get("symbols", 0), named.get("symbols", []), sizes))
            inputs = [_input(param, names, scope) for param in params]
            buffers, blocks = list(inputs), list[Block]()
            for stage, own_names in zip(stages, block_names, strict=True):
                time = _time(stage, blocks[-1].time if blocks else None, scope)
                blocks.append(_block(stage, iter(_list(own_names)), buffers, names, time, scope))
            outputs = [_pick(buffers, number) for number in results]
            function = plain_function(_name(iter([name])), inputs, outputs, blocks, scope.symbols)
            return replace(
                function, backend=_name(iter([more["backend"]])) if "backend" in more else None
            )
    _refuse("an object with a version, names and a structure", data)


def _symbols(count: object, names: object, sizes: Sequence[int]) -> list[Symbol]:
    own = [_name(iter([name])) for name in _list(names)]
    if len(set(own)) != len(own) or len(own) != _int(count, 0, MAX_SYMBOLS):
        _refuse(f"{count} distinct names of symbols", names)
    if sizes and len(sizes) != len(own):
        raise Error(f"it has {len(own)} symbolic dimensions, not {len(sizes)}")
    return [Symbol(name, *sizes[n : n + 1]) for n, name in enumerate(own)]


def _time(block: object, previous: Var | None, scope: _Scope) -> Var | None:
    match block:
        case {"time": "same"} if previous:
            return previous
        case {"time": extent}:
            return Var("t", *_shape([extent], scope))
    return None


def _input(data: object, names: Iterator[object], scope: _Scope) -> Buffer:
    match data:
        case {"class": ["pairs" | "picks" | "starts" as kind, int(size)], "constant": True, **rest}:
            weight, own = _input({**rest, "constant": True}, names, scope), WeightClass(kind, size)
            shape = weight.packing.shape if weight.packing else weight.sized_shape
            if own.suits(shape, weight.dtype):
                return replace(weight, weight_class=own)
        case {"class": _}:
            pass
        case {"shape": shape, "dtype": dtype, "constant": bool(constant), "packing": None}:
            sizes = _sizes(shape) if constant else _shape(shape, scope)
            return Buffer(_name(names), sizes, _dtype(dtype), constant)
        case {
            "shape": shape,
            "dtype": dtype,
            "constant": True,
            "packing": {"shape": original, "tiles": list(tiles), "order": order},
        } if all(len(_sizes(tile)) == 2 for tile in tiles):
            layout = Layout(tuple((tile[0], tile[1]) for tile in tiles), _sizes(order))
            packing = ex.Packing(_sizes(original), layout)
            layout.check(len(packing.shape))
            if layout.shape(packing.shape) != _sizes(shape):
                raise Error(f"a weight's packing does not give its shape, {shape}")
            return Buffer(_name(names), _sizes(shape), _dtype(dtype), True, packing)
    _refuse("an input", data)


def _block(
    data: object,
    names: Iterator[object],
    buffers: list[Buffer],
    buffer_names: Iterator[object],
    time: Var | None,
    scope: _Scope,
) -> Block:
    """Adds the block's new buffers to `buffers`."""

    def declared(entry: object) -> Buffer:
        match entry:
            case {"shape": shape, "dtype": dtype}:
                buffers.append(Buffer(_name(buffer_names), _shape(shape, scope), _dtype(dtype)))
                return buffers[-1]
        return _pick(buffers, entry)

    match data:
        case {
            "axes": extents,
            "reduce_axes": reduce_extents,
            "nodes": list(entries),
            "values": roots,
            "reducer": reduction,
            **more,
        }:
            name, shape = _name(names), _shape(extents, scope)
            axes = tuple(Var(_name(names), size) for size in shape + _shape(reduce_extents, scope))
            loops = (Var("j", *_shape([size], scope)) for size in _list(more.get("loops", [])))
            scope = _Scope(scope.symbols, (*axes, *filter(None, [time]), *loops))
            writes, own = (tuple(map(declared, _list(more.get(k, [])))) for k in _ROUTINE_BUFFERS)
            nodes: list[Index | Expr] = []
            for entry in entries:
                nodes.append(_node(entry, nodes, scope, buffers))
            values = _exprs(nodes, roots)
            results = tuple(Buffer(_name(buffer_names), shape, value.dtype) for value in values)
            buffers += results
            if len(counts := _sizes(more.get("intrinsic", []))) not in (0, 2):
                _refuse("two counts of axes", counts)
            return Block(
                name,
                axes[: len(shape)],
                axes[len(shape) :],
                writes + results,
                values,
                None if reduction is None else _reducer(reduction, nodes),
                _routine(more.get("routine", []), nodes, scope, buffers),
                own,
                time,
                (counts[0], counts[1]) if counts else None,
            )
    _refuse("a block", data)


def _routine(
    data: object, nodes: Sequence[Index | Expr], scope: _Scope, buffers: Sequence[Buffer]
) -> tuple[rt.Step, ...]:
    def inner(body: object) -> tuple[rt.Step, ...]:
        return _routine(body, nodes, scope, buffers)

    def step(entry: object) -> rt.Step:
        match entry:
            case ["store", place, value]:
                return rt.Store(_nodes(ex.Load, nodes, [place])[0], *_exprs(nodes, [value]))
            case ["clear", buffer]:
                return rt.Clear(_pick(buffers, buffer))
            case ["splice", buffer, row, source]:
                [at] = _nodes(Index, nodes, [row])
                return rt.Splice(_pick(buffers, buffer), at, _pick(buffers, source))
            case ["extern", name, list(inputs), list(outputs)]:
                given, made = (tuple(_pick(buffers, n) for n in part) for part in (inputs, outputs))
                return rt.Extern(_name(iter([name])), given, made)
            case ["each", var, body]:
                return rt.Each(_pick(scope.axes, var), inner(body))
            case ["while", body, condition]:
                return rt.While(_exprs(nodes, [condition])[0], inner(body))
            case ["when", body, otherwise, condition]:
                return rt.When(_exprs(nodes, [condition])[0], inner(body), inner(otherwise))
        _refuse("a step of a routine", entry)

    return tuple(map(step, _list(data)))


def _reducer(data: object, nodes: Sequence[Index | Expr]) -> ex.Reducer:
    match data:
        case {"left": left, "right": right, "combine": combine, "identity": identity}:
            return ex.Reducer(
                _nodes(ex.Operand, nodes, left),
                _nodes(ex.Operand, nodes, right),
                _exprs(nodes, combine),
                _nodes(ex.Const, nodes, identity),
            )
    _refuse("a reducer", data)


def _node(
    data: object, nodes: Sequence[Index | Expr], scope: _Scope, buffers: Sequence[Buffer]
) -> Index | Expr:
    match data:
        case ["index", position]:
            return _index(position, scope)
        case ["const", dtype, literal]:
            return ex.Const(_literal(literal, _dtype(dtype)), _dtype(dtype))
        case ["operand", dtype, int()]:
            return ex.Operand(_dtype(dtype))
        case ["number", "int64", position]:
            return ex.IndexValue(_nodes(Index, nodes, [position])[0])
        case ["nonnegative", position]:
            return ex.NonNegative(_nodes(Index, nodes, [position])[0])
        case ["load", buffer, *indices]:
            return ex.Load(_pick(buffers, buffer), tuple(_pick(nodes, n) for n in indices))
        case ["apply", str(op), *args] if args:
            return ex.apply(op, *_exprs(nodes, args))
        case ["cast", dtype, value]:
            return ex.Cast(_exprs(nodes, [value])[0], _dtype(dtype))
        case ["select", *parts] if len(parts) == 3:
            condition, then, otherwise = _exprs(nodes, parts)
            return ex.Select(condition, then, otherwise, then.dtype)
    _refuse("an expression", data)


def _literal(data: object, dtype: str) -> float:
    if dtype not in FLOATS + HALVES:
        value = _int(data, *extremes(dtype))
        return bool(value) if dtype == "bool" else value
    try:
        return float.fromhex(cast(str, data))
    except (TypeError, ValueError, OverflowError):
        _refuse("a float in hexadecimal", data)


def _index(data: object, scope: _Scope) -> Index:
    """Built as it stands: simplifying it again could change its form, and so the hash."""
    match data:
        case [const, list(pairs)] if all(len(_list(pair)) == 2 for pair in pairs):
            terms = {_atom(atom, scope): _int(scale) for atom, scale in pairs}
            if len(terms) == len(pairs) and all(terms.values()):
                return Index(terms, _int(const))
    _refuse("an index with distinct atoms and no zero scale", data)


def _atom(data: object, scope: _Scope) -> Atom:
    match data:
        case ["axis", number]:
            return _pick(scope.axes, number)
        case ["symbol", number]:
            return _pick(scope.symbols, number)
        case ["div" | "mod" as kind, value, divisor]:
            return (ix.Div if kind == "div" else ix.Mod)(_index(value, scope), _int(divisor, 1))
        case ["div by size" | "mod by size" as kind, value, list(divisor)]:
            [size] = _shape([divisor], scope)
            return (ix.Div if kind == "div by size" else ix.Mod)(_index(value, scope), size)
        case ["min", left, right]:
            return ix.Min(_index(left, scope), _index(right, scope))
        case ["product", *parts] if len(parts) > 1:
            factors = tuple(_atom(part, scope) for part in parts)
            if not any(isinstance(factor, ix.Product) for factor in factors):
                return ix.Product(factors)
        case ["broadcast", *parts] if len(parts) > 1:
            return ix.Broadcast(tuple(_index(part, _Scope(scope.symbols)) for part in parts))
    _refuse("an atom of an index", data)


def _exprs(nodes: Sequence[Index | Expr], numbers: object) -> tuple[Expr, ...]:
    picked = [_pick(nodes, number) for number in _list(numbers)]
    exprs = tuple(node for node in picked if not isinstance(node, Index))
    return exprs if len(exprs) == len(picked) else _refuse("numbers of expressions", numbers)


def _nodes(kind: type[T], nodes: Sequence[Index | Expr], numbers: object) -> tuple[T, ...]:
    picked = [_pick(nodes, number) for number in _list(numbers)]
    found = tuple(node for node in picked if isinstance(node, kind))
    return found if len(found) == len(picked) else _refuse(f"{kind.__name__} nodes", numbers)


def _pick(earlier: Sequence[T], number: object) -> T:
    if type(number) is int and 0 <= number < len(earlier):
        return earlier[number]
    _refuse(f"a reference to one of {len(earlier)} earlier items", number)


def _shape(data: object, scope: _Scope) -> tuple[Dim, ...]:
    def size(entry: object) -> Dim:
        if isinstance(entry, list) and (found := _index(entry, _Scope(scope.symbols))).terms:
            return found
        return _int(entry, 0, MAX_DIMENSION)

    if len(sizes := _list(data)) > MAX_RANK:
        _refuse(f"at most {MAX_RANK} sizes", data)
    return tuple(map(size, sizes))


def _sizes(data: object) -> tuple[int, ...]:
    if len(sizes := _list(data)) > MAX_RANK:
        _refuse(f"at most {MAX_RANK} sizes", data)
    return tuple(_int(size, 0, MAX_DIMENSION) for size in sizes)


def _int(data: object, low: float = -(2**63), high: float = 2**63) -> int:
    if type(data) is int and low <= data <= high:
        return data
    _refuse(f"an integer from {low} to {high}", data)


def _dtype(data: object) -> str:
    return canonical(
        data if isinstance(data, str) and data in ITEMSIZE else _refuse("an element type", data)
    )


def _name(names: Iterator[object]) -> str:
    name = next(names, None)
    return name if isinstance(name, str) and len(name) <= MAX_NAME else _refuse("a name", name)


def _list(data: object) -> list[Any]:
    return data if isinstance(data, list) else _refuse("a list", data)


def _refuse(expected: str, found: object) -> NoReturn:
    raise Error(f"expected {expected}, not {reprlib.repr(found)[:200]}; export it again")
