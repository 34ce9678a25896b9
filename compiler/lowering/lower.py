"""Fused functions to TE."""

import hashlib
import re
from collections.abc import Sequence

from tunewell.compiler import te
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
from tunewell.compiler.graph.registry import Operator
from tunewell.compiler.graph.types import TensorType, tensors
from tunewell.compiler.te.build import copy
from tunewell.compiler.te.tensor import Tensor, substitute
from tunewell.compiler.tir import expr as ex
from tunewell.compiler.tir.index import Symbol

MAX_NAME = 80


def lower_function(
    function: Function, args: Sequence[Node] = (), symbols: Sequence[Symbol] = ()
) -> te.Function:
    """One kernel that computes a function, whose sizes depend on these `symbols`.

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
        kind: TensorType, weight: Constant | None = None, packing: ex.Packing | None = None
    ) -> Tensor:
        name = f"{'w' if weight else 'x'}{len(inputs)}"
        own = (True, packing, weight.data, weight.weight_class) if weight else ()
        inputs.append(Tensor(name, kind.shape, kind.dtype, *own))
        return inputs[-1]

    def read(node: Node) -> Sequence[Tensor]:
        if not isinstance(node, Constant):
            return values[node]
        if not is_scalar(node):
            return [add_input(node.type, node)]
        number = ex.Const(node.data.item(), node.type.dtype)
        scalar = te.compute((), lambda: te.Value(number), "scalar")
        scalars[scalar] = number
        return [scalar]

    for position, param in enumerate(function.params):
        if args and isinstance(weight := args[position], Constant):
            values[param] = [add_input(weight.type, weight, packings.get(position))]
        else:
            values[param] = [add_input(kind) for kind in tensors(param.type)]

    for node in post_order([function.body]):
        match node:
            case Call(Operator() as operator):
                values[node] = operator.lower([t for a in node.args for t in read(a)], node.attrs)
            case Tuple(fields):
                values[node] = [tensor for field in fields for tensor in read(field)]
            case Projection(source, position):
                values[node] = _field(values[source], source, position)
            case _ if node not in values and not isinstance(node, Constant):
                raise Error(f"a kernel cannot hold a {type(node).__name__}; move it outside")

    results = read(function.body)
    if scalars:
        results = substitute(results, scalars)
    outputs = tuple(copy(tensor, "copy") if _is_input(tensor) else tensor for tensor in results)
    return te.Function(kernel_name(function), tuple(inputs), outputs, tuple(symbols))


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


def _calls(function: Function) -> list[Call]:
    return [node for node in post_order([inline_calls(function).body]) if isinstance(node, Call)]


def _field(flat: Sequence[Tensor], source: Node, position: int) -> Sequence[Tensor]:
    assert not isinstance(source.type, TensorType)
    sizes = [len(tensors(field)) for field in source.type.fields[: position + 1]]
    return flat[sum(sizes[:-1]) : sum(sizes)]


def _is_input(tensor: Tensor) -> bool:
    """An unpacked weight counts, as it is an input again once the workload is restored."""
    return tensor.is_placeholder or any(read.packing for read in tensor.op.inputs)
