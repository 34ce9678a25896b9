"""Tensors, and the operations that define them."""

from __future__ import annotations

from collections.abc import Iterator, Mapping, Sequence
from dataclasses import dataclass, field, replace
from typing import Any, Literal, TypeAlias

from tunewell.compiler.dtypes import INTEGERS
from tunewell.compiler.errors import Error
from tunewell.compiler.te.value import Value, as_index
from tunewell.compiler.tir import routine as rt
from tunewell.compiler.tir.expr import Buffer, Const, Expr, Load
from tunewell.compiler.tir.index import Dim, Index, Symbol, Var, dim, index
from tunewell.compiler.tir.nodes import Block
from tunewell.compiler.tir.region import Box, read_box
from tunewell.compiler.tir.rename import Renaming

Kind: TypeAlias = Literal["placeholder", "compute", "tensor compute", "scan", "extern", "hybrid"]


@dataclass(frozen=True, slots=True, eq=False)
class Operation:
    """Its `blocks` are the loops that it emits. They read other operations' tensors, and write
    buffers of their own, of which `results` are its outputs. A placeholder has neither."""

    kind: Kind = "placeholder"
    blocks: tuple[Block, ...] = field(default=(), repr=False)
    results: tuple[Buffer, ...] = ()

    @property
    def inputs(self) -> tuple[Tensor, ...]:
        read = dict.fromkeys(buffer for block in self.blocks for buffer in block.reads)
        return tuple(buffer for buffer in read if isinstance(buffer, Tensor))

    @property
    def axes(self) -> tuple[Var, ...]:
        """The root axes: a scan's time, or the loops that a schedule may rearrange."""
        last = self.blocks[-1] if self.blocks else None
        return last.variables if last else ()

    def outputs(self) -> tuple[Tensor, ...]:
        return tuple(
            Tensor(buffer.name, buffer.shape, buffer.dtype, op=self, position=n)
            for n, buffer in enumerate(self.results)
        )

    def replace_inputs(
        self, new: Mapping[Buffer, Buffer | Const], sizes: Mapping[Symbol, Index] | None = None
    ) -> Operation:
        """A copy that reads other tensors, or numbers in place of scalars, at other `sizes`."""
        steps = (step for block in self.blocks for step in rt.steps(block.routine))
        whole = {buffer for step in steps for buffer in rt.read_whole(step)}
        buffers: dict[Buffer, Buffer | Const] = {}
        for tensor in self.inputs:
            other = new.get(tensor, tensor)
            buffers[tensor] = tensor if isinstance(other, Const) and tensor in whole else other
        renaming = Renaming(buffers, sizes)
        blocks = tuple(map(renaming.block, self.blocks))
        return Operation(self.kind, blocks, tuple(map(renaming.buffer, self.results)))

    def needed_regions(self, region: Box) -> dict[Tensor, Box]:
        """A box of each input that is enough for this box of the outputs."""
        bindings: dict[Var, Index] = {}
        if self.kind in ("compute", "tensor compute"):
            for axis, start, extent in zip(self.blocks[0].axes, *region, strict=True):
                bindings[axis] = start + index(Var(axis.name, extent))
        elif self.kind == "scan":  # Each row needs all the steps before it.
            [time], rows = self.axes, self.results[0].shape[0]
            steps = dim(region.origin[0] + region.extents[0] - rows + time.extent)
            if not any(isinstance(leaf, Var) for leaf in index(steps).leaves):
                bindings[time] = index(Var(time.name, steps))
        fixed = frozenset().union(*(start.leaves for start in region.origin))
        readers = [(block, bindings) for block in self.blocks]
        return {tensor: read_box(readers, [tensor], fixed) for tensor in self.inputs}


@dataclass(frozen=True, slots=True)
class Region:
    """A slice of a tensor. `spans` has the extent of each dimension that is kept, by its number."""

    tensor: Tensor
    origin: tuple[Index | Expr, ...]
    spans: Mapping[int, Dim]


@dataclass(frozen=True, slots=True, eq=False)
class Tensor(Buffer):
    """Output number `position` of an operation. Indexing it gives an element."""

    op: Operation = field(default_factory=Operation, repr=False)
    position: int = 0

    @property
    def ndim(self) -> int:
        return len(self.shape)

    @property
    def is_placeholder(self) -> bool:
        return self.op.kind == "placeholder"

    def __getitem__(self, element: Any) -> Value:
        parts = tuple(element) if isinstance(element, tuple | list) else (element,)
        if len(parts) != self.ndim:
            raise Error(f"{self.name!r} has {self.ndim} dimensions, but got {len(parts)} indices")
        if any(isinstance(part, slice) for part in parts):
            return self._region(parts)  # type: ignore[return-value]  # Only intrinsics take it.
        return Value(Load(self, tuple(map(self._index, parts))))

    def __iter__(self) -> Iterator[Value]:
        # Python would otherwise iterate through `__getitem__`, without end.
        raise Error(f"{self.name!r} is one tensor, and cannot be unpacked or iterated over")

    def _index(self, part: object) -> Index | Expr:
        if (position := as_index(part)) is not None:
            return position
        if isinstance(part, Value) and part.dtype in INTEGERS:
            return part.astype("int64").expr
        given = part.dtype if isinstance(part, Value) else type(part).__name__
        raise Error(f"an index of {self.name!r} must be an integer, not {given}")

    def _region(self, parts: Sequence[object]) -> Region:
        origin, spans = [], {}
        for n, part in enumerate(parts):
            if isinstance(part, slice):
                start = as_index(0 if part.start is None else part.start)
                stop = as_index(self.shape[n] if part.stop is None else part.stop)
                if start is None or stop is None or part.step is not None:
                    raise Error(f"a slice of {self.name!r} takes axes and numbers, and no step")
                part, spans[n] = start, dim(stop - start)
            origin.append(self._index(part))
        return Region(self, tuple(origin), spans)


@dataclass(frozen=True, slots=True, eq=False)
class Function:
    """A kernel in TE. `inputs` lists its placeholders, weights included."""

    name: str
    inputs: tuple[Tensor, ...]
    outputs: tuple[Tensor, ...]
    symbols: tuple[Symbol, ...] = ()


def operations(outputs: Sequence[Tensor]) -> list[Operation]:
    """The operations behind some tensors, each once and after those that it reads."""
    done: dict[Operation, None] = {}
    stack = [(tensor.op, False) for tensor in reversed(outputs)]
    while stack:
        op, expanded = stack.pop()
        if expanded:
            done[op] = None
        elif op not in done:
            stack.append((op, True))
            stack.extend((tensor.op, False) for tensor in reversed(op.inputs))
    return list(done)


def substitute(
    outputs: Sequence[Tensor],
    new: Mapping[Buffer, Buffer | Const],
    sizes: Mapping[Symbol, Index] | None = None,
) -> tuple[Tensor, ...]:
    """The same tensors, computed with some that they read replaced, and at other `sizes`."""
    rebuilt: dict[Operation, Operation] = {}
    current = dict(new)

    def updated(tensor: Tensor) -> Tensor:
        if not isinstance(found := current.get(tensor), Tensor):
            op = rebuilt.get(tensor.op)
            found = (
                replace(tensor, op=op, shape=op.results[tensor.position].shape) if op else tensor
            )
            current.setdefault(tensor, found)
        return found

    for op in operations(outputs):
        if op.blocks:
            for tensor in op.inputs:
                updated(tensor)
            rebuilt[op] = op.replace_inputs(current, sizes)
    return tuple(map(updated, outputs))
