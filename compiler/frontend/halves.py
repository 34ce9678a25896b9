"""A model's 16-bit floats are float32 everywhere but in its inputs, outputs and weights.

The importer still follows which values the model means as 16-bit, for the operators whose result
depends on a type, and for outputs that declare none.
"""

from collections.abc import Mapping, Sequence
from contextlib import suppress

import onnx
from onnx import helper, shape_inference

from tunewell.compiler.dtypes import HALVES, Array, computed_as
from tunewell.compiler.frontend.files import type_proto
from tunewell.compiler.frontend.signatures import MICROSOFT, full_name
from tunewell.compiler.graph.matching import is_call, tensor_type
from tunewell.compiler.graph.nodes import Constant, Node
from tunewell.compiler.ops import call

HALF_CODES: dict[int, str] = {
    onnx.TensorProto.FLOAT16: "float16",
    onnx.TensorProto.BFLOAT16: "bfloat16",
}
PACKED_DTYPE = onnx.TensorProto.BFLOAT16  # What GatherPacked gives unless it is told otherwise
_TYPE_ATTRIBUTES = ("to", "dtype", "output_dtype", "output_datatype", "stash_type")
# Where no schema tells, an output has the node's `output_dtype`, or else the type of its first
# input of floats. These outputs have a type of their own, or that of an input if it is given.
_OUTPUT_TYPES: Mapping[str, Mapping[int, int | str]] = {
    "SimplifiedLayerNormalization": {0: 1},
    MICROSOFT + "GatedDeltaNet": {1: "float32", 2: "float32"},
    MICROSOFT + "GatherPacked": {0: HALF_CODES[PACKED_DTYPE]},
    MICROSOFT + "LinearAttention": {1: 3},
    MICROSOFT + "MoEGroupRouter": {1: "float32", 2: "float32"},
}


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
    named = (a.i if a.name in _TYPE_ATTRIBUTES else a.t.data_type for a in node.attribute)
    if all(dtype not in HALVES for dtype in dtypes) and HALF_CODES.keys().isdisjoint(named):
        return _without_schema(node, dtypes)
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
    return _without_schema(node, dtypes)


def _without_schema(node: onnx.NodeProto, dtypes: Sequence[str | None]) -> list[str | None]:
    if code := next((a.i for a in node.attribute if a.name == "output_dtype"), None):
        return [HALF_CODES.get(code)] * len(node.output)
    usual = next((dtype for dtype in dtypes if dtype and "float" in dtype), None)
    inputs, found = dict(enumerate(dtypes)), [usual] * len(node.output)
    for position, source in _OUTPUT_TYPES.get(full_name(node), {}).items():
        if position < len(found):
            found[position] = source if isinstance(source, str) else inputs.get(source) or usual
    return [dtype if dtype in HALVES else None for dtype in found]
