"""Primitives that add a block, or change how a buffer is stored."""

from collections.abc import Sequence
from dataclasses import replace
from math import prod

from tunewell.compiler.errors import ScheduleError
from tunewell.compiler.limits import MAX_RANK
from tunewell.compiler.schedule.state import Stage, State
from tunewell.compiler.tir import expr as ex
from tunewell.compiler.tir.bounds import out_of_bounds
from tunewell.compiler.tir.expr import Buffer, Load
from tunewell.compiler.tir.facts import Facts
from tunewell.compiler.tir.index import MAX_DIMENSION, Var, ceil_div, index
from tunewell.compiler.tir.layout import Layout
from tunewell.compiler.tir.nodes import Block

MAX_TILE = 1024
MAX_WEIGHT_GROWTH = 256


def cache_read(state: State, stage: Stage, read: int) -> Stage:
    """`c[i] += a[k, i + 1]` becomes `copy[i, k] = a[k, i + 1]; c[i] += copy[i, k]`.

    `read` numbers the block's loads. The copy has the axes that the load uses, in their order.
    """
    _require_values(state, stage)
    reads = stage.block.loads
    if not 0 <= read < len(reads):
        raise ScheduleError(f"{stage.block.name!r} has no load number {read}")
    load = reads[read]
    if not can_cache(state, load):
        raise ScheduleError(f"this load of {load.buffer.name!r} is not valid everywhere")
    used = used_axes(stage.block, load)
    axes = tuple(map(replace, used))
    copy = _buffer(f"{load.buffer.name}_copy", axes, load.dtype)
    values = ex.substitute([load], dict(zip(used, map(index, axes), strict=True)))
    cached = Load(copy, tuple(map(index, used)))
    rewritten = ex.rewrite(stage.block.values, lambda expr: cached if expr is load else expr)
    stage.block = replace(stage.block, values=rewritten)
    added = Stage(Block(copy.name, axes, (), (copy,), values, time=stage.block.time))
    state.stages.insert(state.stages.index(stage), added)
    return added


def can_cache(state: State, load: Load) -> bool:
    """Whether a load could run on its own, ahead of its block's loops and conditions."""
    producer = state.producer(load.buffer)
    return not (ex.children(load) or out_of_bounds(load, Facts()) or (producer and producer.at))


def used_axes(block: Block, load: Load) -> list[Var]:
    return [axis for axis in block.all_axes if any(axis in at.leaves for at in ex.indices(load))]


def cache_write(state: State, stage: Stage) -> Stage:
    """`c[i] += a[i, k]` becomes `local[i] += a[i, k]; c[i] = local[i]`. Gives the second."""
    _require_values(state, stage, fresh=True)
    block = stage.block
    axes = tuple(map(replace, block.axes))
    local = tuple(_buffer(f"{b.name}_local", axes, b.dtype) for b in block.writes)
    values = tuple(Load(buffer, tuple(map(index, axes))) for buffer in local)
    stage.block = replace(block, name=f"{block.name}_local", writes=local)
    added = Stage(Block(block.name, axes, (), block.writes, values, time=block.time))
    state.stages.insert(state.stages.index(stage) + 1, added)
    return added


def rfactor(state: State, stage: Stage, axis: int, factor: int) -> Stage:
    """`c[i] += a[i, k]` becomes `part[i, r] += a[i, k0 * factor + r]; c[i] += part[i, r]`.

    `axis` numbers the reduction axes. Gives the first block, whose `r` can be a vector.
    """
    state.require(stage, fresh=True)
    block = stage.block
    if not 0 <= axis < len(block.reduce_axes) or not 1 <= factor <= _most(block.reduce_axes[axis]):
        raise ScheduleError(f"{block.name!r} has no reduction axis {axis} of {factor} or more")
    if len(block.axes) > MAX_RANK:
        raise ScheduleError(f"{block.name!r} has too many axes to gain another")
    whole = block.reduce_axes[axis]
    lane, rounds = (
        Var(f"{whole.name}1", factor),
        Var(f"{whole.name}0", ceil_div(whole.extent, factor)),
    )
    position = index(rounds) * factor + index(lane)
    parts = tuple(_buffer(f"{b.name}_part", (*block.axes, lane), b.dtype) for b in block.writes)
    partial = Block(
        f"{block.name}_part",
        (*block.axes, lane),
        tuple(rounds if each is whole else each for each in block.reduce_axes),
        parts,
        ex.substitute(block.values, {whole: position}),
        block.reducer,
        time=block.time,
    )
    domain = [condition.substitute({whole: position}) for condition in stage.domain]
    added = Stage(partial, (*domain, whole.extent - 1 - position))
    values = tuple(Load(part, tuple(map(index, partial.axes))) for part in parts)
    stage.domain = ()
    stage.define(replace(block, reduce_axes=(lane,), values=values, intrinsic=None))
    state.stages.insert(state.stages.index(stage), added)
    return added


def split_reduction(state: State, stage: Stage, axis: int, size: int) -> Stage:
    """`c[i] += a[i, k]` becomes `part[b, i] += a[i, b * size + k1]; c[i] += part[b, i]`.

    `axis` numbers the reduction axes. Gives the first block. Computed inside the loop over `b`, it
    stays in registers, while `c` is the partial accumulator. Computed on its own, threads share it.
    """
    state.require(stage, fresh=True)
    block = stage.block
    if not (0 <= axis < len(block.reduce_axes) and 1 <= size <= MAX_DIMENSION):
        raise ScheduleError(f"{block.name!r} has no reduction axis {axis} with blocks of {size}")
    if len(block.axes) > MAX_RANK:
        raise ScheduleError(f"{block.name!r} has too many axes to gain another")
    whole = block.reduce_axes[axis]
    size = min(size, whole.extent or 1) if isinstance(whole.extent, int) else size
    blocks, inner = Var(f"{whole.name}0", ceil_div(whole.extent, size)), Var(f"{whole.name}1", size)
    position = {whole: index(blocks) * size + index(inner)}
    axes = (blocks, *block.axes)
    parts = tuple(_buffer(f"{b.name}_block", axes, b.dtype) for b in block.writes)
    partial = replace(
        block,
        name=f"{block.name}_block",
        axes=axes,
        reduce_axes=tuple(inner if each is whole else each for each in block.reduce_axes),
        writes=parts,
        values=ex.substitute(block.values, position),
    )
    domain = [condition.substitute(position) for condition in stage.domain]
    added = Stage(partial, (*domain, whole.extent - 1 - position[whole]))
    values = tuple(Load(part, tuple(map(index, axes))) for part in parts)
    stage.domain = ()
    stage.define(replace(block, reduce_axes=(blocks,), values=values, intrinsic=None))
    state.stages.insert(state.stages.index(stage), added)
    return added


def transform_layout(
    state: State, stage: Stage, buffer: int, tiles: Sequence[int], order: Sequence[int]
) -> None:
    """Store a temporary or a weight in a `Layout`: `w[k, n]` becomes `w[n // 16, k, n % 16]`.

    `buffer` numbers the block's writes, then its reads. `tiles` alternates dimensions and
    factors. The scheduled function takes a weight already packed.
    """
    chosen = _numbered(state, stage, buffer)
    if len(tiles) % 2 or len(tiles) > MAX_RANK or any(size > MAX_TILE for size in tiles):
        raise ScheduleError(f"tiles are pairs of a dimension and a factor up to {MAX_TILE}")
    layout = Layout(tuple(zip(tiles[::2], tiles[1::2], strict=True)), tuple(order))
    layout.check(len(chosen.shape))
    if chosen in state.layouts or chosen in state.multiples:
        raise ScheduleError(f"{chosen.name!r} already has a layout")
    if chosen in state.workload.params:
        if not is_layout_free(state, chosen):
            raise ScheduleError(f"the layout of the parameter {chosen.name!r} is fixed")
        if prod(layout.shape(chosen.sized_shape)) > MAX_WEIGHT_GROWTH * chosen.size:
            raise ScheduleError(f"this layout pads {chosen.name!r} too much")
    state.layouts[chosen] = layout


def is_layout_free(state: State, buffer: Buffer) -> bool:
    """Whether a buffer is a weight that no data indexes."""
    reads = (load for stage in state.stages for load in stage.block.loads)
    return (
        buffer.constant
        and buffer in state.workload.inputs
        and buffer.packing is None
        and buffer not in state.pinned
        and not any(ex.children(load) for load in reads if load.buffer is buffer)
    )


def pad(state: State, stage: Stage, buffer: int, dimension: int, multiple: int) -> None:
    """Round a stored dimension of a temporary up: rows of 10 become rows of 16, 6 unused.

    Vectors then start on their own boundaries, or rows stop sharing cache sets.
    """
    chosen = _numbered(state, stage, buffer)
    layout = state.layouts.get(chosen)
    multiples = list(
        state.multiples.get(chosen, [1] * len(layout.order if layout else chosen.shape))
    )
    if chosen in state.workload.params:
        raise ScheduleError(f"{chosen.name!r} is a parameter, and cannot be padded")
    if not 0 <= dimension < len(multiples) or multiple < 1:
        raise ScheduleError(f"dimension {dimension} cannot be padded to a multiple of {multiple}")
    multiples[dimension] = multiple
    state.multiples[chosen] = tuple(multiples)


def _numbered(state: State, stage: Stage, number: int) -> Buffer:
    state.require(stage)
    buffers = stage.block.writes + stage.block.reads
    if not 0 <= number < len(buffers):
        raise ScheduleError(f"{stage.block.name!r} has no buffer number {number}")
    if buffers[number] in state.pinned:
        raise ScheduleError(f"{buffers[number].name!r} serves a routine, so its layout is fixed")
    return buffers[number]


def _require_values(state: State, stage: Stage, *, fresh: bool = False) -> None:
    state.require(stage, fresh=fresh)
    if stage.block.routine:
        raise ScheduleError(f"{stage.block.name!r} is a routine; only its loops can change")


def _most(axis: Var) -> int:
    return axis.extent if isinstance(axis.extent, int) else MAX_TILE


def _buffer(name: str, axes: Sequence[Var], dtype: str) -> Buffer:
    return Buffer(name, tuple(axis.extent for axis in axes), dtype)
