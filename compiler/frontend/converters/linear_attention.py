"""Linear attention and gated delta networks, with the gates that feed them."""

from math import gcd, inf

from tunewell.compiler.errors import Error
from tunewell.compiler.frontend.building import (
    number,
    refused_below,
    shaped,
    transposed,
    with_number,
)
from tunewell.compiler.frontend.converters.microsoft import (
    check_inputs,
    in_groups,
    only,
    ranked,
)
from tunewell.compiler.frontend.converters.packed_sequences import (
    Sequences,
    bounded_by,
    capture,
    of_one_length,
)
from tunewell.compiler.frontend.onnx_node import OnnxNode, converts
from tunewell.compiler.frontend.signatures import MICROSOFT
from tunewell.compiler.graph.matching import shape_of
from tunewell.compiler.graph.nodes import Node, Projection
from tunewell.compiler.ops import call
from tunewell.compiler.ops.checks import Shape, check_choice, check_ints
from tunewell.compiler.tir.index import Dim, dim, volume

_LANES = 16  # The widest vector that a hybrid's inner loop becomes
_ALIASES = {"qwen": "softplus", "kda": "sigmoid"}


def _reshaped(x: Node, *shape: Dim) -> Node:
    return call("reshape", x, shape=shape)


def _gates(op: OnnxNode) -> list[Node | None]:
    """The decay and the beta, where the update rule has a use for them."""
    op.attr("chunk_size")  # It changes only ONNX Runtime's speed.
    rule = op.attr("update_rule", "gated_delta")
    check_choice("the update_rule", rule, ("linear", "gated", "delta", "gated_delta"))
    gates = []
    for position, name, word in (4, "decay", "gated"), (5, "beta", "delta"):
        if word in rule and not op.optional(position):
            raise Error(f"the update_rule {rule!r} needs the input {name!r}; export it again")
        gates.append(op[position] if word in rule else None)
    return gates


def _attend(
    op: OnnxNode,
    parts: list[Node],
    factors: Node | None,
    beta: Node | None,
    state: Node | None,
    sequences: Sequences,
    captured: int = 0,
) -> list[Node]:
    """`linear_attention`, scaled, for queries, keys and values of `[batch, token, head, size]`."""
    query, key, value = parts
    (batch, tokens, heads, size), depth = shape_of(value), shape_of(key)[3]
    lanes = gcd(size, _LANES) if isinstance(size, int) else 1
    states = batch, sequences.count, heads, depth, size // lanes, lanes
    layer = call(
        "linear_attention",
        query,
        key,
        _reshaped(value, batch, tokens, heads, *states[4:]),
        factors or call("broadcast_to", op.like(1), shape=(batch, tokens, heads, 1)),
        call("broadcast_to", beta or op.like(1), shape=(batch, tokens, heads)),
        _reshaped(state, *states) if state else call("broadcast_to", op.like(0), shape=states),
        sequences.bounds,
        corrects=beta is not None,
        captured=captured,
    )
    usual = call("divide", op.like(1), call("sqrt", number(depth, op.dtype)))
    scale = op.like(stated) if (stated := op.attr("scale")) else usual
    read, last, written = (Projection(layer, n) for n in range(3))
    shape = batch * sequences.count, heads, depth, size
    return [call("multiply", read, scale), _reshaped(last, *shape), written]


@converts(MICROSOFT + "LinearAttention")
def _linear_attention(op: OnnxNode) -> list[Node]:
    check_inputs(op, 6)
    only(op, state_window=0)
    (batch, length, _), (decay, beta) = ranked(op[0], 3, "query"), _gates(op)
    queries, heads = op.attr("q_num_heads"), op.attr("kv_num_heads")
    check_ints("q_num_heads and kv_num_heads", (queries, heads), 2, 1)

    def by_head(x: Node, name: str, count: int) -> Node:
        return in_groups(shaped(x, name, batch, length, ranked(x, 3, name)[2]), name, count)

    query, value = by_head(op[0], "query", queries), by_head(op[2], "value", heads)
    depth, size = shape_of(query)[3], shape_of(value)[3]
    keys = dim(ranked(op[1], 3, "key")[2] // (depth or 1))
    keys = keys if isinstance(keys, int) and keys else heads
    key = _reshaped(shaped(op[1], "key", batch, length, keys * depth), batch, length, keys, depth)
    if decay:
        width = heads if ranked(decay, 3, "decay")[2] == heads else heads * depth
        decay = call("exp", by_head(shaped(decay, "decay", batch, length, width), "decay", heads))
    if beta:
        beta = shaped(beta, "beta", batch, length, 1 if ranked(beta, 3, "beta")[2] == 1 else heads)
    state = op.optional(3) and shaped(op[3], "past_state", batch, heads, depth, size)
    read, last, _ = _attend(op, [query, key, value], decay, beta, state, of_one_length(1, length))
    return [_reshaped(read, batch, length, max(queries, heads) * size), last]


@converts(MICROSOFT + "LinearAttentionGate")
def _attention_gate(op: OnnxNode) -> list[Node | None]:
    check_inputs(op, 4)
    heads = ranked(op[0], len(op.shape) or 3, "input 'a'")[-1]
    rates = call("softplus", call("add", op[0], shaped(op[1], "dt_bias", heads)))
    beta = op.optional(3) and call("sigmoid", shaped(op[3], "b", *op.shape))
    return [call("multiply", rates, shaped(op[2], "decay_scale", heads)), beta]


@converts(MICROSOFT + "GatedDeltaNet")
def _gated_delta_net(op: OnnxNode) -> list[Node]:
    check_inputs(op, 11)
    parts, (decay, beta) = _delta_parts(op), _gates(op)
    if (decay, beta) != (op.optional(4), op.optional(5)):
        raise Error("it has a decay or a beta that its update_rule has no use for; export it again")
    (*outer, heads, size), depth = shape_of(parts[2]), shape_of(parts[0])[-1]
    sequences = _delta_sequences(op, tuple(outer))
    count, total = sequences.count, sequences.total
    gate, beta_gate = op.attr("gate_activation", "none"), op.attr("beta_activation", "none")
    check_choice("the gate_activation", gate, ("none", *_ALIASES.values(), *_ALIASES))
    check_choice("the beta_activation", beta_gate, ("none", "sigmoid"))
    gate = _ALIASES.get(gate, gate)
    parts = [_reshaped(x, 1, total, *shape_of(x)[-2:]) for x in parts]
    if op.attr("qk_l2_norm"):  # The schema has no epsilon. These are ONNX Runtime's.
        parts[:2] = (_unit(x, 1e-6 if gate == "sigmoid" else 1e-12) for x in parts[:2])
    factors = _delta_factors(op, decay, gate, (*outer, heads, depth))
    if beta:
        beta = _reshaped(shaped(beta, "beta", *outer, heads), 1, total, heads)
        beta = call("sigmoid", beta) if beta_gate == "sigmoid" else beta
    state = op.optional(6) and transposed(shaped(op[6], "initial_state", count, heads, size, depth))
    first = capture(op, 9, sequences, op.optional(10))
    slots = shape_of(first.counts)[1]
    assert isinstance(slots, int)
    read, last, written = _attend(op, parts, factors, beta, state, sequences, slots)
    updates = [first.tokens(_reshaped(x, *shape_of(x)[1:])) for x in (factors, parts[1])]
    updates.append(_reshaped(written, count, slots, heads, size))
    rows = (_reshaped(first.masked(x, op.like(0)), count, volume(shape_of(x)[1:])) for x in updates)
    return [_reshaped(read, *outer, heads, size), transposed(last), call("concat", *rows, axis=1)]


def _delta_parts(op: OnnxNode) -> list[Node]:
    """The queries, keys and values, with one or two axes of tokens, then heads and a size."""
    is_packed = not (op.optional(1) or op.optional(2))
    outer = op.shape[: -1 if is_packed else -2]
    if len(outer) not in (1, 2):
        raise Error(f"its query must have one or two axes of tokens, not {op[0].type}")
    if not is_packed:
        value = shaped(op[2], "value", *outer, *ranked(op[2], len(op.shape), "value")[-2:])
        return [op[0], shaped(op[1], "key", *op.shape), value]
    if not op.optional(6):
        raise Error("it needs an initial_state to tell its packed query, key and value apart")
    _, heads, size, depth = ranked(op[6], 4, "initial_state")
    keys = dim((op.shape[-1] - heads * size) // (2 * depth or 1))
    check_ints("the number of heads that its packed query leaves for keys", (keys,), 1, 1)
    x, part = shaped(op[0], "query", *outer, 2 * keys * depth + heads * size), keys * depth
    return [
        in_groups(call("slice", x, axis=-1, start=start, stop=stop), "query", count)
        for start, stop, count in ((0, part, keys), (part, 2 * part, keys), (2 * part, None, heads))
    ]


def _delta_sequences(op: OnnxNode, outer: Shape) -> Sequences:
    if op.optional(3):
        if len(outer) != 1:
            raise Error("with cu_seqlens, its tokens must lie along one axis; export it that way")
        return bounded_by(op, 3, "cu_seqlens", outer[0], shortest=0)
    if len(outer) == 2:
        return of_one_length(*outer)
    if not op.optional(6):
        raise Error("it needs cu_seqlens or an initial_state to tell its sequences apart")
    count = ranked(op[6], 4, "initial_state")[0]
    even = of_one_length(count, dim(outer[0] // (count or 1)))
    reason = "its initial_state's sequences do not share its tokens evenly; give it cu_seqlens"
    return Sequences(refused_below(even.bounds, even.total, outer[0], reason), outer[0])


def _unit(x: Node, epsilon: float) -> Node:
    squares = call("sum", call("multiply", x, x), axes=[-1], keepdims=True)
    return call("divide", x, call("sqrt", with_number("add", squares, epsilon)))


def _delta_factors(op: OnnxNode, decay: Node | None, gate: str, shape: Shape) -> Node:
    """What each token scales the state by: `[1, token, head, 1 or depth]`."""
    (*outer, heads, depth), lowest = shape, op.attr("gate_lower_bound", -5.0)
    if not -inf < lowest < 0:
        raise Error(f"its gate_lower_bound must be finite and negative, not {lowest}")
    if (bool(op.optional(7)), bool(op.optional(8))) != (gate != "none",) * 2:
        raise Error("it takes a_log and dt_bias if, and only if, it has a gate_activation")
    if not decay:
        return call("broadcast_to", op.like(1), shape=(1, volume(outer), heads, 1))
    is_each = len(shape_of(decay)) == len(shape)
    width = depth if is_each else 1
    decay = shaped(decay, "decay", *(shape if is_each else shape[:-1]))
    decay = _reshaped(decay, 1, volume(outer), heads, width)
    if gate != "none":
        speed = call("exp", _reshaped(shaped(op[7], "a_log", heads), heads, 1))
        if shape_of(bias := op[8]) not in ((heads,), (heads * width,)):
            bias = shaped(bias, "dt_bias", heads, width)
        x = call("add", decay, _reshaped(bias, heads, -1))
        if gate == "softplus":
            decay = call("multiply", call("softplus", x), call("negative", speed))
        else:
            decay = with_number("multiply", call("sigmoid", call("multiply", x, speed)), lowest)
    return call("exp", decay)
