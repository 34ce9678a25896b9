"""What a model says of itself, as the JSON text that its program carries."""

import json
from collections.abc import Mapping

import onnx

from tunewell.compiler.frontend.labels import Labels

_FIRST_WITH_OVERRIDES = 4  # Before this IR version, every initializer had to be listed as an input.


def describe(model: onnx.ModelProto, labels: Mapping[str, Labels]) -> str:
    """docs/reference/formats.md lists the keys."""
    graph = model.graph
    weights = {tensor.name for tensor in graph.initializer}
    optional = weights if model.ir_version >= _FIRST_WITH_OVERRIDES else set()
    fields = {
        "metadata": {_text(entry.key): _text(entry.value) for entry in model.metadata_props},
        "producer_name": _text(model.producer_name),
        "domain": model.domain,
        "description": _text(model.doc_string),
        "version": model.model_version,
        "graph_name": graph.name,
        "graph_description": _text(graph.doc_string),
        "inputs": [_declared(each) for each in graph.input if each.name not in weights],
        "initializers": [_declared(each) for each in graph.input if each.name in optional],
        "outputs": list(map(_declared, graph.output)),
        "labels": {each.name: labels[each.name] for each in graph.output if each.name in labels},
    }
    return json.dumps(fields, default=_text)


def _text(text: str | bytes) -> str:
    """Protocol buffers hand over a string that is not UTF-8 as bytes."""
    return text.decode(errors="replace") if isinstance(text, bytes) else text


def _declared(value: onnx.ValueInfoProto) -> dict[str, object]:
    tensor = value.type.tensor_type
    sizes = [
        size.dim_value
        if size.HasField("dim_value") and size.dim_value >= 0
        else size.dim_param or None
        for size in tensor.shape.dim
    ]
    shape = sizes if tensor.HasField("shape") else None
    return {"name": value.name, "type": _type_name(value.type), "shape": shape}


def _type_name(kind: onnx.TypeProto) -> str | None:
    """As ONNX's specification writes it, such as seq(map(int64,tensor(float)))."""
    match kind.WhichOneof("value"):
        case "tensor_type" if kind.tensor_type.elem_type:
            return f"tensor({_element_name(kind.tensor_type.elem_type)})"
        case "sequence_type":
            return f"seq({_type_name(kind.sequence_type.elem_type)})"
        case "map_type":
            own = kind.map_type
            return f"map({_element_name(own.key_type)},{_type_name(own.value_type)})"
    return None


def _element_name(code: int) -> str:
    names = {number: name for name, number in onnx.TensorProto.DataType.items()}
    return str(names.get(code, "undefined")).lower()
