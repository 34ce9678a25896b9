import math
import os
import subprocess
import sys
from dataclasses import replace
from pathlib import Path

import pytest

from tests.database.samples import matmul, workload
from tunewell import te
from tunewell.compiler.tir.expr import Packing
from tunewell.compiler.tir.layout import Layout

PINNED = [
    "b7136b2ac68338e41d113f9bdd7698853ff20cad8c06d04eabebf82db10d43b1",
    "bedc57261f4712cd0130b641967211824dbe7356122bc1506324d78b898a136b",
    "0f619f53820a3d66fa2ea0dfcdafe814ef14f72ec0634ae8a1bb92a0cc47336d",
    "8e0d13fe0eadefa1ac0f2e31961ede982a6b2168c7999ebe877cb1a83b7bc7fb",
]


def elementwise(body, x=None):
    x = te.placeholder((64,)) if x is None else x
    return workload([x], [te.compute((4, 4), lambda i, j: body(x, i, j))])


def dense(epilogue, *, bias_first=False, scale=1.0):
    a, b, bias = (te.placeholder(shape) for shape in ((4, 8), (8, 4), (4,)))
    k = te.reduce_axis(8)
    scaled = te.compute((4, 8), lambda i, j: a[i, j] * scale)
    c = te.compute((4, 4), lambda i, j: te.sum(scaled[i, k] * b[k, j], k))
    return workload([bias, b, a] if bias_first else [a, b, bias], [epilogue(c, bias)])


def add_bias(c, bias):
    return te.compute((4, 4), lambda i, j: c[i, j] + bias[j])


def pinned():
    """A change to these strands every stored record."""
    guarded = elementwise(lambda x, i, j: te.select(i < j, x[(i * 5 + j) // 3 + j % 2], -math.inf))
    return [matmul().hash, matmul(relu=True).hash, dense(add_bias).anchor, guarded.hash]


def test_hashes_are_pinned():
    assert pinned() == PINNED


@pytest.mark.slow
def test_hashes_are_the_same_under_another_hash_seed():
    script = "from tests.compiler.tir.test_hashing import pinned; print(*pinned())"
    env = {**os.environ, "PYTHONHASHSEED": "12345"}
    root = Path(__file__).parents[3]
    output = subprocess.check_output([sys.executable, "-c", script], env=env, cwd=root, text=True)
    assert output.split() == PINNED


def test_names_and_weights_do_not_count():
    assert matmul(prefix="other_", fill=7).hash == matmul().hash


def test_sharing_and_the_order_of_terms_do_not_count():
    def shared(x, i, j):
        value = te.exp(x[(i * 5 + j) // 3 + j])
        return value * value

    def repeated(x, i, j):
        return te.exp(x[j + (j + i * 5) // 3]) * te.exp(x[(i * 5 + j) // 3 + j])

    assert elementwise(shared).hash == elementwise(repeated).hash


def test_everything_else_counts():
    weight = replace(te.placeholder((64,)), constant=True)
    packings = [Packing((size,), Layout(((0, 8),), (0, 1))) for size in (57, 64)]
    variants = [
        *(matmul(), matmul(m=17), matmul(k=33), matmul(dtype="float64"), matmul(relu=True)),
        *(
            elementwise(lambda x, i, j, c=c: x[i] + c)
            for c in (0.0, -0.0, 1.0, 1 + 2**-23, math.nan, math.inf, -math.inf)
        ),
        elementwise(lambda x, i, j: x[i] - 1.0),
        elementwise(lambda x, i, j: x[j] - 1.0),
        elementwise(lambda x, i, j: 1.0 - x[j]),
        *(
            elementwise(lambda x, i, j: x[i], tensor)
            for tensor in (None, weight, *(replace(weight, packing=p) for p in packings))
        ),
    ]
    assert len({variant.hash for variant in variants}) == len(variants)


def test_the_anchor_ignores_the_epilogue_and_its_inputs():
    def tanh(c, _):
        return te.compute((4, 4), lambda i, j: te.tanh(c[i, j]))

    variants = [
        dense(add_bias),
        dense(add_bias, bias_first=True),
        dense(tanh),
        dense(lambda c, _: c),
    ]
    assert len({variant.hash for variant in variants}) == len(variants)
    assert len({variant.anchor for variant in variants}) == 1


def test_the_anchor_keeps_what_the_reduction_needs():
    assert dense(add_bias).anchor != dense(add_bias, scale=2.0).anchor
    assert matmul(relu=True).anchor != matmul(relu=True, k=33).anchor


def test_without_a_lone_anchor_the_hashes_are_equal():
    def row_sums(c, _):
        k = te.reduce_axis(4)
        return te.compute((4,), lambda i: te.sum(c[i, k], k))

    for variant in (dense(row_sums), elementwise(lambda x, i, j: x[i] + 1)):
        assert variant.anchor == variant.hash
