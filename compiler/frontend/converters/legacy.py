"""Operators that ONNX has dropped, or has since taken over from `com.microsoft`."""

from dataclasses import replace
from functools import partial

from tunewell.compiler.errors import Error
from tunewell.compiler.frontend.building import (
    channels_first,
    channels_last,
    constant,
    expected,
    per_channel,
    refused_below,
    transposed,
)
from tunewell.compiler.frontend.converters.layers import matrix_product
from tunewell.compiler.frontend.onnx_node import (
    CONVERTERS,
    OnnxNode,
    convert_as,
    converts,
    from_front,
)
from tunewell.compiler.frontend.signatures import MICROSOFT
from tunewell.compiler.graph.matching import shape_of, tensor_type
from tunewell.compiler.graph.nodes import Node
from tunewell.compiler.ops import call
from tunewell.compiler.ops.checks import check_choice, check_ints
from tunewell.compiler.ops.indexing import replaced
from tunewell.compiler.tir.index import volume


def _times(op: OnnxNode, x: Node, name: str, otherwise: float | None = None) -> Node:
    if (factor := op.attr(name, otherwise)) is None:
        raise Error(f"its attribute {name} is missing; export the model again")
    return call("multiply", x, op.like(factor))


CONVERTERS |= {
    "Affine": lambda op: call("add", _times(op, op[0], "alpha", 1), op.like(op.attr("beta", 0))),
    "MemcpyFromHost": lambda op: op[0],
    "MemcpyToHost": lambda op: op[0],
    "ParametricSoftplus": lambda op: _times(
        op, call("softplus", _times(op, op[0], "beta")), "alpha"
    ),
    "Scale": lambda op: _times(op, op[0], "scale", 1),
    "ScaledTanh": lambda op: _times(op, call("tanh", _times(op, op[0], "beta")), "alpha"),
    MICROSOFT + "SampleOp": lambda op: op[0],
}
# Each is one of ONNX's own operators, with these defaults.
for _name, (_op_type, _defaults) in dict[str, tuple[str, dict[str, object]]](
    {
        "DynamicSlice": ("Slice", {}),
        MICROSOFT + "GatherND": ("GatherND", {}),
        MICROSOFT + "GridSample": ("GridSample", {"mode": "bilinear", "padding_mode": "zeros"}),
        MICROSOFT + "Pad": ("Pad", {"mode": "constant"}),
        MICROSOFT + "TransposeMatMul": (MICROSOFT + "FusedMatMul", {}),
        MICROSOFT + "Trilu": ("Trilu", {"upper": 1}),
    }
).items():
    CONVERTERS[_name] = partial(convert_as, _op_type, version=16, defaults=_defaults)


@converts("ImageScaler")
def _image_scaler(op: OnnxNode) -> Node:
    scaled, bias = _times(op, op[0], "scale", 1), op.attr("bias")
    return call("add", scaled, per_channel(op.like(bias), scaled)) if bias else scaled


@converts("Crop")
def _crop(op: OnnxNode) -> Node:
    border, sizes = tuple(op.attr("border", ())), tuple(op.attr("scale", ()))
    check_ints("border", border, 4, 0)
    check_ints("scale", sizes, 2 * bool(sizes), 0)
    if len(op.shape) != 4:
        raise Error(f"its input must have 4 dimensions, not {op[0].type}")
    (left, top, right, bottom), x = border, op[0]
    for axis, start, margin in (2, top, bottom), (3, left, right):
        stop = start + sizes[axis - 2] if sizes else -margin or None
        least = start + max(margin, sizes[axis - 2] if sizes else 0)
        x = refused_below(x, op.shape[axis], least, "its border does not fit the image")
        x = call("slice", x, axis=axis, start=start, stop=stop)
    return x


@converts(MICROSOFT + "ExpandDims")
def _expand_dims(op: OnnxNode) -> Node:
    return convert_as("Unsqueeze", op)


@converts(MICROSOFT + "Range")
def _range(op: OnnxNode) -> Node:
    return convert_as("Range", op, inputs=[op[0], op[1], op.optional(2) or op.like(1)])


@converts(MICROSOFT + "Unique")
def _unique(op: OnnxNode) -> list[Node | None]:
    results = CONVERTERS["Unique"](replace(op, defaults={"sorted": 0}))
    assert isinstance(results, list)
    return [results[0], *results[2:]]


@converts(MICROSOFT + "CDist")
def _distances(op: OnnxNode) -> Node:
    check_choice("metric", metric := op.attr("metric", "sqeuclidean"), ("euclidean", "sqeuclidean"))
    if {len(op.shape), len(shape_of(op[1]))} != {2}:
        raise Error("it takes two matrices")
    others = transposed(expected(op[1], (shape_of(op[1])[0], op.shape[1])))
    gaps = call("subtract", call("reshape", op[0], shape=(*op.shape, 1)), others)
    squares = call("sum", call("multiply", gaps, gaps), axes=(1,))
    return call("sqrt", squares) if metric == "euclidean" else squares


@converts(MICROSOFT + "ConvTransposeWithDynamicPads")
def _conv_transpose(op: OnnxNode) -> Node:
    defaults = {"group": 1, "pads": op.ints(2, "Pads")}
    return convert_as("ConvTranspose", op, inputs=[op[0], op[1], op.optional(3)], defaults=defaults)


@converts(MICROSOFT + "Inverse")
def _inverse(op: OnnxNode) -> Node:
    if len(op.shape) < 2:
        raise Error(f"it takes square matrices, not {op[0].type}")
    matrices = call("reshape", op[0], shape=(volume(op.shape[:-2]), *op.shape[-2:]))
    return call("reshape", call("inverse", matrices), shape=op.shape)


@converts(MICROSOFT + "MatMulInteger16")
def _matmul_integer_16(op: OnnxNode) -> Node:
    if {tensor_type(x).dtype for x in (op[0], op[1])} != {"int16"}:
        raise Error("it takes int16 on both sides; export the model again")
    a, b = (call("cast", x, dtype="int32") for x in (op[0], op[1]))
    return matrix_product(a, b)


@converts(MICROSOFT + "NhwcMaxPool")
def _channels_last_max_pool(op: OnnxNode) -> Node:
    own = replace(op, inputs=[channels_first(op[0])], defaults={"kernel_shape": ()}, output_count=1)
    results = CONVERTERS["MaxPool"](own)
    assert isinstance(results, list)
    return channels_last(results[0])


@converts(MICROSOFT + "QLinearConv")
def _quantised_conv(op: OnnxNode) -> Node:
    is_last = op.attr("channels_last")
    x = channels_first(op[0]) if is_last else op[0]
    y = convert_as("QLinearConv", op, inputs=[x, *op.inputs[1:]], defaults={"group": 1})
    return channels_last(y) if is_last else y


@converts(MICROSOFT + "UnfoldTensor")
def _unfold(op: OnnxNode) -> Node:
    axis, rank = from_front(op.attr("dim", -1), len(op.shape)), len(op.shape)
    outer, inner = volume(op.shape[:axis]), volume(op.shape[axis + 1 :])
    signal, size = call("reshape", op[0], shape=(outer, op.shape[axis], inner)), op.attr("size", 0)
    frames = call("frames", signal, length=size, step=op.attr("step", 1))
    frames = call("reshape", frames, shape=replaced(op.shape, axis, shape_of(frames)[1], size))
    return call("transpose", frames, order=(*replaced(range(rank + 1), axis + 1), axis + 1))


@converts(MICROSOFT + "MurmurHash3")
def _murmur_hash(op: OnnxNode) -> Node:
    """Appleby's 32-bit hash of each element's bytes."""

    def apply(name: str, x: Node, number: int) -> Node:
        return call(name, x, constant(number % 2**32, "uint32"))

    def turned(x: Node, by: int) -> Node:
        return call("bitwise_or", apply("shift_left", x, by), apply("shift_right", x, 32 - by))

    if op.dtype in ("int32", "uint32", "float32"):
        words = [call("bit_cast", op[0], dtype="uint32")]
    else:
        bits = call("bit_cast", op[0], dtype="uint64")
        halves = bits, call("shift_right", bits, constant(32, "uint64"))
        words = [call("cast", half, dtype="uint32") for half in halves]
    state = constant(op.attr("seed", 0) % 2**32, "uint32")
    for word in words:
        mixed = apply("multiply", turned(apply("multiply", word, 0xCC9E2D51), 15), 0x1B873593)
        state = turned(call("bitwise_xor", state, mixed), 13)
        state = apply("add", apply("multiply", state, 5), 0xE6546B64)
    state = apply("bitwise_xor", state, 4 * len(words))
    for shift, factor in (16, 0x85EBCA6B), (13, 0xC2B2AE35), (16, 1):
        state = apply(
            "multiply", call("bitwise_xor", state, apply("shift_right", state, shift)), factor
        )
    return call("bit_cast", state, dtype="uint32" if op.attr("positive", 1) else "int32")
