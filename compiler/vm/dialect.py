"""Instructions with explicit memory. They run in order, and each is the value that it gives.

An instruction checks its operands when it is made. A shape is an int64 vector. A symbol has the
size that the inputs gave it, or the latest `Bind`.
"""

from __future__ import annotations

from collections import Counter
from collections.abc import Iterator, Sequence
from dataclasses import dataclass, field, fields, replace
from typing import ClassVar, TypeAlias

from tunewell.compiler.dtypes import ITEMSIZE
from tunewell.compiler.errors import Error
from tunewell.compiler.graph.nodes import Constant, Function, Var
from tunewell.compiler.graph.requirements import Requirement
from tunewell.compiler.graph.types import TensorType, TupleType, Type, tensors
from tunewell.compiler.tir.index import Dim, Symbol, dim, volume
from tunewell.compiler.vm.shapes import Need, ShapeFunction

NOTHING = TupleType(())


@dataclass(frozen=True, slots=True)
class StorageType:
    dtype: str

    def __str__(self) -> str:
        return f"storage[{self.dtype}]"


def shape_type(rank: int) -> TensorType:
    return TensorType((rank,), "int64")


@dataclass(frozen=True, slots=True, eq=False)
class Sizes:
    """A shape that follows from symbols, or is constant."""

    dims: tuple[Dim, ...]

    @property
    def type(self) -> TensorType:
        return shape_type(len(self.dims))


@dataclass(frozen=True, slots=True, eq=False)
class ShapeOf:
    tensor: Value

    def __post_init__(self) -> None:
        _tensor("shape_of", self.tensor)

    @property
    def type(self) -> TensorType:
        return shape_type(len(_tensor("shape_of", self.tensor).shape))


@dataclass(frozen=True, slots=True, eq=False)
class AllocStorage:
    """Room for a tensor of this shape and element type."""

    shape: Value
    dtype: str

    def __post_init__(self) -> None:
        _check_shape("alloc_storage", self.shape)
        if self.dtype not in ITEMSIZE:
            raise Error(f"alloc_storage: there is no element type {self.dtype!r}")

    @property
    def type(self) -> StorageType:
        return StorageType(self.dtype)


@dataclass(frozen=True, slots=True, eq=False)
class AllocTensor:
    storage: Value
    shape: Value
    type: TensorType

    def __post_init__(self) -> None:
        if self.storage.type != (wanted := StorageType(self.type.dtype)):
            raise Error(f"alloc_tensor: {self.type} needs a {wanted}, not {self.storage.type}")
        _check_shape("alloc_tensor", self.shape, self.type)


@dataclass(frozen=True, slots=True, eq=False)
class ReshapeTensor:
    """A view, with no copy."""

    tensor: Value
    shape: Value
    type: TensorType

    def __post_init__(self) -> None:
        source = _tensor("reshape_tensor", self.tensor)
        _check_shape("reshape_tensor", self.shape, self.type)
        fixed = source.is_fixed and self.type.is_fixed
        if source.dtype != self.type.dtype or (
            fixed and volume(source.shape) != volume(self.type.shape)
        ):
            raise Error(f"reshape_tensor: {source} cannot be seen as {self.type}")


@dataclass(frozen=True, slots=True, eq=False)
class Append:
    """Writes `rows` into one of the caller's buffers from row `start` on, in place, and gives a
    view of that buffer up to the last of them."""

    state: Value
    rows: Value
    start: Dim
    type: TensorType

    def __post_init__(self) -> None:
        whole, part = _tensor("append", self.state), _tensor("append", self.rows)
        if not isinstance(self.state, Var):
            raise Error("append: only a parameter can be updated in place")
        if viewed(self.rows) is self.state:
            raise Error("append: the rows must not lie in the buffer that they go into")
        if not (whole.shape and part.shape) or whole != replace(
            part, shape=(whole.shape[0], *part.shape[1:])
        ):
            raise Error(f"append: {part} does not go into {whole}")
        if self.type != replace(part, shape=(dim(self.start + part.shape[0]), *part.shape[1:])):
            raise Error(f"append: {part} from row {self.start} on does not give {self.type}")


@dataclass(frozen=True, slots=True, eq=False)
class ShapeFunc:
    """Writes each result's shape. A parameter's shape comes before its data."""

    function: ShapeFunction
    inputs: tuple[Value, ...]
    outputs: tuple[Value, ...]
    type: ClassVar[TupleType] = NOTHING

    def __post_init__(self) -> None:
        wanted: list[TensorType] = []
        for param, need in zip(self.function.params, self.function.needs, strict=True):
            wanted += [shape_type(len(param.shape))] * (Need.SHAPE in need)
            wanted += [param] * (Need.DATA in need)
        _check_all("shape_func", "inputs", self.inputs, wanted)
        shapes = [shape_type(len(result.shape)) for result in self.function.results]
        _check_all("shape_func", "outputs", self.outputs, shapes)


@dataclass(frozen=True, slots=True, eq=False)
class InvokeOp:
    kernel: Function
    inputs: tuple[Value, ...]
    outputs: tuple[Value, ...]
    type: ClassVar[TupleType] = NOTHING

    def __post_init__(self) -> None:
        params = [each for param in self.kernel.params for each in tensors(param.type)]
        _check_all("invoke_op", "inputs", self.inputs, params)
        _check_all("invoke_op", "outputs", self.outputs, tensors(self.kernel.body.type))


@dataclass(frozen=True, slots=True, eq=False)
class Bind:
    """Sets symbols, all at once, to a shape's entries. None skips one."""

    symbols: tuple[Symbol | None, ...]
    shape: Value
    type: ClassVar[TupleType] = NOTHING

    def __post_init__(self) -> None:
        _check_all("bind", "shape", [self.shape], [shape_type(len(self.symbols))])


@dataclass(frozen=True, slots=True, eq=False)
class Require:
    """Ends the run unless this holds. `place` says who asks."""

    requirement: Requirement
    place: str
    type: ClassVar[TupleType] = NOTHING


@dataclass(frozen=True, slots=True, eq=False)
class Variable:
    """A tensor that `Assign` fills: what a branch gives, or a loop carries or stacks."""

    type: TensorType


@dataclass(frozen=True, slots=True, eq=False)
class Assign:
    """Copies a value to a variable, which takes its size. Or to one `row`, keeping those before."""

    variable: Value
    value: Value
    row: Dim | None = None
    type: ClassVar[TupleType] = NOTHING

    def __post_init__(self) -> None:
        whole, part = _tensor("assign", self.variable), _tensor("assign", self.value)
        rank = len(part.shape) + (self.row is not None)
        fits = (whole.dtype, len(whole.shape)) == (part.dtype, rank)
        if not (fits and isinstance(self.variable, Variable)):
            raise Error(f"assign: {part} does not go into this {whole}")


@dataclass(frozen=True, slots=True, eq=False)
class Branch:
    condition: Value
    then: Code = field(repr=False)
    otherwise: Code = field(repr=False)
    type: ClassVar[TupleType] = NOTHING

    def __post_init__(self) -> None:
        _check_all("if", "condition", [self.condition], [TensorType((), "bool")])


@dataclass(frozen=True, slots=True, eq=False)
class Repeat:
    """Runs `body` while `go_on` holds and `trips` is below `count`. `trips` counts from 0, and is
    stored in `step` before each turn."""

    trips: Symbol
    step: Value
    count: Value
    go_on: Value
    body: Code = field(repr=False)
    type: ClassVar[TupleType] = NOTHING

    def __post_init__(self) -> None:
        wanted = [TensorType((), dtype) for dtype in ("int64", "int64", "bool")]
        _check_all("loop", "step, count and condition", [self.step, self.count, self.go_on], wanted)


Instruction: TypeAlias = (
    Sizes
    | ShapeOf
    | AllocStorage
    | AllocTensor
    | ReshapeTensor
    | Append
    | ShapeFunc
    | InvokeOp
    | Bind
    | Require
    | Variable
    | Assign
    | Branch
    | Repeat
)
Value: TypeAlias = Var | Constant | Instruction
Code: TypeAlias = tuple[Instruction, ...]
NESTED = ("then", "otherwise", "body")


@dataclass(frozen=True, slots=True)
class Procedure:
    params: tuple[Var, ...]
    body: Code
    results: tuple[Value, ...]

    def __post_init__(self) -> None:
        """A buffer that is updated is seen only through the one append that does so, or else what a
        reader gets would depend on the order of instructions."""
        every = list(instructions(self.body))
        if appends := [each for each in every if isinstance(each, Append)]:
            readers = (each for each in every if not isinstance(each, ShapeOf))
            uses = Counter((*self.results, *(v for each in readers for v in operands(each))))
            for each in appends:
                if uses[each.state] > 1 or each not in self.body:
                    raise Error("append: it must run just once, and be its buffer's only use")


def operands(instruction: Instruction) -> list[Value]:
    own = (getattr(instruction, f.name) for f in fields(instruction) if f.name not in NESTED)
    parts = (part for each in own for part in (each if isinstance(each, tuple) else [each]))
    return [part for part in parts if isinstance(part, Value)]


def instructions(code: Code) -> Iterator[Instruction]:
    """Every instruction, each before those inside it."""
    for instruction in code:
        yield instruction
        for name in NESTED:
            yield from instructions(getattr(instruction, name, ()))


def viewed(value: Value) -> Value:
    """The tensor behind any number of views."""
    while isinstance(value, ReshapeTensor | Append):
        value = value.state if isinstance(value, Append) else value.tensor
    return value


def tensor_type(value: Value) -> TensorType:
    """Of a value that is known to be a tensor."""
    assert isinstance(value.type, TensorType)
    return value.type


def _tensor(op: str, value: Value) -> TensorType:
    if not isinstance(value.type, TensorType):
        raise Error(f"{op}: it takes a tensor, not {value.type}")
    return value.type


def _check_shape(op: str, shape: Value, of: TensorType | None = None) -> None:
    given = shape.type
    if not (isinstance(given, TensorType) and given.dtype == "int64" and len(given.shape) == 1):
        raise Error(f"{op}: a shape must be an int64 vector, not {given}")
    if of and (given.shape != (len(of.shape),) or getattr(shape, "dims", of.shape) != of.shape):
        raise Error(f"{op}: this shape is not that of {of}")


def _check_all(op: str, role: str, values: Sequence[Value], wanted: Sequence[Type]) -> None:
    if (given := [value.type for value in values]) != list(wanted):
        listed = [f"({', '.join(map(str, types))})" for types in (wanted, given)]
        raise Error(f"{op}: its {role} must be {listed[0]}, not {listed[1]}")
