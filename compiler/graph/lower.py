"""Fused functions to TE."""

import hashlib
import re
from collections.abc import Mapping, Sequence
from dataclasses import replace

from tunewell.compiler import te
from tunewell.compiler.dtypes import Array
from tunewell.compiler.errors import Error
from tunewell.compiler.graph.dataflow import is_scalar, kind_of
from tunewell.compiler.graph.extract import inline_calls
from tunewell.compiler.graph.nodes import (
    Call,
    Constant,
    Function,
    Node,
    Projection,
    Tuple,
    post_order,
)
from tunewell.compiler.graph.types import TensorType, tensors
from tunewell.compiler.ops.registry import Operator
from tunewell.compiler.te.tensor import Compute, Operation, Tensor, operations
from tunewell.compiler.tir import expr as ex

MAX_NAME = 80


def lower_function(function: Function, args: Sequence[Node] = ()) -> te.Function:
    """One kernel that computes a function of fixed shapes.

    Its inputs are the parameters with tuples flattened, then one weight for each use of a tensor
    constant in the body. A parameter is a weight too if its entry in `args`, the arguments of a
    call, is a constant; `attrs["packings"]` says by position which of those are packed.
    """
    function = inline_calls(function)
    packings = dict(function.attrs.get("packings", ()))
    values: dict[Node, Sequence[Tensor]] = {}
    inputs: list[Tensor] = []
    scalars: dict[ex.Buffer, ex.Const] = {}

    def add_input(
        kind: TensorType, data: Array | None = None, packing: ex.Packing | None = None
    ) -> Tensor:
        name = f"{'x' if data is None else 'w'}{len(inputs)}"
        inputs.append(Tensor(name, kind.fixed_shape, kind.dtype, data is not None, packing, data))
        return inputs[-1]

    def read(node: Node) -> Sequence[Tensor]:
        if not isinstance(node, Constant):
            return values[node]
        if not is_scalar(node):
            return [add_input(node.type, node.data)]
        number = ex.Const(node.data.item(), node.type.dtype)
        scalar = te.compute((), lambda: te.Value(number), "scalar")
        scalars[scalar] = number
        return [scalar]

    for position, param in enumerate(function.params):
        if args and isinstance(weight := args[position], Constant):
            values[param] = [add_input(weight.type, weight.data, packings.get(position))]
        else:
            values[param] = [add_input(kind) for kind in tensors(param.type)]

    for node in post_order([function.body]):
        match node:
            case Call(Operator() as operator):
                implementation = next(iter(operator.implementations.values()))
                values[node] = implementation([t for a in node.args for t in read(a)], node.attrs)
            case Tuple(fields):
                values[node] = [tensor for field in fields for tensor in read(field)]
            case Projection(source, position):
                values[node] = _field(values[source], source, position)
            case _ if node not in values and not isinstance(node, Constant):
                raise Error(f"a kernel cannot hold a {type(node).__name__}; move it outside")

    outputs = substitute(read(function.body), scalars)
    outputs = tuple(_copy(tensor) if _is_input(tensor) else tensor for tensor in outputs)
    return te.Function(kernel_name(function), tuple(inputs), outputs)


def anchor(function: Function) -> Operator | None:
    """The first operator of the highest kind."""
    call = max(_calls(function), key=kind_of, default=None)
    return call.callee if call and isinstance(call.callee, Operator) else None


def kernel_name(function: Function) -> str:
    """`fused_` and the operators. A long name ends in a hash of all of it."""
    names = (call.callee.name for call in _calls(function) if isinstance(call.callee, Operator))
    name = re.sub(r"\W", "_", "_".join(("fused", *names)), flags=re.ASCII)
    if len(name) <= MAX_NAME:
        return name
    return f"{name[: MAX_NAME - 9]}_{hashlib.sha256(name.encode()).hexdigest()[:8]}"


def substitute(
    outputs: Sequence[Tensor], new: Mapping[ex.Buffer, ex.Buffer | ex.Const]
) -> tuple[Tensor, ...]:
    """The same tensors, computed with some that they read replaced by others or by numbers."""
    rebuilt: dict[Operation, Operation] = {}
    current: dict[ex.Buffer, Tensor] = {}

    def updated(tensor: ex.Buffer) -> Tensor:
        if isinstance(other := new.get(tensor), Tensor):
            return other
        assert isinstance(tensor, Tensor)
        if tensor.op in rebuilt and tensor not in current:
            current[tensor] = replace(tensor, op=rebuilt[tensor.op])
        return current.get(tensor, tensor)

    def rule(expr: ex.Expr) -> ex.Expr:
        if not isinstance(expr, ex.Load):
            return expr
        number = new.get(expr.buffer)
        return (
            number if isinstance(number, ex.Const) else ex.Load(updated(expr.buffer), expr.indices)
        )

    for operation in operations(tuple(outputs)):
        if isinstance(operation, Compute):
            rebuilt[operation] = replace(operation, values=ex.rewrite(operation.values, rule))
    return tuple(map(updated, outputs))


def _calls(function: Function) -> list[Call]:
    return [node for node in post_order([inline_calls(function).body]) if isinstance(node, Call)]


def _field(flat: Sequence[Tensor], source: Node, position: int) -> Sequence[Tensor]:
    assert not isinstance(source.type, TensorType)
    sizes = [len(tensors(field)) for field in source.type.fields[: position + 1]]
    return flat[sum(sizes[:-1]) : sum(sizes)]


def _is_input(tensor: Tensor) -> bool:
    """An unpacked weight counts, as it is an input again once the workload is restored."""
    return not isinstance(tensor.op, Compute) or any(read.packing for read in tensor.op.inputs)


def _copy(tensor: Tensor) -> Tensor:
    copied: Tensor = te.compute(tensor.shape, lambda *element: tensor[element], "copy")
    return copied
