import os
import subprocess
import sys
import warnings
from dataclasses import replace

import numpy as np
import pytest

from tests.compiler.export.c_programs import shared_library
from tests.database.samples import HERE, OTHER_MACHINES, matmul, record, threads
from tunewell.compiler.errors import Error
from tunewell.compiler.system.cgroups import cpu_quotas
from tunewell.compiler.system.cores import physical_cores
from tunewell.compiler.target.host import (
    cpu_model,
    default_threads,
    host_target,
    missing_features,
    resolve_target,
)
from tunewell.compiler.target.isa import cpu_features
from tunewell.database import open_store

V2 = {"sse3", "ssse3", "sse4.1", "sse4.2", "popcnt"}
V3 = V2 | {"avx", "avx2", "bmi", "bmi2", "f16c", "fma"}
V4 = V3 | {"avx512f", "avx512vl", "avx512bw", "avx512dq", "avx512cd"}


def write(root, files):
    for name, text in files.items():
        (root / name).parent.mkdir(parents=True, exist_ok=True)
        (root / name).write_text(text + "\n")


def test_the_host_runs_its_own_code_only():
    host = host_target(3)
    assert host.threads == 3
    assert missing_features(host) == []
    assert missing_features(replace(host, features=(*host.features, "future"))) == ["future"]
    assert missing_features(replace(host, arch="riscv64")) == ["riscv64"]


@pytest.mark.slow
@pytest.mark.parametrize(
    ("cpu", "features"),
    [
        ("x86-64", set()),
        ("x86-64-v2", V2),
        ("x86-64-v3", V3),
        ("x86-64-v4", V4),
        ("sandybridge", V2 | {"avx"}),
        ("alderlake", V3 | {"avxvnni"}),
        ("znver4", V4 | {"avx512vnni", "avx512bf16"}),
    ],
)
def test_a_cpu_name_is_that_instruction_set_on_this_model(cpu, features):
    assert cpu_features(cpu) == tuple(sorted(features))
    expected = replace(host_target(2), arch="x86_64", cpu=cpu, features=cpu_features(cpu))
    assert resolve_target(cpu, 2, [HERE]) == expected


@pytest.mark.slow
@pytest.mark.parametrize(
    ("name", "cpu", "features"),
    [("neoverse-n1", "neoverse-n1", ("dotprod",)), ("aarch64", "generic", ())],
)
def test_an_arm_cpu_is_a_target(name, cpu, features):
    target = resolve_target(name, 2, [HERE])
    assert (target.arch, target.cpu, target.features) == ("aarch64", cpu, features)


@pytest.mark.slow
@pytest.mark.parametrize(("capabilities", "missing"), [(0x10119FFF, "[]"), (0x8FF, "['dotprod']")])
def test_an_arm_host_has_what_the_auxiliary_vector_says(tmp_path, capabilities, missing):
    """Linux gives the first value on a Neoverse N1, and the second on a Cortex-A53."""
    source = f"long getauxval(long entry) {{ return entry == 16 ? {capabilities} : 0; }}"
    script = """
import platform
platform.machine = lambda: "aarch64"
from tunewell.compiler.target.host import missing_features, resolve_target
print(missing_features(resolve_target("neoverse-n1", 1, [])))
"""
    environment = os.environ | {"LD_PRELOAD": str(shared_library(tmp_path, source))}
    printed = subprocess.check_output([sys.executable, "-c", script], env=environment, text=True)
    assert printed.strip() == missing


def test_records_that_this_cpu_made_with_fewer_extensions_are_pointed_out():
    host = host_target(2)
    earlier = replace(host, features=host.features[1:])
    with pytest.warns(UserWarning, match=f"without {host.features[0]}.*{earlier.machine}"):
        assert resolve_target("host", 2, [HERE, earlier]) == host
    with warnings.catch_warnings(action="error"):
        assert resolve_target(earlier.machine, 2, [earlier]) == earlier
        assert resolve_target("host", 2, [earlier, host]) == host
    assert missing_features(earlier) == []


@pytest.mark.slow
@pytest.mark.parametrize("name", ["znver99", "i686", "", 'a"b', HERE.id, None])
def test_unknown_targets(name):
    with pytest.raises(Error, match="target"):
        resolve_target(name, 1, [])


def test_stored_targets():
    stored = [HERE, threads(8), OTHER_MACHINES[2]]
    assert resolve_target("host", 5, stored) == host_target(5)
    assert resolve_target(host_target(5).id, None, []) == host_target(5)
    assert resolve_target(threads(8).id, None, stored) == threads(8)
    assert resolve_target(HERE.id, 3, stored) == threads(3)
    assert resolve_target(HERE.machine, None, stored) == threads(default_threads())
    assert resolve_target("haswell", np.int64(3), stored) == threads(3)
    with pytest.raises(Error, match="threads is 0"):
        resolve_target(threads(0).id, None, stored)


def test_a_name_that_fits_several_machines_lists_them():
    with pytest.raises(Error, match="several") as caught:
        resolve_target("haswell", 1, [HERE, OTHER_MACHINES[0]])
    assert HERE.machine in str(caught.value)
    assert OTHER_MACHINES[0].machine in str(caught.value)


@pytest.mark.parametrize("bad", [0, -1, 1.5, "2", True, 10**9])
def test_bad_threads(bad):
    with pytest.raises(Error, match="threads is"):
        host_target(bad)


def test_cpus_with_one_brand_string_differ():
    info = "cpu family\t: 25\nmodel\t\t: {}\nmodel name\t: AMD  EPYC \npower:\n\nmodel\t\t: 0\n"
    assert cpu_model(info.format(17)) == "AMD EPYC family 25 model 17"
    assert cpu_model(info.format(1)) == "AMD EPYC family 25 model 1"


def test_default_threads_follow_the_affinity():
    allowed = os.sched_getaffinity(0)
    os.sched_setaffinity(0, {min(allowed)})
    try:
        assert default_threads() == 1
    finally:
        os.sched_setaffinity(0, allowed)


def test_hardware_threads_of_one_core_count_once(tmp_path):
    name = "sys/devices/system/cpu/cpu{}/topology/thread_siblings_list"
    write(tmp_path, {name.format(cpu): f"{cpu % 2},{cpu % 2 + 2}" for cpu in range(4)})
    assert [physical_cores(cpus, tmp_path) for cpus in ([0, 2], [0, 1], range(4))] == [1, 2, 2]


def v1(folder, quota):
    return {f"{folder}/cpu.cfs_quota_us": quota, f"{folder}/cpu.cfs_period_us": "100000"}


@pytest.mark.parametrize(
    ("groups", "files", "quotas"),
    [
        ("0::/", {"cpu.max": "max 100000"}, []),
        ("0::/", {"cpu.max": "50000 100000"}, [1]),
        ("0::/a/b", {"a/b/cpu.max": "800000 100000", "a/cpu.max": "250000 100000"}, [8, 2]),
        ("3:cpuset:/\n2:cpu,cpuacct:/a", v1("cpu/a", "300000") | v1("cpu", "-1"), [3]),
        ("2:cpu,cpuacct:/docker/unseen\n0::/", v1("cpu", "400000"), [4]),
    ],
)
def test_cgroup_quotas(tmp_path, groups, files, quotas):
    write(tmp_path, {"proc/self/cgroup": groups})
    write(tmp_path / "sys/fs/cgroup", files)
    assert list(cpu_quotas(tmp_path)) == quotas


def test_a_feature_that_a_later_release_adds_keeps_the_cpus_id_and_records(tmp_path):
    grown = replace(HERE, features=(*HERE.features, "amx-tile"))
    assert (grown.id, grown) == (HERE.id, HERE) != (HERE.id, replace(HERE, features=("avx",)))
    with open_store(tmp_path / "team.db") as store:
        store.commit([matmul()], [before := record(matmul(), 1)])
        store.commit([], [after := record(matmul(), 2, grown)])
        assert store.best([matmul()], grown, None) == {matmul().hash: [before, after]}
