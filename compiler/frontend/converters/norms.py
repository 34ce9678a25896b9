"""Normalisation. A variance always takes a second pass, so that a large mean does no harm."""

from functools import partial

import numpy as np
import onnx

from tunewell.compiler.dtypes import FLOATS, computed_as
from tunewell.compiler.errors import Error
from tunewell.compiler.frontend.building import number, per_channel
from tunewell.compiler.frontend.files import element_type
from tunewell.compiler.frontend.onnx_node import OnnxNode, converts, from_front
from tunewell.compiler.graph.matching import tensor_type
from tunewell.compiler.graph.nodes import Node
from tunewell.compiler.ops import call


def rms_norm(x: Node, scale: Node, axis: int, epsilon: float) -> Node:
    return call("rms_norm", x, _cast(scale, tensor_type(x).dtype), axis=axis, epsilon=epsilon)


def stash_type(op: OnnxNode, name: str = "stash_type") -> tuple[str, str]:
    """The type that an attribute asks for, and the one to compute in, which loses nothing."""
    dtype = computed_as(element_type(op.attr(name, onnx.TensorProto.FLOAT)))
    if dtype not in FLOATS:
        raise Error(f"its {name} must be a type of floats, not {dtype}; export the model again")
    return dtype, dtype if op.dtype == "float32" else op.dtype


def _cast(x: Node, dtype: str) -> Node:
    return x if tensor_type(x).dtype == dtype else call("cast", x, dtype=dtype)


@converts("BatchNormalization")
def _batch_norm(op: OnnxNode) -> Node:
    if op.attr("training_mode") or op.output_count > 1:
        raise Error("training_mode is not supported; export the model for inference")
    op.attr("momentum")  # It applies only to training.
    x, spatial = op[0], op.attr("spatial", 1)

    def fitted(vector: Node) -> Node:
        if spatial and len(op.shape) != 1:
            return per_channel(vector, x)
        return call("reshape", vector, shape=op.shape[1:])

    gain, bias, mean, variance = (fitted(call("cast", v, dtype=op.dtype)) for v in op.args[1:])
    scale = call("divide", gain, call("sqrt", call("add", variance, op.like(op.attr("epsilon")))))
    return call("add", call("multiply", call("add", x, call("negative", mean)), scale), bias)


@converts("InstanceNormalization")
def _instance_norm(op: OnnxNode) -> Node:
    scale, bias = per_channel(op[1], op[0]), per_channel(op[2], op[0])
    return call("layer_norm", op[0], scale, bias, axis=2, epsilon=op.attr("epsilon"))


@converts("GroupNormalization")
def _group_norm(op: OnnxNode) -> Node:
    groups, (_, wide) = op.attr("num_groups"), stash_type(op)
    if len(op.shape) < 2 or groups < 1:
        raise Error(f"{op[0].type} has no channels to put in {groups} groups")
    batch, channels, *space = op.shape
    x = call("reshape", op[0], shape=(batch, groups, channels // groups, *space))
    # Opset 18 has a scale and a bias for each group, and later ones for each channel.
    each = (groups, channels // groups if op.version > 18 else 1, *[1] * len(space))
    args = (x, *(call("reshape", op[n], shape=each) for n in (1, 2)))
    result = call("layer_norm", *(_cast(a, wide) for a in args), axis=2, epsilon=op.attr("epsilon"))
    return call("reshape", _cast(result, op.dtype), shape=op.shape)


@converts("LayerNormalization")
def _layer_norm(op: OnnxNode) -> list[Node]:
    axis, epsilon = from_front(op.attr("axis"), len(op.shape)), op.attr("epsilon")
    stash, wide = stash_type(op)
    x, *weights = (_cast(each, wide) for each in (op[0], op[1], *filter(None, op.inputs[2:])))
    result = call("layer_norm", x, *weights, axis=axis, epsilon=epsilon)
    mean, _, variance = _moments(x, range(axis, len(op.shape)))
    one, small = number(1, wide), number(epsilon, wide)
    rsqrt = call("divide", one, call("sqrt", call("add", variance, small)))
    return [_cast(result, op.dtype), _cast(mean, stash), _cast(rsqrt, stash)]


@converts("RMSNormalization")
def _rms_norm(op: OnnxNode) -> Node:
    axis, dtype = from_front(op.attr("axis"), len(op.shape)), tensor_type(op[1]).dtype
    wide = max(stash_type(op)[1], dtype)
    return _cast(rms_norm(_cast(op[0], wide), op[1], axis, op.attr("epsilon")), dtype)


@converts("MeanVarianceNormalization")
def _mean_variance_norm(op: OnnxNode) -> Node:
    rank = len(op.shape)
    if op.version < 9:  # The operator was an experiment then, with other attributes.
        named = range(rank) if op.attr("across_channels") else (0, *range(2, rank))
    else:
        named = op.attr("axes") or range(rank)
    axes = sorted({from_front(axis, rank) for axis in named})
    x = op[0] if rank else call("reshape", op[0], shape=(1,))
    _, deviation, variance = _moments(x, axes or [0])
    if op.attr("normalize_variance", 1):
        spread = call("add", call("sqrt", variance), op.like(op.attr("epsilon", 1e-9)))
        deviation = call("divide", deviation, spread)
    return call("reshape", deviation, shape=op.shape)


def _moments(x: Node, axes: range | list[int]) -> tuple[Node, Node, Node]:
    """The mean, each element's deviation from it, and the variance."""
    average = partial(call, "mean", axes=axes, keepdims=True)
    rough = average(x)
    near = call("subtract", x, rough)
    rest = average(near)  # What rounding took from the first sum
    deviation = call("subtract", near, rest)
    return rough, deviation, average(call("multiply", deviation, deviation))


@converts("LpNormalization")
def _lp_norm(op: OnnxNode) -> Node:
    if (p := op.attr("p")) not in (1, 2) or op.dtype not in FLOATS:
        raise Error(f"it takes floats and a p of 1 or 2, not {op.dtype} and {p}")
    along = {"axes": [from_front(op.attr("axis"), len(op.shape))], "keepdims": True}
    # Dividing by the largest element first keeps the sum from overflowing and from vanishing.
    tiny = float(np.finfo(op.dtype).tiny)
    top = call("clip", call("max", call("abs", op[0]), **along), low=tiny, high=1 / tiny)
    x = call("divide", op[0], top)
    total = call("sum", call("abs", x) if p == 1 else call("multiply", x, x), **along)
    norm = total if p == 1 else call("sqrt", total)
    return call("divide", x, call("maximum", norm, op.like(tiny)))
