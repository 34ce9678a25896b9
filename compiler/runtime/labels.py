"""The outputs that a program computes as numbers, and hands over as strings or as maps."""

from collections.abc import Callable, Sequence
from functools import partial
from typing import Any

import numpy as np

from tunewell.compiler.dtypes import Array
from tunewell.compiler.runtime.executable import Executable


def labellers(executable: Executable) -> list[tuple[int, Callable[[Array], Any]]]:
    """Each such output's position, and what turns its array into the model's own form."""
    labels = executable.model.get("labels", {})
    return [
        (
            position,
            partial(_maps, values)
            if kind == "maps"
            else partial(_strings, np.array(values, object)),
        )
        for position, spec in enumerate(executable.outputs)
        if spec.name in labels
        for kind, values in [labels[spec.name]]
    ]


def _strings(texts: Array, positions: Array) -> Array:
    return texts[positions.reshape(-1)].reshape(positions.shape)


def _maps(keys: Sequence[object], rows: Array) -> list[dict[object, float]]:
    return [dict(zip(keys, row)) for row in rows.tolist()]  # noqa: B905  (It would double the time.)
