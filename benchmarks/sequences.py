"""Two small models with seeded weights: a recurrent network, and a detector's last stage."""

import numpy as np
import onnx
from onnx import numpy_helper, parser

from tunewell.compiler.dtypes import Array

_FEATURES, _HIDDEN = 128, 256

_LSTM = f"""
<ir_version: 10, opset_import: ["": 20]>
lstm (float[length, batch, {_FEATURES}] x) => (float[length, batch, {2 * _HIDDEN}] y)
<int64[3] merged = {{0, 0, -1}}> {{
    first = LSTM<hidden_size = {_HIDDEN}, direction = "bidirectional">(x, w0, r0, b0)
    turned = Transpose<perm = [0, 2, 1, 3]>(first)
    middle = Reshape(turned, merged)
    second = LSTM<hidden_size = {_HIDDEN}, direction = "bidirectional">(middle, w1, r1, b1)
    last = Transpose<perm = [0, 2, 1, 3]>(second)
    y = Reshape(last, merged)
}}
"""

# A loop refines the boxes four times, and the best of those that do not overlap are kept.
_DETECTIONS = """
<ir_version: 10, opset_import: ["": 20]>
detections (float[1, boxes, 4] anchors, float[1, boxes, 64] features, float[1, 8, boxes] scores)
    => (int64[kept, 3] picks, float[1, boxes, 4] refined)
<int64 steps = {4}, bool always = {1}, int64[1] most = {100}, float[1] overlap = {0.5},
 float[1] least = {0.3}> {
    refined, unused = Loop(steps, always, anchors, features) <body = step (
        int64 number, bool on, float[1, boxes, 4] old, float[1, boxes, 64] state
    ) => (bool go_on, float[1, boxes, 4] new, float[1, boxes, 64] next) {
        go_on = Identity(on)
        mixed = MatMul(state, hidden)
        next = Tanh(mixed)
        shift = MatMul(next, head)
        new = Add(old, shift)
    }>
    picks = NonMaxSuppression(refined, scores, most, overlap, least)
}
"""


def lstm() -> onnx.ModelProto:
    shapes = {}
    for layer, inputs in enumerate((_FEATURES, 2 * _HIDDEN)):
        shapes[f"w{layer}"], shapes[f"r{layer}"] = ((2, 4 * _HIDDEN, n) for n in (inputs, _HIDDEN))
        shapes[f"b{layer}"] = (2, 8 * _HIDDEN)
    return _with_weights(_LSTM, shapes)


def lstm_inputs(length: int, batch: int) -> dict[str, Array]:
    return {"x": np.random.default_rng(1).standard_normal((length, batch, _FEATURES), "float32")}


def detections() -> onnx.ModelProto:
    return _with_weights(_DETECTIONS, {"hidden": (64, 64), "head": (64, 4)})


def boxes(count: int) -> dict[str, Array]:
    rng = np.random.default_rng(1)
    corners, sides = rng.uniform(0, 400, (1, count, 2)), rng.uniform(20, 120, (1, count, 2))
    return {
        "anchors": np.concatenate([corners, corners + sides], axis=2).astype("float32"),
        "features": rng.standard_normal((1, count, 64), "float32"),
        "scores": rng.random((1, 8, count), "float32"),
    }


def _with_weights(text: str, shapes: dict[str, tuple[int, ...]]) -> onnx.ModelProto:
    model, rng = parser.parse_model(text), np.random.default_rng(0)
    for name, shape in shapes.items():
        data = rng.standard_normal(shape, "float32") / 16
        model.graph.initializer.append(numpy_helper.from_array(data, name))
    return model
