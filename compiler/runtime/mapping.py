"""A file that is mapped into memory, so that processes share one copy of a program's weights."""

import mmap
import os
import weakref
from pathlib import Path

import numpy as np

from tunewell.compiler.errors import Error
from tunewell.compiler.runtime.memory import ask_for_huge_pages


class MappedFile:
    """It may be renamed, replaced or deleted. Writing into it would change `content`."""

    def __init__(self, path: Path, descriptor: int) -> None:
        self._path, self._descriptor = path, os.dup(descriptor)
        weakref.finalize(self, os.close, self._descriptor).atexit = False
        self._state = self._current()
        region = mmap.mmap(descriptor, 0, access=mmap.ACCESS_READ)
        ask_for_huge_pages(region)
        self.content = np.frombuffer(region, np.uint8)

    def check(self) -> None:
        if self._current() != self._state:
            raise Error(
                f"{self._path} was written to after it was loaded; load it again. To change a "
                "file that is in use, rename a new one over it, as `save` and `mv` do"
            )

    def _current(self) -> tuple[int, int]:
        status = os.fstat(self._descriptor)
        return status.st_size, status.st_mtime_ns
