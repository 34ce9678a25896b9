"""Operators on GGUF's blocks of weights."""

from collections.abc import Sequence

from tunewell.compiler.dtypes import FLOATS, computed_as
from tunewell.compiler.errors import Error
from tunewell.compiler.frontend.building import expected, integer
from tunewell.compiler.frontend.converters.microsoft import check_inputs, ranked
from tunewell.compiler.frontend.files import element_type
from tunewell.compiler.frontend.gguf_blocks import FORMATS, Format
from tunewell.compiler.frontend.halves import PACKED_DTYPE, computable
from tunewell.compiler.frontend.onnx_node import OnnxNode, converts
from tunewell.compiler.frontend.signatures import MICROSOFT
from tunewell.compiler.graph.matching import shape_of, tensor_type
from tunewell.compiler.graph.nodes import Node
from tunewell.compiler.ops import call
from tunewell.compiler.ops.checks import check_choice
from tunewell.compiler.ops.gather import check_indices
from tunewell.compiler.tir.index import Dim, volume

_BY_NAME = {f"gguf:{name}": form for name, form in FORMATS.items() if form.values == 32}
_BY_NUMBER = {
    **{0: "f32", 1: "f16", 2: "q4_0", 6: "q5_0", 8: "q8_0", 13: "q5_k", 14: "q6_k"},
    **{20: "iq4_nl", 23: "iq4_xs", 30: "bf16", 42: "q2_0"},
}


@converts("DequantizePacked")
def _dequantize_packed(op: OnnxNode) -> Node:
    name, shape = op.attr("format"), op.attr("shape")
    if name not in _BY_NAME:
        raise Error(f"the format {name} is not supported; use one of {', '.join(_BY_NAME)}")
    if not shape or min(shape) < 0:
        raise Error(f"{shape} is not the shape of some blocks; export the model again")
    return _decoded(op, op[0], _BY_NAME[name], shape)


@converts(MICROSOFT + "GatherPacked")
def _gather_packed(op: OnnxNode) -> Node:
    """Only the rows that are picked are decoded. An index outside the table picks row 0."""
    check_inputs(op, 2)
    check_choice("packed_type", number := op.attr("packed_type"), list(_BY_NUMBER))
    check_indices(tensor_type(op[1]))
    form, depth, rows = FORMATS[_BY_NUMBER[number]], op.attr("K", 0), ranked(op[0], 2, "data")[0]
    if depth <= 0 or depth % form.values:
        raise Error(f"its K, {depth}, must be a positive multiple of {form.values}")
    table = expected(op[0], (rows, depth // form.values * form.size))
    given = call("maximum", call("cast", op[1], dtype="int64"), integer(0))
    indices = call("where", call("less", given, integer(rows)), given, integer(0))
    return _decoded(op, call("gather", table, indices), form, (*shape_of(op[1]), depth))


def _decoded(op: OnnxNode, data: Node, form: Format, shape: Sequence[Dim]) -> Node:
    dtype = element_type(op.attr("output_dtype", PACKED_DTYPE))
    if shape[-1] % form.values or computed_as(dtype) not in FLOATS:
        raise Error(
            f"{dtype}{list(shape)} is not floats in blocks of {form.values}; export the model again"
        )
    if op.dtype != "uint8":
        raise Error(f"it takes uint8, not {op.dtype}; export the model again")
    blocks = volume((*shape[:-1], shape[-1] // form.values))
    values = form.decode(call("reshape", data, shape=(blocks, form.size)))
    return computable(call("cast", call("reshape", values, shape=shape), dtype=dtype))
