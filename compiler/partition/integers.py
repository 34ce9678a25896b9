"""Layers on bytes, for processors that have no single instruction for their dot products.

x86 multiplies and adds pairs of bytes in 16 bits, which is fast and can saturate. So a layer takes
that instruction only if its weights, as they are or reordered, are of a class that cannot.
"""

from collections.abc import Callable, Hashable, Iterator, Mapping, Sequence
from math import prod
from typing import NamedTuple, TypeAlias, TypeGuard

import numpy as np

from tunewell.compiler.dtypes import Array
from tunewell.compiler.graph.extract import inline_calls
from tunewell.compiler.graph.matching import is_call, shape_of, tensor_type
from tunewell.compiler.graph.nodes import (
    Call,
    Constant,
    Function,
    Node,
    operands,
    post_order,
    rewrite,
    with_operands,
)
from tunewell.compiler.ops import call
from tunewell.compiler.ops.picked import PICKED_CONV, PICKED_MATMUL
from tunewell.compiler.ops.window import CHANNELS_LAST
from tunewell.compiler.partition.implementations import Implementation, is_depthwise
from tunewell.compiler.partition.pairing import reordered
from tunewell.compiler.target.target import Target
from tunewell.compiler.tir.index import size_of
from tunewell.compiler.tir.weight_class import WINDOW, WORD_COUNTS, WeightClass

_FEW_COLUMNS = 4
_EXACT_TAPS = 2**24 // (255 * 128)  # So many products of bytes sum exactly in float32.


class _Form(NamedTuple):
    """`apply` gives a layer on `weights`, in place of its own."""

    name: str
    apply: Callable[[Call, Sequence[Constant]], Node]
    weights: Sequence[Constant]


_Layers: TypeAlias = Mapping[Call, Array]


class ByteLayers:
    """Arranges each weight once, however many candidates use it."""

    def __init__(self, target: Target) -> None:
        self._lanes = target.lanes("int32") * target.sums_pairs
        self._known: dict[Hashable, tuple[Array, list[_Form]]] = {}

    def implementations(self, plain: Implementation, args: Sequence[Node]) -> list[Implementation]:
        """Those of a kernel with one such layer. With several, each takes its fastest form."""
        function = inline_calls(plain.function)
        forms = {layer: self._forms(layer, data) for layer, data in _layers(function, args).items()}
        if len(forms) == 1:
            [(layer, own)] = forms.items()
            return [_in_forms(plain.name, function, {layer: form}) for form in own]
        fastest = {layer: own[0] for layer, own in forms.items()}
        return [_in_forms(plain.name, function, fastest)] if forms else []

    def every_class(self, plain: Implementation, args: Sequence[Node]) -> Iterator[Implementation]:
        """What a kernel with one such layer might have with any weights. None is to be run."""
        function = inline_calls(plain.function)
        for layer, data in _layers(function, args).items():
            zeros = np.zeros(tensor_type(layer.args[1]).fixed_shape, data.dtype)
            for form in _forms(layer, zeros, self._lanes_for(layer), every=True):
                yield _in_forms(plain.name, function, {layer: form})

    def _forms(self, layer: Call, data: Array) -> list[_Form]:
        shape = tensor_type(layer.args[1]).fixed_shape
        lanes = self._lanes_for(layer)
        shape = *filter((1).__ne__, shape[:-2]), *shape[-2:]
        key = id(data), shape, lanes, is_depthwise(layer)
        if key not in self._known:
            self._known[key] = data, _forms(layer, data.reshape(shape), lanes, every=False)
        return self._known[key][1]

    def _lanes_for(self, layer: Call) -> int:
        """0 where pairs cannot be used. A shuffle would read past data that has spare channels."""
        return 0 if layer.attrs.get("spare") else self._lanes


def is_byte_layer(node: Node) -> TypeGuard[Call]:
    """Whether this is a layer of unsigned by signed bytes."""
    sides = node.args[:2] if is_call(node, "conv", "matmul") else ()
    return [tensor_type(side).dtype for side in sides] == ["uint8", "int8"]


def _layers(function: Function, args: Sequence[Node]) -> _Layers:
    """Those on bytes that have other forms, each with its constant weights."""
    given, found = dict[Node, Node](zip(function.params, args, strict=True)), {}
    for layer in filter(is_byte_layer, post_order([function.body])):
        w = layer.args[1]
        weights = given.get(w.args[0] if is_call(w, "reshape") else w)
        is_wide = size_of(shape_of(w)[-1]) >= _FEW_COLUMNS
        if isinstance(weights, Constant) and weights.data.size and is_wide and _has_forms(layer):
            found[layer] = weights.data
    return found


def _has_forms(layer: Call) -> bool:
    if is_call(layer, "matmul"):
        return len(shape_of(layer.args[1])) == 2 and isinstance(shape_of(layer.args[0])[-1], int)
    if is_depthwise(layer):
        return prod(tensor_type(layer.args[1]).fixed_shape[:-1]) <= _EXACT_TAPS
    return bool(layer.attrs["groups"] == 1 and layer.attrs["layout"] == CHANNELS_LAST)


def _forms(layer: Call, weights: Array, lanes: int, every: bool) -> list[_Form]:
    """The fastest comes first. With `every`, a faster one rules no other out."""
    if is_depthwise(layer):
        return [_Form("in floats", _with_float_sums, [Constant(weights.astype("float32"))])]
    safe, depth = list(_safe_forms(weights, lanes, every))[::-1], weights.shape[-2]
    # A last window that is partly empty may cost a short sum more than its pairs gain.
    is_wasteful = len(safe) == 1 and safe[0].apply is _with_picks and -depth % WINDOW * 8 > depth
    if safe and not (is_wasteful or every):
        return safe
    return [*safe, _Form("widened", _with_wide_data, [Constant(weights.astype("int16"))])]


def _safe_forms(weights: Array, lanes: int, every: bool) -> Iterator[_Form]:
    """The most words that the weights allow as they are, and then any more that an order allows."""
    best = 0
    for words in WORD_COUNTS if lanes else ():
        if (every or not best) and (kind := WeightClass("pairs", words)).holds(weights):
            best = words
            yield _Form(f"pairs, {words} in 16 bits", _with_weights, [Constant(weights, kind)])
    depth = weights.shape[-2]
    starts = WeightClass("starts", depth)
    for words in WORD_COUNTS if lanes and starts.suits((depth,), "uint16") else ():
        if (every or words > best) and (found := reordered(weights, lanes, words)):
            best = words
            kinds = WeightClass("pairs", words), starts, WeightClass("picks", WINDOW)
            own = list(map(Constant, found, kinds))
            yield _Form(f"reordered pairs, {words} in 16 bits", _with_picks, own)


def _in_forms(name: str, function: Function, forms: Mapping[Call, _Form]) -> Implementation:
    originals = iter(post_order([function.body]))

    def rule(node: Node) -> Node:
        original = next(originals)
        if isinstance(node, Call) and isinstance(original, Call) and original in forms:
            return forms[original].apply(node, forms[original].weights)
        is_behind = is_call(original, "requantize") and original.args[0] in forms
        if is_behind and is_call(sums := operands(node)[0], "cast"):  # It takes floats as they are.
            return with_operands(node, [*sums.args, *operands(node)[1:]])
        return node

    names = " and ".join(dict.fromkeys(form.name for form in forms.values()))
    return Implementation(f"{name}, {names}", rewrite(function, rule))


def _fitted(weight: Constant, shape: Sequence[int]) -> Constant:
    """A 1x1 convolution and its matmul share their weights, which differ in axes of size 1."""
    return Constant(weight.data.reshape(shape), weight.weight_class)


def _with_weights(layer: Call, weights: Sequence[Constant]) -> Node:
    x, w, *border = layer.args
    return with_operands(layer, [x, _fitted(weights[0], tensor_type(w).fixed_shape), *border])


def _with_wide_data(layer: Call, weights: Sequence[Constant]) -> Node:
    if is_call(layer, "conv"):  # It widens its data as it pads.
        return _with_weights(layer, weights)
    x, w = layer.args
    own = _fitted(weights[0], tensor_type(w).fixed_shape)
    return call("matmul", call("cast", x, dtype="int16"), own)


def _with_float_sums(layer: Call, weights: Sequence[Constant]) -> Node:
    return call("cast", _with_weights(layer, weights), dtype="int32")


def _with_picks(layer: Call, weights: Sequence[Constant]) -> Node:
    (x, old, *border), (w, starts, picks) = layer.args, weights
    taps, panels = tensor_type(old).fixed_shape[:-2], len(starts.data)
    own = (
        _fitted(w, (*taps, *w.data.shape[-2:])),
        _fitted(starts, (panels, *taps, -1)),
        _fitted(picks, (panels, *taps, *picks.data.shape[-3:])),
    )
    if is_call(layer, "matmul"):
        return Call(PICKED_MATMUL, (x, *own))
    attrs = {name: layer.attrs[name] for name in ("strides", "dilations", "pads")}
    return Call(PICKED_CONV, (x, *own, *border), attrs)
