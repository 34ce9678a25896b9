"""The exported library among overwritten files, forks and limits on memory."""

import subprocess

import numpy as np
import pytest

from tests.compiler.export.c_programs import (
    build,
    build_example,
    shared_library,
    start_example,
)
from tests.compiling import compiled, noise
from tests.onnx_graphs import Model

pytestmark = pytest.mark.slow

START = """
#define _DEFAULT_SOURCE
#include <assert.h>
#include <pthread.h>
#include <stdio.h>
#include <stdlib.h>
#include <sys/wait.h>
#include <unistd.h>
#include "model.h"
static model_handle *model;

static void check(void) {
    float x[2] = {1, 1};
    model_tensor in = {x, sizeof x, {2}}, out;
    assert(model_run(model, &in, &out) == MODEL_OK && ((float *)out.data)[1] == 5);
    free(out.data);
}
"""
OVERWRITES = """
int main(void) {
    assert(model_open_mapped("model.weights", 1, &model) == MODEL_OK);
    check();
    model_close(model);
    assert(model_open("model.weights", 1, &model) == MODEL_OK);
    fclose(fopen("model.weights", "w"));
    check();
    return model_open_mapped("model.weights", 1, &model) != MODEL_BAD_WEIGHTS;
}
"""
FORKS = """
static void *keep_checking(void *nothing) {
    for (;;) check();
    return nothing;
}

int main(void) {
    pthread_t thread;
    int status = model_open("model.weights", 1, &model);
    for (int n = 0; n < 3; n++) pthread_create(&thread, NULL, keep_checking, NULL);
    for (int n = 0; n < 300 && !status; n++) {
        if (!fork()) alarm(10), check(), _exit(0);
        wait(&status);
    }
    return status != 0;
}
"""


@pytest.mark.parametrize("main", [OVERWRITES, FORKS], ids=["its file is overwritten", "forks"])
def test_a_handle_stays_right(tmp_path, main):
    m = Model()
    compiled(m.build(m.Mul(m.input(noise(2)), np.float32([3, 5])))).export(tmp_path)
    (tmp_path / "main.c").write_text(START + main)
    program = build(tmp_path, tmp_path / "main.c", tmp_path / "model.o")
    subprocess.run([program], cwd=tmp_path, check=True, timeout=100)


OTHER_ROOT = """
#define _GNU_SOURCE
#include <dlfcn.h>
#include <stdio.h>
FILE *fopen(const char *path, const char *mode) {
    char moved[4096];
    snprintf(moved, sizeof moved, "%s%s", *path == '/' ? "root" : "", path);
    return ((FILE *(*)(const char *, const char *))dlsym(RTLD_NEXT, "fopen"))(moved, mode);
}
"""


def test_a_run_keeps_to_the_cgroups_limit_or_to_the_variable(tmp_path, limited_cgroup):
    m = Model()
    main = build_example(compiled(m.build(m.Expand(noise(1), m.input([1])))), tmp_path)

    def complaint(mebibytes, *variables):
        prefix = ["env", f"LD_PRELOAD={shared_library(tmp_path, OTHER_ROOT)}", *variables]
        return start_example(main, {"x0": np.array([mebibytes << 18])}, prefix).stderr

    assert not complaint(3) and not complaint(3, "TUNEWELL_MEMORY_LIMIT=")
    assert "out of memory" in complaint(5)
    assert not complaint(5, f"TUNEWELL_MEMORY_LIMIT={6 << 20}")
    assert "out of memory" in complaint(3, "TUNEWELL_MEMORY_LIMIT=1000")
    assert "TUNEWELL_MEMORY_LIMIT" in complaint(3, "TUNEWELL_MEMORY_LIMIT=1G")
