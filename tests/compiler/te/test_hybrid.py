"""Hybrids give what Python gives for the same text, under any schedule."""

import types

import numpy as np
import pytest

import tunewell
from tests.compiling import compiled
from tunewell import te

LIMIT = 3


@te.hybrid
def sorted_rows(x):
    rows, size = x.shape
    out = te.zeros(x.shape, x.dtype)
    for r in range(rows):
        for i in range(size):
            out[r, i] = x[r, i]
            j = i
            while j > 0 and out[r, j - 1] > out[r, j]:
                out[r, j - 1], out[r, j] = out[r, j], out[r, j - 1]
                j -= 1
    return out


@te.hybrid
def jumps(x):
    """Anything may be said here."""
    out = te.zeros((x.shape[0], 4), x.dtype)
    for r in range(x.shape[0]):
        for i in range(x.shape[1]):
            if x[r, i] == 0:
                continue
            out[r, 0] += 1
            if not -LIMIT < x[r, i] <= LIMIT:
                if i > 1:
                    break
                out[r, 1] += 10
            out[r, 1] += x[r, i]
        for i in range(x.shape[1] - 1, 0, -2):
            if x[r, i] < 0:
                continue
            out[r, 2] = out[r, 2] * 3 + i
        left = x.shape[1]
        while True:
            left -= 1
            if left < 0 or x[r, left] > 2:
                break
        out[r, 3] = left
    return out


@te.hybrid
def histograms(x, bins=4):
    modes = te.zeros(x.shape[:1], "int64")
    for r in range(x.shape[0]):
        counts = te.zeros((bins,), "int64")
        for i in range(x.shape[1]):
            if x[r, i] < -1:
                at = 0
            elif x[r, i] > 1:
                at = min(abs(x[r, i]), bins - 1, 9)
            else:
                at = 1 if x[r, i] != 0 else x[r, i] % 2
            counts[at] += 1
        for b in range(bins):
            if counts[b] > counts[modes[r]]:
                modes[r] = b
    return modes


@te.hybrid
def running(x):
    out = te.zeros(x.shape, x.dtype)
    total = 0
    for r in range(x.shape[0]):
        for i in range(x.shape[1]):
            total += x[r, i]
            out[r, i] = total
    return out, total


@te.hybrid
def downwards(x):
    out = te.zeros(x.shape, x.dtype)
    for i in range(x.shape[1]):
        for r in range(1, x.shape[0]):
            out[r, i] = out[r - 1, i] + x[r, i]
    return out


@te.hybrid
def diagonals(x):
    out = te.zeros((x.shape[0] + x.shape[1],), x.dtype)
    for r in range(x.shape[0]):
        for i in range(x.shape[1]):
            out[r + i] = out[r + i] * 2 + x[r, i]
    return out


@te.hybrid
def two_passes(x):
    doubled = te.zeros(x.shape, x.dtype)
    out = te.zeros(x.shape, x.dtype)
    for r in range(x.shape[0]):
        for i in range(x.shape[1]):
            doubled[r, x.shape[1] - 1 - i] = x[r, i] * 2
    for r in range(x.shape[0]):
        for i in range(x.shape[1]):
            for k in range(i):
                out[r, i] += doubled[x.shape[0] - 1 - r, k] // 3
    return out


@te.hybrid
def lanes(x):
    """The first inner loop is one vector. The others must not be: their steps share elements."""
    out = te.zeros((4, 8), x.dtype)
    for r in range(x.shape[0]):
        for i in range(x.shape[1]):
            row = x[r, i] % 2
            for n in range(8):
                out[row, n] += x[r, (i + n) % x.shape[1]] if x[r, i] > n - 4 else n
            for n in range(8):
                out[2, n] = (out[2, (n + 7) % 8] + out[row, n]) % 101
            for n in range(4):
                out[3, 0] = (out[3, 0] * 3 + out[2, n]) % 101
    return out


AXES = {
    lanes: [],
    sorted_rows: ["r"],
    jumps: ["r"],
    histograms: ["r"],
    running: [],
    downwards: ["i"],
    diagonals: [],
    two_passes: ["r", "i"],
}


def in_python(hybrid, *args):
    plain = hybrid.__wrapped__
    names = globals() | {"te": types.SimpleNamespace(zeros=np.zeros)}
    result = types.FunctionType(plain.__code__, names, argdefs=plain.__defaults__)(*args)
    return flat(result)


def flat(result):
    return list(result) if isinstance(result, tuple) else [result]


def whole_numbers(*shape):
    return np.random.default_rng(shape).integers(-5, 6, shape)


@pytest.mark.parametrize("shapes", [[(9, 7)], [("a", "b"), (9, 7), (1, 1), (0, 3), (2, 0)]])
def test_hybrids_give_what_python_does(shapes):
    x = te.placeholder(shapes[0], "int64", "x")
    program = compiled(te.function([x], [out for each in AXES for out in flat(each(x))]))
    for data in (whole_numbers(*shape) for shape in shapes[-4:]):
        expected = [out for each in AXES for out in in_python(each, data)]
        for (name, got), want in zip(program.run({"x": data}).items(), expected, strict=True):
            np.testing.assert_array_equal(got, np.asarray(want), err_msg=name, strict=True)


@pytest.mark.parametrize("hybrid", AXES)
def test_only_independent_loops_become_axes(hybrid):
    op = flat(hybrid(te.placeholder((9, 7), "int64")))[0].op
    assert (op.kind, [axis.name for axis in op.axes]) == ("hybrid", AXES[hybrid])


def test_a_hybrid_has_the_arithmetic_of_a_compute():
    @te.hybrid
    def mixed(x, n):
        return te.log1p(te.expm1(x[0])), n[0] << 3 >> 1

    x, n = te.placeholder((1,), name="x"), te.placeholder((1,), "int64", "n")
    same, shifted = compiled(te.function([x, n], mixed(x, n))).run({"x": [0.5], "n": [5]}).values()
    assert same == pytest.approx(0.5) and shifted == 20


def test_an_index_out_of_range_fails_only_that_run():
    @te.hybrid
    def chase(links):
        steps, at = 0, 0
        while links[at] != 0:
            at = links[at]
            steps += 1
        return steps

    links = te.placeholder((3,), "int64", "links")
    program = compiled(te.function([links], [chase(links, name="steps")]))
    with pytest.raises(tunewell.Error, match="index"):
        program.run({"links": np.int64([1, 3, 0])})
    assert program.run({"links": np.int64([2, 0, 1])})["steps"] == 2


@pytest.mark.parametrize(
    ("line", "message"),
    [
        ("print(x)", "cannot hold this statement"),
        ("out[0] = open('file')", "cannot call open"),
        ("out[0] = [x[i] for i in range(2)]", "cannot hold `"),
        ("x[0] = 1", "only into arrays that it made"),
        ("out = 1", "already stands for"),
        ("out[0] = x[0].astype('int32')", "are mixed"),
        ("out[0] = x[0:2]", "cannot hold `0:2`"),
        ("out[0] = x[0, 1]", "got 2 indices"),
        ("out[0] = x + 1", "unsupported operand"),
        ("out[0] = x.data", "cannot use .data"),
        ("out[0] = 1 // 0", "by zero"),
        ("out[0] = later", "may have no value here"),
        ("out[0] = unknown", "is not defined"),
        ("if x[0]: pass", "must be a bool"),
        ("if x[0] > 0: return out", "only at its end"),
        ("for item in x: pass", "over a `range`"),
        ("for i in range(x[0]): pass", "takes integers"),
        ("for i in range(0, 4, 0): pass", "step must be"),
        ("for i in range(4): i = 2", "already stands for"),
        ("for i in range(4): own = te.zeros((i,))", "tuple of ints"),
        ("a, b = te.zeros((1,)), 0", "name = te.zeros"),
    ],
)
def test_a_mistake_shows_its_line(line, message, tmp_path):
    path = tmp_path / "mine.py"
    body = ["out = te.zeros((4,))", line, "later = x[0]", "return out"]
    path.write_text("\n    ".join(["# One.\n@te.hybrid\ndef f(x):", *body]))
    exec(compile(path.read_text(), path, "exec"), names := {"te": te})
    with pytest.raises(tunewell.Error, match=message) as error:
        names["f"](te.placeholder((4,)))
    assert str(error.value).startswith(f"{path}, line 5: ") and str(error.value).endswith(line)


def test_what_cannot_be_parsed_or_called_is_refused():
    exec("def lost(x): return x", names := {})
    for mistake, message in [
        (lambda: te.hybrid(lambda x: x), "written with def"),
        (lambda: te.hybrid(names["lost"])(1), "define it in a file"),
        (lambda: jumps(), "missing a required argument"),
    ]:
        with pytest.raises(tunewell.Error, match=message):
            mistake()
