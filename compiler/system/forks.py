"""Keeps a fork from copying a lock that another thread holds, which the child could never take."""

# This and `logging` have fork hooks too. Those must be in place before a fork can wait for ours.
import concurrent.futures.thread  # noqa: F401
import os
import sys
from contextlib import ExitStack
from threading import RLock

# A fork waits until no other thread holds this.
no_fork = RLock()
_held = ExitStack()


def _take_locks() -> None:
    no_fork.acquire()
    # llvmlite takes this in every call, those of its finalisers too, and has no public name for it.
    if library := getattr(sys.modules.get("llvmlite.binding.ffi"), "lib", None):
        _held.enter_context(library._lock)


def _release_locks() -> None:
    _held.close()
    no_fork.release()


os.register_at_fork(
    before=_take_locks, after_in_parent=_release_locks, after_in_child=_release_locks
)
