"""A user's TE function as a model."""

from collections import Counter
from collections.abc import Mapping, Sequence
from typing import Any

from tunewell.compiler import te
from tunewell.compiler.errors import Error
from tunewell.compiler.graph.nodes import Call, Constant, Function, Node, Projection, Tuple, Var
from tunewell.compiler.graph.registry import Kind, Operator
from tunewell.compiler.graph.requirements import require
from tunewell.compiler.graph.types import TensorType, TupleType, Type
from tunewell.compiler.te.lower import lower
from tunewell.compiler.te.tensor import substitute
from tunewell.compiler.tir.expr import Buffer
from tunewell.compiler.tir.index import Dim, Index, Symbol, dim, index


def wrap(function: te.Function) -> Function:
    """A graph that calls the function as an operator of its own, and so as one kernel."""
    placeholders = [tensor for tensor in function.inputs if tensor.data is None]
    _check_names(function, placeholders, "inputs", "te.placeholder")
    _check_names(function, function.outputs, "outputs", "te.compute")
    params = {t: Var(t.name, TensorType(t.shape, t.dtype)) for t in placeholders}
    # A weight of rank 0 travels as a vector: inlined, its value would be part of the workload.
    args = (
        params[t] if t.data is None else Constant(t.data.reshape(t.data.shape or 1))
        for t in function.inputs
    )
    call = te_call(function, list(args), list(map(index, function.symbols)), Kind.OPAQUE)
    body = Tuple(tuple(fields(call)))
    names = tuple(tensor.name for tensor in function.outputs)
    return Function(tuple(params.values()), body, {"outputs": names})


def te_call(function: te.Function, args: Sequence[Node], sizes: Sequence[Dim], kind: Kind) -> Call:
    """On an argument for each input, and a size for each symbol. Several results are a tuple."""
    # Here an index out of bounds is reported under the user's own names.
    workload = lower(function)

    def bound(attrs: Mapping[str, Any]) -> dict[Symbol, Index]:
        return dict(zip(function.symbols, map(index, attrs["sizes"]), strict=True))

    def infer(_: object, attrs: Mapping[str, Any]) -> Type:
        shapes = (
            [dim(index(d).substitute(bound(attrs))) for d in t.shape] for t in function.outputs
        )
        types = zip(shapes, function.outputs, strict=True)
        for size in (size for shape in workload.shapes for size in shape):
            require("at least", index(size).substitute(bound(attrs)), 0, "a size of {} is below {}")
        results = tuple(TensorType(tuple(shape), t.dtype) for shape, t in types)
        return TupleType(results) if len(results) > 1 else results[0]

    def implement(args: Sequence[te.Tensor], attrs: Mapping[str, Any]) -> Sequence[te.Tensor]:
        pairs = zip(function.inputs, args, strict=True)
        new: dict[Buffer, Buffer] = {
            old: arg if arg.ndim == old.ndim else _only_element(arg) for old, arg in pairs
        }
        return substitute(function.outputs, new, bound(attrs))

    # The prefix keeps passes from taking a function named "add" for the built-in operator.
    operator = Operator(f"te_{function.name}", kind, infer, implement)
    return Call(operator, tuple(args), {"sizes": tuple(sizes)})


def fields(call: Call) -> list[Node]:
    if isinstance(call.type, TensorType):
        return [call]
    return [Projection(call, n) for n in range(len(call.type.fields))]


def _only_element(vector: te.Tensor) -> te.Tensor:
    scalar: te.Tensor = te.compute((), lambda: vector[0], "scalar")
    return scalar


def _check_names(function: te.Function, named: Sequence[te.Tensor], role: str, maker: str) -> None:
    for name, count in Counter(tensor.name for tensor in dict.fromkeys(named)).items():
        if count > 1:
            raise Error(
                f"{count} {role} of {function.name!r} are named {name!r}, and a program knows "
                f"them by name; give each its own with {maker}(..., name=...)"
            )
