"""Long sums of float32 are taken in blocks, whatever their schedule.

No term may go through more than `MAX_SUM_DEPTH` additions:

    acc = 0                       acc = total = 0
    for k in 4096:                for block in 32:
        acc += x[k]                   for k in block * 128 ... block * 128 + 127:
                                          acc += x[k]
                                      total += acc; acc = 0
                                  acc = total

Where the blocks may be too many for that, `total` is a float64.
"""

from collections.abc import Sequence
from dataclasses import dataclass, replace

from tunewell.compiler.dtypes import MAX_SUM_DEPTH, SUM_BLOCK
from tunewell.compiler.tir import expr as ex
from tunewell.compiler.tir.index import Dim, Index, Var, ceil_div, index, minimum, volume
from tunewell.compiler.tir.nodes import Allocate, Block, For, If, Realize, Stmt

_WIDEST_VECTOR = 16


@dataclass(frozen=True, slots=True, eq=False)
class Span(For):
    """A serial loop over a part of its variable's range, which is never empty."""

    begin: Index
    end: Index


@dataclass(frozen=True, slots=True, eq=False)
class Total(Allocate):
    """It stays in memory, since the registers are for the block's own sums."""


def block_sums(body: Sequence[Stmt], done: frozenset[Realize] = frozenset()) -> tuple[Stmt, ...]:
    """`done` has the sums whose outermost loop lies around this body."""
    result: list[Stmt] = []
    for stmt in body:
        match stmt:
            case If(condition, then, otherwise):
                result.append(If(condition, block_sums(then, done), block_sums(otherwise, done)))
            case For(var, _, inside) if found := _summed_by(var, inside, done):
                update, loops = found
                inner = replace(stmt, body=block_sums(inside, done | {update}))
                result += _blocked(update, [inner, *loops])
            case For(_, _, inside):
                result.append(replace(stmt, body=block_sums(inside, done)))
            case _:
                result.append(stmt)
    return tuple(result)


def _summed_by(
    var: Var, body: Sequence[Stmt], done: frozenset[Realize]
) -> tuple[Realize, list[For]] | None:
    """The update of the sum that runs over this variable, and the loops down to it."""
    for stmt in body:
        match stmt:
            case Realize(part="update") if stmt not in done and var in _reducing(stmt):
                return (stmt, []) if _is_float_sum(stmt.block) else None
            case For(_, _, inside) if found := _summed_by(var, inside, done):
                return found[0], [stmt, *found[1]]
            case If(_, then, otherwise) if found := _summed_by(var, then + otherwise, done):
                return found
    return None


def _reducing(update: Realize) -> set[object]:
    steps = update.bindings[len(update.block.axes) :]
    return {leaf for step in steps for leaf in step.leaves if isinstance(leaf, Var)}


def _is_float_sum(block: Block) -> bool:
    reducer = block.reducer
    assert reducer
    parts = zip(reducer.combine, reducer.left, reducer.right, strict=True)
    return any(buffer.dtype == "float32" for buffer in block.writes) and all(
        isinstance(both, ex.Apply) and both.op == "add" and {*both.args} == {left, right}
        for both, left, right in parts
    )


def _blocked(update: Realize, loops: Sequence[For]) -> list[Stmt]:
    """The first of these loops, with all that must run before and after it."""
    reducing = _reducing(update)
    # A vector's lanes are summed apart, as a tree, and then count as one term.
    chain = [loop.var for loop in loops if loop.var in reducing and loop.kind != "vector"]
    length = volume(var.extent for var in chain)
    if isinstance(length, int) and length <= MAX_SUM_DEPTH:
        return [loops[0]]

    inner = 1
    while isinstance(extent := (cut := chain.pop()).extent, int) and inner * extent <= SUM_BLOCK:
        inner *= extent
    size = SUM_BLOCK // inner
    if isinstance(extent, int):
        size = -(-extent // -(-extent // size))
    blocks = Var("block", ceil_div(extent, size))
    depth = size * inner + volume(var.extent for var in (*chain, blocks))
    wide = not isinstance(depth, int) or depth > MAX_SUM_DEPTH

    spatial = [loop for loop in loops if loop.var not in reducing]
    storage, start, carry, reset, finish = _statements(update, spatial, wide)
    below = [loop.var for loop in loops].index(cut)
    flush = _if_long(length, [carry, reset], [each for each in loops[below:] if each in spatial])

    def split(stmt: Stmt) -> Stmt:
        match stmt:
            case For(var, _, body) if var is cut and size == 1:
                return For(var, "serial", (*body, *flush))
            case For(var, _, body) if var is cut:
                begin = index(blocks) * size
                span = Span(var, "serial", body, begin, minimum(begin + size, index(extent)))
                return For(blocks, "serial", (span, *flush))
            case For(_, _, body):
                return replace(stmt, body=tuple(map(split, body)))
            case If(condition, then, otherwise):
                return If(condition, tuple(map(split, then)), tuple(map(split, otherwise)))
        return stmt

    before, after = (_if_long(length, [each], spatial) for each in (start, finish))
    return [*storage, *before, split(loops[0]), *after]


def _statements(
    update: Realize, spatial: Sequence[For], wide: bool
) -> tuple[list[Total], Realize, Realize, Realize, Realize]:
    """The totals' storage, and `total = 0`, `total += acc`, `acc = 0` and `acc = total`.

    A total has an element for each step of the `spatial` loops inside the sum.
    """
    block, reducing = update.block, _reducing(update)
    guards = tuple(guard for guard in update.guards if guard.leaves.isdisjoint(reducing))
    element, place = update.bindings[: len(block.axes)], tuple(index(s.var) for s in spatial)
    shape = tuple(loop.var.extent for loop in spatial)
    dtypes = ["float64" if wide and b.dtype == "float32" else b.dtype for b in block.writes]
    totals = tuple(ex.Buffer("total", shape, dtype) for dtype in dtypes)
    multiples = tuple(_WIDEST_VECTOR if loop.kind == "vector" else 1 for loop in spatial)
    storage = [Total(total, (index(0),) * len(shape), shape, None, multiples) for total in totals]

    def read(source: ex.Buffer, at: tuple[Index, ...], like: ex.Buffer) -> ex.Expr:
        load = ex.Load(source, at)
        return load if source.dtype == like.dtype else ex.Cast(load, like.dtype)

    left, right = (tuple(map(ex.Operand, dtypes)) for _ in range(2))
    sums = tuple(ex.apply("add", *pair) for pair in zip(left, right, strict=True))
    reducer = ex.Reducer(left, right, sums, tuple(ex.Const(0, dtype) for dtype in dtypes))
    pairs = list(zip(block.writes, totals, strict=True))
    parts = tuple(read(own, element, total) for own, total in pairs)
    carry = Block("total", tuple(replace(s.var) for s in spatial), (), totals, parts, reducer)
    results = tuple(read(total, place, own) for own, total in pairs)
    return (
        storage,
        Realize(carry, place, guards, "init"),
        Realize(carry, place, guards, "update"),
        Realize(block, update.bindings, guards, "init"),
        Realize(Block(block.name, block.axes, (), block.writes, results), element, guards),
    )


def _if_long(length: Dim, body: Sequence[Stmt], loops: Sequence[For]) -> tuple[Stmt, ...]:
    """Each statement in a nest of its own. A sum that turns out to be short runs none of them."""
    for loop in reversed(loops):
        body = [For(loop.var, loop.kind, (stmt,)) for stmt in body]
    if isinstance(length, int):
        return tuple(body)
    return (If(length - MAX_SUM_DEPTH - 1, tuple(body), ()),)
