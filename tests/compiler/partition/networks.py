"""Small networks with alternative implementations, and programs with a chosen cover."""

import numpy as np

from tests.compiling import TARGET, compiled
from tests.onnx_graphs import Model, normal, run_onnxruntime
from tunewell.compiler.pipeline import prepare
from tunewell.compiler.records.record import new_record
from tunewell.compiler.schedule.generate import generate
from tunewell.compiler.schedule.trace import Trace
from tunewell.database import MemoryStore


def conv(m, x, inputs, outputs, size=3, seed=None, **attrs):
    weights = normal(outputs, inputs, size, size, seed=seed) / np.float32(size * inputs**0.5)
    return m.Conv(x, weights, normal(outputs), **{"pads": [size // 2] * 4, **attrs})


def residual_block(batch=1, height=13, width=18, channels=24, **attrs):
    m = Model()
    x = m.Relu(conv(m, m.input(normal(batch, 8, height, width)), 8, channels, 1))
    y = conv(m, x, channels, channels, **attrs)
    return m, m.Relu(y if attrs else m.Add(y, x))


def inverted_block(size=23, stride=1):
    m = Model()
    x = conv(m, m.input(normal(1, 8, size, size)), 8, 12, 1)
    y = m.Clip(conv(m, x, 12, 72, 1), 0.0, 6.0)
    y = m.Clip(conv(m, y, 1, 72, group=72, strides=[stride] * 2), 0.0, 6.0)
    y = conv(m, y, 72, 12, 1)
    return m, m.Add(y, x) if stride == 1 else y


def widened():
    """What passes between its two layers is far larger than either end."""
    m = Model()
    return m, conv(m, m.Relu(conv(m, m.input(normal(1, 4, 50, 50)), 4, 64, 1)), 64, 6, 1)


def stem(size=45):
    m = Model()
    y = m.Relu(conv(m, m.input(normal(2, 3, size, size)), 3, 40, 5, strides=[2, 2]))
    return m, m.MaxPool(y, kernel_shape=[3, 3], strides=[2, 2], pads=[1] * 4)


def attention(length=37, scaled_first=False, heads=3, width=20, constant_values=False):
    """With `scaled_first`, as PyTorch's newer exporter writes it."""
    m, size = Model(), heads * width
    x, mask = m.input(normal(2, length, size)), m.input(normal(2, 1, 1, length))

    def project(seed, order):
        y = m.Add(m.MatMul(x, normal(size, size, seed=seed) / 8), normal(size, seed=seed))
        return m.Transpose(m.Reshape(y, np.array([2, length, heads, width])), perm=order)

    q, k, v = project(1, [0, 2, 1, 3]), project(2, [0, 2, 3, 1]), project(3, [0, 2, 1, 3])
    if scaled_first:
        scores = m.MatMul(m.Mul(q, width**-0.25), m.Mul(k, width**-0.25))
    else:
        scores = m.Div(m.MatMul(q, k), width**0.5)
    weights = m.Softmax(m.Add(scores, mask), axis=-1)
    if scaled_first:
        weights = m.Where(m.IsNaN(weights), 0.0, weights)
    return m, m.MatMul(weights, normal(2, heads, length, width) if constant_values else v)


def candidates(plan):
    return [each for component in plan.components for each in component.candidates]


def store_with(plan, seconds, target=TARGET, choose=None, store=None):
    """Records in which each candidate takes `seconds(candidate)`, or that lack it for None."""
    store = store or MemoryStore()
    for each in candidates(plan):
        if (time := seconds(each)) is not None:
            workload = each.workload
            trace = (
                Trace()
                if workload.external_code
                else generate(workload.function, target, choose).trace
            )
            store.commit([workload], [new_record(workload, target, trace, [time])])
    return store


def preferring(network, name, target=TARGET, choose=None, external=False):
    """The program in which the named implementation wins, once its values are checked."""
    m, output = network
    plan = prepare(m.build(output), external=external)
    store = store_with(
        plan,
        lambda c: 1e-3 if c.implementation.name == name else 1.0 * len(c.groups),
        target,
        choose,
    )
    program = compiled(plan, store, target)
    assert name in implementations(program)
    check(program, network)
    return program


def implementations(program):
    return [kernel["implementation"] for kernel in program.report["kernels"]]


def check(program, network):
    m, output = network
    [expected] = run_onnxruntime(m.build(output), m.feeds)
    [got] = program.run(m.feeds).values()
    np.testing.assert_allclose(got, expected, rtol=0, atol=3e-5 * np.abs(expected).max())
