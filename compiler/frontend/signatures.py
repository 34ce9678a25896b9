"""What an opset says of a node: its operator's version, attributes and defaults."""

from collections.abc import Iterable, Mapping
from pathlib import Path
from typing import Any

import onnx

from tunewell.compiler.errors import Error
from tunewell.compiler.frontend.files import read_tensor

OLDEST_OPSET = 7
# The converters were checked against the specification up to this opset.
NEWEST_OPSET = min(29, onnx.defs.onnx_opset_version())
DEFAULT_DOMAIN = ("", "ai.onnx")
MICROSOFT = "com.microsoft."  # How the full names of ONNX Runtime's operators begin
ML_DOMAIN = "ai.onnx.ml"
ML = ML_DOMAIN + "."
# ONNX Runtime runs these in the default domain of any opset, with one signature.
_EARLY = {
    "LayerNormalization": ("LayerNormalization", 17),
    "SimplifiedLayerNormalization": ("LayerNormalization", 17),
    "ThresholdedRelu": ("ThresholdedRelu", 10),
}
# It also runs these, whose definitions ONNX has dropped. These attributes differ from below.
_DROPPED: Mapping[str, Mapping[str, int]] = {
    **{name: {} for name in ("Affine", "ParametricSoftplus", "Scale", "ScaledTanh")},
    **{name: {} for name in ("DynamicSlice", "MemcpyFromHost", "MemcpyToHost")},
    "Crop": dict.fromkeys(("border", "scale"), onnx.AttributeProto.INTS),
    "ImageScaler": {"bias": onnx.AttributeProto.FLOATS},
    "MeanVarianceNormalization": {},  # Before opset 9
}

# ONNX has no schemas for ONNX Runtime's operators. Any attribute that is not listed is an integer.
_MICROSOFT_ATTRIBUTES: Mapping[str, int] = {
    name: kind
    for kind, names in {
        onnx.AttributeProto.FLOAT: "alpha beta epsilon mask_filter_value qk_norm_epsilon scale "
        "q_norm_epsilon k_norm_epsilon softcap extrapolation_value "
        "gate_lower_bound reduction_scale "
        "router_sentinel swiglu_limit "
        "activation_alpha activation_beta activation_gamma activation_max activation_min",
        onnx.AttributeProto.FLOATS: "activation_params",
        onnx.AttributeProto.INTS: "axes dilations kernel_shape output_padding pads "
        "mrope_section qkv_hidden_sizes strides",
        onnx.AttributeProto.STRING: "activation auto_pad k_quant_type v_quant_type metric mode "
        "activation_type padding_mode beta_activation gate_activation update_rule",
    }.items()
    for name in names.split()
}
_MICROSOFT_EXCEPTIONS = {"QMoE": {"quant_type": onnx.AttributeProto.STRING}}
# These take the attributes of one of ONNX's operators instead.
_MICROSOFT_LIKE = {"AttnLSTM": "LSTM", "DynamicQuantizeLSTM": "LSTM"}


def full_name(node: onnx.NodeProto) -> str:
    return str(node.op_type if node.domain in DEFAULT_DOMAIN else f"{node.domain}.{node.op_type}")


def default_opset(imports: Iterable[onnx.OperatorSetIdProto]) -> int:
    version = max((o.version for o in imports if o.domain in DEFAULT_DOMAIN), default=0)
    if not OLDEST_OPSET <= version <= NEWEST_OPSET:
        raise Error(
            f"the model's opset is {version or 'not stated'}; export or convert it "
            f"(onnx.version_converter) to one from {OLDEST_OPSET} to {NEWEST_OPSET}"
        )
    return int(version)


def schema_of(
    node: onnx.NodeProto, opset: int, imports: Iterable[onnx.OperatorSetIdProto]
) -> onnx.defs.OpSchema | None:
    """The definition that the node has been checked against. ONNX Runtime's own have none."""
    name, domain = node.op_type, ML_DOMAIN if node.domain == ML_DOMAIN else ""
    if domain:
        opset = max((each.version for each in imports if each.domain == domain), default=1)
    elif node.domain not in DEFAULT_DOMAIN or (name in _DROPPED and not onnx.defs.has(name, opset)):
        kinds = {**_MICROSOFT_ATTRIBUTES, **_DROPPED.get(name, {})}
        kinds |= _MICROSOFT_EXCEPTIONS.get(name, {})
        if like := _MICROSOFT_LIKE.get(node.op_type):
            known: Mapping[str, Any] = onnx.defs.get_schema(like).attributes
            kinds = {name: int(attribute.type) for name, attribute in known.items()}
        for each in node.attribute:
            if each.type != kinds.get(each.name, onnx.AttributeProto.INT):
                raise Error(f"its attribute {each.name} is unknown, or has the wrong type")
        return None
    elif name in _EARLY:
        name, opset = _EARLY[name][0], max(opset, _EARLY[name][1])
    if not onnx.defs.has(name, opset, domain):
        raise Error(f"opset {opset} has no such operator; export the model with a later opset")
    schema = onnx.defs.get_schema(name, opset, domain)
    _check_signature(node, schema)
    return schema


def defaults_of(schema: onnx.defs.OpSchema | None) -> dict[str, onnx.AttributeProto]:
    values = {n: each.default_value for n, each in schema.attributes.items()} if schema else {}
    return {name: value for name, value in values.items() if value.type}


def attribute_value(attribute: onnx.AttributeProto, path: Path | None) -> Any:
    if attribute.ref_attr_name:
        raise Error(f"its attribute {attribute.name} has no value; export the model again")
    value = onnx.helper.get_attribute_value(attribute)
    if isinstance(value, onnx.TensorProto | onnx.SparseTensorProto):
        return read_tensor(value, path)
    return value.decode(errors="replace") if isinstance(value, bytes) else value


def _check_signature(node: onnx.NodeProto, schema: onnx.defs.OpSchema) -> None:
    given = {attribute.name: attribute.type for attribute in node.attribute}
    known: Mapping[str, Any] = schema.attributes
    faults = [f"the attribute {name} is unknown" for name in given if name not in known]
    for name, attribute in known.items():
        if name not in given and attribute.required:
            faults.append(f"the attribute {name} is missing")
        elif name in given and given[name] != int(attribute.type):
            faults.append(f"the attribute {name} has the wrong type")
    if not schema.min_input <= len(node.input) <= schema.max_input:
        faults.append(f"it cannot take {len(node.input)} inputs")
    if faults:
        raise Error(f"{', and '.join(faults)} in this opset; export the model again")
