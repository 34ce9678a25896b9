"""The cores that this process may use."""

import os
from collections.abc import Callable, Iterable
from concurrent.futures import ThreadPoolExecutor
from pathlib import Path
from typing import TypeVar

from tunewell.compiler.system.cgroups import cpu_quotas, read_or_empty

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
    return len({read_or_empty(root / siblings.format(cpu)) or str(cpu) for cpu in cpus})
