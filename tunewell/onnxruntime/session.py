"""`InferenceSession`, on a program or, for a model that Tunewell refuses, on the real one."""

import json
import os
import warnings
import weakref
from collections.abc import Callable, Mapping, Sequence
from copy import deepcopy
from dataclasses import dataclass
from pathlib import Path
from threading import Lock, Thread
from typing import Any, NamedTuple

from tunewell import api
from tunewell.compiler.errors import Error, RankNeeded
from tunewell.compiler.frontend import hub
from tunewell.compiler.program import Program
from tunewell.compiler.runtime.inputs import SizeConflict, as_array
from tunewell.compiler.runtime.onnxruntime import real_classes
from tunewell.compiler.target.target import MAX_THREADS
from tunewell.database import open_store
from tunewell.onnxruntime.capi.onnxruntime_pybind11_state import (
    Fail,
    InvalidArgument,
    MissingInput,
    NoSuchFile,
)
from tunewell.onnxruntime.options import CPU, SessionOptions
from tunewell.onnxruntime.values import IOBinding, OrtValue, type_name
from tunewell.reporting import scale_of

_MOST_SCALES = 16


@dataclass(frozen=True, slots=True)
class NodeArg:
    """An input or an output. A size is a number, a name, or None."""

    name: str
    type: str
    shape: list[int | str | None]


@dataclass(frozen=True, slots=True)
class ModelMetadata:
    """What a model says of itself."""

    custom_metadata_map: dict[str, str]
    producer_name: str
    domain: str
    description: str
    version: int
    graph_name: str
    graph_description: str


class _Variant(NamedTuple):
    """What, of a run's feeds, needs a program of its own."""

    fed: frozenset[str] = frozenset()
    ranks: tuple[tuple[str, int], ...] = ()


class InferenceSession:
    """Compiles a model, with the schedules of $TUNEWELL_DB, and runs it as ONNX Runtime would.

    `program` is the `tunewell.Program`. It is None if the real ONNX Runtime took the model, and
    until the first run of a model whose inputs have no stated rank.
    """

    def __init__(
        self,
        path_or_bytes: str | bytes | os.PathLike[str],
        sess_options: SessionOptions | None = None,
        providers: Sequence[str | tuple[str, Mapping[str, Any]]] | None = None,
        provider_options: Sequence[Mapping[str, Any]] | None = None,
        **kwargs: object,
    ) -> None:
        self._source = _source(path_or_bytes)
        self._options = sess_options or SessionOptions()
        if not (is_ours := isinstance(self._options, SessionOptions)):
            warnings.warn(
                "the options are the real ONNX Runtime's, so their initializers and dimensions are "
                "not seen; take SessionOptions from tunewell.onnxruntime",
                stacklevel=2,
            )
        self._edits = deepcopy((self._options if is_ours else SessionOptions())._edits)
        self._content = _holding(self._source)
        self._threads = min(max(self._options.intra_op_num_threads, 0), MAX_THREADS) or None
        self.set_providers(providers, provider_options)
        self.program: Program | None = None
        self._real: Any = None
        self._programs: dict[_Variant, Program] = {}
        self._tied, self._compiling = True, Lock()
        self._model: Mapping[str, Any] = {}
        try:
            self._program_for(_Variant())
        except RankNeeded:
            self._model = _described(self._edited(_Variant()))
        self._model = self.program._executable.model if self.program else self._model
        self._unranked = [
            each["name"] for each in self._model.get("inputs", ()) if each["shape"] is None
        ]
        # The count of feeds for which `program` will do, with no look at them.
        self._usual = len(self.program.inputs) if self.program else -1
        self._outputs = [each.name for each in self.get_outputs()]

    def run(
        self,
        output_names: Sequence[str] | None,
        input_feed: Mapping[str, object],
        run_options: Any = None,
    ) -> list[Any]:
        """The outputs that are named, or all of them."""
        if run_options is not None and run_options.terminate:
            raise Fail("the run's options say to terminate; set their terminate to False")
        program = self.program if len(input_feed) == self._usual else self._chosen(input_feed)
        if program is None:
            feed = {n: x.numpy() if isinstance(x, OrtValue) else x for n, x in input_feed.items()}
            return list(self._real.run(output_names, feed))
        try:
            results = program.run(input_feed)
        except Error as error:
            if not (isinstance(error, SizeConflict) and self._untie(program)):
                self._check_names(input_feed)
                raise InvalidArgument(str(error)) from None
            return self.run(output_names, input_feed)
        try:
            return [results[name] for name in output_names or self._outputs]
        except KeyError as error:
            raise InvalidArgument(f"there is no output {error}; use {self._outputs}") from None

    def run_with_ort_values(
        self,
        output_names: Sequence[str] | None,
        input_dict_ort_values: Mapping[str, OrtValue],
        run_options: Any = None,
    ) -> list[OrtValue]:
        return list(map(OrtValue, self.run(output_names, input_dict_ort_values, run_options)))

    def run_async(
        self,
        output_names: Sequence[str] | None,
        input_feed: Mapping[str, object],
        callback: Callable[[list[Any], Any, str], object],
        user_data: object,
        run_options: Any = None,
    ) -> None:
        """Another thread calls `callback(results, user_data, error)`, where no error is ""."""

        def work() -> None:
            try:
                results, failure = self.run(output_names, input_feed, run_options), ""
            except Exception as error:
                results, failure = [], str(error)
            callback(results, user_data, failure)

        Thread(target=work).start()

    def io_binding(self) -> IOBinding:
        return IOBinding(self)

    def run_with_iobinding(self, iobinding: IOBinding, run_options: Any = None) -> None:
        if iobinding._session is not self:
            raise ValueError("the binding is another session's; make one with io_binding()")
        iobinding._run(run_options)

    def get_inputs(self) -> list[NodeArg]:
        return self._real.get_inputs() if self._real else self._listed("inputs")

    def get_outputs(self) -> list[NodeArg]:
        return self._real.get_outputs() if self._real else self._listed("outputs")

    def get_overridable_initializers(self) -> list[NodeArg]:
        """The first run that feeds one compiles another program, in which it is an input."""
        real = self._real
        return list(real.get_overridable_initializers() if real else self._listed("initializers"))

    def get_modelmeta(self) -> ModelMetadata:
        _, *names = ModelMetadata.__dataclass_fields__
        if self._real:
            own = self._real.get_modelmeta()
            return ModelMetadata(own.custom_metadata_map, *(getattr(own, name) for name in names))
        return ModelMetadata(dict(self._model["metadata"]), *(self._model[name] for name in names))

    def get_session_options(self) -> SessionOptions:
        return self._options

    def get_providers(self) -> list[str]:
        return [CPU]

    def get_provider_options(self) -> dict[str, dict[str, str]]:
        return {CPU: {}}

    def set_providers(
        self,
        providers: Sequence[str | tuple[str, Mapping[str, Any]]] | None = None,
        provider_options: Sequence[Mapping[str, Any]] | None = None,
    ) -> None:
        """Any provider but the CPU's gets a warning, as one that ONNX Runtime lacks does."""
        names = [each if isinstance(each, str) else each[0] for each in providers or ()]
        if others := [name for name in names if name != CPU]:
            warnings.warn(f"Tunewell runs on the CPU, and has no {', '.join(others)}", stacklevel=3)

    def enable_fallback(self) -> None:
        """There is one provider, and so none to fall back on."""

    disable_fallback = enable_fallback

    def end_profiling(self) -> str:
        """The real session's profile, if there is one. A `Program` has a `profile` of its own."""
        return str(self._real.end_profiling()) if self._real else ""

    def _listed(self, role: str) -> list[NodeArg]:
        """As the model declares them or, where it does not, as they were compiled."""
        specs = {spec.name: spec for spec in self.program.outputs} if self.program else {}
        listed = []
        for each in self._model[role]:
            kind, shape = each["type"], each["shape"]
            if (spec := specs.get(each["name"])) and role == "outputs":
                kind = kind or type_name(spec.dtype)
                shape = spec.shape if shape is None and kind.startswith("tensor") else shape
            listed.append(NodeArg(each["name"], kind, list(shape or ())))
        return listed

    def _check_names(self, feed: Mapping[str, object]) -> None:
        if missing := [each["name"] for each in self._model["inputs"] if each["name"] not in feed]:
            raise MissingInput(f"the inputs {missing} are missing from the feed, {list(feed)}")

    def _chosen(self, feed: Mapping[str, object]) -> Program | None:
        if self._real:
            return None
        self._check_names(feed)
        fed = frozenset(
            each["name"] for each in self._model["initializers"] if each["name"] in feed
        )
        unranked = (each["name"] for each in self._model["initializers"] if each["shape"] is None)
        ranks = tuple(
            (n, as_array(n, feed[n]).ndim) for n in (*self._unranked, *unranked) if n in feed
        )
        return self._program_for(_Variant(fed, ranks))

    def _program_for(self, variant: _Variant) -> Program | None:
        with self._compiling:
            if variant not in self._programs and not self._real:
                is_plain = variant == _Variant() and self._tied and not self._edits
                try:
                    model = self._source if is_plain else self._edited(variant)
                    self._programs[variant] = _compiled(model, self._threads)
                except (RankNeeded, Fail):
                    raise
                except Error as error:
                    self._fall_back(error)
                    return None
                if not variant.fed:
                    self.program = self._programs[variant]
            return self._programs.get(variant)

    def _untie(self, failed: Program) -> bool:
        """Whether there is now another program to try."""
        with self._compiling:
            if was_tied := self._tied:
                self._tied, self._usual = False, -1
                self._programs.clear()
            return was_tied or failed not in self._programs.values()

    def _edited(self, variant: _Variant) -> Any:
        from tunewell.onnxruntime.variants import edited  # It imports ONNX, which is slow.

        path = self._source if isinstance(self._source, Path) else None
        return edited(
            self._content(), path, self._edits, variant.fed, dict(variant.ranks), self._tied
        )

    def _fall_back(self, refusal: Error) -> None:
        with open_store(create=False):  # A database that does not open is no fault of the model.
            pass
        try:
            session_class, options_class = real_classes()
        except ImportError:
            raise Fail(f"{refusal}. ONNX Runtime would take it, if it were installed") from None
        options: Any = self._options
        if isinstance(options, SessionOptions):
            self._options._copy_into(options := options_class())
        model = self._edited(_Variant()).SerializeToString() if self._edits else self._source
        self._real = session_class(model, options, [CPU])
        self.program, self._usual = None, -1
        self._programs.clear()
        warnings.warn(
            f"ONNX Runtime runs this model, as Tunewell refused it: {refusal}", stacklevel=4
        )


def _compiled(model: Any, threads: int | None) -> Program:
    """A service hears of its dynamic kernels as runs meet them, once for each scale of sizes."""
    program, wants = api.compile_and_report(model, None, {}, threads, dynamic=False)
    met: set[tuple[int, ...]] = set()

    def report(sizes: Mapping[str, int]) -> None:
        if wants and (scale := scale_of(sizes.values())) not in met and len(met) < _MOST_SCALES:
            met.add(scale)
            wants.report_run(sizes)

    if wants:
        program._checker.on_new_sizes = report
    return program


def _source(model: object) -> Path | bytes:
    if isinstance(model, bytes):
        return model
    if not isinstance(model, str | os.PathLike):
        raise TypeError(f"a {type(model).__name__} is not a model; give a path or bytes")
    if not os.path.exists(path := hub.local_path(model)):
        raise NoSuchFile(f"{path} does not exist; give the path of an ONNX file")
    return path.absolute()


def _holding(source: Path | bytes) -> Callable[[], bytes]:
    """A later run may need another program, by when the file may have been replaced or deleted."""
    if isinstance(source, bytes):
        return lambda: source
    try:
        descriptor = os.open(source, os.O_RDONLY)
    except OSError as error:
        raise Fail(f"cannot read {source}: {error.strerror}; check the file") from None
    first = os.fstat(descriptor)

    def content() -> bytes:
        with open(f"/proc/self/fd/{descriptor}", "rb") as file:
            read = file.read()
        if os.fstat(descriptor).st_mtime_ns != first.st_mtime_ns or len(read) != first.st_size:
            raise Fail(f"{source} was written to after the session opened it; make a new session")
        return read

    weakref.finalize(content, os.close, descriptor)
    return content


def _described(model: Any) -> Mapping[str, Any]:
    from tunewell.compiler.frontend.description import describe

    return dict(json.loads(describe(model, {})))
