"""An ONNX node that Tunewell lacks, as a call that only ONNX Runtime can compute."""

from collections.abc import Sequence

import onnx
from onnx import helper, numpy_helper

from tunewell.compiler.dtypes import Array, canonical
from tunewell.compiler.errors import Error
from tunewell.compiler.external.to_onnx import value_info
from tunewell.compiler.graph.matching import tensor_type
from tunewell.compiler.graph.nodes import Call, Function, Node, Projection
from tunewell.compiler.graph.registry import Kind, Operator
from tunewell.compiler.graph.types import TensorType, TupleType
from tunewell.compiler.runtime.onnxruntime import open_session

_IR_VERSION = 10
_DTYPES = {"float": "float32", "double": "float64"}


def foreign_call(
    node: onnx.NodeProto, model: onnx.ModelProto, inputs: Sequence[Node | Array | None]
) -> list[Node]:
    """The node's results. An input given as an array goes into the model that is made of it."""
    names = ["" if value is None else f"input{n}" for n, value in enumerate(inputs)]
    named = [(name, value) for name, value in zip(names, inputs, strict=True) if value is not None]
    args = {name: value for name, value in named if isinstance(value, Node)}
    if not all(tensor_type(arg).is_fixed for arg in args.values()):
        raise Error("ONNX Runtime takes a node only at fixed shapes; give each dimension one size")
    alone = helper.make_node(
        node.op_type, names, [f"output{n}" for n in range(len(node.output))], domain=node.domain
    )
    alone.attribute.extend(node.attribute)
    graph = helper.make_graph(
        [alone],
        "kernel",
        [value_info(name, tensor_type(arg)) for name, arg in args.items()],
        [helper.make_empty_tensor_value_info(name) for name in alone.output],
        [
            numpy_helper.from_array(value, name)
            for name, value in named
            if not isinstance(value, Node)
        ],
    )
    whole = helper.make_model(
        graph, opset_imports=model.opset_import, functions=model.functions, ir_version=_IR_VERSION
    )

    types, found = [], open_session(whole, 1).get_outputs()
    for declared, output in zip(whole.graph.output, found, strict=True):
        dtype = output.type.removeprefix("tensor(").removesuffix(")")
        if not all(isinstance(size, int) for size in output.shape):
            raise Error(
                "the shape of its result depends on data; export the model with fixed shapes"
            )
        types.append(TensorType(tuple(output.shape), canonical(_DTYPES.get(dtype, dtype))))
        declared.CopyFrom(value_info(declared.name, types[-1]))
    operator = Operator(f"onnx_{node.op_type}", Kind.OPAQUE, lambda *_: TupleType(tuple(types)))
    call = Call(operator, tuple(args.values()), {"onnx": whole.SerializeToString()})
    return [Projection(call, n) for n in range(len(types))]


def foreign_model(kernel: Function) -> bytes | None:
    """The model of a kernel that is one foreign call."""
    return kernel.body.attrs.get("onnx") if isinstance(kernel.body, Call) else None
