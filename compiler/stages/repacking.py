"""The layout rewrite: weights are packed once, at compile time, as their schedules want them.

A kernel with packed weights is a workload that no tuner has seen. Step 1 therefore commits a
dummy entry for it, through which step 2 finds the trace again. A compile from a lock has no
records, and so needs no store.
"""

from collections.abc import Iterable, Mapping, Sequence
from dataclasses import dataclass, replace
from itertools import accumulate
from typing import Any

from tunewell.compiler import te
from tunewell.compiler.building.kernels import BuildRequest
from tunewell.compiler.errors import Error
from tunewell.compiler.graph import registry
from tunewell.compiler.graph.nodes import Call, Constant, Function, Node, Var, everywhere, rewrite
from tunewell.compiler.graph.types import TensorType, Type, tensors
from tunewell.compiler.lowering.workloads import WorkloadCache, kernel_calls
from tunewell.compiler.records.lookup import Match, MatchKind, apply_trace
from tunewell.compiler.records.record import Record
from tunewell.compiler.records.store import Store
from tunewell.compiler.records.workload import Workload
from tunewell.compiler.schedule.generate import replay
from tunewell.compiler.schedule.trace import Trace
from tunewell.compiler.target.abi import KernelCode
from tunewell.compiler.target.target import Target
from tunewell.compiler.tir import expr as ex
from tunewell.compiler.tir import nodes as tir
from tunewell.compiler.tir.layout import Layout


@dataclass(frozen=True, slots=True, eq=False)
class Choice:
    """What step 1 chose for one workload. It holds none of the weights that were replaced.

    `request` is the finished kernel where no weight was packed, and None elsewhere.
    """

    name: str
    key: str
    sizes: tuple[int, ...]
    kind: MatchKind
    record: Record | None
    trace: Trace
    request: BuildRequest | None
    external_code: KernelCode | None


@dataclass(frozen=True, slots=True)
class PackedGraph:
    """A graph whose kernels take their weights packed."""

    graph: Function
    choices: Mapping[Function, Sequence[Choice]]
    cache: WorkloadCache


def sharing_layouts(variants: Sequence[Workload], matches: Mapping[str, Match]) -> list[Workload]:
    """The variants that can share the packed weights of the largest, or the largest tuned one.

    The schedule rules see to it that all can, but a stored trace may come from anywhere.
    """
    ranked = sorted(variants, key=lambda w: (matches[w.key].record is None, -w.flops))
    layouts = matches[ranked[0].key].scheduled.layouts
    return [each for each in ranked if matches[each.key].scheduled.layouts == layouts]


def pack_weights(
    graph: Function,
    workloads: Mapping[Function, Sequence[Workload]],
    matches: Mapping[str, Match],
    store: Store | None,
) -> PackedGraph:
    """Step 1: pack each weight that a schedule re-tiles, and commit the dummy entries.

    A kernel's workloads are its variants, whose schedules must want the same layouts.
    """
    chosen = {w.key: _choice(w, matches[w.key]) for own in workloads.values() for w in own}
    choices: dict[Function, Sequence[Choice]] = {}
    packed: dict[tuple[Constant, Layout], Constant] = {}
    cache = WorkloadCache()
    entries: dict[str, tuple[Record, Workload]] = {}

    def pack(node: Node) -> Node:
        if not (isinstance(node, Call) and isinstance(node.callee, Function)):
            return node
        kernel, variants = node.callee, workloads[node.callee]
        _check_classes(variants[0], node.args)
        if layouts := matches[variants[0].key].scheduled.layouts:
            kernel, args = _with_packed_weights(kernel, node.args, layouts, packed)
            node = Call(kernel, args)
            for each in variants:
                if (record := matches[each.key].record) and each.key not in entries:
                    entries[each.key] = record, cache.lower(node).at(each.sizes)
        choices[kernel] = [chosen[each.key] for each in variants]
        return node

    graph = everywhere(graph, lambda function: rewrite(function, pack))
    if store is not None and entries:
        store.derive(list(entries.values()))
    return PackedGraph(graph, choices, cache)


def final_schedules(
    packed: PackedGraph, target: Target, store: Store | None
) -> dict[Choice, BuildRequest]:
    """Step 2: a scheduled function for each distinct kernel, which takes its weights packed."""
    calls: dict[Choice, Call] = {}
    for kernel, call in kernel_calls(packed.graph).items():
        for choice in packed.choices[kernel]:
            calls.setdefault(choice, call)
    done = {choice: choice.request for choice in calls if choice.request}
    rewritten = {
        c: packed.cache.lower(call).at(c.sizes) for c, call in calls.items() if c not in done
    }
    keys = {c: (c.record.id, workload.hash) for c, workload in rewritten.items() if c.record}
    dummies = store.dummies(list(keys.values())) if store is not None and keys else {}
    for choice, workload in rewritten.items():
        original = Workload(replace(restore(workload.function), name=choice.name))
        if choice.record is None:
            scheduled = replay(original.function, choice.trace)
        elif dummy := dummies.get(keys[choice]):
            scheduled = apply_trace(original, dummy.trace, choice.record.workload, target)
        else:
            raise Error(f"the record for {choice.name} left the database meanwhile; compile again")
        inputs = enumerate(workload.function.inputs)
        layouts = {position: b.packing.layout for position, b in inputs if b.packing}
        assert scheduled.layouts == layouts, f"{choice.name} wants other layouts than were packed"
        done[choice] = BuildRequest(original, scheduled, choice.record)
    return done


def restore(rewritten: tir.Function) -> tir.Function:
    """The workload that a rewritten one came from: each block that unpacks a weight is dropped,
    and what it wrote is a constant parameter again."""
    weights: dict[ex.Buffer, ex.Buffer] = {}  # for a packed parameter, and for its unpacked copy

    def redirect(expr: ex.Expr) -> ex.Expr:
        if isinstance(expr, ex.Load) and expr.buffer in weights:
            return ex.Load(weights[expr.buffer], expr.indices)
        return expr

    blocks = []
    for block in rewritten.blocks:
        match block.reads:
            case [ex.Buffer(packing=ex.Packing(shape)) as packed]:
                weights[packed] = weights[block.writes[0]] = replace(
                    packed, shape=shape, packing=None, data=None
                )
            case _:
                blocks.append(replace(block, values=ex.rewrite(block.values, redirect)))
    inputs = [weights.get(buffer, buffer) for buffer in rewritten.inputs]
    return tir.plain_function(rewritten.name, inputs, rewritten.outputs, blocks, rewritten.symbols)


def _check_classes(workload: Workload, args: Sequence[Node]) -> None:
    """A kernel is right only for weights of the classes in its workload."""
    inputs = dict(enumerate(workload.function.inputs))
    for flat, arg in zip(_flat_positions(args), args, strict=False):
        kind = flat in inputs and inputs[flat].weight_class
        if kind and not (isinstance(arg, Constant) and kind.holds(arg.data)):
            raise Error(f"a weight of {workload.name} is not of the class that it needs, {kind}")


def _choice(workload: Workload, match: Match) -> Choice:
    scheduled = match.scheduled
    finished = None if scheduled.layouts else BuildRequest(workload, scheduled, match.record)
    return Choice(
        workload.name,
        workload.key,
        workload.sizes,
        match.kind,
        match.record,
        scheduled.trace,
        finished,
        workload.external_code,
    )


def _with_packed_weights(
    kernel: Function,
    args: Sequence[Node],
    layouts: Mapping[int, Layout],
    packed: dict[tuple[Constant, Layout], Constant],
) -> tuple[Function, tuple[Node, ...]]:
    """A kernel that unpacks some weights and then does the same, and its arguments."""
    params, outer = list(kernel.params), list(args)
    inner: list[Node] = list(params)
    packings = []
    for position, (flat, weight) in enumerate(zip(_flat_positions(args), args, strict=False)):
        if layout := layouts.get(flat):
            assert isinstance(weight, Constant)
            if (weight, layout) not in packed:
                view = layout.view(weight.data)  # Linking copies it.
                packed[weight, layout] = Constant(view, weight.weight_class)
            packing = ex.Packing(weight.data.shape, layout)
            outer[position] = packed[weight, layout]
            params[position] = Var(params[position].name, outer[position].type)
            inner[position] = Call(_UNPACK, (params[position],), {"packing": packing})
            packings.append((position, packing))
    attrs = {**kernel.attrs, "packings": tuple(packings)}
    return Function(tuple(params), Call(kernel, tuple(inner)), attrs), tuple(outer)


def _flat_positions(args: Sequence[Node]) -> Iterable[int]:
    """Where each argument starts among the kernel's inputs, in which tuples are flattened."""
    return accumulate((len(tensors(arg.type)) for arg in args), initial=0)


def _unpacked_type(types: Sequence[Type], attrs: Mapping[str, Any]) -> Type:
    [weight] = tensors(types[0])
    return TensorType(attrs["packing"].shape, weight.dtype)


def _unpack(args: Sequence[te.Tensor], attrs: Mapping[str, Any]) -> Sequence[te.Tensor]:
    packing: ex.Packing = attrs["packing"]

    def element(*axes: Any) -> te.Value:
        return te.Value(ex.Load(args[0], packing.layout.locate([axis.node for axis in axes])))

    return [te.compute(packing.shape, element, "unpack")]


_UNPACK = registry.Operator("unpack", registry.Kind.INJECTIVE, _unpacked_type, _unpack)
