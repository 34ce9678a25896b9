"""The options of a session and of a run."""

from collections.abc import Sequence
from dataclasses import dataclass, field, fields
from enum import IntEnum
from typing import Any

import numpy as np

from tunewell.compiler.dtypes import Array
from tunewell.onnxruntime.values import OrtValue

CPU = "CPUExecutionProvider"


class GraphOptimizationLevel(IntEnum):
    """Tunewell compiles alike at every level."""

    ORT_DISABLE_ALL = 0
    ORT_ENABLE_BASIC = 1
    ORT_ENABLE_EXTENDED = 2
    ORT_ENABLE_LAYOUT = 3
    ORT_ENABLE_ALL = 99


class ExecutionMode(IntEnum):
    """Tunewell runs one kernel at a time, on all threads, in either mode."""

    ORT_SEQUENTIAL = 0
    ORT_PARALLEL = 1


class ExecutionOrder(IntEnum):
    """Tunewell has one order."""

    DEFAULT = 0
    PRIORITY_BASED = 1
    MEMORY_EFFICIENT = 2


@dataclass(eq=False)
class SessionOptions:
    """`intra_op_num_threads`, initializers and free dimensions' overrides count. The rest is kept
    for the real ONNX Runtime, should that take the model."""

    intra_op_num_threads: int = 0
    inter_op_num_threads: int = 0
    graph_optimization_level: int = GraphOptimizationLevel.ORT_ENABLE_ALL
    execution_mode: int = ExecutionMode.ORT_SEQUENTIAL
    execution_order: int = ExecutionOrder.DEFAULT
    enable_cpu_mem_arena: bool = True
    enable_mem_pattern: bool = True
    enable_mem_reuse: bool = True
    enable_profiling: bool = False
    use_deterministic_compute: bool = False
    use_per_session_threads: bool = True
    log_severity_level: int = -1
    log_verbosity_level: int = 0
    logid: str = ""
    optimized_model_filepath: str = ""
    profile_file_prefix: str = "onnxruntime_profile_"
    _entries: dict[str, str] = field(default_factory=dict, init=False, repr=False)
    _libraries: list[str] = field(default_factory=list, init=False, repr=False)
    _edits: "Edits" = field(default_factory=lambda: Edits({}, {}, {}), init=False, repr=False)

    def add_session_config_entry(self, key: str, value: str) -> None:
        self._entries[key] = value

    def get_session_config_entry(self, key: str) -> str:
        if key not in self._entries:
            raise RuntimeError(f"the options have no entry {key!r}")
        return self._entries[key]

    def register_custom_ops_library(self, path: str) -> None:
        self._libraries.append(path)

    def add_free_dimension_override_by_name(self, name: str, size: int) -> None:
        self._edits.by_name[name] = size

    def add_free_dimension_override_by_denotation(self, denotation: str, size: int) -> None:
        self._edits.by_denotation[denotation.lower()] = size

    def add_initializer(self, name: str, value: OrtValue) -> None:
        self._edits.weights[name] = np.asarray(value)

    def add_external_initializers(self, names: Sequence[str], values: Sequence[OrtValue]) -> None:
        self._edits.weights.update(zip(names, map(np.asarray, values), strict=True))

    def _copy_into(self, real: Any) -> None:
        for name in (each.name for each in fields(self) if each.init):
            setattr(real, name, type(getattr(real, name))(getattr(self, name)))
        for entry in self._entries.items():
            real.add_session_config_entry(*entry)
        for path in self._libraries:
            real.register_custom_ops_library(path)


@dataclass(frozen=True, slots=True)
class Edits:
    """What a session's options change in its model: sizes, and the values of initializers."""

    by_name: dict[str, int]
    by_denotation: dict[str, int]
    weights: dict[str, Array]

    def __bool__(self) -> bool:
        return bool(self.by_name or self.by_denotation or self.weights)


@dataclass(eq=False)
class RunOptions:
    """`terminate` keeps a run from starting. The rest means nothing here."""

    terminate: bool = False
    only_execute_path_to_fetches: bool = False
    log_severity_level: int = -1
    log_verbosity_level: int = 0
    logid: str = ""
    _entries: dict[str, str] = field(default_factory=dict, init=False, repr=False)

    def add_run_config_entry(self, key: str, value: str) -> None:
        self._entries[key] = value

    def get_run_config_entry(self, key: str) -> str:
        if key not in self._entries:
            raise RuntimeError(f"the options have no entry {key!r}")
        return self._entries[key]
