"""Compiled models, as users hold them."""

import copy
import os
from collections.abc import Callable, Mapping, Sequence
from dataclasses import replace
from pathlib import Path
from typing import Any

import numpy as np

from tunewell.compiler.dtypes import Array
from tunewell.compiler.errors import Error
from tunewell.compiler.runtime.executable import Executable
from tunewell.compiler.runtime.file import read_executables, write_executable
from tunewell.compiler.runtime.inputs import Checker
from tunewell.compiler.runtime.instance import Instance
from tunewell.compiler.runtime.labels import labellers
from tunewell.compiler.runtime.memory import aligned_empty
from tunewell.compiler.system.forks import no_fork
from tunewell.compiler.target.host import host_target, missing_features, thread_count
from tunewell.compiler.target.target import Target


class Program:
    """A compiled model. Several threads may run it at once.

    `inputs` and `outputs` give each tensor's name, dtype and shape. `report` is JSON data on how
    each kernel was scheduled, and `metadata` is the ONNX model's dict of texts. A program pickles.
    One for another CPU can be saved, but not run.
    """

    def __init__(self, executable: Executable, threads: int | None = None) -> None:
        self._executable = executable
        self._threads = thread_count(executable.target.threads if threads is None else threads)
        runs_here = not missing_features(executable.target)
        with no_fork:
            self._instance = Instance(executable, self._threads) if runs_here else None
        self.inputs = list(executable.inputs)
        self.outputs = list(executable.outputs)
        self.report: dict[str, Any] = copy.deepcopy(executable.report)
        self.metadata: dict[str, str] = dict(executable.model.get("metadata", {}))
        self._checker = Checker(executable.inputs, executable.report.get("caches", ()))
        self._names = [spec.name for spec in executable.outputs]
        self._labels = labellers(executable)

    @property
    def target(self) -> Target:
        """What the program was compiled for."""
        return self._executable.target

    @property
    def threads(self) -> int:
        """The most threads that one run uses."""
        return self._threads

    def run(self, inputs: Mapping[str, object]) -> dict[str, Array]:
        """The outputs by name, in the model's order, as new arrays that the caller owns.

        A classifier's string labels are an array of objects, and a ZipMap gives a list of dicts.
        """
        arrays = self._run(inputs)
        for position, label in self._labels:
            arrays[position] = label(arrays[position])
        return dict(zip(self._names, arrays))  # noqa: B905  (A keyword takes 0.1 µs.)

    def profile(self, inputs: Mapping[str, object], repeats: int) -> list[float]:
        """Each kernel's median seconds within whole runs, in the order of `report["kernels"]`."""
        if not isinstance(repeats, int) or repeats < 1:
            raise Error(f"repeats is {repeats!r}; give a whole number, at least 1")
        readings = np.zeros((repeats, self._executable.steps + 1), np.int64)
        self._run(inputs)  # The first run faults the arena in and starts the workers.
        for row in readings:
            self._run(inputs, row)
        return [float(median) * 1e-9 for median in np.median(readings[:, 1:], axis=0)]

    def save(self, path: str | os.PathLike[str]) -> None:
        """Write a .tw file. Readers see the old file or the new one, never a part."""
        write_executable(self._executable, path)

    def export(self, folder: str | os.PathLike[str], name: str = "model") -> list[Path]:
        """Write a C library that needs no Python: NAME.h, NAME.o, libNAME.so and NAME.weights.

        Its symbols begin with `name`. Without a system linker it warns, and leaves out the .so.
        """
        from tunewell.compiler.export.library import export_library  # Running needs none of it.

        return export_library(self._executable, folder, name)

    def __reduce__(self) -> tuple[Callable[..., "Program"], tuple[Executable, int]]:
        if source := self._executable.source:
            source.check()
        return _unpickled, (replace(self._executable, source=None), self._threads)

    def __repr__(self) -> str:
        inputs, outputs = ([spec.name for spec in specs] for specs in (self.inputs, self.outputs))
        return f"<Program {inputs} -> {outputs} for {self.target.id}>"

    def _run(self, inputs: Mapping[str, object], readings: Array | None = None) -> list[Array]:
        instance = self._instance or self._loaded()
        try:
            given, sizes = self._checker.check(inputs)
            return instance.run(given, sizes, readings)
        except MemoryError as error:
            raise Error(
                f"cannot allocate the run's inputs or outputs ({error}); use smaller inputs, or "
                "give the process more memory"
            ) from None

    def _run_unchecked(self, arrays: Sequence[Array], sizes: Mapping[str, int]) -> list[Array]:
        """For a decoder, which makes its inputs itself."""
        return self._loaded().run(arrays, sizes)

    def _loaded(self) -> Instance:
        if self._instance is None:
            raise Error(f"the program {_needs(self.target)}; {_REMEDY}")
        return self._instance


def _unpickled(executable: Executable, threads: int) -> Program:
    """Kernels count on the alignment of their weights, which a pickle does not keep."""
    weights = aligned_empty(executable.weights.shape, "uint8")
    weights[:] = executable.weights
    return Program(replace(executable, weights=weights), threads)


def load(
    *paths: str | os.PathLike[str],
    threads: int | None = None,
    externs: Mapping[str, Callable[..., object]] | None = None,
    mmap: bool = False,
) -> Program:
    """Load a .tw file or, of several, the best that this CPU runs.

    A path may also be a zip archive of them, as a job for several targets gives.
    A file holds machine code, so load only those that you would trust as a shared library.
    It holds only the names of the Python functions that it calls: `externs` gives those.
    With `mmap`, processes share one copy of the weights, and nothing may write into the file.
    """
    host = host_target(threads)
    if not paths:
        raise Error("there is no file to load; give the path of a .tw file")
    best = None
    refusals = []
    for file, executable in (each for path in paths for each in read_executables(path, mmap)):
        if missing_features(executable.target):
            refusals.append(f"{file} {_needs(executable.target)}")
        elif best is None or _merit(executable.target, host) > _merit(best.target, host):
            best = executable
    if best is None:
        raise Error("; ".join([*refusals, _REMEDY]))
    given = externs if isinstance(externs, Mapping) else {}
    for name in best.externs:
        if not callable(given.get(name)):
            raise Error(
                f"the program calls the extern {name!r}; give externs={{{name!r}: function}}"
            )
    bound = replace(best, externs={name: given[name] for name in best.externs})
    try:
        return Program(bound, host.threads)
    except (RuntimeError, UnicodeError) as error:  # LLVM's linker raises these.
        raise Error(f"the program's code cannot be loaded ({error}); compile it again") from error


_REMEDY = 'run it on a CPU that has them, or compile the model with the target "host"'


def _needs(target: Target) -> str:
    missing = ", ".join(missing_features(target))
    return f"was compiled for {target.cpu}, and needs instructions that this CPU lacks: {missing}"


def _merit(target: Target, host: Target) -> tuple[int, bool, int, int]:
    return (
        target.vector_bytes,
        target.cpu_model == host.cpu_model,
        len(target.features),
        -abs(target.threads - host.threads),
    )
