"""From a user's options and samples to a plan, and to the options that a lock must remember."""

from collections.abc import Mapping
from dataclasses import dataclass, replace
from typing import Annotated, Any, Literal

from tunewell.compiler.errors import Error, naming
from tunewell.compiler.external import wants_backend
from tunewell.compiler.partition.plan import Plan
from tunewell.compiler.passes.rounding import Rounding, round_layers
from tunewell.compiler.pipeline import Loaded, Model, load
from tunewell.compiler.precisions import EXACT, check_budget
from tunewell.compiler.records.store import Store
from tunewell.compiler.samples.budget import Study
from tunewell.compiler.samples.sizes import Sample, checked_samples, sampled_sizes
from tunewell.compiler.target.host import host_target
from tunewell.compiler.target.target import Target


@dataclass(frozen=True, slots=True)
class Request:
    """A model that has proved sound. `options` are those for its lock."""

    loaded: Loaded
    options: Mapping[str, Any]
    samples: list[Sample]
    max_error: float | None

    def study(self, target: Target, store: Store) -> Study:
        return Study(self.loaded, self.samples, target, store)

    def within_budget(self, study: Study) -> tuple[Plan, Mapping[str, Any]]:
        assert self.max_error
        plan, layers = study.choose(self.max_error)
        return plan, {**self.options, "layers": [[n, *own] for n, own in layers.items()]}


def request_for(model: Model, options: Mapping[str, Any], empty: Store) -> Request:
    """`options` are a user's, or a lock's, in which "sampled" and "layers" stand for samples.
    A program that only finds sizes is compiled with the `empty` store."""
    external, precision = wants_backend(options.get("external")), options.get("precision", EXACT)
    if not isinstance(generate := options.get("generate", False), bool):
        raise Error(f"generate is {generate!r}; give True or False")
    inputs, max_error = options.get("inputs"), options.get("max_error")
    check_budget(
        max_error,
        len(inputs) if isinstance(inputs, list | tuple) else int(inputs is not None),
        precision,
    )
    if generate and inputs is not None:
        raise Error("generate=True picks its own sizes, and takes no inputs; leave them out")
    loaded = load(model, options.get("dims"), options.get("shapes"), external, precision, generate)
    kept = {name: value for name, value in options.items() if name not in ("inputs", "max_error")}
    if inputs is None:
        return Request(_as_locked(loaded, options), kept, [], None)
    samples = checked_samples(loaded.graph, inputs)
    sampled = sampled_sizes(loaded, samples, host_target(), empty)
    kept |= {"sampled": sampled} if sampled else {}
    return Request(replace(loaded, sampled=sampled), kept, samples, max_error and float(max_error))


def _as_locked(loaded: Loaded, options: Mapping[str, Any]) -> Loaded:
    if options.keys().isdisjoint(("sampled", "layers")):
        return loaded
    from pydantic import Field, TypeAdapter  # It is slow to load.

    from tunewell.compiler.system.validation import validated

    size = Annotated[int, Field(strict=True, ge=0, lt=2**31)]
    form = Literal["int8", "bfloat16", "float16 weights"]
    kinds = TypeAdapter(tuple[list[dict[str, size]], list[tuple[size, form, str, str]]])
    given = options.get("sampled", []), options.get("layers", [])
    sampled, layers = validated(kinds, given, "the lock's sizes and layers")
    if len({frozenset(point) for point in sampled}) > 1:
        raise Error("the lock is damaged, as its samples differ in dimensions; write it again")
    with naming("the model no longer matches the lock"):
        graph = round_layers(loaded.graph, {number: Rounding(*how) for number, *how in layers})
    return replace(loaded, graph=graph, sampled=sampled)
