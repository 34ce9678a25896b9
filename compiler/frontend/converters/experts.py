"""Mixtures of experts and their router, with the meaning of ONNX Runtime's CPU kernels."""

from collections.abc import Callable, Mapping, Sequence
from functools import partial, reduce

import numpy as np

from tunewell.compiler.errors import Error
from tunewell.compiler.frontend.block_weights import BYTES_LEVEL
from tunewell.compiler.frontend.building import expected, integer, picked, transposed, with_number
from tunewell.compiler.frontend.converters.microsoft import check_inputs, only, ranked, silu
from tunewell.compiler.frontend.expert_weights import (
    Product,
    Stack,
    float_product,
    quantised_product,
)
from tunewell.compiler.frontend.onnx_node import OnnxNode, converts
from tunewell.compiler.frontend.signatures import MICROSOFT
from tunewell.compiler.graph.matching import shape_of
from tunewell.compiler.graph.nodes import Call, Node, Projection
from tunewell.compiler.ops import call
from tunewell.compiler.ops.checks import check_choice
from tunewell.compiler.ops.experts import SEATING
from tunewell.compiler.tir.index import Dim, size_of, volume

_LAYERS = ("fc1", "fc2")
_THIRD_LAYER = "fc3_experts_weights", "fc3_scales", "fc3_experts_bias"
_LEAST_SHARE = 1e-8  # QMoE leaves out an expert whose share is no larger.
_LEAST_SCORE = 1e-20
_ACTIVATIONS: Mapping[str, Callable[[Node], Node]] = {
    "relu": partial(call, "relu"),
    "gelu": partial(call, "gelu", approximate="tanh"),
    "silu": silu,
    "identity": lambda x: x,
}

_taken = partial(call, "gather_elements", axis=-1)
_total = partial(call, "sum", axes=[-1], keepdims=True)


@converts(MICROSOFT + "MoE")
def _mixture(op: OnnxNode) -> Node:
    check_inputs(op, 6, *_THIRD_LAYER[::2])
    activation, stacks = _layers(op)
    logits, choices = _chosen(op, stacks[0][0])
    if op.attr("normalize_routing_weights") == 1:
        shares = call("softmax", _taken(logits, choices))
    else:
        shares = _taken(call("softmax", logits), choices)
    layers = [
        (float_product(op, at, name, stack), op.optional(at + 1))
        for at, name, stack in zip((2, 4), _LAYERS, stacks, strict=True)
    ]
    return _mixed(op, layers, activation, choices, shares, 0)


@converts(MICROSOFT + "QMoE")
def _quantised_mixture(op: OnnxNode) -> Node:
    only(op, quant_type="int")
    check_choice("weights_prepacked", op.attr("weights_prepacked", -1), (-1, 0))
    check_inputs(op, 15, "fc1_global_scale", "fc2_global_scale", "fc1_act_scale", "fc2_act_scale")
    if any(map(op.optional, (8, 9, 10, 13))):
        raise Error("a third layer, fc3, is not supported; export it with swiglu_fusion=1")
    activation, stacks = _layers(op)
    logits, choices = _chosen(op, stacks[0][0])
    shares: Node = call("softmax", _taken(logits, choices))
    is_normalised = op.attr("normalize_routing_weights") == 1
    if given := op.optional(14):
        shares = _taken(expected(given, shape_of(logits)), choices)
        if is_normalised:
            is_void = call("equal", total := _total(shares), op.like(0))
            shares = call("where", is_void, total, call("divide", shares, total))
    usual, size = op.attr("expert_weight_bits", 4), op.attr("block_size", 0)
    bits = [op.attr(f"{name}_expert_weight_bits", usual) for name in _LAYERS]
    only(op, fc3_expert_weight_bits=bits[0])
    in_bytes = op.attr("accuracy_level") == BYTES_LEVEL and size > 0
    layers = [
        (quantised_product(op, at, name, stack, (own, size, in_bytes)), op.optional(at[0] + 2))
        for at, name, stack, own in zip(((2, 11), (5, 12)), _LAYERS, stacks, bits, strict=True)
    ]
    return _mixed(op, layers, activation, choices, shares, _LEAST_SHARE)


def _layers(op: OnnxNode) -> tuple[Callable[[Node], Node], list[Stack]]:
    """The activation, and the sizes of the layers before and after it."""
    only(op, use_sparse_mixer=0, swiglu_limit_after_activation=0)
    if len(op.shape) not in (2, 3) or op.dtype != "float32":
        raise Error(f"its input must be floats in 2 or 3 dimensions, not {op[0].type}")
    sizes = *ranked(op[2], 3, "fc1_experts_weights")[:2], op.shape[-1]
    if len(fixed := [size for size in sizes if isinstance(size, int) and size]) < len(sizes):
        raise Error(f"its experts, their width and its input's must be fixed, not {list(sizes)}")
    experts, inner, width = fixed
    name, fusion = op.attr("activation_type", "relu"), op.attr("swiglu_fusion", 0)
    check_choice("activation_type", name, (*_ACTIVATIONS, "swiglu"))
    if name == "swiglu" and (fusion != 1 or inner % 2):
        raise Error("its SwiGLU needs gates and values in turn; export it with swiglu_fusion=1")
    alpha, beta = op.attr("activation_alpha", 1), op.attr("activation_beta", 0)
    gated = partial(_swiglu, alpha=alpha, beta=beta, limit=op.attr("swiglu_limit", np.inf))
    depth = inner // 2 if name == "swiglu" else inner
    return _ACTIVATIONS.get(name, gated), [(experts, inner, width), (experts, width, depth)]


def _swiglu(x: Node, alpha: float, beta: float, limit: float) -> Node:
    gate, value = (call("slice", x, axis=1, start=start, step=2) for start in (0, 1))
    capped = with_number("minimum", gate, limit)
    gate = call("multiply", capped, call("sigmoid", with_number("multiply", capped, alpha)))
    value = call("clip", value, low=-limit, high=limit)
    return call("multiply", gate, with_number("add", value, beta))


def _best(scores: Node, count: int, name: str) -> Node:
    """The positions of each row's highest scores. Of equal ones the earlier comes first."""
    size = shape_of(scores)[-1]
    if not (isinstance(size, int) and 0 < count <= size):
        raise Error(f"its {name} must be from 1 to {size}, not {count}; export the model again")
    return call("argsort_first", scores, integer(count), room=count, descending=True)


def _chosen(op: OnnxNode, experts: int) -> tuple[Node, Node]:
    """The router's logits, and each token's experts. Of equal ones the later is taken."""
    ranked(op[1], 2, "router_probs")
    logits = expected(op[1], (volume(op.shape[:-1]), experts))
    backwards = _best(call("slice", logits, axis=1, step=-1), op.attr("k", 1), "k")
    return logits, call("subtract", integer(experts - 1), backwards)


def _tile_height(choices: Dim, experts: int) -> int:
    """Tall tiles share the loads of weights, and short ones have fewer spare seats."""
    if not isinstance(choices, int):
        return 4
    return 1 if choices <= experts else 4 if choices < 16 * experts else 8


def _mixed(
    op: OnnxNode,
    layers: Sequence[tuple[Product, Node | None]],
    activation: Callable[[Node], Node],
    choices: Node,
    shares: Node,
    least: float,
) -> Node:
    """The sum of the chosen experts' results, each times its share if that exceeds `least`."""
    (tokens, count), experts = shape_of(choices), shape_of(op[2])[0]
    assert isinstance(experts, int)
    height = _tile_height(tokens * count, experts)
    seating = Call(SEATING, (choices,), {"experts": experts, "height": height})
    owners, seated, seats = (Projection(seating, n) for n in range(3))

    def layer(x: Node, product: Product, bias: Node | None) -> Node:
        y = product(x, owners, height)
        if bias is None:
            return y
        tiles = with_number("divide", call("arange", count=shape_of(y)[0]), height)
        table = expected(bias, (experts, shape_of(y)[1]))
        return call("add", y, call("gather", table, call("gather", owners, tiles)))

    rows = call("gather", call("reshape", op[0], shape=(tokens, op.shape[-1])), seated)
    results = layer(activation(layer(rows, *layers[0])), *layers[1])

    def term(choice: int) -> Node:
        share = call("slice", shares, axis=1, start=choice, stop=choice + 1)
        y = call("multiply", call("gather", results, picked(seats, 1, choice)), share)
        return call("where", call("less", op.like(least), share), y, op.like(0))

    terms = map(term, range(size_of(count)))
    return call("reshape", reduce(partial(call, "add"), terms), shape=op.shape)


@converts(MICROSOFT + "MoEGroupRouter")
def _group_router(op: OnnxNode) -> list[Node | None]:
    check_inputs(op, 3)
    [experts], groups = ranked(op[1], 1, "expert_bias"), op.attr("n_group", 1)
    if not (op.shape and isinstance(experts, int) and groups > 0 and experts % groups == 0):
        raise Error(f"{op[0].type} does not have {groups} equal groups of {experts} experts")
    logits: Node = call("reshape", op[0], shape=(tokens := volume(op.shape[:-1]), op.shape[-1]))
    if weights := op.optional(2):
        ranked(weights, 2, "projection_weight")
        logits = call("matmul", logits, transposed(weights))
    chances = call("sigmoid", expected(logits, (tokens, experts)))
    scores = call("add", chances, op[1])
    grouped = call("reshape", scores, shape=(tokens, groups, size := experts // groups))
    leaders = _best(grouped, min(op.attr("group_topk", 2), size), "group_topk")
    merits = call("sum", _taken(grouped, leaders), axes=[2])
    is_open = _among_best(merits, op.attr("topk_group", 1), "topk_group")
    own_group = with_number("divide", call("arange", count=experts), size)
    is_open = call("gather", is_open, own_group, axis=1)
    running = call("where", is_open, scores, op.like(-np.inf))
    is_chosen = call("logical_and", _among_best(running, op.attr("top_k", 0), "top_k"), is_open)
    logs = call("log", with_number("maximum", chances, _LEAST_SCORE))
    routed = call("where", is_chosen, logs, op.like(op.attr("router_sentinel", -10000)))
    return [None if weights else routed, *([scores, chances] if groups == 1 else [])]


def _among_best(scores: Node, count: int, name: str) -> Node:
    rows, size = shape_of(scores)
    best = call("reshape", _best(scores, count, name), shape=(rows, count, 1))
    return call("max", call("equal", best, call("arange", count=size)), axes=[1])
