import numpy as np
import pytest

from tests.compiling import assert_close, compiled, noise
from tunewell import te
from tunewell.compiler.errors import Error
from tunewell.compiler.pipeline import extract_tasks


def product(name="c", weight=None):
    a = te.placeholder((8, 24), name="a")
    b = te.placeholder((24, 40), name="b") if weight is None else te.constant(weight)
    k = te.reduce_axis(24)
    c = te.compute((8, 40), lambda i, j: te.sum(a[i, k] * b[k, j], k), name)
    return te.function([a, b] if weight is None else [a], [c])


def test_placeholders_are_inputs_by_name_and_only_constants_are_repacked():
    a, b = noise(8, 24), noise(24, 40)
    for model, inputs in (product(), {"b": b, "a": a}), (product(weight=b), {"a": a}):
        program = compiled(model)
        assert_close(program.run(inputs)["c"], a @ b)
        assert [k["layout_rewritten"] for k in program.report["kernels"]] == ["b" not in inputs]


@pytest.mark.parametrize("name", ["add", "reshape", 'x"); @y\n\0é'])
def test_a_name_is_only_text(name):
    a, b = noise(8, 24), noise(24, 40)
    assert_close(compiled(product(name)).run({"a": a, "b": b})[name], a @ b)
    [task], [plain] = extract_tasks(product(name)), extract_tasks(product())
    assert task.workload.hash == plain.workload.hash


def test_several_outputs_an_unused_input_and_a_scalar_weight():
    x, unused = te.placeholder((3, 5), name="x"), te.placeholder((2,), name="unused")
    k, gain = te.reduce_axis(5), te.constant(np.float32(2))
    where, top = te.compute((3,), lambda i: te.argmax(x[i, k] * gain[()], k), "best")
    data = noise(3, 5)
    results = compiled(te.function([x, unused], [top, x, where])).run(
        {"x": data, "unused": noise(2)}
    )
    assert list(results) == ["best_1", "x", "best_0"]
    for actual, expected in zip(
        results.values(), [2 * data.max(1), data, data.argmax(1)], strict=True
    ):
        np.testing.assert_array_equal(actual, expected)


def test_a_scalar_weights_value_is_no_part_of_the_workload():
    def hashed(value):
        x, gain = te.placeholder((4,)), te.constant(np.float32(value))
        [task] = extract_tasks(te.function([x], [te.compute((4,), lambda i: x[i] * gain[()])]))
        return task.workload.hash

    assert hashed(2) == hashed(3)


def test_two_tensors_may_not_share_a_name():
    a, b = te.placeholder((4,)), te.placeholder((4,))
    with pytest.raises(Error, match=r"2 inputs of 'c' are named 'input'.*te\.placeholder"):
        extract_tasks(te.function([a, b], [te.compute((4,), lambda i: a[i] + b[i], "c")]))
    twins = [te.compute((4,), lambda i: a[i] + 1), te.compute((4,), lambda i: a[i] * 2)]
    with pytest.raises(Error, match=r"2 outputs .* named 'compute'.*te\.compute"):
        extract_tasks(te.function([a], twins))
