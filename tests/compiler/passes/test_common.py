import numpy as np

from tests.onnx_graphs import operators
from tunewell import graph
from tunewell.compiler.passes.common import merge_common


def count(first, second):
    x = graph.placeholder((2, 2))
    outputs = {"a": graph.call("exp", first(x)), "b": graph.call("exp", second(x))}
    return len(operators(merge_common(graph.function([x], outputs))))


def plus(value):
    return lambda x: graph.call("add", x, value)


def test_equal_calls_on_equal_scalars_merge():
    assert count(plus(2), plus(2)) == 2


def test_other_scalars_and_attributes_keep_calls_apart():
    assert count(plus(0.0), plus(-0.0)) == 4
    assert (
        count(lambda x: graph.call("softmax", x, axis=0), lambda x: graph.call("softmax", x)) == 4
    )


def test_weights_that_happen_to_be_equal_stay_apart():
    assert count(plus(np.ones(1, "float32")), plus(np.ones(1, "float32"))) == 4
