"""Shape functions: the shapes of a kernel's results, from what it needs of each parameter."""

from collections.abc import Mapping, Sequence
from dataclasses import dataclass
from enum import Flag
from typing import Any

from tunewell.compiler import te
from tunewell.compiler.errors import Error
from tunewell.compiler.graph.extract import inline_calls
from tunewell.compiler.graph.nodes import Call, Constant, Function, Node, Var, post_order
from tunewell.compiler.graph.registry import Kind, Operator
from tunewell.compiler.graph.types import TensorType, Type, tensors
from tunewell.compiler.lowering.abstract import abstract, own_symbol
from tunewell.compiler.lowering.lower import kernel_name, lower_function
from tunewell.compiler.te.lower import lower
from tunewell.compiler.tir import expr as ex
from tunewell.compiler.tir import nodes as tir
from tunewell.compiler.tir.index import Index, Symbol, symbols


class Need(Flag):
    NEITHER = 0
    SHAPE = 1
    DATA = 2
    BOTH = 3


@dataclass(frozen=True, slots=True, eq=False)
class ShapeFunction:
    """It takes, for each of the flattened `params`, its shape, its data, both or neither.

    The operators' type rules compose it, so the shapes of `results` are its formulas. Only the
    axes in `found` depend on data. `workload` then computes the one result's shape from that data
    and the sizes `dims`.
    """

    name: str
    params: tuple[TensorType, ...]
    needs: tuple[Need, ...]
    results: tuple[TensorType, ...]
    found: tuple[int, ...] = ()
    workload: tir.Function | None = None
    dims: tuple[Index, ...] = ()


def shape_function(kernel: Function) -> ShapeFunction:
    kernel = inline_calls(kernel)
    name, results = f"shape_of_{kernel_name(kernel)}", tuple(tensors(kernel.body.type))
    params = tuple(each for param in kernel.params for each in tensors(param.type))
    calls = [node for node in post_order([kernel.body]) if _depends_on_data(node)]
    if not calls:
        used = symbols(size for result in results for size in result.shape)
        return ShapeFunction(name, params, tuple(_shape_need(p, used) for p in params), results)

    call = calls[0]
    assert isinstance(call, Call) and isinstance(call.callee, Operator)
    data = [call.args[position] for position in call.callee.shape_needs]
    if calls != [kernel.body] or not all(isinstance(arg, Var | Constant) for arg in data):
        raise Error(
            f"the shape of {call.callee.name}'s result depends on data, so its kernel can compute "
            "nothing before or after it"
        )
    given = tuple(param for param in kernel.params if param in data)
    function, dims = abstract(Function(given, _shape_call(call, data)))
    workload = lower(lower_function(function, (), list(map(own_symbol, range(len(dims))))))
    exprs = ex.walk(expr for block in workload.blocks for expr in block.exprs)
    sizes = [*(at for expr in exprs for at in ex.indices(expr)), *sum(workload.shapes, ())]
    used = symbols(dims[workload.symbols.index(own)] for own in symbols(sizes))
    needs = tuple(
        _shape_need(each, used) | (Need.DATA if param in given else Need.NEITHER)
        for param in kernel.params
        for each in tensors(param.type)
    )
    return ShapeFunction(name, params, needs, results, call.attrs["found"], workload, dims)


def _depends_on_data(node: Node) -> bool:
    return (
        isinstance(node, Call)
        and isinstance(node.callee, Operator)
        and bool(node.callee.shape_needs and node.attrs["found"])
    )


def _shape_need(param: TensorType, used: Sequence[Symbol]) -> Need:
    return Need.NEITHER if set(used).isdisjoint(symbols(param.shape)) else Need.SHAPE


def _shape_call(call: Call, data: Sequence[Node]) -> Call:
    """The operator's shape function as a call on just the data that it needs."""
    operator = call.callee
    assert isinstance(operator, Operator) and operator.shape_function
    build, types = operator.shape_function, [tensors(arg.type)[0] for arg in call.args]
    rank = len(call.attrs["shape"])

    def infer(*_: object) -> Type:
        return TensorType((rank,), "int64")

    def implement(given: Sequence[te.Tensor], attrs: Mapping[str, Any]) -> list[te.Tensor]:
        known = dict(zip(operator.shape_needs, given, strict=True))
        args = [
            known.get(position) or te.placeholder(shape, types[position].dtype)
            for position, shape in enumerate(attrs["arguments"])
        ]
        return [build(*args, **{k: v for k, v in attrs.items() if k != "arguments"})]

    attrs = {**call.attrs, "shape": (0,) * rank, "arguments": tuple(t.shape for t in types)}
    return Call(Operator("shape", Kind.OPAQUE, infer, implement), tuple(data), attrs)
