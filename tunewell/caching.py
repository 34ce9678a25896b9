"""Whole programs on disk, so that a second compile of a model only loads the first one's result.

An entry is found by the model's content, the options and the compiler. It lists each question that
its compile asked of the database, and is used only if the database still gives the same answers.
Nothing on the way to a hit imports ONNX or the compiler's stages.
"""

import json
import os
from collections.abc import Callable, Iterator, Mapping, Sequence
from contextlib import contextmanager, suppress
from functools import partial
from hashlib import file_digest, sha256
from importlib.metadata import version
from pathlib import Path
from typing import Any, cast

from tunewell.compiler.building.cache import CodeCache
from tunewell.compiler.errors import Error, noting_warnings, warn
from tunewell.compiler.frontend.folders import belongs_to
from tunewell.compiler.frontend.registered import REGISTERED
from tunewell.compiler.records.record import Record
from tunewell.compiler.records.store import Store
from tunewell.compiler.runtime.executable import Executable
from tunewell.compiler.runtime.onnxruntime import backend_version
from tunewell.compiler.system.forks import no_fork
from tunewell.compiler.system.saving import file_state
from tunewell.compiler.target.host import host_target, resolve_target
from tunewell.compiler.target.target import Target
from tunewell.database import DatabaseSpec, open_store
from tunewell.database.store import WorkloadKey

# A store's other methods deal in dummy entries, which follow from the records that these give.
_QUESTIONS = ("best", "other_targets", "sizes", "measured_types")


class Entry:
    """Where the program of one model, with one set of options, is or will be."""

    def __init__(self, model: Path | bytes, request: str, target: str, threads: int | None) -> None:
        self._model, self._target, self._threads = model, target, threads
        self._states = {model: file_state(model)} if isinstance(model, Path) else {}
        self._cache, self._key = CodeCache(), f"{_digest(model)}\n{request}"
        self._manifest: dict[str, Any] = {"files": {}, "questions": []}
        self.demand: Mapping[str, Any] = {}  # What it wants of a service is kept with it.

    def load(self, db: DatabaseSpec) -> Executable | None:
        if not (text := self._cache.get(self._key)):
            return None
        manifest = json.loads(text)
        self.demand = manifest["demand"]
        with suppress(OSError):
            if all(self._data_digest(name) == own for name, own in manifest["files"].items()):
                executable = self._cache.get_program(self._key + text.decode())
                return executable if executable and self._holds(manifest, executable, db) else None
        return None

    def survey(self) -> bool:
        """Note the model's external data, before a compile reads it. False if the program depends
        on a user's own operator, or if the model cannot be read, of which the compile says more."""
        with no_fork:  # Python locks a module while it imports it.
            from tunewell.compiler.frontend import files
            from tunewell.compiler.frontend.custom import is_custom
            from tunewell.compiler.frontend.functions import local_functions
            from tunewell.compiler.frontend.survey import check_size, operator_nodes

        with suppress(Error, OSError):
            if isinstance(source := self._model, bytes):
                model = files.parse_model(source)
            else:
                for name in sorted(files.data_files(model := files.read_model(source))):
                    path = self._beside(str(name))
                    self._states[path] = file_state(path)
                    self._manifest["files"][str(name)] = _digest(files.data_file(source, name))
            if not REGISTERED:
                return True
            check_size(model)
            return not any(map(is_custom, operator_nodes(model.graph, local_functions(model))))
        return False

    @contextmanager
    def recording(self, store: Store) -> Iterator[Store]:
        with noting_warnings() as self._manifest["warnings"]:
            yield cast(Store, _Recorder(store, self._manifest["questions"].append))

    def save(self, executable: Executable) -> None:
        if all(file_state(path) == state for path, state in self._states.items()):
            text = json.dumps(self._manifest | {"demand": self.demand})
            self._cache.put_program(self._key + text, executable)
            self._cache.put({self._key: text.encode()})

    def _data_digest(self, name: str) -> str | None:
        assert isinstance(self._model, Path)
        return _digest(path) if belongs_to(path := self._beside(name), self._model) else None

    def _beside(self, name: str) -> Path:
        assert isinstance(self._model, Path)
        return self._model.parent / name

    def _holds(self, manifest: Mapping[str, Any], executable: Executable, db: DatabaseSpec) -> bool:
        target = executable.target
        with open_store(db, create=False) as store:
            if resolve_target(self._target, self._threads, store.targets()) != target:
                return False
            for method, subjects, rest, answer in manifest["questions"]:
                keys = [each if isinstance(each, str) else WorkloadKey(*each) for each in subjects]
                if _summary(getattr(store, method)(keys, target, *map(_tuples, rest))) != answer:
                    return False
        for message in manifest["warnings"]:
            warn(message)
        return True


def entry_for(
    model: Path | bytes, options: Mapping[str, Any], target: str, threads: int | None
) -> Entry | None:
    """None if there is to be no cache, or if the request is one that a compile will refuse."""
    if not CodeCache().is_on or os.environ.get("TUNEWELL_DUMP", "") not in ("", "0"):
        return None
    libraries = version("onnx"), "external" in options and backend_version()
    with suppress(TypeError, ValueError, OSError):
        request = (
            options,
            target,
            threads is None,
            repr(host_target(threads)),
            libraries,
            sorted(REGISTERED),
        )
        return Entry(model, json.dumps(request, default=_plain), target, threads)
    return None


class _Recorder:
    """A store that notes each question, and a digest of its answer."""

    def __init__(self, store: Store, note: Callable[[object], None]) -> None:
        self._store, self._note = store, note

    def __getattr__(self, name: str) -> Any:
        return partial(self._ask, name) if name in _QUESTIONS else getattr(self._store, name)

    def _ask(self, method: str, subjects: Sequence[Any], target: Target, *rest: object) -> Any:
        answer = getattr(self._store, method)(subjects, target, *rest)
        keys = [each if isinstance(each, str) else (each.hash, each.anchor) for each in subjects]
        self._note((method, keys, rest, _summary(answer)))
        return answer


def _summary(answer: object) -> str:
    def identity(item: Record | Target) -> object:
        return (item.id, item.cost, item.from_tuner) if isinstance(item, Record) else item.id

    return sha256(json.dumps(answer, sort_keys=True, default=identity).encode()).hexdigest()


def _digest(content: Path | bytes) -> str:
    if isinstance(content, bytes):
        return sha256(content).hexdigest()
    if not content.is_file():  # A pipe can be read only once.
        raise FileNotFoundError(content)
    with content.open("rb") as file:
        return file_digest(file, "sha256").hexdigest()


def _tuples(value: object) -> object:
    return tuple(map(_tuples, value)) if isinstance(value, list) else value


def _plain(value: Any) -> object:
    """NumPy's numbers and arrays, and ranges. Anything else raises a TypeError."""
    if hasattr(value, "tolist"):
        return value.tolist()
    if isinstance(value, range):
        return {"range": [value.start, value.stop, value.step]}
    raise TypeError(value)
