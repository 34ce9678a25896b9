import os

import pytest
from hypothesis import HealthCheck, settings

from tests.postgres import postgres, postgres_url, sql_db  # noqa: F401

# Examples compile kernels, so their time says nothing about a fault.
settings.register_profile(
    "seeded",
    derandomize=True,
    deadline=None,
    database=None,
    print_blob=True,
    suppress_health_check=[HealthCheck.too_slow],
)
settings.load_profile("seeded")


def pytest_addoption(parser):
    parser.addoption("--freeze", action="store_true", help="accept new frozen and golden files")


@pytest.fixture(scope="session", autouse=True)
def _session_database(tmp_path_factory):
    """Keeps fixtures of a wider scope than one test away from the user's own database."""
    with pytest.MonkeyPatch.context() as patch:
        # Nor may a test reach the user's service, or take its settings.
        for name in os.environ.keys() - {"TUNEWELL_DUMP"}:
            if name.startswith("TUNEWELL_"):
                patch.delenv(name)
        patch.setenv("XDG_DATA_HOME", str(tmp_path_factory.mktemp("data")))
        patch.setenv("TUNEWELL_CACHE", str(tmp_path_factory.mktemp("cache")))
        patch.setenv("TUNEWELL_REPORT_MISSES", "0")  # Else workers would tune behind a test's back.
        patch.setenv("ORT_DISABLE_TELEMETRY", "1")
        yield


@pytest.fixture(autouse=True)
def default_database(tmp_path_factory, monkeypatch):
    """The database that this test, and any process that it starts, gets by naming none."""
    data = tmp_path_factory.mktemp("default")
    monkeypatch.setenv("XDG_DATA_HOME", str(data))
    (data / "tunewell").mkdir()
    return data / "tunewell" / "tunewell.db"


@pytest.fixture(params=[1, 2], ids=["cgroup v1", "cgroup v2"])
def limited_cgroup(request, tmp_path):
    """A root with /proc and /sys, where the group above this process's has a limit of 8 MiB."""
    line, mount, name, none = {
        1: ("9:memory:", "memory", "memory.limit_in_bytes", 2**63 - 4096),
        2: ("0::", "", "memory.max", "max"),
    }[request.param]
    limits = {"": none, "a b": 8 << 20, "a b/own": none, "other": 1}
    files = {
        "proc/self/cgroup": f"3:cpu:/other\n{line}/a b/own",
        **{f"sys/fs/cgroup/{mount}/{group}/{name}": limit for group, limit in limits.items()},
    }
    for path, content in files.items():
        (tmp_path / "root" / path).parent.mkdir(parents=True, exist_ok=True)
        (tmp_path / "root" / path).write_text(f"{content}\n")
    return tmp_path / "root"


def pytest_collection_modifyitems(items):
    """The files that take longest go first, so that the processes end together."""
    first = "test_node_cases.py", "test_workflows.py", "test_in_chromium.py", "test_fuzzer.py"
    first += "test_idle_workers.py", "test_operations.py"
    items.sort(key=lambda item: item.path.name not in first)
