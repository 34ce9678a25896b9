"""A program is the same whether its kernels come from the cache, a child or this process."""

import os
import time

import pytest

import tunewell
from tests.compiling import TARGET, compiled, dense, noise, record_all
from tests.dynamic_models import Dynamic
from tests.onnx_graphs import normal
from tests.tunewell import models
from tunewell import te
from tunewell.compiler.building import child, kernels, wire
from tunewell.compiler.pipeline import prepare
from tunewell.compiler.schedule.generate import generate
from tunewell.compiler.target.codec import target_to_json
from tunewell.database import MemoryStore


@pytest.fixture
def cache(tmp_path, monkeypatch):
    monkeypatch.setenv("TUNEWELL_CACHE", str(tmp_path / "cache"))
    return tmp_path / "cache"


@pytest.fixture
def builds(monkeypatch):
    """The kernels that this process has built."""
    seen, build = [], kernels.build_kernel
    monkeypatch.setattr(kernels, "build_kernel", lambda *args: seen.append(args) or build(*args))
    return seen


def content(model, folder, **options):
    tunewell.compile(model, db=":memory:", **options).save(folder / "model.tw")
    return (folder / "model.tw").read_bytes()


def test_only_damaged_entries_are_built_again(cache, builds, tmp_path):
    first = content(models.encoder(), tmp_path)
    one, two, three, *_ = entries = list(cache.iterdir())
    assert len(builds) == len(entries)
    builds.clear()
    assert content(models.encoder(), tmp_path) == first and not builds

    three.write_bytes(two.read_bytes())
    two.write_bytes(two.read_bytes()[:-1])
    one.write_bytes(b"")
    assert content(models.encoder(), tmp_path) == first and len(builds) == 3
    assert content(models.encoder(), tmp_path) == first and len(builds) == 3


def test_a_trace_and_a_target_each_have_their_own_entry(cache, builds, tmp_path):
    model, store = dense(noise(64, 64)), MemoryStore()
    record_all(model, store, choose=lambda name, choices: choices[-1])
    compiled(model), compiled(model, store), content(model, tmp_path, target="x86-64")
    assert len(builds) == 3
    compiled(dense(noise(64, 64, seed=1)))
    assert len(builds) == 3


def test_the_entries_used_longest_ago_make_room(cache, builds, monkeypatch):
    small = [dense(noise(8, 8), activation) for activation in ("relu", "negative", "abs")]
    for model in small[:2]:
        compiled(model)
    for entry in cache.iterdir():
        os.utime(entry, (0, 0))
    (cache / "notes.txt").write_text("mine")
    limit = sum(entry.stat().st_size for entry in cache.iterdir()) * 5 // 4
    monkeypatch.setenv("TUNEWELL_CACHE_LIMIT", str(limit))
    for n in 0, 2, 0, 2:
        compiled(small[n])
    assert len(builds) == 3 and len(list(cache.glob("*.kernel"))) == 2
    assert (cache / "notes.txt").exists()


def test_a_cache_that_cannot_be_written_is_no_error(cache, monkeypatch):
    cache.write_text("a file")
    assert compiled(dense(noise(8, 8))).report["kernels"]
    monkeypatch.setenv("TUNEWELL_CACHE_LIMIT", "1 GB")
    with pytest.raises(tunewell.Error, match="TUNEWELL_CACHE_LIMIT"):
        compiled(dense(noise(8, 8)))


@pytest.mark.slow
def test_a_child_builds_the_same_code(cache, builds, tmp_path, monkeypatch):
    monkeypatch.setenv("TUNEWELL_CACHE_LIMIT", "0")
    alone, count = content(models.encoder(), tmp_path), len(builds)
    replies, call, build = [], kernels.Child.call, kernels.build_kernel

    def after_the_child(*args):
        deadline = time.monotonic() + 60
        while len(replies) < count and time.monotonic() < deadline:
            time.sleep(0.01)
        return build(*args)

    monkeypatch.setattr(kernels.Child, "call", lambda *a: replies.append(call(*a)) or replies[-1])
    monkeypatch.setattr(kernels, "build_kernel", after_the_child)
    monkeypatch.setattr(kernels, "_KERNELS_PER_CHILD", 2)
    monkeypatch.setattr(kernels, "usable_cores", lambda: 2)
    assert content(models.encoder(), tmp_path) == alone
    assert len(builds) == count + 1 and not cache.exists()


def test_a_trace_means_the_same_to_a_child_where_loads_are_written_twice():
    a, k = te.placeholder((64, 64), name="a"), te.reduce_axis(64)
    y = te.compute((64, 64), lambda i, j: te.sum(a[i, k] * a[i, k] * a[j, k] * a[j, k], k))
    [workload] = prepare(te.function([a], [y])).workloads
    scheduled = generate(workload.function, TARGET)
    assert "cache_read" in str(scheduled.trace)
    request = wire.encode_workload(workload), scheduled.trace.to_text(), target_to_json(TARGET)
    theirs = wire.decode_code(child.build(*request, "kernel")["payload"], ())
    assert theirs == kernels.build_kernel(scheduled.function, TARGET, "kernel")


def test_a_child_builds_the_same_code_for_a_product_of_symbolic_sizes(cache):
    m = Dynamic()
    y = m.Conv(m.input("n", 128, "h", "w"), normal(128, 128, 3, 3), pads=[1] * 4)
    plan = prepare(m.build(y), {"n": [1], "h": [16], "w": [16]})
    workload = next(each for each in plan.workloads if "winograd" in each.name)
    scheduled = generate(workload.function, TARGET)
    [ours] = kernels.build_kernels([kernels.BuildRequest(workload, scheduled)], TARGET)
    request = wire.encode_workload(workload), scheduled.trace.to_text(), target_to_json(TARGET)
    payload = child.build(*request, ours.symbol)["payload"]
    assert wire.decode_code(payload, scheduled.function.symbols).object_code == ours.object_code
