"""What keeps Winograd's convolution and his inner product right on any input.

Their rounding errors follow the largest values, and an infinity becomes NaNs. So a cheap kernel
finds the images or rows in which that would show, and a direct sum computes those. Both kernels
take the default schedule, and belong to the guarded kernel's step in the report and the profile.
"""

import functools
from collections.abc import Mapping, Sequence
from dataclasses import dataclass

from tunewell.compiler.building.kernels import BuildRequest
from tunewell.compiler.graph.extract import inline_calls
from tunewell.compiler.graph.matching import is_call, shape_of
from tunewell.compiler.graph.nodes import Call, Constant, Function, Node, Var, post_order, rewrite
from tunewell.compiler.graph.types import tensors
from tunewell.compiler.lowering.workloads import WorkloadCache
from tunewell.compiler.ops import call
from tunewell.compiler.ops.inner_product import INNER_PRODUCT, UNEVEN_ROWS
from tunewell.compiler.ops.window import CHANNELS_LAST
from tunewell.compiler.ops.winograd import UNEVEN_IMAGES
from tunewell.compiler.partition import inner_product
from tunewell.compiler.schedule.generate import generate
from tunewell.compiler.stages.decisions import Decisions
from tunewell.compiler.target.target import Target
from tunewell.compiler.tir.index import Index
from tunewell.compiler.vm.lower import Guard

_USUAL_SIZE = 32


@dataclass(frozen=True, slots=True)
class Guards:
    """`requests` has each kernel that they call, with the dimensions that its symbols stand for."""

    around: Mapping[Function, Guard]
    requests: Mapping[Function, tuple[tuple[Index, ...], BuildRequest]]


def guard_kernels(decisions: Decisions, packed: Sequence[Function], target: Target) -> Guards:
    """`packed` has what the layout rewrite made of the decided kernels, in their order."""
    around, requests, cache = {}, {}, WorkloadCache()
    requested = functools.cache(lambda w: BuildRequest(w, generate(w.function, target)))
    for kernel, (own, selection) in zip(packed, decisions.selections.items(), strict=True):
        way, main = selection.candidate.implementation, selection.candidate.lowered
        if not (main and (way.weights or way.name == inner_product.NAME)):
            continue
        around[kernel] = made = _guard(kernel, way.weights) if way.weights else _row_guard(kernel)
        sizes = dict(zip(main.dims, decisions.variants[own][0].sizes, strict=True))
        for each in (made.test, made.fallback):
            assert isinstance(each.callee, Function)
            lowered = cache.lower(each)
            workload = lowered.at(tuple(sizes.get(size, _USUAL_SIZE) for size in lowered.dims))
            requests[each.callee] = lowered.dims, requested(workload)
    return Guards(around, requests)


def _guard(kernel: Function, weights: Constant) -> Guard:
    """For a kernel around Winograd's convolution with these 3x3 weights."""
    function = inline_calls(kernel)
    [fast] = (node for node in post_order([function.body]) if is_call(node, "winograd"))
    assert isinstance(fast, Call)
    x, taps = fast.args
    groups = shape_of(x)[-1] // shape_of(weights)[2]
    test = Call(UNEVEN_IMAGES, (x,), {**fast.attrs, "groups": groups})
    uneven, result = Var("uneven", tensors(test.type)[0]), Var("result", function.body.type)

    # A kernel that transforms its weights itself has them already, and they are stored once.
    own = Var("weights", weights.type)
    if shape_of(taps) != shape_of(own):
        taps = own
    conv = call("conv", x, taps, pads=fast.attrs["pads"], groups=groups, layout=CHANNELS_LAST)
    direct = rewrite(function, lambda node: conv if node is fast else node).body
    mended = _closed(call("where", uneven, direct, result))
    return Guard(_closed(test), mended, uneven, result, {own: weights})


def _row_guard(kernel: Function) -> Guard:
    """For a kernel around an inner product, whose scaled weights serve a direct sum too."""
    function = inline_calls(kernel)
    [fast] = (node for node in post_order([function.body]) if is_call(node, INNER_PRODUCT.name))
    assert isinstance(fast, Call)
    test = Call(UNEVEN_ROWS, fast.args[:3:2])
    rows, result = Var("uneven", tensors(test.type)[0]), Var("result", function.body.type)
    plain = Call(INNER_PRODUCT, fast.args, {"direct": True})
    direct = rewrite(function, lambda node: plain if node is fast else node).body
    return Guard(_closed(test), _closed(call("where", rows, direct, result)), rows, result, {})


def _closed(value: Node) -> Call:
    """The call of a kernel that computes a value from the variables in it."""
    variables = tuple(node for node in post_order([value]) if isinstance(node, Var))
    return Call(Function(variables, value), variables)
