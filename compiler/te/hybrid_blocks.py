"""A hybrid's steps as blocks, whose axes are the outer loops that are provably independent."""

from collections import Counter
from collections.abc import Sequence, Set

from tunewell.compiler.te.hybrid_statements import Routine
from tunewell.compiler.tir import routine as rt
from tunewell.compiler.tir.expr import Buffer, Load, loads
from tunewell.compiler.tir.index import Index, Symbol, Var, index
from tunewell.compiler.tir.nodes import Block
from tunewell.compiler.tir.rename import Renaming


def arrange(routine: Routine, name: str) -> tuple[tuple[Block, ...], tuple[Buffer, ...]]:
    """The blocks and their results. Each independent nest is a block, as is what lies between."""
    parts: list[tuple[tuple[Var, ...], tuple[rt.Step, ...]]] = []
    for step in routine.steps:
        axes, body = _peel(step, routine.private)
        if parts and not axes and not parts[-1][0]:
            body = parts.pop()[1] + body
        parts.append((axes, body))
    used = [{load.buffer for load in _accesses(body)} | set(_written(body)) for _, body in parts]
    uses = Counter([*routine.results, *(buffer for own in used for buffer in own)])
    names: dict[Buffer, Buffer] = {buffer: buffer for buffer in uses if buffer not in routine.own}
    for n, result in enumerate(routine.results):
        names[result] = Buffer(f"{name}_{n}" if routine.many else name, result.shape, result.dtype)
    renaming, blocks = Renaming(names), []
    for number, (axes, body) in enumerate(parts, 1):
        kept = tuple(buffer for buffer in _written(body) if uses[buffer] == 1)
        if writes := tuple(buffer for buffer in _written(body) if uses[buffer] > 1):
            own = name if number == len(parts) else f"{name}_part{number}"
            blocks.append(renaming.block(Block(own, axes, (), writes, (), None, body, kept)))
    return tuple(blocks), tuple(map(renaming.buffer, routine.results))


def _peel(step: rt.Step, private: Set[Buffer]) -> tuple[tuple[Var, ...], tuple[rt.Step, ...]]:
    axes: tuple[Var, ...] = ()
    body: tuple[rt.Step, ...] = (step,)
    while len(body) == 1 and isinstance(loop := body[0], rt.Each) and _independent(loop, private):
        axes, body = (*axes, loop.var), loop.body
    return axes, body


def _independent(loop: rt.Each, private: Set[Buffer]) -> bool:
    """Whether each iteration has to itself a slice of every array that the loop changes."""
    if not (shared := [buffer for buffer in _written(loop.body) if buffer not in private]):
        return False
    accesses = _accesses(loop.body)
    elements = ([load.indices for load in accesses if load.buffer is buffer] for buffer in shared)
    return loop.var.extent == 1 or all(
        any(len(set(along)) == 1 and _tells(along[0], loop.var) for along in zip(*own, strict=True))
        for own in elements
    )


def _tells(position: object, var: Var) -> bool:
    """Whether no two values of a variable give the same position, whatever the other loops do."""
    if not (isinstance(position, Index) and var in position.terms):
        return False
    rest = position - index(var) * position.terms[var]
    return all(isinstance(leaf, Symbol) for leaf in rest.leaves)


def _accesses(body: Sequence[rt.Step]) -> list[Load]:
    return loads(expr for step in rt.steps(body) for expr in rt.own_exprs(step))


def _written(body: Sequence[rt.Step]) -> list[Buffer]:
    return list(dict.fromkeys(buffer for step in rt.steps(body) for buffer in rt.written(step)))
