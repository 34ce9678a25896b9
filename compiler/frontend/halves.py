"""A model's 16-bit floats are float32 everywhere but in its inputs and its outputs.

The importer still follows which values the model means as 16-bit, for the operators whose result
depends on a type, and for outputs that declare none.
"""

from collections.abc import Sequence
from contextlib import suppress

import numpy as np
import onnx
from onnx import helper, shape_inference

from tunewell.compiler.dtypes import canonical
from tunewell.compiler.graph.nodes import Node
from tunewell.compiler.graph.passes.matching import is_call, tensor_type
from tunewell.compiler.ops import call

HALF_CODES: dict[int, str] = {
    onnx.TensorProto.FLOAT16: "float16",
    onnx.TensorProto.BFLOAT16: "bfloat16",
}
_TYPE_ATTRIBUTES = ("to", "dtype", "output_dtype", "output_datatype", "stash_type")


def as_type(node: Node, dtype: str | None) -> Node:
    if dtype in (None, tensor_type(node).dtype):
        return node
    if is_call(node, "cast") and tensor_type(node.args[0]).dtype == dtype:
        return node.args[0]  # There and back would change the bits of a NaN.
    return call("cast", node, dtype=dtype)


def result_halves(
    node: onnx.NodeProto, schema: onnx.defs.OpSchema | None, dtypes: Sequence[str | None]
) -> list[str | None]:
    """For each output, the 16-bit float type that it has if it is computed as float32.

    `dtypes` are the inputs' types in the model.
    """
    named = (a.i if a.name in _TYPE_ATTRIBUTES else a.t.data_type for a in node.attribute)
    halves = [dtype for dtype in dtypes if dtype in HALF_CODES.values()]
    if not halves and HALF_CODES.keys().isdisjoint(named):
        return [None] * len(node.output)
    if schema and schema.name == node.op_type and all(d or not n for n, d in _paired(node, dtypes)):
        types = {name: _type_proto(dtype) for name, dtype in _paired(node, dtypes) if dtype}
        opsets = [helper.make_opsetid("", schema.since_version)]
        with suppress(shape_inference.InferenceError, onnx.checker.ValidationError):
            found = shape_inference.infer_node_outputs(schema, node, types, opset_imports=opsets)
            kinds = (found.get(name, onnx.TypeProto()) for name in node.output)
            return [
                HALF_CODES.get(
                    (k.sequence_type.elem_type.tensor_type.elem_type) or k.tensor_type.elem_type
                )
                for k in kinds
            ]
    return [next(iter(halves), None)] * len(node.output)


def _paired(node: onnx.NodeProto, dtypes: Sequence[str | None]) -> list[tuple[str, str | None]]:
    return list(zip(node.input, dtypes, strict=True))


def _type_proto(dtype: str) -> onnx.TypeProto:
    code = helper.np_dtype_to_tensor_dtype(np.dtype(canonical(dtype)))
    return helper.make_tensor_type_proto(code, None)
