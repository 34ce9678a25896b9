import re
import runpy
from pathlib import Path

import numpy as np
import pytest

import tunewell
from tunewell import te

a = te.placeholder((4, 6), name="a")
n = te.placeholder((4,), "int32", name="n")
k = te.reduce_axis(6)


def run(inputs, outputs, **arrays):
    return tunewell.compile(te.function(inputs, outputs), db=":memory:").run(arrays)


def test_a_tuple_reduction_takes_the_first_maximum_and_nan():
    x = np.float32([[1, 5, 5, 0, 2, 5], [-np.inf] * 6, [0, np.nan, 9, np.nan, 1, 1], range(6)])
    got = run([a], te.compute((4,), lambda i: te.argmax(a[i, k], k), "top"), a=x)
    np.testing.assert_array_equal(got["top_0"], x.argmax(1))
    np.testing.assert_array_equal(got["top_1"], x.max(1))


def test_several_outputs_and_an_output_that_is_an_input():
    x = np.arange(24, dtype="f").reshape(4, 6)
    both = te.compute(a.shape, lambda i, j: (+a[i, j] + i * 0.5, i == j), "both")
    got = run([a], [*both, a], a=x)
    np.testing.assert_array_equal(got["both_0"], x + np.arange(4)[:, None] / 2)
    np.testing.assert_array_equal(got["both_1"], np.eye(4, 6, dtype=bool), strict=True)
    np.testing.assert_array_equal(got["a"], x)


@pytest.mark.parametrize(
    ("body", "message"),
    [
        (lambda i: a[i + 1, 0], "may fall outside dimension 0 of 'a'"),
        (lambda i: te.select(i < 4, a[i - 1, 0], 0), "may fall outside"),
        (lambda i: a[i, -1], "the index -1 may fall outside"),
        (lambda i: [1, 2, 3, 4][i], "te.constant"),
        (lambda i: a[i], "2 dimensions, but got 1"),
        (lambda i: a[i, k], "'k' is not its own"),
        (lambda i: a[i, 0] + n[i], "float32 and int32 are mixed"),
        (lambda i: n[i] * 0.5, "not a value of type int32"),
        (lambda i: n[i] / 2, "use //"),
        (lambda i: a[a[i, 0], 0], "must be an integer"),
        (lambda i: a[i, 0] if i < 2 else 0, "use te.select"),
        (lambda i: te.sum(a[i, k], k) + 1, "whole body"),
        (lambda i: te.exp(te.sum(a[i, k], k)), "whole body"),
        (lambda i: te.sum(a[i, 0], i), "te.reduce_axis"),
        (lambda i, j: a[i, j], "must take 1 indices"),
        (lambda i: te.placeholder((4,), name="lost")[i], "'lost' is used"),
        (lambda i: te.placeholder((4,), "complex64")[i], "complex64 is not supported"),
        (3, "must take 1 indices"),
        (lambda i: te.constant([[1], [1, 2]])[i], "rows differ in length"),
        (lambda i: te.placeholder((4,), name=None)[i], "a name must be a string"),
        (lambda i: te.function(None, [a]), "a list of inputs"),
        (lambda i: sum(a[i, 0] for _ in range(500)), "nests more than"),
    ],
)
def test_mistakes_are_named(body, message):
    with pytest.raises(tunewell.Error, match=message):
        tunewell.compile(te.function([a, n], [te.compute((4,), body)]), db=":memory:")


@pytest.mark.slow
def test_the_manuals_examples_run(tmp_path):
    page = (Path(__file__).parents[3] / "docs/guide/te.md").read_text()
    examples = re.findall(r"```python\n(.*?)```", page, re.DOTALL)
    assert len(examples) >= 9
    (script := tmp_path / "examples.py").write_text("\n".join(examples))  # A hybrid needs a file.
    runpy.run_path(str(script))
