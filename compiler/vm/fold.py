"""Folding away what types already say. Of a model with fixed shapes, only its calls remain."""

from dataclasses import fields, replace
from typing import Any

from tunewell.compiler.graph.types import tensors
from tunewell.compiler.vm import dialect as vm


def fold(procedure: vm.Procedure) -> vm.Procedure:
    """Each shape that does not depend on data becomes a formula. Then each check that an earlier
    one has made goes, and so does each value that nothing uses."""
    new: dict[vm.Value, vm.Value] = {}

    def updated(value: Any) -> Any:
        if isinstance(value, tuple):
            return tuple(map(updated, value))
        return new.get(value, value) if isinstance(value, vm.Value) else value

    def folded(code: vm.Code, checked: set[object]) -> vm.Code:
        result: list[vm.Instruction] = []
        for old in code:
            match old:
                case vm.ShapeOf(tensor):
                    made: vm.Instruction = vm.Sizes(tensors(tensor.type)[0].shape)  # type: ignore[arg-type]
                case vm.ShapeFunc(function, _, outputs) if not function.found:
                    for output, kind in zip(outputs, function.results, strict=True):
                        new[output] = sizes = vm.Sizes(kind.shape)
                        result.append(sizes)
                    continue
                case vm.Require(requirement) if (requirement.kind, requirement.sizes) in checked:
                    continue
                case vm.Require(requirement):
                    checked.add((requirement.kind, requirement.sizes))
                    made = old
                case _:
                    changes: dict[str, Any] = {
                        name: folded(own, set(checked)) if name in vm.NESTED else updated(own)
                        for name, own in ((f.name, getattr(old, f.name)) for f in fields(old))
                    }
                    made = replace(old, **changes)
            new[old] = made
            result.append(made)
        return tuple(result)

    body = folded(procedure.body, set())
    results = updated(procedure.results)
    return vm.Procedure(procedure.params, _live(body, set(results)), results)


def _live(code: vm.Code, needed: set[vm.Value]) -> vm.Code:
    """An instruction that gives nothing is there for its effect, and always stays."""
    kept = []
    for each in reversed(code):
        if each in needed or each.type == vm.NOTHING:
            inner = {n: _live(getattr(each, n), needed) for n in vm.NESTED if hasattr(each, n)}
            kept.append(replace(each, **inner) if inner else each)  # type: ignore[arg-type]
            needed.update(vm.operands(each))
    return tuple(reversed(kept))
