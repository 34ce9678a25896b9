import numpy as np
import pytest

import tunewell
from tests.compiling import compiled, noise
from tunewell import te
from tunewell.compiler.pipeline import extract_tasks
from tunewell.database import MemoryStore


def test_the_sorts_are_stable_for_each_type_and_length():
    types = ["float32", "float64", "int8", "uint8", "int64", "bool"]
    inputs = [te.placeholder((2, "n"), dtype, dtype) for dtype in types]
    orders = [
        te.extern(name, [x], [(x.shape, "int64")] * 2, f"{name}_{x.name}")[0]
        for x in inputs
        for name in ("argsort", "argsort_descending")
    ]
    program = compiled(te.function(inputs, orders))
    for size in 0, 1, 2, 3, 4, 5, 8, 9, 100:
        keys = np.random.default_rng(size).integers(-3, 4, (2, size))
        feeds = {dtype: keys.astype(dtype) for dtype in types}
        feeds["float32"][keys == 1] = np.nan
        results = iter(program.run(feeds).values())
        for x in feeds.values():
            ranks = np.unique(x, return_inverse=True)[1].reshape(x.shape)
            for sign in 1, -1:
                np.testing.assert_array_equal(
                    next(results), np.argsort(sign * ranks, kind="stable")
                )


def median(x, out):
    if x.min(initial=0) < -5:
        raise ValueError("too low")
    out[...] = np.median(x, axis=1)


def model(function=median, name=""):
    x = te.placeholder(("n", 5), name="x")
    doubled = te.compute(x.shape, lambda i, j: x[i, j] * 2)
    middle = te.extern(function, [doubled], [(x.shape[:1], "float32")], name)
    return te.function([x], [te.compute(middle.shape, lambda i: middle[i] + 1, "y")])


def check(program):
    for x in noise(3, 5), noise(0, 5):
        np.testing.assert_array_equal(program.run({"x": x})["y"], np.median(x * 2, axis=1) + 1)


def test_what_a_users_function_raises_fails_only_that_run():
    program = compiled(model())
    with pytest.raises(tunewell.Error, match=r"'median' raised ValueError\('too low'\)"):
        program.run({"x": noise(3, 5) - 9})
    check(program)
    with pytest.raises(tunewell.Error, match="read-only"):
        compiled(model(lambda x, out: x.fill(1))).run({"x": noise(3, 5)})


def test_a_saved_program_asks_for_the_function(tmp_path):
    compiled(model(name="my médian")).save(path := tmp_path / "m.tw")
    with pytest.raises(tunewell.Error, match="give externs="):
        tunewell.load(path)
    check(tunewell.load(path, externs={"my médian": median}))


def test_its_kernel_is_never_posted_and_never_missing():
    store = MemoryStore()
    assert not extract_tasks(model(), {"n": [3]})
    assert not tunewell.tune(model(), db=store, dims={"n": [3]}, trials=2).trials
    check(tunewell.compile(model(), db=store, dims={"n": [3]}, missing="error"))


def test_mistakes_are_named():
    x = te.placeholder((3,), name="x")
    half = te.placeholder((3,), "float16")
    twins = [te.extern(f, [x], [((3,), "float32")], "twin") for f in (np.sin, np.cos)]
    both = te.compute((3,), lambda i: twins[0][i] + twins[1][i])
    for mistake, message in [
        (lambda: te.extern("sort", [x], [((3,), "int64")]), "no built-in extern 'sort'"),
        (lambda: te.extern("argsort", [x], [((3,), "int64")]), "two of int64"),
        (lambda: te.extern("argsort", [half], [((3,), "int64")] * 2), "not take float16"),
        (lambda: te.extern(3, [x], [((3,), "int64")]), "calls a function"),
        (lambda: te.extern(median, x, [((3,), "int64")]), "a list of tensors"),
        (lambda: te.extern(median, [x], (3,)), "pairs of a shape and a type"),
        (lambda: compiled(te.function([x], [both])), "two externs are named 'twin'"),
    ]:
        with pytest.raises(tunewell.Error, match=message):
            mistake()
