"""MRotaryEmbedding: each angle takes its position from a token's time, height or width."""

import numpy as np

from tunewell.compiler.dtypes import Array
from tunewell.compiler.errors import Error
from tunewell.compiler.frontend.building import expected, table_rows, with_number
from tunewell.compiler.frontend.converters.attention import merge_heads, rotated, split_heads
from tunewell.compiler.frontend.converters.microsoft import check_inputs, flag, only, ranked
from tunewell.compiler.frontend.onnx_node import OnnxNode, converts
from tunewell.compiler.frontend.signatures import MICROSOFT
from tunewell.compiler.graph.matching import shape_of
from tunewell.compiler.graph.nodes import Constant, Node
from tunewell.compiler.ops import call
from tunewell.compiler.ops.checks import check_choice, check_ints
from tunewell.compiler.tir.index import Dim


@converts(MICROSOFT + "MRotaryEmbedding")
def _multimodal_rotary_embedding(op: OnnxNode) -> Node:
    check_inputs(op, 4)
    only(op, is_packed_batching=0)
    heads, scale = op.attr("num_heads"), op.attr("scale", 1)
    x = op[0] if len(op.shape) == 4 else split_heads(op[0], heads)
    batch, _, length, size = shape_of(x)
    streams = _streams(op, op.attr("rotary_embedding_dim") or size)
    shape = batch, 1, length, len(streams)
    places = call("transpose", expected(op[1], (3, batch, length)), order=(1, 0, 2))

    def angles(cache: Node) -> Node:
        table = expected(cache, (ranked(cache, 2, "cache of angles")[0], len(streams)))
        own = call("broadcast_to", Constant(streams), shape=shape)
        values = call("gather_elements", table_rows(table, places), own, axis=1)
        return with_number("multiply", values, scale)

    result = rotated(x, angles(op[2]), angles(op[3]), flag(op, "interleaved"))
    return result if len(op.shape) == 4 else merge_heads(result)


def _streams(op: OnnxNode, turned: Dim) -> Array:
    """For each angle, which of the three positions it takes."""
    check_ints("mrope_section", sections := tuple(op.attr("mrope_section", ())), 3, 0)
    check_choice("mrope_layout", in_turn := op.attr("mrope_layout", 0), (0, 1))
    if 2 * sum(sections) != turned:
        raise Error(f"its mrope_section, {list(sections)}, must add up to half of {turned}")
    if not in_turn:
        return np.arange(3).repeat(sections)
    rounds, streams = np.divmod(np.arange(sum(sections)), 3)
    return np.where(rounds < np.array(sections)[streams], streams, 0)
