import ctypes
import mmap
import re

import numpy as np
import pytest

import tunewell
from tests import kernels
from tunewell import te
from tunewell.compiler.codegen.kernel import build_kernel, kernel_text
from tunewell.compiler.runtime.kernel import LoadedKernel
from tunewell.compiler.schedule.generate import generate
from tunewell.compiler.target.llvm import assembly
from tunewell.compiler.target.target import Target
from tunewell.compiler.te.lower import lower
from tunewell.compiler.tir.evaluate import evaluate


@pytest.mark.parametrize(
    ("features", "register"),
    [(("avx", "avx2", "avx512f", "fma"), "zmm"), (("avx", "avx2", "fma"), "ymm")],
)
def test_a_ragged_matmul_keeps_its_tile_in_registers(features, register):
    target = Target("x86_64", "x86-64", features, "any", 1)
    scheduled = generate(kernels.matmul(101, 67, 203, weight=True, relu=True), target)
    text = assembly(kernel_text(scheduled.function, target), target)
    loops = [part for part in re.split(r"\n\.LBB", text) if "vfmadd" in part]
    assert max(len(re.findall(rf"vfmadd\w+ps.*%{register}", loop)) for loop in loops) >= 10
    for loop in loops:
        assert not re.search(rf"{register}.*\(%rsp\)|\(%rsp\).*{register}", loop.split("\tj")[0])


def against_a_wall(array):
    """A copy whose last byte is followed by a page that cannot be touched."""
    pages = -(-array.nbytes // mmap.PAGESIZE) * mmap.PAGESIZE
    memory = np.frombuffer(mmap.mmap(-1, pages + mmap.PAGESIZE), "uint8")
    wall = ctypes.c_void_p(memory.ctypes.data + pages)
    assert ctypes.CDLL(None).mprotect(wall, ctypes.c_size_t(mmap.PAGESIZE), 0) == 0
    copy = memory[pages - array.nbytes : pages].view(array.dtype).reshape(array.shape)
    copy[...] = array
    return copy


@pytest.mark.parametrize("target", kernels.targets(), ids=lambda t: str(t.vector_bytes))
def test_partial_vectors_stay_inside_their_arrays(target):
    x = te.placeholder((3, 21))
    padded = te.compute((5, 27), lambda i, j: te.select((i < 3) & (j < 21), x[i, j], 0))
    for workload in (kernels.matmul(7, 5, 19), lower(te.function([x], [padded]))):
        inputs = kernels.inputs_for(workload)
        [wanted] = evaluate(workload, inputs)
        arrays = [against_a_wall(array) for array in (*inputs, np.zeros_like(wanted))]
        LoadedKernel(build_kernel(generate(workload, target).function, target), 2).run(arrays)
        np.testing.assert_array_equal(arrays[-1], wanted)


def test_an_index_from_data_is_checked_only_where_it_is_used():
    table, picks = te.placeholder((4,), name="table"), te.placeholder((19,), "int64", name="picks")
    taken = te.compute((19,), lambda i: te.select(picks[i] == -1, 0, table[picks[i]]), "taken")
    program = tunewell.compile(te.function([table, picks], [taken]), db=":memory:")
    inputs = {"table": np.float32([1, 2, 3, 4]), "picks": np.arange(19) % 5 - 1}
    np.testing.assert_array_equal(program.run(inputs)["taken"], np.arange(19) % 5)
    for bad in (4, -2, 2**40):
        inputs["picks"][18] = bad
        with pytest.raises(tunewell.Error, match="index"):
            program.run(inputs)


@pytest.mark.parametrize("shape", [(0, 3, 4), (3, 0, 4), (1, 1, 1), (1, 300, 1)])
def test_empty_and_single_dimensions(shape):
    workload = kernels.matmul(*shape, relu=True)
    kernels.check(workload, generate(workload, kernels.targets()[0]))


@pytest.mark.parametrize("target", kernels.targets(), ids=lambda t: str(t.vector_bytes))
@pytest.mark.parametrize("shape", [(64, 32), (37, 21), (19, 6)])
def test_a_transpose_shuffles_whole_loads_and_stays_inside_its_arrays(target, shape):
    x = te.placeholder(shape)
    workload = lower(te.function([x], [te.compute(shape[::-1], lambda i, j: x[j, i])]))
    function = generate(workload, target).function
    assert "load <4 x float>" in kernel_text(function, target)
    [data] = kernels.inputs_for(workload)
    arrays = [against_a_wall(array) for array in (data, np.zeros(shape[::-1], "float32"))]
    LoadedKernel(build_kernel(function, target), 2).run(arrays)
    np.testing.assert_array_equal(arrays[1], data.T)


def test_a_chain_of_selects_over_a_guarded_load_does_not_double_the_code():
    x, bits = te.placeholder((21,), "int32"), te.placeholder((23,), "int32")

    def body(i):
        value = te.select(i >= 2, x[i - 2], 7)
        for bit in range(24):
            value = te.select((bits[i] >> bit) & 1 != 0, value * 3, value + 1)
        return value

    workload = lower(te.function([x, bits], [te.compute((23,), body)]))
    kernels.check(workload, generate(workload, kernels.targets()[0]))
