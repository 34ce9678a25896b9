"""The exported library, as C programs use it."""

import re
import subprocess
import sys
from dataclasses import replace

import numpy as np
import pytest

import tunewell
from tests.compiler.export.c_programs import (
    build,
    build_example,
    emulator,
    run_example,
    start_example,
)
from tests.onnx_graphs import Model, normal
from tests.programs import needed
from tests.tunewell import models
from tunewell import te
from tunewell.compiler.export.library import export_library

pytestmark = pytest.mark.slow


def compiled(model, **options):
    return tunewell.compile(model, db=":memory:", threads=2, **options)


def ids(*shape):
    return {"ids": np.random.default_rng(0).integers(30, size=shape)}


@pytest.fixture(scope="module")
def encoder(tmp_path_factory):
    program = compiled(models.encoder(), target="x86-64-v3")
    return program, build_example(program, tmp_path_factory.mktemp("encoder"))


def assert_same(got, expected):
    assert list(got) == list(expected)
    for name in got:
        np.testing.assert_array_equal(got[name], expected[name], strict=True)


def test_the_example_gives_pythons_values(tmp_path):
    program = compiled(models.convnet())
    inputs = models.inputs_for(program)
    assert_same(run_example(build_example(program, tmp_path), inputs), program.run(inputs))


@pytest.mark.parametrize("shape", [(1, 1), (3, 37), (0, 5)])
def test_shapes_may_vary(encoder, shape):
    program, main = encoder
    assert_same(run_example(main, ids(*shape)), program.run(ids(*shape)))


def test_valgrind_finds_nothing(encoder):
    valgrind = [needed("valgrind", "valgrind"), "--error-exitcode=9", "--leak-check=full"]
    valgrind += ["--errors-for-leak-kinds=all", "--fair-sched=yes"]
    outputs = run_example(encoder[1], ids(2, 11), valgrind)
    models.assert_matches_onnxruntime(models.encoder(), ids(2, 11), outputs)


def test_the_library_needs_only_libc_and_shows_only_its_own_names(encoder):
    folder = encoder[1].parent

    def listing(*command):
        return subprocess.run(command, cwd=folder, capture_output=True, text=True).stdout

    libraries = re.findall(r"NEEDED +(\w+)", listing("objdump", "-p", "libmodel.so"))
    assert {"libc"} <= set(libraries) <= {"libc", "libm", "libpthread"}
    names = listing("nm", "-g", "--defined-only", "--format=just-symbols", "model.o").split()
    public = "close", "inputs", "message", "open", "open_mapped", "outputs", "run"
    assert names == [f"model_{name}" for name in public]
    assert re.search(r"STACK.*\n.*flags rw-", listing("objdump", "-p", "libmodel.so"))


@pytest.mark.parametrize(
    ("inputs", "message"),
    [
        ({"ids": np.full((1, 4), 30)}, "index is out of range"),
        ({"ids": np.zeros((1, 4), "int32")}, "bytes do not fit"),
    ],
)
def test_bad_inputs_get_a_status(encoder, inputs, message):
    done = start_example(encoder[1], inputs)
    assert done.returncode == 2 and message in done.stderr


@pytest.mark.parametrize(
    ("change", "message"),
    [
        (lambda data: None, "cannot be opened"),
        (lambda data: data[:-8], "damaged"),
        (lambda data: data[8:16] + data[:8] + data[16:], "damaged"),
    ],
)
def test_bad_weights_get_a_status(encoder, tmp_path, change, message):
    main = tmp_path / "main"
    main.symlink_to(encoder[1])
    if data := change(encoder[1].with_name("model.weights").read_bytes()):
        (tmp_path / "model.weights").write_bytes(data)
    done = start_example(main, ids(1, 2))
    assert done.returncode == 2 and message in done.stderr


def test_a_cpu_that_lacks_instructions_gets_a_status(encoder):
    done = start_example(encoder[1], ids(1, 2), emulator("x86_64", "Nehalem"))
    assert done.returncode == 2 and "lacks instructions" in done.stderr


TOGETHER = """
#include <assert.h>
#include <pthread.h>
#include <stdlib.h>
#include <sys/wait.h>
#include <unistd.h>
#include "twice.h"
#include "thrice.h"
static twice_handle *shared;

static void *work(void *number) {
    enum { N = 70000 };
    float *x = malloc(N * sizeof *x);
    thrice_handle *own;
    assert(thrice_open("thrice.weights", 0, &own) == THRICE_OK);
    for (int turn = 1; turn <= 40; turn++) {
        int n = N / turn;
        for (int i = 0; i < n; i++) x[i] = i % 99 + (float)(size_t)number;
        twice_tensor in = {x, n * sizeof *x, {n}}, middle;
        assert(twice_run(shared, &in, &middle) == TWICE_OK);
        thrice_tensor next = {middle.data, middle.bytes, {middle.shape[0]}}, out;
        assert(thrice_run(own, &next, &out) == THRICE_OK && out.shape[0] == n);
        for (int i = 0; i < n; i++) assert(((float *)out.data)[i] == 6 * x[i]);
        free(middle.data), free(out.data);
    }
    thrice_close(own);
    return x;
}

int main(void) {
    pthread_t threads[4];
    float one = 1;
    twice_tensor negative = {&one, 4, {-1}}, huge = {&one, 0, {INT64_C(1) << 62}};
    twice_tensor null = {NULL, 4, {1}}, odd = {(char *)&one + 1, 4, {1}}, out;
    assert(twice_open("twice.weights", -1, &shared) == TWICE_BAD_ARGUMENT && !shared);
    assert(twice_open("twice.weights", 3, &shared) == TWICE_OK);
    assert(twice_run(shared, &negative, &out) == TWICE_BAD_SHAPE && !out.data);
    assert(twice_run(shared, &huge, &out) == TWICE_BAD_SHAPE);
    assert(twice_run(shared, &null, &out) == TWICE_BAD_ARGUMENT);
    assert(twice_run(shared, &odd, &out) == TWICE_BAD_ARGUMENT);
    assert(twice_run(NULL, &null, &out) == TWICE_BAD_ARGUMENT);
    for (size_t n = 0; n < 4; n++) pthread_create(&threads[n], NULL, work, (void *)n);
    for (size_t n = 0; n < 4; n++) pthread_join(threads[n], NULL);
    int status = 0;
    if (fork()) wait(&status);
    else work(NULL);
    twice_close(shared);
    twice_close(NULL);
    return status != 0;
}
"""


def test_two_models_link_into_one_program_of_many_threads(tmp_path):
    for name, factor in ("twice", 2.0), ("thrice", 3.0):
        m = Model()
        awkward = 'x */ #error "??/\n/* é\\'
        x = m.input(normal(3), awkward, ["n */"])
        compiled(m.build(m.Mul(x, factor))).export(tmp_path, name)
    (tmp_path / "main.c").write_text(TOGETHER)
    shared = [f"-L{tmp_path}", "-lthrice", f"-Wl,-rpath,{tmp_path}", "-D_POSIX_C_SOURCE=200809L"]
    main = build(tmp_path, tmp_path / "main.c", tmp_path / "twice.o", *shared)
    subprocess.run([main], cwd=tmp_path, check=True, timeout=60)


def test_without_a_linker_only_the_shared_library_is_left_out(encoder, tmp_path):
    encoder[0].save(tmp_path / "model.tw")
    (tmp_path / "out").mkdir()
    (tmp_path / "out/libmodel.so").write_text("older")
    command = [sys.executable, "-m", "tunewell", "export", "model.tw", "-o", "out"]
    done = subprocess.run(command, cwd=tmp_path, env={"PATH": ""}, capture_output=True, text=True)
    assert done.returncode == 0 and "libmodel.so was not made" in done.stderr
    written = sorted((tmp_path / "out").iterdir())
    assert [path.name for path in written] == ["model.h", "model.o", "model.weights"]
    for path in written:
        assert path.read_bytes() == encoder[1].with_name(path.name).read_bytes()


def test_what_c_cannot_take_is_refused(encoder, tmp_path):
    for name in "9lives", "a b", "../up", "", "tunewell":
        with pytest.raises(tunewell.Error, match="the name"):
            encoder[0].export(tmp_path, name)
    x = te.placeholder((4,), name="x")
    y = te.extern(lambda a, out: None, [x], [((4,), "float32")], "mine")
    with pytest.raises(tunewell.Error, match="Python function"):
        compiled(te.function([x], [y])).export(tmp_path)
    with pytest.raises(tunewell.Error, match="not a path"):
        encoder[0].export(None)
    newer = replace(encoder[0].target, features=("future",))
    with pytest.raises(tunewell.Error, match="future; upgrade"):
        export_library(replace(encoder[0]._executable, target=newer), tmp_path, "model")
    assert not list(tmp_path.iterdir())


@pytest.mark.parametrize("name", ["fill", "public"])
def test_a_name_cannot_meet_the_librarys_own_symbols(encoder, tmp_path, name):
    assert tmp_path / f"{name}.o" in encoder[0].export(tmp_path, name)
