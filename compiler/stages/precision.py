"""Whether a float32 model may use bfloat16's dot products, and the error that this causes."""

import warnings
from typing import Any

import numpy as np

from tunewell.compiler.decoder import Decoder
from tunewell.compiler.dtypes import FLOATS, HALVES, Array
from tunewell.compiler.errors import Error
from tunewell.compiler.partition.points import Points
from tunewell.compiler.precisions import BF16
from tunewell.compiler.program import Program
from tunewell.compiler.runtime.executable import Executable
from tunewell.compiler.target.host import missing_features
from tunewell.compiler.target.target import Target

_PROMPT = 16  # Tokens


def offers_bf16(target: Target) -> bool:
    """Warns if not."""
    if not (offered := target.has_dot("bfloat16", "bfloat16")):
        warnings.warn(
            f"the target {target.id} has no bfloat16 instructions, so precision={BF16!r} changes "
            "nothing: the model is computed in float32",
            stacklevel=2,
        )
    return offered


def compare(rounded: Executable, exact: Executable, points: Points) -> dict[str, Any]:
    """For a report: the largest difference in any output of one run, as a share of that output's
    largest value. It is None if made-up inputs cannot be run here."""
    if missing_features(exact.target):
        return {"name": BF16, "error": None}
    try:
        ours, expected = (_outputs(Program(each), points) for each in (rounded, exact))
    except Error:
        return {"name": BF16, "error": None}
    with np.errstate(all="ignore"):
        errors = [
            np.abs(a.astype("d") - b.astype("d")).max() / np.abs(b.astype("d")).max()
            for a, b in zip(ours, expected, strict=True)
            if a.shape == b.shape and b.dtype.name in FLOATS + HALVES and b.any()
        ]
    error = float(np.max(errors, initial=0))
    return {"name": BF16, "error": error if np.isfinite(error) else None}


def _outputs(program: Program, points: Points) -> list[Array]:
    """Of made-up inputs, which are the same each time."""
    rng = np.random.default_rng(0)
    if "caches" in program.report:
        ids = rng.integers(int(program.outputs[0].shape[0]), size=_PROMPT + 1)
        decoder = Decoder(program, len(ids))
        return [decoder.feed(ids[:-1]), decoder.feed(ids[-1:])]
    sizes = {s.name: size for s, size in points.unset.items()}
    sizes |= points.every[-1]
    inputs = {}
    for spec in program.inputs:
        shape = [sizes[size] if isinstance(size, str) else size for size in spec.shape]
        floats = spec.dtype in FLOATS + HALVES
        drawn = rng.standard_normal(shape) if floats else rng.integers(2, size=shape)
        inputs[spec.name] = np.asarray(drawn).astype(spec.dtype)
    return list(program.run(inputs).values())
