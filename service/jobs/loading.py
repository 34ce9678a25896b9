"""Loading a job's model, in a child."""

import math
from collections.abc import Iterator
from contextlib import contextmanager
from pathlib import Path

from tunewell.compiler.errors import Error
from tunewell.compiler.samples.request import Request, request_for
from tunewell.compiler.system.confinement import time_limit
from tunewell.compiler.system.npz import read_arrays
from tunewell.database import MemoryStore
from tunewell.service.jobs.types import JobRequest
from tunewell.service.settings import Settings
from tunewell.tuner.measuring_lock import MACHINE_LOCK, Turn, take_turn


def load_request(path: Path, job: JobRequest) -> Request:
    """Its samples lie beside the model."""
    samples = []
    for number, blob in enumerate(job.inputs):
        try:
            samples.append(read_arrays(path.with_name(blob)))
        except Error:
            raise Error(f"sample {number} is not an .npz file of numbers; write it again") from None
    names = "dims", "shapes", "precision", "generate", "max_error"
    options = {name: getattr(job, name) for name in names}
    return request_for(path, options | {"inputs": samples or None}, MemoryStore())


@contextmanager
def working_on(path: Path, name: str, settings: Settings) -> Iterator[Turn]:
    """A turn on the machine, since this work would disturb a timing. Errors name the model."""
    try:
        with (
            take_turn(MACHINE_LOCK, math.inf, lambda: None) as turn,
            time_limit(settings.compile_seconds),
        ):
            yield turn
    except Error as error:
        error.args = (str(error).replace(str(path), name or "the model"),)
        raise
