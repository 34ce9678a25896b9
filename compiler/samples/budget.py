"""Choosing each layer's precision within an error budget. See docs/design/error-budget.md."""

from bisect import bisect_left
from collections.abc import Iterator, Mapping, Sequence
from dataclasses import replace
from functools import cached_property
from typing import Any, NamedTuple, TypeAlias

import numpy as np

from tunewell.compiler.dtypes import Array
from tunewell.compiler.errors import Error, naming, warn
from tunewell.compiler.graph.matching import shape_of
from tunewell.compiler.graph.nodes import Call, If, Node, Var, operands
from tunewell.compiler.graph.types import TensorType
from tunewell.compiler.ops import call
from tunewell.compiler.partition.plan import Plan
from tunewell.compiler.passes.bfloat import gains_from_bfloat16
from tunewell.compiler.passes.rounding import (
    BFLOAT16,
    FLOAT16_WEIGHTS,
    Rounding,
    heavy_layers,
    in_bytes,
    round_layers,
    rounded,
    with_layers,
)
from tunewell.compiler.pipeline import Loaded, compile_and_lock
from tunewell.compiler.precisions import EXACT, HELD_BACK
from tunewell.compiler.program import Program
from tunewell.compiler.records.store import Store
from tunewell.compiler.samples.errors import changed_share, is_float, relative_error
from tunewell.compiler.samples.savings import Levels
from tunewell.compiler.samples.sizes import Sample, probing
from tunewell.compiler.target.host import host_target, missing_features
from tunewell.compiler.target.target import Target

# Each layer's level, by its number: 1 for 16 bits, and 2 for 8. One that is left out is float32.
Choice: TypeAlias = Mapping[int, int]

_SAMPLES_FOR_A_LAYER = 2
_LEAST_SAVING = 0.05  # of a layer's time
_RETRIES = 0.9, 0.8, 0.6, 0.3  # Shares of the budget, if a choice fails on the other samples


class Chosen(NamedTuple):
    """A plan, and the layers that are narrower in it."""

    plan: Plan
    layers: Mapping[int, Rounding]


class Study:
    """What a model's samples show of each layer. Its programs are for `target` if this CPU runs
    those, and else for this CPU."""

    def __init__(
        self, loaded: Loaded, samples: Sequence[Sample], target: Target, store: Store
    ) -> None:
        self._loaded, self._samples, self._store = loaded, samples, store
        self._target = host_target() if missing_features(target) else target
        self._seen = [n for n in range(len(samples)) if (n + 1) % HELD_BACK]
        layers = heavy_layers(loaded.graph)
        self._expected, in_8_bits = self._in_floats(layers)
        has_dot = target.has_dot(BFLOAT16, BFLOAT16)
        halves = [
            BFLOAT16 if has_dot and gains_from_bfloat16(c) else FLOAT16_WEIGHTS for c in layers
        ]
        self._forms = [
            {},
            {number: Rounding(form) for number, form in enumerate(halves)},
            dict(enumerate(in_8_bits)),
        ]
        self.levels = Levels(loaded, self._forms, target)
        self._errors: dict[tuple[frozenset[tuple[int, int]], int], float] = {}

    def proposal(self, budget: float) -> Plan:
        """The plan to tune. It has not been checked on the samples that are held back."""
        return self._plan(next(self._choices([budget]))).plan

    def choose(self, budget: float) -> Chosen:
        """The fastest plan whose own program keeps to the budget on every sample."""
        samples = {"samples": len(self._samples), "held_back": len(self._samples) - len(self._seen)}
        for choice in self._choices([budget * share for share in (1, *_RETRIES)]):
            if not choice:
                break
            chosen = self._plan(choice)
            program = Program(
                compile_and_lock(chosen.plan, self._target, self._store, "default")[0]
            )
            results = [program._run(sample) for sample in self._samples]
            if (error := max(map(relative_error, results, self._expected))) <= budget:
                said = {"name": "mixed", "max_error": budget, "error": error, **samples}
                said["changed"] = self._changed(program, results)
                return chosen._replace(plan=replace(chosen.plan, precision=said))
        warn(f"no narrower layer is faster and within max_error={budget}, so all stay in float32")
        said = {"name": EXACT, "max_error": budget, "error": 0.0, **samples, "changed": {}}
        return Chosen(replace(self._loaded.plan(), precision=said), {})

    def _in_floats(self, layers: Sequence[Call]) -> tuple[list[list[Array]], list[Rounding]]:
        """Each sample's outputs, and how each layer's data would be scaled in int8."""
        outputs, data = operands(self._loaded.graph.body), [layer.args[0] for layer in layers]
        kinds = "min", "mean", "max"
        ranges = [call(kind, x, axes=range(len(shape_of(x)) - 1)) for x in data for kind in kinds]
        probe = probing(self._loaded, [*outputs, *ranges], (), self._target, self._store)
        runs = []
        for number, sample in enumerate(self._samples):
            with naming(f"sample {number}"):
                runs.append(results := probe._run(sample))
                if not (floats := list(filter(is_float, results[: len(outputs)]))):
                    raise Error("max_error needs a model with an output of floats; leave it out")
                if not all(np.isfinite(each).all() for each in floats):
                    raise Error("it gives an infinity or a NaN, so it has no error; leave it out")
        if not any(x.any() for own in runs for x in filter(is_float, own[: len(outputs)])):
            raise Error("the samples give nothing but zeros, so they show no error; give real ones")
        columns = zip(*(runs[n][len(outputs) :] for n in self._seen), strict=True)
        seen = (np.nan_to_num(each, posinf=0, neginf=0) for each in columns)
        forms = [in_bytes(c, *(getattr(np, k)(next(seen), axis=0) for k in kinds)) for c in layers]
        return [results[: len(outputs)] for results in runs], forms

    def _choices(self, budgets: Sequence[float]) -> Iterator[Choice]:
        """For each budget, the best choice that fits it on the samples that may be seen."""
        times, fitting = self.levels.nanoseconds(self._store), dict[int, list[int]]()
        for layer in self._forms[-1]:
            for level in (1, 2):
                wider = fitting.get(layer, [0])[-1]
                if times[level][layer] < times[wider][layer] * (1 - _LEAST_SAVING):
                    fitting.setdefault(layer, []).append(level)
        steps: list[tuple[int, int]] = []
        tried = []
        for budget in budgets:
            choice = {layer: levels[-1] for layer, levels in fitting.items()}
            if choice and not self._fits(choice, budget):
                steps = steps or self._steps(fitting, times)
                count = bisect_left(
                    range(1, len(steps)),
                    True,
                    key=lambda n: not self._fits(dict(steps[:n]), budget),
                )
                choice = dict(steps[:count])
            if choice not in tried:
                tried.append(choice)
                yield choice

    def _steps(
        self, fitting: Mapping[int, Sequence[int]], times: Sequence[Mapping[int, int]]
    ) -> list[tuple[int, int]]:
        """Layers with their next levels, in the order of the time saved for each squared error."""

        def squared(choice: Choice) -> float:
            errors = [self._error(choice, n) for n in self._seen[:_SAMPLES_FOR_A_LAYER]]
            return float(np.clip(np.mean(np.square(errors)), 1e-30, 1e30))

        # A layer's error in 16 bits is taken to be the same share of that in 8 as the model's is.
        halves, whole = (squared(dict.fromkeys(fitting, level)) for level in (1, 2))
        ranked = []
        for layer, levels in fitting.items():
            own = squared({layer: levels[-1]})
            costs = {0: 0.0, 1: own * min(halves / whole, 0.5), levels[-1]: own}

            def worth(wider: int, level: int) -> float:
                saved = times[wider][layer] - times[level][layer]  # noqa: B023
                return saved / (costs[level] - costs[wider])  # noqa: B023

            if len(levels) == 2 and worth(0, 1) > worth(1, 2):
                ranked += [(-worth(0, 1), layer, 1), (-worth(1, 2), layer, 2)]
            else:
                ranked.append((-worth(0, levels[-1]), layer, levels[-1]))
        return [(layer, level) for _, layer, level in sorted(ranked)]

    def _fits(self, choice: Choice, budget: float) -> bool:
        return all(self._error(choice, sample) <= budget for sample in self._seen)

    def _error(self, choice: Choice, sample: int) -> float:
        if (key := (frozenset(choice.items()), sample)) not in self._errors:
            switches = {
                _switch(layer, level): np.array(choice.get(layer) == level)
                for level, forms in enumerate(self._forms)
                for layer in forms
            }
            results = self._switchable._run(self._samples[sample] | switches)
            self._errors[key] = relative_error(results, self._expected[sample])
        return self._errors[key]

    @cached_property
    def _switchable(self) -> Program:
        """One program in which inputs pick each layer's level."""
        switches = []

        def branches(number: int, layer: Call) -> Node:
            result: Node = layer
            for level in (1, 2):
                switches.append(Var(_switch(number, level), TensorType((), "bool")))
                narrow = rounded(layer, self._forms[level][number])
                result = If(switches[-1], narrow, result, layer.type)
            return result

        outputs = operands(with_layers(self._loaded.graph, branches).body)
        return probing(self._loaded, outputs, switches, self._target, self._store)

    def _plan(self, choice: Choice) -> Chosen:
        layers = {layer: self._forms[level][layer] for layer, level in sorted(choice.items())}
        graph = round_layers(self._loaded.graph, layers)
        return Chosen(replace(self._loaded, graph=graph).plan(), layers)

    def _changed(self, program: Program, results: Sequence[Sequence[Array]]) -> dict[str, Any]:
        ours, theirs = (zip(*runs, strict=True) for runs in (results, self._expected))
        every = zip(program.outputs, ours, theirs, strict=True)
        return {spec.name: changed_share(a, b) for spec, a, b in every if not is_float(b[0])}


def _switch(layer: int, level: int) -> str:
    return f"\0{layer} {level}"
