"""Workloads as canonical JSON. `deserialize` reads it back.

    {"version": 1, "names": {...}, "structure": {"inputs": [], "blocks": [], "outputs": []}}

Functions that differ only in names, in weights' data or in which nodes they share have the same
`structure`. Buffers are numbered: the inputs, then what each block writes. A block lists its
distinct nodes, operands first, and refers to them by position. An index is
`[const, [[atom, scale], ...]]`, with its terms sorted, and so is a symbolic size. Symbols, scans,
routines, intrinsics and weights' classes add fields that other workloads lack.

Stored hashes are digests of this form, so a change to it needs a new version.
"""

import json
from collections.abc import Mapping, Sequence
from dataclasses import astuple
from typing import Any, TypeAlias

import numpy as np

from tunewell.compiler.dtypes import FLOATS, HALVES
from tunewell.compiler.tir import expr as ex
from tunewell.compiler.tir import index as ix
from tunewell.compiler.tir import routine as rt
from tunewell.compiler.tir.expr import Buffer, Expr
from tunewell.compiler.tir.index import Atom, Dim, Index, Leaf, Var
from tunewell.compiler.tir.nodes import Block, Function

FORMAT_VERSION = 1
MAX_NAME = 256

_Node: TypeAlias = tuple[Any, ...]


def to_json(workload: Function) -> dict[str, Any]:
    """A plain function as JSON data, without its weights' data. Long names are cut."""
    blocks = workload.blocks
    names = {
        "function": workload.name[:MAX_NAME],
        "buffers": [buffer.name[:MAX_NAME] for buffer in workload.buffers],
        "blocks": [[part.name[:MAX_NAME] for part in _named(block)] for block in blocks],
    }
    if workload.symbols:
        names["symbols"] = [symbol.name[:MAX_NAME] for symbol in workload.symbols]
    lists_only = json.loads(json.dumps(structure(workload)))
    return {"version": FORMAT_VERSION, "names": names, "structure": lists_only}


def size_to_json(size: Dim, symbols: Sequence[ix.Symbol]) -> object:
    """A formula in a function's symbols."""
    return _index(ix.index(size), {symbol: n for n, symbol in enumerate(symbols)})


def structure(workload: Function) -> dict[str, Any]:
    """All that the exact hash depends on."""
    numbers = {buffer: n for n, buffer in enumerate(workload.buffers)}
    sizes: dict[Leaf, int] = {symbol: n for n, symbol in enumerate(workload.symbols)}
    blocks, seen, time = [], set(workload.inputs), None
    for block in workload.blocks:
        blocks.append(_block(block, numbers, sizes))
        if block.time:
            blocks[-1]["time"] = "same" if block.time is time else _dim(block.time.extent, sizes)
        if block.routine:
            for role, own in ("writes", block.writes), ("locals", block.locals):
                blocks[-1][role] = [numbers[b] if b in seen else _typed(b, sizes) for b in own]
        seen.update(block.writes)
        time = block.time
    return {
        "inputs": [_input(buffer, sizes) for buffer in workload.inputs],
        "blocks": blocks,
        "outputs": [numbers[buffer] for buffer in workload.outputs],
        **({"backend": workload.backend} if workload.backend else {}),
        **({"symbols": len(sizes)} if sizes else {}),
    }


def _named(block: Block) -> tuple[Block | Var, ...]:
    return (block, *block.all_axes)


def _typed(buffer: Buffer, sizes: Mapping[Leaf, int]) -> dict[str, Any]:
    return {"shape": [_dim(size, sizes) for size in buffer.shape], "dtype": buffer.dtype}


def _input(buffer: Buffer, sizes: Mapping[Leaf, int]) -> dict[str, Any]:
    packing = buffer.packing and {
        "shape": buffer.packing.shape,
        "tiles": buffer.packing.layout.tiles,
        "order": buffer.packing.layout.order,
    }
    kind = {"class": astuple(buffer.weight_class)} if buffer.weight_class else {}
    return {**_typed(buffer, sizes), "constant": buffer.constant, "packing": packing, **kind}


def _block(
    block: Block, buffers: Mapping[Buffer, int], sizes: Mapping[Leaf, int]
) -> dict[str, Any]:
    inner = dict.fromkeys(s.var for s in rt.steps(block.routine) if isinstance(s, rt.Each))
    variables = (*block.all_axes, *filter(None, [block.time]), *inner)
    axes = dict(sizes)
    axes.update((axis, n) for n, axis in enumerate(variables))
    reducer = block.reducer
    operands = reducer.left + reducer.right if reducer else ()
    nodes: dict[_Node, int] = {}
    numbers: dict[Expr, int] = {}

    def intern(node: _Node) -> int:
        return nodes.setdefault(node, len(nodes))

    def number(part: Index | Expr) -> int:
        return intern(("index", _index(part, axes))) if isinstance(part, Index) else numbers[part]

    def encode(expr: Expr) -> _Node:
        match expr:
            case ex.Const(value, dtype):
                return "const", dtype, _literal(value, dtype)
            case ex.Operand(dtype):
                return "operand", dtype, operands.index(expr)
            case ex.IndexValue(position, dtype):
                return "number", dtype, number(position)
            case ex.NonNegative(position):
                return "nonnegative", number(position)
            case ex.Load(buffer, indices):
                return "load", buffers[buffer], *map(number, indices)
            case ex.Apply(op, args):
                return "apply", op, *map(number, args)
            case ex.Cast(value, dtype):
                return "cast", dtype, number(value)
            case ex.Select():
                return "select", *map(number, ex.children(expr))

    def listed(roots: Sequence[Expr]) -> list[int]:
        for expr in ex.walk(roots):
            numbers[expr] = intern(encode(expr))
        return [numbers[root] for root in roots]

    def routine(steps: Sequence[rt.Step]) -> list[_Node]:
        return [(*step_fields(step), *listed(rt.own_exprs(step))) for step in steps]

    def step_fields(step: rt.Step) -> _Node:
        match step:
            case rt.Store():
                return ("store",)
            case rt.Clear(buffer):
                return "clear", buffers[buffer]
            case rt.Splice(buffer, row, source):
                return "splice", buffers[buffer], number(row), buffers[source]
            case rt.Extern(name, inputs, outputs, function):
                kind = "user extern" if function else "extern"
                return kind, name, [buffers[b] for b in inputs], [buffers[b] for b in outputs]
            case rt.Each(var, body):
                return "each", axes[var], routine(body)
            case rt.While(_, body):
                return "while", routine(body)
            case rt.When(_, body, otherwise):
                return "when", routine(body), routine(otherwise)

    extras: dict[str, Any] = {"intrinsic": block.intrinsic} if block.intrinsic else {}
    if block.routine:
        extras = {"routine": routine(block.routine), "loops": [_dim(v.extent, axes) for v in inner]}
    values = listed(block.values)
    reduction = reducer and {
        "left": listed(reducer.left),
        "right": listed(reducer.right),
        "combine": listed(reducer.combine),
        "identity": listed(reducer.identity),
    }
    return {
        "axes": [_dim(axis.extent, axes) for axis in block.axes],
        "reduce_axes": [_dim(axis.extent, axes) for axis in block.reduce_axes],
        "nodes": list(nodes),
        "values": values,
        "reducer": reduction,
        **extras,
    }


def _literal(value: float, dtype: str) -> str | int:
    """Floats in hexadecimal, which is exact and spells NaN, the infinities and -0.0."""
    if dtype not in FLOATS + HALVES:
        return int(value)
    with np.errstate(over="ignore"):
        return float(np.dtype(dtype).type(value)).hex()


def _index(value: Index, axes: Mapping[Leaf, int]) -> _Node:
    terms = sorted((_atom(atom, axes), scale) for atom, scale in value.terms.items())
    return value.const, tuple(terms)


def _dim(size: Dim, axes: Mapping[Leaf, int]) -> int | _Node:
    return size if isinstance(size, int) else _index(size, axes)


def _atom(atom: Atom, axes: Mapping[Leaf, int]) -> _Node:
    match atom:
        case Var() | ix.Symbol():
            return "axis" if isinstance(atom, Var) else "symbol", axes[atom]
        case ix.Div(value, divisor) | ix.Mod(value, divisor):
            kind = "div" if isinstance(atom, ix.Div) else "mod"
            by = "" if isinstance(divisor, int) else " by size"  # Terms of one kind must sort.
            return kind + by, _index(value, axes), _dim(divisor, axes)
        case ix.Min(left, right):
            return "min", _index(left, axes), _index(right, axes)
        case ix.Product(factors):
            return "product", *sorted(_atom(factor, axes) for factor in factors)
        case ix.Broadcast(parts):
            return "broadcast", *sorted(_index(part, axes) for part in parts)
