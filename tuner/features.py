"""A scheduled function as numbers, for the cost model.

Amounts are given for each of the workload's operations, so that they mean the same at any size.
"""

from collections.abc import Iterator, Sequence
from dataclasses import dataclass
from math import log2, prod
from typing import TypeAlias

from tunewell.compiler.dtypes import ITEMSIZE
from tunewell.compiler.schedule.rules.access import operations, points
from tunewell.compiler.target.target import Target
from tunewell.compiler.tir import expr as ex
from tunewell.compiler.tir.index import Leaf, Var, atom_bounds, atom_leaves
from tunewell.compiler.tir.nodes import Allocate, For, Function, Realize, Stmt, statements

Features: TypeAlias = dict[str, float]

# The model learns which of these matter on a machine, so it is not told the real caches.
_CACHES = {"32k": 32 << 10, "256k": 256 << 10, "1m": 1 << 20}
_DESCRIBED_BLOCKS = 2
_SUMMED = ("steps", "vector_loads", "broadcasts", *(f"traffic_{name}" for name in _CACHES))


@dataclass(frozen=True, slots=True)
class _Nest:
    """A block in its loops, the outermost first."""

    loops: tuple[For, ...]
    realize: Realize

    def used_by(self, axes: Sequence[Var]) -> frozenset[Leaf]:
        """The loop variables that move these axes."""
        bindings = zip(self.realize.block.all_axes, self.realize.bindings, strict=True)
        return frozenset().union(*(at.leaves for axis, at in bindings if axis in axes))

    def spans(self, depth: int) -> dict[Var, int]:
        """How many values each axis takes while the loops from `depth` inwards run."""
        running = {loop.var for loop in self.loops[depth:]}
        spans = {}
        for axis, at in zip(self.realize.block.all_axes, self.realize.bindings, strict=True):
            moving = [atom for atom in at.terms if atom_leaves(atom) & running]
            ranges = ((0, a.typical - 1) if isinstance(a, Var) else atom_bounds(a) for a in moving)
            spans[axis] = min(prod(high - low + 1 for low, high in ranges), axis.typical)
        return spans


def features(function: Function, target: Target) -> Features:
    """Of the heaviest blocks one by one, and of all together."""
    nests = sorted(_nests(function.body, ()), key=_work, reverse=True)
    work = max(sum(map(_work, nests)), 1)
    blocks = [_describe(nest, target, work) for nest in nests]
    found = {
        f"{number}.{name}": value
        for number, block in enumerate(blocks[:_DESCRIBED_BLOCKS])
        for name, value in block.items()
    }
    found |= {name: sum(block[name] for block in blocks) for name in (*_SUMMED, "code")}
    stored = [stmt.nbytes for stmt in statements(function.body) if isinstance(stmt, Allocate)]
    weights = sum(buffer.nbytes for buffer in function.inputs if buffer.constant)
    return found | {
        "work": log2(work),
        "weights": weights / work,
        "outputs": sum(buffer.nbytes for buffer in function.outputs) / work,
        "blocks": len(nests),
        "scratch": sum(stored),
        "largest_scratch": max(stored, default=0),
        "threads": target.threads,
        "imbalance": sum(block["steps"] * (block["imbalance"] - 1) for block in blocks),
        "registers": max((block["registers"] for block in blocks), default=0),
    }


def _nests(body: Sequence[Stmt], loops: tuple[For, ...]) -> Iterator[_Nest]:
    for stmt in body:
        if isinstance(stmt, For) and stmt.var.typical:
            yield from _nests(stmt.body, (*loops, stmt))
        elif isinstance(stmt, Realize) and stmt.part != "init":
            yield _Nest(loops, stmt)


def _work(nest: _Nest) -> int:
    block = nest.realize.block
    return points(block) * min(operations(block), 4)  # Of a block's cases, a point takes one.


def _describe(nest: _Nest, target: Target, work: int) -> Features:
    block, loops = nest.realize.block, nest.loops
    lanes = target.lanes(block.writes[0].dtype)
    width = prod(loop.var.typical for loop in loops if loop.kind == "vector")
    vectors = -(-width // lanes)
    unrolled = [loop.var for loop in loops if loop.kind == "unrolled"]
    reducing = nest.used_by(block.reduce_axes)
    rows = prod(var.typical for var in unrolled if var not in reducing)
    copies = prod(var.typical for var in unrolled)
    iterations = prod(loop.var.typical for loop in loops)
    depth = prod(loop.var.typical for loop in loops if loop.kind == "tensorized")
    bodies = iterations / (copies * width * depth)  # How often the straight-line code runs.

    operands = _operands(nest)
    vector_loads = broadcasts = 0
    for _, axes in operands[len(block.writes) :]:
        moving = nest.used_by(axes)
        count = prod(var.typical for var in unrolled if var in moving)
        if any(loop.kind == "vector" and loop.var in moving for loop in loops):
            vector_loads += count * vectors
        else:
            broadcasts += count

    tasks = prod(loop.var.typical for loop in loops if loop.kind == "parallel")
    serial = [loop.var.typical for loop in loops if loop.kind == "serial"]
    sums = rows * vectors * len(block.writes) if block.reducer else 0
    return {
        "rows": rows,
        "vectors": vectors,
        "sums": sums,
        "registers": sums / target.vector_registers,
        "unrolled_steps": copies // rows,
        "lane_use": width / (vectors * lanes),
        "repeats": iterations / max(points(block), 1),
        "guards": len(nest.realize.guards),
        "steps": bodies * copies * vectors * lanes / work,
        "vector_loads": bodies * vector_loads * lanes / work,
        "broadcasts": bodies * broadcasts * lanes / work,
        "code": copies * vectors * operations(block),
        "inner_loop": serial[-1] if serial else 1,
        "depth": len(serial),
        "tasks": tasks,
        "imbalance": -(-tasks // target.threads) * target.threads / tasks,
        "prefetch": nest.realize.prefetch.distance,
        "prefetch_turns": nest.realize.prefetch.turns,
        **_traffic(nest, operands, work),
    }


def _operands(nest: _Nest) -> list[tuple[ex.Buffer, tuple[Var, ...]]]:
    """The buffers written and then those read, each with the axes that move through it."""
    block = nest.realize.block
    read: dict[ex.Buffer, set[Leaf]] = {}
    for load in block.loads:
        read.setdefault(load.buffer, set()).update(*(at.leaves for at in ex.indices(load)))
    return [
        *((buffer, block.axes) for buffer in block.writes),
        *((buffer, tuple(a for a in block.all_axes if a in used)) for buffer, used in read.items()),
    ]


def _traffic(
    nest: _Nest, operands: Sequence[tuple[ex.Buffer, Sequence[Var]]], work: int
) -> Features:
    """For each size of cache: the footprint of the outermost loop that fits, and the bytes that
    come from beyond it if nothing lasts from one run of that loop to the next."""
    found: Features = {}
    runs = 1
    for depth in range(len(nest.loops) + 1):
        spans = nest.spans(depth)
        sizes = [
            min(prod(spans[axis] for axis in axes) * ITEMSIZE[buffer.dtype], buffer.nbytes)
            for buffer, axes in operands
        ]
        weights = sum(size for size, (b, _) in zip(sizes, operands, strict=True) if b.constant)
        for name, capacity in _CACHES.items():
            if sum(sizes) <= capacity and f"traffic_{name}" not in found:
                found[f"traffic_{name}"] = runs * sum(sizes) / work
                found[f"weight_traffic_{name}"] = runs * weights / work
                found[f"footprint_{name}"] = sum(sizes)
        if sum(sizes) <= min(_CACHES.values()) or depth == len(nest.loops):
            break
        runs *= nest.loops[depth].var.typical
    return {f"traffic_{name}": 0.0 for name in _CACHES} | found
