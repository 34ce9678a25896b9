"""Scans: states over a time axis, each row of which follows from earlier ones."""

import inspect
from collections.abc import Callable, Sequence
from dataclasses import replace
from typing import Any

from tunewell.compiler.errors import Error
from tunewell.compiler.te.build import Size, checked_shape
from tunewell.compiler.te.tensor import Operation, Tensor, operations
from tunewell.compiler.te.value import Value
from tunewell.compiler.tir import expr as ex
from tunewell.compiler.tir import routine as rt
from tunewell.compiler.tir.expr import Buffer
from tunewell.compiler.tir.facts import Facts
from tunewell.compiler.tir.index import Index, Var, dim, index
from tunewell.compiler.tir.nodes import Block


def scan(
    length: Size, first: Tensor | Sequence[Tensor], update: Callable[..., Any], name: str = "scan"
) -> Any:
    """States of `length` rows, which start with the rows of `first`.

    `update(t, *states)` gives each state's row `t`, as a tensor that may read earlier rows.
    A list for `first` gives a tuple of states, which are named `name_0`, `name_1` and so on.
    """
    many = isinstance(first, Sequence)
    starts = list(first) if isinstance(first, Sequence) else [first]
    if not starts or not all(isinstance(start, Tensor) and start.shape for start in starts):
        raise Error(f"{name!r} starts from tensors whose first dimension counts their steps")
    [rows], given = checked_shape([length], name), starts[0].shape[0]
    if not isinstance(given, int) or any(start.shape[0] != given for start in starts):
        raise Error(f"the states of {name!r} must start with the same, fixed number of steps")
    if isinstance(rows, int) and rows < given:
        raise Error(f"{name!r} has {rows} steps, and cannot start with {given}")

    states = [
        Tensor(f"{name}_{n}" if many else name, (rows, *start.shape[1:]), start.dtype)
        for n, start in enumerate(starts)
    ]
    try:
        inspect.signature(update).bind(0, *states)
    except (TypeError, ValueError):
        raise Error(f"the update of {name!r} must take t, and then {len(states)} states") from None
    time = Var("t", dim(rows - given))
    now = index(time) + given
    nexts = _checked_rows(update(Value(now), *states), states, name)
    results = tuple(Buffer(state.name, state.shape, state.dtype) for state in states)
    blocks, made = _step(nexts, dict(zip(states, results, strict=True)), time, name)
    _check_causal(blocks, results, now, name)

    begin = tuple(map(rt.Splice, results, [index(0)] * len(results), starts))
    commit = tuple(map(rt.Splice, results, [now] * len(results), made))
    whole = (
        Block(f"{name}_first", (), (), results, (), routine=begin),
        *blocks,
        Block(name, (), (), results, (), routine=commit, time=time),
    )
    outputs = Operation("scan", whole, results).outputs()
    return outputs if many else outputs[0]


def _checked_rows(result: object, states: Sequence[Tensor], name: str) -> list[Tensor]:
    rows: list[Any] = list(result) if isinstance(result, tuple | list) else [result]
    wanted = [f"{state.dtype}{list(state.shape[1:])}" for state in states]
    found = [f"{r.dtype}{list(r.shape)}" if isinstance(r, Tensor) else repr(r) for r in rows]
    if found != wanted:
        raise Error(
            f"the update of {name!r} must give one row of each state, {', '.join(wanted)}, "
            f"not {', '.join(found)}"
        )
    return rows


def _step(
    rows: Sequence[Tensor], states: dict[Tensor, Buffer], time: Var, name: str
) -> tuple[list[Block], list[Buffer]]:
    """The blocks that depend on the time or on a state, and their buffers for `rows`."""
    inside: dict[Operation, tuple[Buffer, ...]] = {s.op: (b,) for s, b in states.items()}
    blocks: list[Block] = []
    for op in operations(rows):
        exprs = ex.walk(expr for block in op.blocks for expr in block.exprs)
        if any(tensor.op in inside for tensor in op.inputs) or any(
            time in at.leaves for expr in exprs for at in ex.indices(expr)
        ):
            if op.kind == "scan":
                raise Error(f"the update of {name!r} holds another scan; write that as a hybrid")
            own = op.replace_inputs(
                {t: inside[t.op][t.position] for t in op.inputs if t.op in inside}
            )
            inside[op] = own.results
            blocks += (replace(block, time=time) for block in own.blocks)
    return blocks, [inside[r.op][r.position] if r.op in inside else r for r in rows]


def _check_causal(blocks: Sequence[Block], states: Sequence[Buffer], now: Index, name: str) -> None:
    for block in blocks:
        rows = [load.indices[0] for load in block.loads if load.buffer in states]
        whole = (b for step in rt.steps(block.routine) for b in rt.read_whole(step))
        earlier = all(isinstance(row, Index) and Facts().holds(now - row - 1) for row in rows)
        if not earlier or any(buffer in states for buffer in whole):
            raise Error(f"the update of {name!r} may read only the rows before t of its states")
