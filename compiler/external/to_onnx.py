"""A kernel's function as an ONNX model, for the operators that ONNX can say directly."""

from collections.abc import Sequence
from typing import Any

import numpy as np
import onnx
from onnx import helper, numpy_helper

from tunewell.compiler.dtypes import Array
from tunewell.compiler.graph.matching import operator_name, shape_of, tensor_type
from tunewell.compiler.graph.nodes import Call, Constant, Function, Node, post_order
from tunewell.compiler.graph.types import TensorType
from tunewell.compiler.ops.window import CHANNELS_LAST
from tunewell.compiler.runtime.onnxruntime import WEIGHT_PREFIX

_OPSET, _IR_VERSION = 20, 9
# Operators whose attributes, if they have any, mean the same under the same names.
_SAME = {
    "add": "Add",
    "subtract": "Sub",
    "multiply": "Mul",
    "divide": "Div",
    "relu": "Relu",
    "leaky_relu": "LeakyRelu",
    "sigmoid": "Sigmoid",
    "hard_sigmoid": "HardSigmoid",
    "tanh": "Tanh",
    "exp": "Exp",
    "erf": "Erf",
    "sqrt": "Sqrt",
    "gelu": "Gelu",
    "matmul": "MatMul",
    "softmax": "Softmax",
    "concat": "Concat",
}


def export(function: Function, args: Sequence[Node]) -> bytes | None:
    """None if the function holds anything else. Weights are inputs, so no data is in the model."""
    writer = _Writer()
    names: dict[Node, str] = {
        param: f"{WEIGHT_PREFIX if isinstance(arg, Constant) else 'input'}{n}"
        for n, (param, arg) in enumerate(zip(function.params, args, strict=True))
    }
    for node in post_order([function.body]):
        if (
            not isinstance(node.type, TensorType)
            or node.type.dtype != "float32"
            or 0 in node.type.shape
            or not node.type.is_fixed
        ):
            return None
        if isinstance(node, Constant):
            names[node] = writer.constant(node.data)
        elif isinstance(node, Call):
            if (name := writer.call(node, [names[arg] for arg in node.args])) is None:
                return None
            names[node] = name
    *inputs, output = (
        value_info(names[end], "float32", tensor_type(end).fixed_shape)
        for end in (*function.params, function.body)
    )
    graph = helper.make_graph(writer.nodes, "kernel", inputs, [output], writer.constants)
    opsets = [helper.make_opsetid("", _OPSET)]
    return bytes(
        helper.make_model(graph, opset_imports=opsets, ir_version=_IR_VERSION).SerializeToString()
    )


def value_info(name: str, dtype: str, shape: Sequence[int | str | None]) -> onnx.ValueInfoProto:
    return helper.make_tensor_value_info(
        name, helper.np_dtype_to_tensor_dtype(np.dtype(dtype)), shape
    )


class _Writer:
    def __init__(self) -> None:
        self.nodes: list[onnx.NodeProto] = []
        self.constants: list[onnx.TensorProto] = []

    def constant(self, data: Array) -> str:
        self.constants.append(numpy_helper.from_array(data, f"constant{len(self.constants)}"))
        return self.constants[-1].name

    def node(self, op_type: str, inputs: Sequence[str], **attrs: Any) -> str:
        name = f"value{len(self.nodes)}"
        self.nodes.append(helper.make_node(op_type, inputs, [name], **attrs))
        return name

    def call(self, node: Call, inputs: list[str]) -> str | None:
        attrs = dict(node.attrs)
        match name := operator_name(node):
            case "reshape":
                return self.node(
                    "Reshape", [*inputs, self.constant(np.array(shape_of(node), "int64"))]
                )
            case "transpose":
                return self.node("Transpose", inputs, perm=attrs["order"])
            case "clip":
                limits = (self.constant(np.array(attrs[end], "float32")) for end in ("low", "high"))
                return self.node("Clip", [*inputs, *limits])
            case "layer_norm" if len(inputs) > 1:
                return self.node(
                    "LayerNormalization",
                    inputs,
                    axis=attrs["axis"],
                    epsilon=float(attrs["epsilon"]),
                )
            case "conv" | "max_pool" if attrs["layout"] == CHANNELS_LAST:
                return self._window(node, inputs)
        floats = {key: float(v) if key in ("alpha", "beta") else v for key, v in attrs.items()}
        return self.node(_SAME[name], inputs, **floats) if name in _SAME else None

    def _window(self, node: Call, inputs: list[str]) -> str | None:
        """ONNX has channels first, so the conversions are part of what is measured."""
        rank, (x, *weights) = len(shape_of(node)), inputs
        space = range(1, rank - 1)
        pads = [pair[side] for side in (0, 1) for pair in node.attrs["pads"]]
        given = {
            "strides": node.attrs["strides"],
            "dilations": node.attrs["dilations"],
            "pads": pads,
        }
        attrs = {key: value for key, value in given.items() if value}
        x = self.node("Transpose", [x], perm=[0, rank - 1, *space])
        if weights:
            w = self.node("Transpose", weights, perm=[rank - 1, rank - 2, *range(rank - 2)])
            y = self.node("Conv", [x, w], group=node.attrs["groups"], **attrs)
        elif max(pads, default=0) < min(node.attrs["kernel"]):  # ONNX Runtime refuses wider pads.
            y = self.node("MaxPool", [x], kernel_shape=node.attrs["kernel"], **attrs)
        else:
            return None
        return self.node("Transpose", [y], perm=[0, *range(2, rank), 1])
