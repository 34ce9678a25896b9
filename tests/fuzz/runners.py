"""Running a model with Tunewell and with ONNX Runtime, in processes that may die."""

import multiprocessing
import random
import traceback
from dataclasses import dataclass

import onnxruntime

import tunewell
from tests.compiling import proven
from tunewell.compiler.pipeline import compile_model, prepare
from tunewell.compiler.program import Program
from tunewell.compiler.records.record import new_record
from tunewell.compiler.schedule.generate import generate
from tunewell.compiler.target.host import missing_features, resolve_target
from tunewell.database import MemoryStore

_PATIENCE = 180


@dataclass(frozen=True, slots=True)
class Stopped:
    """Why there are no results: "refused" or "crash"."""

    kind: str
    message: str


def run_tunewell(case, model):
    """Each run's outputs by name."""
    try:
        target, store = resolve_target(case.target, case.threads, []), MemoryStore()
        if missing_features(target):
            target = resolve_target("host", case.threads, [])
        plan = prepare(model)
        if case.schedules is not None:
            _record_at_random(plan, target, store, random.Random(case.schedules))
        program = Program(compile_model(plan, None, None, target, store))
        return [program.run(case.feeds(run)) for run in range(case.runs)]
    except tunewell.Error as error:
        return Stopped("refused", str(error))
    except Exception:
        return Stopped("crash", traceback.format_exc(-4))


def _record_at_random(plan, target, store, rng):
    """Made-up times decide between implementations and partitions."""
    for workload in plan.workloads:
        if workload.tunable and workload.function.outputs:
            trace = generate(workload.function, target, lambda _, among: rng.choice(among)).trace
            record = new_record(workload, target, trace, [1 + 1000 * rng.random() ** 3])
            store.commit([workload], [proven(record)])


def run_onnxruntime(case, model):
    options = onnxruntime.SessionOptions()
    options.graph_optimization_level = onnxruntime.GraphOptimizationLevel.ORT_DISABLE_ALL
    options.intra_op_num_threads, options.log_severity_level = 1, 4
    names = [output.name for output in model.graph.output]
    try:
        session = onnxruntime.InferenceSession(
            model.SerializeToString(), options, enable_fallback=0
        )
        runs = [session.run(names, case.feeds(run)) for run in range(case.runs)]
    except Exception as error:
        return Stopped("refused", str(error))
    return [dict(zip(names, results, strict=True)) for results in runs]


class Apart:
    """Calls a function in another process, and starts a new one after a signal or a hang."""

    def __init__(self, function):
        self._function, self._process = function, None

    def __call__(self, *args):
        if not self._process:
            context = multiprocessing.get_context("spawn")
            self._pipe, theirs = context.Pipe()
            self._process = context.Process(
                target=_serve, args=(self._function, theirs), daemon=True
            )
            self._process.start()
            theirs.close()
        try:
            self._pipe.send(args)
            if self._pipe.poll(_PATIENCE):
                return self._pipe.recv()
            cause = f"no answer in {_PATIENCE} seconds"
        except (EOFError, OSError):
            self._process.join()
            cause = f"the process ended with status {self._process.exitcode}"
        self.close()
        return Stopped("crash", cause)

    def close(self):
        if self._process:
            self._process.kill()
            self._process.join()
            self._pipe.close()
            self._process = None


def _serve(function, pipe):
    try:
        while True:
            pipe.send(function(*pipe.recv()))
    except (EOFError, BrokenPipeError, KeyboardInterrupt):
        return
