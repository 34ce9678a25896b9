"""An ONNX node that Tunewell lacks, as calls that only ONNX Runtime can compute.

If every size is fixed, one call writes the results. Otherwise a first call runs the node and gives
its results' shapes, and a second fetches the results once there is memory for them.
"""

import json
from collections.abc import Mapping, Sequence
from contextlib import suppress
from typing import Any

import numpy as np
import onnx
from onnx import helper, numpy_helper

from tunewell.compiler.dtypes import Array, canonical
from tunewell.compiler.errors import Error
from tunewell.compiler.external.to_onnx import value_info
from tunewell.compiler.graph.matching import shape_of, tensor_type
from tunewell.compiler.graph.nodes import Call, Constant, Function, Node, Projection
from tunewell.compiler.graph.registry import Kind, Operator
from tunewell.compiler.graph.types import TensorType, TupleType
from tunewell.compiler.ops import call
from tunewell.compiler.runtime.onnxruntime import FETCH, KEEP, SOURCES, open_session
from tunewell.compiler.tir.index import Dim, fresh_size

_IR_VERSION = 10
_DTYPES = {"float": "float32", "double": "float64"}
_TRIALS = (1, 0), (1, 1), (16, 0), (16, 1)  # A size for each symbol, and a value for each element


def foreign_call(
    node: onnx.NodeProto, model: onnx.ModelProto, inputs: Sequence[Node | Array | None]
) -> list[Node | None]:
    """The node's results. An input given as an array goes into the model that is made of it."""
    args = {f"input{n}": value for n, value in enumerate(inputs) if isinstance(value, Node)}
    symbolic = (
        size for arg in args.values() for size in shape_of(arg) if not isinstance(size, int)
    )
    sizes = {f"size{n}": size for n, size in enumerate(dict.fromkeys(symbolic))}
    whole = _alone(node, model, inputs, {size: name for name, size in sizes.items()})
    session = open_session(whole, 1)
    dtypes = [_dtype(each.type) for each in session.get_outputs()]
    shapes: list[list[Any]] = [
        [size if isinstance(size, int) else sizes.get(str(size)) for size in shape]
        for shape in _shapes(session, args)
    ]
    for output, dtype, shape in zip(whole.graph.output, dtypes, shapes, strict=True):
        output.CopyFrom(
            value_info(output.name, dtype, [n if type(n) is int else None for n in shape])
        )

    name = f"onnx_{node.op_type}"
    if sizes or any(None in shape for shape in shapes):
        results = _in_two_calls(name, whole, list(args.values()), dtypes, shapes)
    else:
        kinds = list(map(TensorType, map(tuple, shapes), dtypes))
        results = _outside(name, whole, list(args.values()), kinds)
    given = iter(results)
    return [next(given) if output else None for output in node.output]


def _alone(
    node: onnx.NodeProto,
    model: onnx.ModelProto,
    inputs: Sequence[Node | Array | None],
    size_names: Mapping[Dim, str],
) -> onnx.ModelProto:
    names = ["" if value is None else f"input{n}" for n, value in enumerate(inputs)]
    outputs = [name and f"output{n}" for n, name in enumerate(node.output)]
    alone = helper.make_node(node.op_type, names, outputs, domain=node.domain)
    alone.attribute.extend(node.attribute)
    graph = helper.make_graph([alone], "kernel", [], [])
    graph.output.extend(map(helper.make_empty_tensor_value_info, filter(None, outputs)))
    for name, value in zip(names, inputs, strict=True):
        if isinstance(value, Node):
            shape = [n if isinstance(n, int) else size_names[n] for n in shape_of(value)]
            graph.input.append(value_info(name, tensor_type(value).dtype, shape))
        elif value is not None:
            graph.initializer.append(numpy_helper.from_array(value, name))
    return helper.make_model(
        graph, opset_imports=model.opset_import, functions=model.functions, ir_version=_IR_VERSION
    )


def _dtype(kind: str) -> str:
    name = kind.removeprefix("tensor(").removesuffix(")") if kind.startswith("tensor") else kind
    return canonical(_DTYPES.get(name, name))


def _shapes(session: Any, args: Mapping[str, Node]) -> list[list[int | str | None]]:
    """ONNX Runtime gives an unknown rank as that of a scalar. A trial run tells them apart."""
    stated = [each.shape for each in session.get_outputs()]
    if all(stated):
        return stated
    for size, value in _TRIALS:
        feeds = {
            name: np.full(
                [n if isinstance(n, int) else size for n in kind.shape], value, kind.dtype
            )
            for name, kind in zip(args, map(tensor_type, args.values()), strict=True)
        }
        with suppress(Exception):  # Its errors share no other base class.
            results = session.run(None, feeds)
            return [own or [None] * x.ndim for own, x in zip(stated, results, strict=True)]
    raise Error("ONNX Runtime cannot tell the rank of its result; export the model without it")


def _in_two_calls(
    name: str,
    model: onnx.ModelProto,
    args: Sequence[Node],
    dtypes: Sequence[str],
    shapes: Sequence[Sequence[Dim | None]],
) -> list[Node]:
    """A size reaches the second call as that of an empty tensor."""
    model.graph.name = KEEP
    table = TensorType((1 + sum(map(len, shapes)),), "int64")
    [found] = _outside(name, model, [*args, *(call("shape_of", x) for x in args)], [table])
    carriers, start = [], 1
    for n, known in enumerate(shapes):
        sizes = call("slice", found, axis=0, start=start, stop=(start := start + len(known)))
        shape = [
            0,
            *(fresh_size(f"{name}.{n}[{a}]") if s is None else s for a, s in enumerate(known)),
        ]
        open_axes = [axis for axis, size in enumerate(known, 1) if size is None]
        nothing = Constant(np.zeros((0, *[1] * len(known)), "uint8"))
        carriers.append(call("dynamic_expand", nothing, sizes, shape=shape, found=open_axes))
    kinds = [TensorType(shape_of(x)[1:], dtype) for x, dtype in zip(carriers, dtypes, strict=True)]
    fetch = helper.make_model(helper.make_graph([], FETCH, [], model.graph.output))
    wanted = (call("shape_of", carrier) for carrier in carriers)
    return _outside(f"{name}_results", fetch, [found, *wanted, *carriers], kinds)


def _outside(
    name: str, model: onnx.ModelProto, args: Sequence[Node], kinds: Sequence[TensorType]
) -> list[Node]:
    operator = Operator(name, Kind.OPAQUE, lambda *_: TupleType(tuple(kinds)))
    whole = Call(operator, tuple(args), {"onnx": model.SerializeToString()})
    return [Projection(whole, n) for n in range(len(kinds))]


def foreign_model(kernel: Function) -> bytes | None:
    """The model of a kernel that is one foreign call. A kernel takes each value once, and no scalar
    constant, so the model may have to say where each of the call's arguments is."""
    if not (isinstance(body := kernel.body, Call) and "onnx" in body.attrs):
        return None
    if body.args == kernel.params:
        return bytes(body.attrs["onnx"])
    model = onnx.load_from_string(body.attrs["onnx"])
    sources = [
        arg.data.tobytes().hex() if isinstance(arg, Constant) else kernel.params.index(arg)
        for arg in body.args
    ]
    helper.set_model_props(model, {SOURCES: json.dumps(sources)})
    return bytes(model.SerializeToString())
