"""Tensors, and the operations that define them."""

from __future__ import annotations

from collections.abc import Iterator, Mapping
from dataclasses import dataclass, field, replace
from typing import Any, TypeAlias

from tunewell.compiler.dtypes import INTEGERS
from tunewell.compiler.errors import Error
from tunewell.compiler.te.value import Value, as_index
from tunewell.compiler.tir.expr import Buffer, Expr, Load, Reducer, loads, rewrite
from tunewell.compiler.tir.index import Index, Var


@dataclass(frozen=True, slots=True, eq=False)
class Placeholder:
    """An input or a weight."""

    inputs: tuple[Tensor, ...] = ()
    axes: tuple[Var, ...] = ()


@dataclass(frozen=True, slots=True, eq=False)
class Compute:
    """One value for each output at each point of `axes`, reduced over `reduce_axes`."""

    name: str
    axes: tuple[Var, ...]
    reduce_axes: tuple[Var, ...]
    values: tuple[Expr, ...] = field(repr=False)
    reducer: Reducer | None = field(default=None, repr=False)

    @property
    def inputs(self) -> tuple[Tensor, ...]:
        read = dict.fromkeys(load.buffer for load in loads(self.values))
        return tuple(buffer for buffer in read if isinstance(buffer, Tensor))

    def replace_inputs(self, new: Mapping[Buffer, Buffer]) -> Compute:
        def rule(expr: Expr) -> Expr:
            if isinstance(expr, Load) and expr.buffer in new:
                return Load(new[expr.buffer], expr.indices)
            return expr

        return replace(self, values=rewrite(self.values, rule))


Operation: TypeAlias = Placeholder | Compute


@dataclass(frozen=True, slots=True, eq=False)
class Tensor(Buffer):
    """Output number `position` of an operation. Indexing it gives an element."""

    op: Operation = field(default_factory=Placeholder, repr=False)
    position: int = 0

    @property
    def ndim(self) -> int:
        return len(self.shape)

    def __getitem__(self, element: Any) -> Value:
        parts = tuple(element) if isinstance(element, tuple | list) else (element,)
        if len(parts) != self.ndim:
            raise Error(f"{self.name!r} has {self.ndim} dimensions, but got {len(parts)} indices")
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


@dataclass(frozen=True, slots=True, eq=False)
class Function:
    """A kernel in TE. `inputs` lists its placeholders, weights included."""

    name: str
    inputs: tuple[Tensor, ...]
    outputs: tuple[Tensor, ...]


def operations(outputs: tuple[Tensor, ...]) -> list[Operation]:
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
