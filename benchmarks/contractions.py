"""A user's own contractions, with awkward sizes and axis orders, against NumPy's BLAS."""

import math
from pathlib import Path
from statistics import median
from typing import Any

import numpy as np
from threadpoolctl import threadpool_limits

import tunewell
from benchmarks.race import race, relative_error, speedup
from tunewell import te

# In einsum's notation, with the extent of each axis.
CONTRACTIONS = {
    "ik,kj->ij": {"i": 127, "j": 509, "k": 383},
    "ki,jk->ji": {"i": 211, "j": 301, "k": 457},
    "ikl,ljk->ji": {"i": 173, "j": 250, "k": 19, "l": 23},
    "ibk,jkb->bij": {"b": 5, "i": 97, "j": 150, "k": 201},
}


def contraction(formula: str, sizes: dict[str, int]) -> te.Function:
    left, right, result = _terms(formula)
    a = te.placeholder([sizes[axis] for axis in left], name="a")
    b = te.placeholder([sizes[axis] for axis in right], name="b")
    summed = {axis: te.reduce_axis(sizes[axis], axis) for axis in left if axis not in result}

    def element(*indices: te.Value) -> Any:
        at = {**summed, **dict(zip(result, indices, strict=True))}
        product = a[tuple(at[axis] for axis in left)] * b[tuple(at[axis] for axis in right)]
        return te.sum(product, axis=list(summed.values()))

    return te.function([a, b], [te.compute([sizes[axis] for axis in result], element, "c")])


def measure_contraction(formula: str, db: Path, seconds: float, rounds: int) -> dict[str, Any]:
    """BLAS gets the same FLOPs in the form that suits it best: dense, row-major matrices."""
    sizes = CONTRACTIONS[formula]
    function = contraction(formula, sizes)
    if seconds:
        tunewell.tune(function, db=db, threads=1, seconds=seconds, progress=True)
    program = tunewell.compile(function, db=db, threads=1)

    left, right, result = map(set, _terms(formula))
    groups = (left & right & result, left - right, right - left, left - result)
    batch, m, n, k = (math.prod(sizes[axis] for axis in group) for group in groups)
    rng = np.random.default_rng(0)
    inputs = {spec.name: rng.standard_normal(spec.shape, np.float32) for spec in program.inputs}
    x, y = inputs["a"].reshape(batch, m, k), inputs["b"].reshape(batch, k, n)
    with threadpool_limits(1):
        times = race({"tuned": lambda: program.run(inputs), "numpy": lambda: x @ y}, rounds)
    expected = np.einsum(formula, inputs["a"], inputs["b"], dtype=np.float64)
    return {
        "formula": formula,
        "sizes": sizes,
        "flops": 2 * batch * m * n * k,
        "seconds": {name: median(turns) for name, turns in times.items()},
        "speedup": speedup(times["tuned"], times["numpy"]),
        "errors": {"tuned": relative_error([program.run(inputs)["c"]], [expected])},
    }


def _terms(formula: str) -> list[str]:
    return formula.replace("->", ",").split(",")
