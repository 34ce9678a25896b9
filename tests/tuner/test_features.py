import math
from dataclasses import replace
from random import Random

import numpy as np
import pytest

from tests.database.samples import HERE
from tests.tuner.toys import matmul, workload
from tunewell import te
from tunewell.compiler.schedule.generate import following, generate
from tunewell.tuner.calibration import HardwareLimits
from tunewell.tuner.features import features


def described(kernel, target=HERE, **overrides):
    return features(generate(kernel.function, target, following(overrides)).function, target)


def test_the_register_tile_and_its_reuse():
    found = described(matmul(96, 64, 64), tile_vectors=2, tile_rows=6)
    assert (found["0.rows"], found["0.vectors"], found["0.lane_use"]) == (6, 2, 1)
    assert found["registers"] == 12 / 16
    assert found["0.vector_loads"] / found["0.steps"] == pytest.approx(1 / 6)
    assert found["0.broadcasts"] / found["0.steps"] == pytest.approx(1 / 2)


def test_a_narrow_output_wastes_lanes():
    assert described(matmul(96, 4, 6))["0.lane_use"] == 6 / 8


def test_blocking_rows_shows_in_the_traffic():
    kernel, tile = matmul(384, 1024, 1024), {"tile_vectors": 2, "tile_rows": 6}
    streaming, blocked = (described(kernel, **tile, row_block=n) for n in (1, 16))
    assert streaming["0.weight_traffic_1m"] == pytest.approx(16 * blocked["0.weight_traffic_1m"])


def test_uneven_tasks_show_as_imbalance():
    kernel, tile = matmul(30, 512, 16), {"tile_vectors": 2, "tile_rows": 6}
    assert described(kernel, **tile)["0.imbalance"] == 8 / 5
    assert described(kernel, replace(HERE, threads=5), **tile)["imbalance"] == 0


def test_any_schedule_has_finite_features():
    x, k, rng = te.placeholder((7, 50)), te.reduce_axis(50), Random(0)
    top = te.compute((7,), lambda i: te.max(x[i, k], axis=k))
    kernels = [
        workload([x], te.compute((7, 50), lambda i, j: te.exp(x[i, j] - top[i]))),
        workload([x], te.compute((0, 50), lambda i, j: x[i, j])),
        workload([x], te.compute((), lambda: x[0, 0])),
        matmul(37, 5, 91),
    ]
    for kernel in kernels * 5:
        scheduled = generate(kernel.function, HERE, lambda _, choices: rng.choice(choices))
        assert all(map(math.isfinite, features(scheduled.function, HERE).values()))


def test_a_limit_is_arithmetic_or_weights_but_never_a_table_that_is_looked_up():
    limits = HardwareLimits(flops_per_second=1e9, bytes_per_second=1e8)
    assert limits.seconds(matmul(1000, 10, 10)) == pytest.approx(2e5 / 1e9)
    assert limits.seconds(matmul(1, 10, 10)) == pytest.approx(400 / 1e8)
    table, rows = te.constant(np.ones((500, 8), "float32")), te.placeholder((2,), "int64")
    assert limits.seconds(workload([rows], te.compute((2, 8), lambda i, j: table[rows[i], j]))) == 0
