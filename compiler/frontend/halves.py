"""A model's 16-bit floats are float32 everywhere but in its inputs, outputs and weights.

The importer still follows which values the model means as 16-bit, for the operators whose result
depends on a type, and for outputs that declare none.
"""

from collections.abc import Sequence
from contextlib import suppress

import onnx
from onnx import helper, shape_inference

from tunewell.compiler.dtypes import HALVES, Array, computed_as
from tunewell.compiler.frontend.files import type_proto
from tunewell.compiler.graph.matching import is_call, tensor_type
from tunewell.compiler.graph.nodes import Constant, Node
from tunewell.compiler.ops import call

HALF_CODES: dict[int, str] = {
    onnx.TensorProto.FLOAT16: "float16",
    onnx.TensorProto.BFLOAT16: "bfloat16",
}
PACKED_DTYPE = onnx.TensorProto.BFLOAT16  # What GatherPacked gives unless it is told otherwise
_TYPE_ATTRIBUTES = ("to", "dtype", "output_dtype", "output_datatype", "stash_type")


def computable(node: Node) -> Node:
    return call("cast", node, dtype="float32") if tensor_type(node).dtype in HALVES else node


def constant(data: Array) -> Node:
    """What may be a layer's weights is widened by a cast, which a pass can take away again."""
    if data.ndim > 1 and data.size > 1:
        return computable(Constant(data))
    return Constant(data.astype(computed_as(data.dtype.name), copy=False))


def as_stored(node: Node, dtype: str | None) -> Node:
    """A value in the type that the model gives it, which undoes `computable`."""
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
    if node.op_type == "GatherPacked":
        code = next((a.i for a in node.attribute if a.name == "output_dtype"), PACKED_DTYPE)
        return [HALF_CODES.get(code)] * len(node.output)
    named = (a.i if a.name in _TYPE_ATTRIBUTES else a.t.data_type for a in node.attribute)
    halves = [dtype for dtype in dtypes if dtype in HALF_CODES.values()]
    if not halves and HALF_CODES.keys().isdisjoint(named):
        return [None] * len(node.output)
    given = [(name, dtype) for name, dtype in zip(node.input, dtypes, strict=True) if name]
    if schema and schema.name == node.op_type and all(dtype for _, dtype in given):
        types = {name: type_proto(dtype) for name, dtype in given if dtype}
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
    narrow = 1 if node.op_type == "MoEGroupRouter" else len(node.output)  # Its scores are float32.
    return [next(iter(halves), None) if n < narrow else None for n in range(len(node.output))]
