"""Users' operators: TE functions for the ONNX nodes that no converter knows."""

import inspect
import traceback
from collections.abc import Callable, Mapping, Sequence
from typing import Any, TypeVar

import numpy as np
import onnx

from tunewell.compiler import te
from tunewell.compiler.dtypes import computed_as
from tunewell.compiler.errors import Error
from tunewell.compiler.frontend.registered import REGISTERED
from tunewell.compiler.graph.matching import shape_of, tensor_type
from tunewell.compiler.graph.nodes import Constant, Node
from tunewell.compiler.lowering.from_te import fields, te_call
from tunewell.compiler.lowering.te_kinds import fusion_kind, pointwise_call
from tunewell.compiler.te.lower import lower
from tunewell.compiler.tir.index import Index, Symbol, index

_F = TypeVar("_F", bound=Callable[..., Any])


def register(op_type: str, domain: str = "") -> Callable[[_F], _F]:
    """Makes a function the meaning of ONNX nodes, in the models that this process then loads.

    It takes the node's inputs as tensors, or None for one that is left out, and its attributes as
    keywords. It gives a tensor, or a tuple of them. It replaces any earlier meaning, also a
    built-in one, so that a program goes on working once Tunewell has gained its operator.
    """
    if not (isinstance(op_type, str) and op_type and isinstance(domain, str)):
        raise Error('te.register takes names; write @te.register("MyOp", domain="com.example")')
    key = _key(op_type, domain)

    def remember(function: _F) -> _F:
        if not callable(function):
            raise Error(f"te.register decorates a function, not a {type(function).__name__}")
        REGISTERED[key] = function
        return function

    return remember


def is_custom(node: onnx.NodeProto) -> bool:
    return _key(node.op_type, node.domain) in REGISTERED


def custom_call(
    node: onnx.NodeProto, inputs: Sequence[Node | None], attrs: Mapping[str, Any]
) -> list[Node]:
    """The user's function runs once, with a symbol in place of each size that is not fixed."""
    given = [arg for arg in inputs if arg]
    sizes = dict.fromkeys(size for arg in given for size in shape_of(arg))
    own = {size: Symbol(str(size), token=size) for size in sizes if isinstance(size, Index)}

    def placeholder(name: str, arg: Node) -> te.Tensor:
        shape = [size if isinstance(size, int) else index(own[size]) for size in shape_of(arg)]
        return te.placeholder(shape, tensor_type(arg).dtype, name)

    named = zip(node.input, inputs, strict=True)
    tensors = [placeholder(name, arg) if arg else None for name, arg in named]
    outputs = _built(REGISTERED[_key(node.op_type, node.domain)], tensors, attrs)
    function = te.function([each for each in tensors if each], outputs, node.op_type)
    lower(function)  # Here an index out of bounds is reported under the user's own names.
    weights = (each.data for each in function.inputs if each.data is not None)
    args = [*given, *(Constant(data.reshape(data.shape or 1)) for data in weights)]
    if pointwise := pointwise_call(function, args):
        return [pointwise]
    actual = {symbol: size for size, symbol in own.items()}
    values = [actual[symbol] for symbol in function.symbols]
    return fields(te_call(function, args, values, fusion_kind(function)))


def _key(op_type: str, domain: str) -> tuple[str, str]:
    return op_type, "" if domain == "ai.onnx" else domain


def _built(
    function: Callable[..., Any], tensors: Sequence[te.Tensor | None], attrs: Mapping[str, Any]
) -> Sequence[te.Tensor]:
    keywords = {name: _decoded(value) for name, value in attrs.items()}
    try:
        inspect.signature(function).bind(*tensors, **keywords)
    except TypeError as error:
        raise Error(
            f"its function takes {inspect.signature(function)}, which does not fit: {error}"
        ) from None
    try:
        result = function(*tensors, **keywords)
    except Error:
        raise
    except Exception as error:
        place = traceback.extract_tb(error.__traceback__)[-1]
        raise Error(
            f"its function raised {error!r} at {place.filename}, line {place.lineno}; mend that"
        ) from error
    outputs = result if isinstance(result, tuple | list) else [result]
    if not outputs or not all(isinstance(each, te.Tensor) for each in outputs):
        raise Error(f"its function must give a tensor or a tuple of them, not {result!r}")
    return outputs


def _decoded(value: Any) -> Any:
    if isinstance(value, list):
        return tuple(map(_decoded, value))
    if isinstance(value, np.ndarray):
        return value.astype(computed_as(value.dtype.name), copy=False)
    return value.decode(errors="replace") if isinstance(value, bytes) else value
