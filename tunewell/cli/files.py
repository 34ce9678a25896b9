"""The files that commands read and write."""

from __future__ import annotations

import os
import zipfile
from collections.abc import Mapping, Sequence
from pathlib import Path
from tempfile import TemporaryFile
from typing import TYPE_CHECKING

from tunewell.cli.termination import unwinding_on_signals
from tunewell.compiler.errors import Error
from tunewell.compiler.system.npz import read_arrays
from tunewell.compiler.system.saving import checked_path, replacing

if TYPE_CHECKING:
    from tunewell.compiler.dtypes import Array


def check_output(path: Path, *sources: str | Path | None) -> None:
    """Refuse, before any long work, a file that cannot be written or that the command reads."""
    if os.path.isdir(checked_path(path, "file to write")):
        raise Error(f"cannot write {path}: it is a folder; name a file")
    if os.path.exists(path) and not os.path.isfile(path):
        raise Error(f"cannot write {path}: it is not a regular file; name a file")
    if any(
        source and os.path.realpath(os.path.expanduser(source)) == os.path.realpath(path)
        for source in sources
    ):
        raise Error(f"cannot write {path}: this command also reads it; name another file")
    try:
        TemporaryFile(dir=os.path.dirname(os.path.realpath(path))).close()
    except OSError as error:
        raise Error(
            f"cannot write {path}: {error.strerror}; name a file in a folder that you may write to"
        ) from None


def read_samples(paths: Sequence[Path] | None) -> list[dict[str, Array]] | None:
    return [read_arrays(checked_path(path, ".npz file")) for path in paths] if paths else None


def write_arrays(path: Path, arrays: Mapping[str, Array]) -> None:
    """Like `numpy.savez`, which changes the file's name and cannot store an array named "file"."""
    from numpy.lib.format import write_array

    with unwinding_on_signals(), replacing(path) as file, zipfile.ZipFile(file, "w") as archive:
        for name, array in arrays.items():
            with archive.open(f"{name}.npy", "w", force_zip64=True) as member:
                write_array(member, array, allow_pickle=False)
