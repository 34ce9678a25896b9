from dataclasses import replace

import pytest

from tunewell import Error
from tunewell.compiler.target.isa import cpu_features
from tunewell.compiler.target.target import Target
from tunewell.service.jobs.placement import Unserved, choose_target
from tunewell.service.jobs.types import JobRequest, Worker

OLD = Target("x86_64", "haswell", cpu_features("haswell"), "Old CPU", 4)
NEW = Target("x86_64", "znver4", cpu_features("znver4"), "New CPU", 16)


def choose(live, stored=(), kind="tune", **fields):
    workers = [Worker(str(n), "host", target, 0, 0) for n, target in enumerate(live)]
    return choose_target(JobRequest(kind, "model", **fields), workers, stored)


def test_the_default_is_the_workers_cpu_with_the_fewest_cores():
    assert choose([NEW, replace(NEW, threads=8)]) == replace(NEW, threads=8)
    assert choose([NEW], target="host", threads=3) == replace(NEW, threads=3)


def test_differing_cpus_need_a_target():
    with pytest.raises(Error, match=f"{OLD.machine}, {NEW.machine}"):
        choose([OLD, NEW])
    assert choose([OLD, NEW], target=OLD.machine) == choose([OLD, NEW], target="haswell") == OLD
    assert choose([OLD, NEW], target=f"{NEW.machine}.t2") == replace(NEW, threads=2)


def test_an_instruction_set_is_measured_on_the_workers_cpu():
    target = choose([NEW], target="x86-64-v3")
    assert (target.cpu, target.cpu_model, target.threads) == ("x86-64-v3", "New CPU", 16)
    with pytest.raises(Unserved, match="instructions of x86-64-v4"):
        choose([OLD], target="x86-64-v4")


def test_a_tune_needs_a_worker_with_a_core_for_each_thread():
    with pytest.raises(Unserved, match="at least 5 cores"):
        choose([OLD], threads=5)
    assert choose([OLD], kind="compile", threads=5).threads == 5


def test_any_worker_compiles_but_only_its_own_cpu_tunes():
    assert choose([NEW], [OLD], "compile", target=OLD.machine) == OLD
    with pytest.raises(Unserved, match="Old CPU"):
        choose([NEW], [OLD], target=OLD.id)
    with pytest.raises(Unserved, match="no worker is live"):
        choose([], [OLD], "compile", target=OLD.id)
