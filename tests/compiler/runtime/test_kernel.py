from pathlib import Path

import numpy as np
import pytest

from tests.compiler.runtime.kernels import (
    binary_kernel,
    census_kernel,
    element,
    loop_kernel,
    result,
    take_kernel,
)
from tunewell.compiler.errors import Error
from tunewell.compiler.runtime.kernel import LoadedKernel


def test_kernels_with_one_symbol_live_side_by_side():
    add, multiply = (LoadedKernel(binary_kernel(op, 4), 2) for op in ("fadd", "fmul"))
    a, total, product = (np.arange(4, dtype="float32") for _ in range(3))
    add.run([a, a, total])
    multiply.run([a, a, product])
    assert (total.tolist(), product.tolist()) == ([0, 2, 4, 6], [0, 1, 4, 9])


def test_a_kernel_may_call_libm():
    body = f"{element('a', 0)}%b = call float @cbrtf(float %a){result('b', 1)}"
    a, b = np.float32([8, 27]), np.zeros(2, "float32")
    LoadedKernel(loop_kernel(2, 2, body, "declare float @cbrtf(float)"), 1).run([a, b])
    np.testing.assert_allclose(b, [2, 3], rtol=1e-6)


def test_a_bad_index_is_an_error_and_the_kernel_still_works():
    kernel = LoadedKernel(take_kernel(3), 2)
    table, out = np.float32([10, 20, 30]), np.zeros(3, "float32")
    with pytest.raises(Error, match="out of range"):
        kernel.run([table, np.int64([0, 3, 1]), out])
    with pytest.raises(Error, match="out of range"):
        kernel.time([[table, np.int64([0, 3, 1]), out]], 2)
    kernel.run([table, np.int64([2, 0, 1]), out])
    assert out.tolist() == [30, 10, 20]


@pytest.mark.parametrize("threads", [1, 3])
def test_timing_cycles_through_the_sets_across_calls(threads):
    kernel = LoadedKernel(census_kernel(1), threads)
    sets = [[np.zeros(1, "int64"), np.zeros(1, "int64")] for _ in range(3)]
    kernel.time(sets, 2)
    kernel.time(sets, 5)
    assert [visits[0] for visits, _ in sets] == [3, 2, 2]


def test_time_is_in_seconds_and_no_less_than_the_kernel_sleeps():
    kernel = LoadedKernel(census_kernel(1, microseconds=2000), 1)
    assert 0.002 <= kernel.time([[np.zeros(1, "int64"), np.zeros(1, "int64")]], 3) < 2


@pytest.mark.parametrize("threads", [1, 2])
def test_subnormal_numbers_keep_their_value_on_every_thread(threads):
    body = f"""{element("a", 0)}{element("b", 1)}
      %c = fmul float %a, %b{result("c", 2)}
      call i32 @usleep(i32 500)"""
    kernel = LoadedKernel(loop_kernel(40, 3, body, "declare i32 @usleep(i32)"), threads)
    # A subnormal operand, and a subnormal result.
    a, b = np.float32([1e-40, 1e-20] * 20), np.float32([1e20, 1e-20] * 20)
    for call in (kernel.run, lambda arrays: kernel.time([arrays], 1)):
        c = np.ones(40, "float32")
        call([a, b, c])
        assert c.view("uint32").all()
        np.testing.assert_array_equal(c, a * b)


def test_dropped_kernels_are_unloaded():
    def executable_bytes():
        maps = [line.split() for line in Path("/proc/self/maps").read_text().splitlines()]
        spans = [fields[0].split("-") for fields in maps if "x" in fields[1]]
        return sum(int(end, 16) - int(start, 16) for start, end in spans)

    code = binary_kernel("fadd", 4)
    LoadedKernel(code, 1)
    kernels = [LoadedKernel(code, 1) for _ in range(50)]
    loaded = executable_bytes()
    kernels.clear()
    assert executable_bytes() <= loaded - 50 * 4096
