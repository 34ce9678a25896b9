"""Reading a user's arrays."""

from __future__ import annotations

import zipfile
from pathlib import Path
from typing import TYPE_CHECKING

from tunewell.compiler.errors import Error

if TYPE_CHECKING:
    from tunewell.compiler.dtypes import Array


def read_arrays(path: Path) -> dict[str, Array]:
    from numpy.lib.format import read_array

    try:
        with zipfile.ZipFile(path) as archive:
            return {
                name.removesuffix(".npy"): read_array(archive.open(name), allow_pickle=False)
                for name in archive.namelist()
            }
    # zipfile, its decompressors and NumPy's header parser raise a dozen unrelated types.
    except Exception as error:
        raise Error(
            f"cannot read {path} as an .npz file: {error}; "
            "write numeric arrays with numpy.savez(file, input_name=array, ...)"
        ) from None
