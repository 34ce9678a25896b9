"""Loading machine code into a process whose address space is crowded."""

import gc
from pathlib import Path

import numpy as np
import pytest

import tunewell
from tests.compiler.runtime.scripts import run_script
from tests.compiling import compiled, noise
from tunewell import te

# Leaves free only single pages that are 3 GiB apart, as large arrays do by chance.
CROWDED = """
import ctypes, mmap, numpy as np, tunewell
from ctypes import c_int, c_long
from tunewell.compiler.runtime.file import read_executable
from tunewell.compiler.runtime.kernel import LoadedKernel

libc, GAP, HOLES = ctypes.CDLL(None), 3 << 30, 200
libc.mmap.restype, libc.mmap.argtypes = c_long, [c_long, c_long, c_int, c_int, c_int, c_long]
libc.munmap.argtypes = [c_long, c_long]

def reserve(size):
    return libc.mmap(0, size, 0, mmap.MAP_PRIVATE | mmap.MAP_ANONYMOUS, -1, 0)

def crowd():
    start = reserve(GAP * HOLES)
    assert start > 0
    while reserve(mmap.PAGESIZE) > start:
        pass
    for hole in range(HOLES):
        libc.munmap(start + hole * GAP, mmap.PAGESIZE)

x = np.load("x.npy")
crowd()
program = tunewell.load("model.tw", externs={"negative": lambda x, out: np.negative(x, out)})
np.save("y.npy", program.run({"x": x})["y"])

crowd()
out = np.empty_like(x)
LoadedKernel(read_executable("plain.tw").kernels[0], 1).run([x, out])
np.save("plain.npy", out)
"""


def curve(x, name):
    """Its code needs constants in a section of their own, and a function of libm."""
    return te.compute(x.shape, lambda i: te.sin(x[i] * 0.3) + 1.7, name)


def with_an_extern():
    x = te.placeholder((64,), name="x")
    negative = te.extern(lambda x, out: None, [curve(x, "a")], [(x.shape, "float32")], "negative")
    return te.function([x], [curve(negative, "y")])


@pytest.mark.slow
def test_code_loads_however_far_apart_the_free_pages_are(tmp_path):
    x = te.placeholder((64,), name="x")
    compiled(te.function([x], [curve(x, "y")])).save(tmp_path / "plain.tw")
    compiled(with_an_extern()).save(tmp_path / "model.tw")
    np.save(tmp_path / "x.npy", noise(64))
    run_script(CROWDED, tmp_path)
    once = np.sin(noise(64) * 0.3) + 1.7
    np.testing.assert_allclose(np.load(tmp_path / "plain.npy"), once, rtol=1e-6)
    np.testing.assert_allclose(np.load(tmp_path / "y.npy"), np.sin(-once * 0.3) + 1.7, rtol=1e-6)


def test_dropped_programs_leave_no_mapping_behind(tmp_path):
    def mappings():
        return len(Path("/proc/self/maps").read_text().splitlines())

    def load():
        program = tunewell.load(tmp_path / "model.tw", externs={"negative": np.negative})
        program.run({"x": noise(64)})
        return program

    compiled(with_an_extern()).save(tmp_path / "model.tw")
    programs = [load() for _ in range(30)]
    loaded = mappings()
    programs.clear()
    gc.collect()
    assert mappings() <= loaded - 30 * 3
