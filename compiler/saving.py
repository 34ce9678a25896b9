"""Replacing a user's file, so that readers see the old one or the new one, and never a part."""

import os
from collections.abc import Iterator
from contextlib import contextmanager
from pathlib import Path
from tempfile import TemporaryDirectory
from typing import BinaryIO

from tunewell.compiler.errors import Error


def checked_path(path: object, kind: str) -> Path:
    if not isinstance(path, str | os.PathLike) or "\0" in str(path):
        raise Error(f"{path!r:.80} is not a path; give the path of a {kind}")
    return Path(path)


@contextmanager
def replacing(path: Path) -> Iterator[BinaryIO]:
    """A file that takes the place of `path` only once it is whole."""
    # A rename would put a file in the place of a symbolic link, or of a device such as /dev/null.
    real = Path(os.path.realpath(path))
    try:
        if real.exists() and not real.is_file():
            raise Error(f"cannot write {path}: it is not a regular file; give a file's path")
        with TemporaryDirectory(dir=real.parent, prefix=".tunewell-") as folder:
            with (draft := Path(folder, "draft")).open("wb") as file:
                yield file
                file.flush()
                os.fsync(file.fileno())
            draft.replace(real)
    except OSError as error:
        raise Error(
            f"cannot write {path}: {error.strerror}; choose a folder that you can write to"
        ) from error
