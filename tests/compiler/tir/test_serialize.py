import json
import math
from dataclasses import replace

import numpy as np
import pytest

from tests.database.samples import matmul, workload
from tunewell import te
from tunewell.compiler.errors import Error
from tunewell.compiler.tir.deserialize import MAX_VALUES, from_json
from tunewell.compiler.tir.evaluate import evaluate
from tunewell.compiler.tir.expr import Packing
from tunewell.compiler.tir.hashing import exact_hash
from tunewell.compiler.tir.layout import Layout
from tunewell.compiler.tir.printer import format_function
from tunewell.compiler.tir.serialize import to_json


def everything():
    """A function with every kind of node."""
    x, ids = te.placeholder((24,), name="x"), te.placeholder((4,), "int64", "ids")
    packing = Packing((7,), Layout(((0, 4),), (0, 1)))
    weight = replace(te.constant(np.ones((2, 4), "float32")), packing=packing)

    def body(i, j):
        padded = te.select(j >= 1, x[j - 1 + i * j], -math.inf)
        return te.maximum(padded, -0.0) + x[ids[i]] * weight[j // 4, j % 4] + x[te.minimum(i, j)]

    y = te.compute((4, 6), body)
    k = te.reduce_axis(6)
    position, largest = te.compute((4,), lambda i: te.argmax(y[i, k], k))
    odd = te.compute((4,), lambda i: te.select(largest[i] < 2, math.nan, i.astype("float32")))
    huge = te.compute((), lambda: te.const(2**64 - 1, "uint64"))
    return workload([x, ids], [odd, position, huge]).function


def test_a_round_trip_keeps_the_hash_the_names_and_the_values():
    original = everything()
    data = json.loads(json.dumps(to_json(original), allow_nan=False))
    copy = from_json(data)
    assert exact_hash(copy) == exact_hash(original)
    assert to_json(copy) == data
    assert [buffer.data for buffer in copy.inputs] == [None] * 3
    inputs = [
        np.linspace(-3, 3, 24, dtype="float32"),
        np.array([0, 23, 5, 20]),
        np.ones((2, 4), "f"),
    ]
    for got, wanted in zip(evaluate(copy, inputs), evaluate(original, inputs), strict=True):
        np.testing.assert_array_equal(got, wanted)


def test_an_index_is_not_simplified_again():
    data = to_json(matmul().function)
    nodes = data["structure"]["blocks"][0]["nodes"]
    nodes[0] = ["index", [0, [[["mod", nodes[0][1], 16], 1]]]]
    assert to_json(from_json(data)) == data


def places(data):
    for key, value in list(data.items() if isinstance(data, dict) else enumerate(data)):
        yield data, key
        if isinstance(value, list | dict):
            yield from places(value)


@pytest.mark.parametrize("wrong", [None, True, -1, 0, 1, 10**30, 0.5, "", "int8", [], [[]], {}])
def test_a_wrong_value_anywhere_is_refused_or_leaves_a_sound_function(wrong):
    data = to_json(everything())
    refused = []
    for parent, key in places(data):
        right, parent[key] = parent[key], wrong
        try:
            function = from_json(data)
        except Error:
            refused.append(True)
        else:
            refused.append(False)
            assert exact_hash(from_json(to_json(function))) == exact_hash(function)
            assert format_function(function)
        parent[key] = right
    assert sum(refused) > len(refused) / 2


def test_bounds_are_proved_again():
    data = to_json(matmul().function)
    data["structure"]["inputs"][0]["shape"][1] -= 1
    with pytest.raises(Error, match="may fall outside"):
        from_json(data)


def test_a_newer_format_says_so():
    with pytest.raises(Error, match="upgrade Tunewell"):
        from_json({"version": 2})


def test_size_limits():
    nested = []
    for _ in range(5000):
        nested = [nested]
    with pytest.raises(Error, match="nests more than"):
        from_json(nested)
    with pytest.raises(Error, match="holds more than"):
        from_json([0] * MAX_VALUES)
