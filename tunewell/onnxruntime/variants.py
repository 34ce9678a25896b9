"""A model as a session's options and its feeds change it."""

from collections.abc import Mapping
from pathlib import Path

import onnx

from tunewell.compiler.frontend.files import external_tensors, parse_model, read_tensor
from tunewell.onnxruntime.options import Edits


def edited(
    content: bytes,
    path: Path | None,
    edits: Edits,
    fed: frozenset[str],
    ranks: Mapping[str, int],
    tied: bool,
) -> onnx.ModelProto:
    """The initializers that are `fed` become inputs, and inputs of no stated rank get their
    `ranks`. Unless sizes are `tied`, two of one name may differ, as ONNX Runtime allows."""
    model = parse_model(content)
    graph, weights = model.graph, {tensor.name: tensor for tensor in model.graph.initializer}
    for name, data in edits.weights.items():
        if name in weights:
            weights[name].CopyFrom(onnx.numpy_helper.from_array(data, name))
    for position in reversed(range(len(graph.initializer))):
        if graph.initializer[position].name in fed:
            del graph.initializer[position]
    for _, tensor in list(external_tensors(model)):
        tensor.CopyFrom(onnx.numpy_helper.from_array(read_tensor(tensor, path), tensor.name))
    for each in graph.input:
        shape = each.type.tensor_type.shape
        if each.name in ranks:
            shape.CopyFrom(onnx.TensorShapeProto(dim=[{}] * ranks[each.name]))
        for size in (size for size in shape.dim if not size.HasField("dim_value")):
            fixed = edits.by_name.get(
                size.dim_param, edits.by_denotation.get(size.denotation.lower())
            )
            if fixed is not None:
                size.dim_value = fixed
            elif not tied:
                size.ClearField("dim_param")
    return model
