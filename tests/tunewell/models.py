"""Small ONNX models with seeded weights, and ONNX Runtime as their oracle."""

import numpy as np
import onnx
import onnxruntime

DIMS = {"batch": 2, "length": 9}
DIM_OPTIONS = ["--dim", "batch=2", "--dim", "length=9"]


def build(text, **shapes):
    """A model from ONNX's textual syntax, with random weights of these shapes."""
    model = onnx.parser.parse_model(f'<ir_version: 9, opset_import: ["": 17]> {text}')
    rng = np.random.default_rng(0)
    for name, shape in shapes.items():
        weight = rng.standard_normal(shape, np.float32) * np.float32(0.3)
        model.graph.initializer.append(onnx.numpy_helper.from_array(weight, name))
    return model


def dense():
    """One kernel, with a weight to pack."""
    return build(
        """dense (float[batch, length, 40] features) => (float[batch, length, 50] y) {
            product = MatMul(features, w)
            biased = Add(product, b)
            y = Relu(biased)
        }""",
        w=(40, 50),
        b=(50,),
    )


def convnet():
    return build(
        """convnet (float[1, 3, 21, 19] image) => (float[1, 10] logits) <float top = {6}> {
            stem = Conv<strides = [2, 2], pads = [1, 1, 1, 1]>(image, w1, b1)
            active = Relu(stem)
            pooled = MaxPool<kernel_shape = [3, 3], strides = [2, 2], pads = [1, 1, 1, 1]>(active)
            depthwise = Conv<group = 20, pads = [1, 1, 1, 1]>(pooled, w2)
            clipped = Clip(depthwise, "", top)
            pointwise = Conv(clipped, w3)
            residual = Add(pointwise, pooled)
            average = GlobalAveragePool(residual)
            flat = Flatten(average)
            logits = Gemm<transB = 1>(flat, w4, b4)
        }""",
        w1=(20, 3, 3, 3),
        b1=(20,),
        w2=(20, 1, 3, 3),
        w3=(20, 20, 1, 1),
        w4=(10, 20),
        b4=(10,),
    )


def encoder():
    """Its outputs are not in the order of their names, nor in that of evaluation."""
    return build(
        """encoder (int64[batch, length] ids)
            => (float[batch, length, 24] state, float[batch, length, length] attention) {
            embedded = Gather(table, ids)
            normal = LayerNormalization(embedded, scale, shift)
            queries = MatMul(normal, w)
            keys = Transpose<perm = [0, 2, 1]>(normal)
            scores = MatMul(queries, keys)
            attention = Softmax(scores)
            mixed = MatMul(attention, normal)
            gate = Erf(mixed)
            squashed = Tanh(embedded)
            state = Mul(gate, squashed)
        }""",
        table=(30, 24),
        scale=(24,),
        shift=(24,),
        w=(24, 24),
    )


def dims_of(model):
    named = {dim.dim_param for x in model.graph.input for dim in x.type.tensor_type.shape.dim}
    return {name: size for name, size in DIMS.items() if name in named}


def inputs_for(program):
    rng = np.random.default_rng(1)
    shapes = {spec.name: [DIMS.get(size, size) for size in spec.shape] for spec in program.inputs}
    return {
        spec.name: rng.integers(30, size=shapes[spec.name])
        if spec.dtype == "int64"
        else rng.standard_normal(shapes[spec.name], np.float32)
        for spec in program.inputs
    }


def assert_matches_onnxruntime(model, inputs, outputs):
    session = onnxruntime.InferenceSession(model.SerializeToString())
    assert list(outputs) == [output.name for output in session.get_outputs()]
    for got, want in zip(outputs.values(), session.run(None, inputs), strict=True):
        np.testing.assert_allclose(got, want, rtol=0, atol=1e-4 * np.abs(want).max(), strict=True)
