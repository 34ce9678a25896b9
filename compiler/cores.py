"""The cores that this process may use."""

import os
from collections.abc import Callable, Iterable, Iterator
from concurrent.futures import ThreadPoolExecutor
from pathlib import Path
from typing import TypeVar

T = TypeVar("T")

_WORTH_THREADS = 4 << 20
_MOST_THREADS = 4  # By then memory is the limit.


def usable_cores() -> int:
    """The physical cores that the affinity mask allows, held to the cgroup's quota."""
    root = Path("/")
    return min([physical_cores(os.sched_getaffinity(0), root), *cpu_quotas(root)])


def on_all_cores(work: Callable[[T], object], items: Iterable[T], nbytes: int) -> None:
    """For NumPy's work on arrays of `nbytes` in all, during which it lets go of the GIL."""
    if nbytes < _WORTH_THREADS:
        list(map(work, items))
    else:
        with ThreadPoolExecutor(min(usable_cores(), _MOST_THREADS)) as threads:
            list(threads.map(work, items))


def physical_cores(cpus: Iterable[int], root: Path) -> int:
    """Hardware threads that share a core count once. `root` holds /sys."""
    siblings = "sys/devices/system/cpu/cpu{}/topology/thread_siblings_list"
    return len({_read(root / siblings.format(cpu)) or str(cpu) for cpu in cpus})


def cpu_quotas(root: Path) -> Iterator[int]:
    """The quota of this process's cgroup and of each one above it, in whole cores.

    A part of a core is dropped: a throttled thread would hold up every parallel loop.
    """
    for line in _read(root / "proc/self/cgroup").splitlines():
        _, controllers, path = line.split(":", 2)
        if controllers and "cpu" not in controllers.split(","):
            continue
        # A container may see its own group at the top of the mount, whatever the path says.
        group = Path(path.lstrip("/"))
        for level in (group, *group.parents):
            folder = root / "sys/fs/cgroup" / ("cpu" if controllers else "") / level
            files = ("cpu.cfs_quota_us", "cpu.cfs_period_us") if controllers else ("cpu.max",)
            match " ".join(_read(folder / name) for name in files).split():
                case [quota, period] if quota.isdigit():
                    yield max(int(quota) // int(period), 1)


def _read(path: Path) -> str:
    try:
        return path.read_text().strip()
    except OSError:
        return ""
