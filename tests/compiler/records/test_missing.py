from dataclasses import replace

import pytest

from tests.compiling import TARGET, compiled, dense, noise, record_all
from tunewell.compiler.errors import Error
from tunewell.compiler.pipeline import extract_tasks
from tunewell.compiler.records.missing import MODES
from tunewell.compiler.tir.printer import format_function
from tunewell.database import MemoryStore

pytestmark = pytest.mark.filterwarnings("error")

MODEL = dense(noise(16, 16))
OTHER = replace(TARGET, cpu_model="Another CPU")


def test_default_is_silent():
    assert compiled(MODEL).report["kernels"][0]["schedule"] == "default"


def test_warn_shows_the_kernels_ir():
    with pytest.warns(UserWarning, match="fused_matmul_relu .* has no record") as caught:
        compiled(MODEL, missing="warn")
    [warning], [task] = caught, extract_tasks(MODEL)
    assert format_function(task.workload.function) in str(warning.message)


def test_error_names_the_kernel_and_the_remedy():
    with pytest.raises(Error, match="1 kernel: fused_matmul_relu; tune the model"):
        compiled(MODEL, missing="error")


def test_an_unknown_mode_is_refused():
    with pytest.raises(Error, match="'default', 'warn', 'error'"):
        compiled(MODEL, missing="ignore")


@pytest.mark.parametrize("mode", MODES)
def test_a_tuned_model_compiles_silently(mode):
    store = MemoryStore()
    record_all(MODEL, store, OTHER)
    record_all(MODEL, store)
    assert compiled(MODEL, store, missing=mode).report["kernels"][0]["schedule"] == "exact"


@pytest.mark.parametrize("mode", MODES)
def test_every_mode_tells_of_records_for_other_targets_and_applies_none(mode):
    store = MemoryStore()
    record_all(MODEL, store, OTHER)
    if mode == "error":
        with pytest.raises(Error, match=f"only for other targets .{OTHER.id}"):
            compiled(MODEL, store, missing=mode)
        return
    with pytest.warns(UserWarning) as caught:
        [kernel] = compiled(MODEL, store, missing=mode).report["kernels"]
    assert f"only for other targets ({OTHER.id})" in str(caught[0].message)
    assert (kernel["schedule"], kernel["record"]) == ("default", None)
