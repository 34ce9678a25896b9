"""Decoders of one layer, with the features of the common families, in both forms of file."""

from dataclasses import dataclass
from itertools import count

import numpy as np
from onnx import ValueInfoProto, helper, numpy_helper

from tests.compiler.generation.quantised_weights import Fused, Weights
from tests.onnx_graphs import normal, onnxruntime_session

VOCABULARY, HEADS, SHARED, SIZE, PLACES = 50, 4, 2, 32, 256
WIDTH = HEADS * SIZE
ONE_SIZE = {"length": 1, "past": 128}  # Each size to tune at costs a schedule for every kernel.
CACHES = "past_key_values.0.key", "past_key_values.0.value"


def ints(*values):
    return np.array(values, "int64")


@dataclass(frozen=True)
class Family:
    quantised: bool = False
    biases: bool = False
    head_norms: bool = False
    window: int = 0
    cap: float = 0.0
    turned: int = SIZE  # With none, positions are learned.
    layer_norm: bool = False
    packed: bool = False
    long_after: int = 0


class _Decoder(Fused):
    def __init__(self, family, size=SIZE):
        super().__init__()
        self.family, self.seeds = family, count()
        self.ids = self.input(ints([0]), "input_ids", ("batch", "new"))
        self.mask = self.input(ints([1]), "attention_mask", ("batch", "total"))
        self.past = [self.input(normal(1), n, ("batch", SHARED, "before", size)) for n in CACHES]

    def random(self, *shape):
        return normal(*shape, seed=next(self.seeds))

    def embedded(self):
        if self.family.quantised:
            return Weights(VOCABULARY, WIDTH).gathered(self, self.ids)
        return self.Gather(self.random(VOCABULARY, WIDTH), self.ids)

    def dense(self, x, columns):
        bias = self.random(columns) if self.family.biases else None
        if self.family.quantised:
            return Weights(columns, WIDTH).product(self, x, "" if bias is None else bias)
        y = self.MatMul(x, self.random(WIDTH, columns) / WIDTH**0.5)
        return y if bias is None else self.Add(bias, y)

    def norm(self, x, size=WIDTH):
        if self.family.layer_norm:
            return self.LayerNormalization(x, self.random(size), self.random(size))
        return self.SimplifiedLayerNormalization(x, self.random(size))

    def capped(self, x):
        cap = self.family.cap
        return self.Mul(self.Tanh(self.Div(x, cap)), cap) if cap else x

    def angles(self, places=PLACES, base=1e4):
        half = self.family.turned // 2
        angles = np.arange(places)[:, None] * base ** -(np.arange(half) / half)
        return [f(angles).astype("float32") for f in (np.cos, np.sin)]

    def logits(self, x, attended):
        return self.capped(self.dense(self.Add(x, attended), VOCABULARY))


def _tables(name, arrays):
    weights = [numpy_helper.from_array(x, f"{name}{n}") for n, x in enumerate(arrays)]
    nodes = [helper.make_node("Constant", [], [each.name], value=each) for each in weights]
    return helper.make_graph(nodes, name, [], [ValueInfoProto(name=w.name) for w in weights])


def genai(family, fused_norms=False):
    """As ONNX Runtime GenAI's builder writes it. ONNX Runtime's CPU kernel lacks `fused_norms`."""
    m = _Decoder(family, "kv_cache_dim")
    x, total = m.embedded(), m.Gather(m.Shape(m.mask), np.int64(1))
    normed, widths = m.norm(x), [WIDTH, SHARED * SIZE, SHARED * SIZE]
    if family.packed:
        sides = [m.dense(normed, sum(widths)), "", ""]
    else:
        sides = [m.dense(normed, width) for width in widths]
    angles = m.angles()
    if family.long_after:
        angles = m.If(
            m.Greater(total, np.int64(family.long_after)),
            then_branch=_tables("long", m.angles(base=1e6)),
            else_branch=_tables("short", m.angles(family.long_after)),
            outputs=2,
        )
    last = m.Sub(m.ReduceSum(m.mask, ints(1), keepdims=0), ints(1))
    norms = [*[""] * 5, m.random(SIZE), m.random(SIZE)] if family.head_norms else []
    if norms and not fused_norms:
        for n, scale in enumerate(norms[-2:]):
            split = m.Reshape(sides[n], ints(0, 0, -1, SIZE))
            split = m.SimplifiedLayerNormalization(split, scale, epsilon=1e-6)
            sides[n] = m.Reshape(split, ints(0, 0, -1))
        norms = []
    attended, *present = m.ms(
        "GroupQueryAttention",
        *(*sides, *m.past, m.Cast(last, to=6), m.Cast(total, to=6), *angles, *norms),
        num_heads=HEADS,
        kv_num_heads=SHARED,
        do_rotary=1,
        local_window_size=family.window or -1,
        softcap=family.cap,
        outputs=3,
    )
    return m.build(m.logits(x, attended), *present)


def exported(family, causal="positions", stretching=False):
    """As PyTorch's exporter writes it, with Optimum's `position_ids`. The `causal` mask comes from
    "positions", from a "table" as in GPT-2, or from a "square" of the new tokens."""
    m = _Decoder(family)
    x, places = m.embedded(), m.input(ints([0]), "position_ids", ("batch", "new"))
    if not family.turned:
        x = m.Add(x, m.Gather(m.random(PLACES, WIDTH), places))
    normed = m.norm(x)

    def heads(count):
        split = m.Reshape(m.dense(normed, count * SIZE), ints(0, 0, count, SIZE))
        return m.Transpose(split, perm=[0, 2, 1, 3])

    def rotated(y):
        total = m.Add(m.ReduceMax(places, keepdims=0), np.int64(1))
        speeds = np.float32(0.5) ** np.arange(family.turned // 2, dtype="float32")
        if family.long_after:
            speeds = m.Where(m.Greater(total, np.int64(family.long_after)), speeds / 4, speeds)
        if stretching:
            speeds = m.Div(speeds, m.Cast(total, to=1))
        angles = m.Mul(m.Cast(m.Unsqueeze(places, ints(1, 3)), to=1), speeds)
        cos, sin = m.Cos(angles), m.Sin(angles)
        ends = 0, family.turned // 2, family.turned, SIZE
        a, b, rest = (m.Slice(y, ints(ends[n]), ints(ends[n + 1]), ints(3)) for n in range(3))
        pair = m.Sub(m.Mul(a, cos), m.Mul(b, sin)), m.Add(m.Mul(b, cos), m.Mul(a, sin))
        return m.Concat(*pair, rest, axis=3)

    def repeated(y):
        wide = m.Expand(m.Unsqueeze(y, ints(2)), ints(1, 1, HEADS // SHARED, 1, 1))
        return m.Reshape(wide, ints(0, HEADS, -1, SIZE))

    q, k, v = map(heads, (HEADS, SHARED, SHARED))
    q, k = (m.norm(y, SIZE) if family.head_norms else y for y in (q, k))
    q, k = (rotated(y) if family.turned else y for y in (q, k))
    # A cache that starts empty leaves a join of the past with nothing.
    k, v = (m.Concat(m.Concat(p, axis=2), y, axis=2) for p, y in zip(m.past, (k, v), strict=True))
    seen = m.Unsqueeze(m.Cast(m.mask, to=9), ints(1, 2))
    length, total = (m.Shape(each, start=1) for each in (m.ids, m.mask))
    table = np.tri(PLACES, dtype=bool)
    if causal == "table":
        rows = m.Slice(table, m.Sub(total, length), total, ints(0))
        seen = m.And(seen, m.Slice(rows, ints(0), total, ints(1)))
    elif causal == "square":
        square = m.Slice(table, ints(0, 0), m.Concat(length, length, axis=0))
        seen = m.And(seen, m.Expand(square, m.Concat(length, total, axis=0)))
    elif causal:
        keys = m.Range(np.int64(0), m.Gather(m.Shape(m.mask), np.int64(1)), np.int64(1))
        distance = m.Sub(m.Unsqueeze(places, ints(1, 3)), keys)
        seen = m.And(seen, m.GreaterOrEqual(distance, np.int64(0)))
        seen = m.And(seen, m.Less(distance, np.int64(family.window or PLACES)))
    scores = m.Mul(m.MatMul(q, m.Transpose(repeated(k), perm=[0, 1, 3, 2])), SIZE**-0.5)
    weights = m.Softmax(m.Add(m.capped(scores), m.Where(seen, 0.0, float(np.finfo("float32").min))))
    attended = m.Transpose(m.MatMul(weights, repeated(v)), perm=[0, 2, 1, 3])
    return m.build(m.logits(x, m.Reshape(attended, ints(0, 0, WIDTH))), k, v)


def merged(model):
    """With Optimum's `use_cache_branch`. Here both branches are the same graph."""
    graph = model.graph
    branch = helper.make_graph(graph.node, "branch", [], graph.output)
    names = [f"merged{n}" for n in range(len(graph.output))]
    choice = helper.make_node(
        "If", ["use_cache_branch"], names, then_branch=branch, else_branch=branch
    )
    inputs = [*graph.input, helper.make_tensor_value_info("use_cache_branch", 9, [1])]
    outputs = [ValueInfoProto(name=name) for name in names]
    whole = helper.make_graph([choice], "merged", inputs, outputs, graph.initializer)
    return helper.make_model(whole, opset_imports=model.opset_import, ir_version=model.ir_version)


def feeds(model, ids, past=None):
    past = past or [np.zeros((1, SHARED, 0, SIZE), "float32")] * 2
    before = past[0].shape[2]
    every = {
        "input_ids": np.array([ids]),
        "attention_mask": np.ones((1, before + len(ids)), "int64"),
        "position_ids": before + np.arange(len(ids))[None],
        "use_cache_branch": np.array([before > 0]),
        **dict(zip(CACHES, past, strict=True)),
    }
    return {each.name: every[each.name] for each in model.graph.input}


def reference(model):
    """From a whole sequence to its last logits, in one run of ONNX Runtime."""
    session = onnxruntime_session(model)
    return lambda ids: session.run(None, feeds(model, ids))[0][0, -1]
