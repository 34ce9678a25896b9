"""Workloads as canonical JSON. `deserialize` reads it back.

    {"version": 1, "names": {...}, "structure": {"inputs": [], "blocks": [], "outputs": []}}

Functions that differ only in names, in weights' data or in which nodes they share have the same
`structure`. Buffers are numbered: the inputs, then what each block writes. A block lists its
distinct nodes, operands first, and refers to them by position. An index is
`[const, [[atom, scale], ...]]`, with its terms sorted.

Stored hashes are digests of this form, so a change to it needs a new version.
"""

import json
from collections.abc import Mapping
from typing import Any, TypeAlias

import numpy as np

from tunewell.compiler.dtypes import FLOATS
from tunewell.compiler.tir import expr as ex
from tunewell.compiler.tir.expr import Buffer, Expr
from tunewell.compiler.tir.index import Atom, Div, Index, Leaf, Min, Mod, Product, Symbol, Var
from tunewell.compiler.tir.nodes import Block, Function

FORMAT_VERSION = 1
MAX_NAME = 256

_Node: TypeAlias = tuple[Any, ...]


def to_json(workload: Function) -> dict[str, Any]:
    """A plain function as JSON data, without its weights' data. Long names are cut."""
    blocks = workload.blocks
    names = {
        "function": workload.name[:MAX_NAME],
        "buffers": [buffer.name[:MAX_NAME] for buffer in _buffers(workload)],
        "blocks": [[part.name[:MAX_NAME] for part in _named(block)] for block in blocks],
    }
    lists_only = json.loads(json.dumps(structure(workload)))
    return {"version": FORMAT_VERSION, "names": names, "structure": lists_only}


def structure(workload: Function) -> dict[str, Any]:
    """All that the exact hash depends on."""
    numbers = {buffer: n for n, buffer in enumerate(_buffers(workload))}
    return {
        "inputs": [_input(buffer) for buffer in workload.inputs],
        "blocks": [_block(block, numbers) for block in workload.blocks],
        "outputs": [numbers[buffer] for buffer in workload.outputs],
        **({"backend": workload.backend} if workload.backend else {}),
    }


def _buffers(workload: Function) -> list[Buffer]:
    return [*workload.inputs, *(buffer for block in workload.blocks for buffer in block.writes)]


def _named(block: Block) -> tuple[Block | Var, ...]:
    return (block, *block.all_axes)


def _input(buffer: Buffer) -> dict[str, Any]:
    packing = buffer.packing and {
        "shape": buffer.packing.shape,
        "tiles": buffer.packing.layout.tiles,
        "order": buffer.packing.layout.order,
    }
    return {
        "shape": buffer.shape,
        "dtype": buffer.dtype,
        "constant": buffer.constant,
        "packing": packing,
    }


def _block(block: Block, buffers: Mapping[Buffer, int]) -> dict[str, Any]:
    axes: dict[Leaf, int] = {axis: n for n, axis in enumerate(block.all_axes)}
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

    def listed(roots: tuple[Expr, ...]) -> list[int]:
        for expr in ex.walk(roots):
            numbers[expr] = intern(encode(expr))
        return [numbers[root] for root in roots]

    values = listed(block.values)
    reduction = reducer and {
        "left": listed(reducer.left),
        "right": listed(reducer.right),
        "combine": listed(reducer.combine),
        "identity": listed(reducer.identity),
    }
    return {
        "axes": [axis.extent for axis in block.axes],
        "reduce_axes": [axis.extent for axis in block.reduce_axes],
        "nodes": list(nodes),
        "values": values,
        "reducer": reduction,
    }


def _literal(value: float, dtype: str) -> str | int:
    """Floats in hexadecimal, which is exact and spells NaN, the infinities and -0.0."""
    if dtype not in FLOATS:
        return int(value)
    with np.errstate(over="ignore"):
        return float(np.dtype(dtype).type(value)).hex()


def _index(value: Index, axes: Mapping[Leaf, int]) -> _Node:
    terms = sorted((_atom(atom, axes), scale) for atom, scale in value.terms.items())
    return value.const, tuple(terms)


def _atom(atom: Atom, axes: Mapping[Leaf, int]) -> _Node:
    match atom:
        case Var() | Symbol():
            return "axis", axes[atom]
        case Div(value, divisor):
            return "div", _index(value, axes), divisor
        case Mod(value, divisor):
            return "mod", _index(value, axes), divisor
        case Min(left, right):
            return "min", _index(left, axes), _index(right, axes)
        case Product(left, right):
            return "product", _index(left, axes), _index(right, axes)
