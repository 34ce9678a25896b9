"""A decoder-only language model, as a graph that keeps its cache in place.

The model is imported for one sequence of `length` new tokens after `past` earlier ones. Its mask
and positions then follow from those two sizes, each `concat(past, new)` becomes an append to a
buffer that the caller owns, and the logits are those of the last position.

A cache is `[capacity, heads, size]`. With the positions first, the part that is filled is one piece
of memory, so kernels read it where it lies and know nothing of the capacity.
"""

import re
from collections.abc import Mapping, Sequence

import numpy as np

from tunewell.compiler.errors import Error
from tunewell.compiler.frontend.building import integer, number
from tunewell.compiler.frontend.last_row import last_row
from tunewell.compiler.frontend.long_contexts import choosing_by
from tunewell.compiler.frontend.sizes import Declared, tuned_sizes
from tunewell.compiler.graph.matching import is_call, shape_of, tensor_type
from tunewell.compiler.graph.nodes import (
    Call,
    Constant,
    Function,
    Node,
    Tuple,
    Var,
    operands,
    post_order,
    rewrite,
)
from tunewell.compiler.graph.types import TensorType
from tunewell.compiler.ops import call
from tunewell.compiler.ops.state import APPEND
from tunewell.compiler.runtime.generation import CHUNK, LOGITS, PAST, TOKENS
from tunewell.compiler.tir.index import Dim, Symbol, dim, index

_LENGTH, _PAST, _CAPACITY = (index(Symbol(name)) for name in ("length", "past", "capacity"))
_MASK, _POSITIONS = "attention_mask", "position_ids"
_BRANCH = "use_cache_branch"  # Optimum's merged files have a graph with a past, and one without.
_CACHE_NAME = re.compile(r"past(_key_values|_keys?|_values?)?([._].*)?")
_EXPORT = "export it with its cache, as past_key_values inputs and present outputs"


def sizes_to_tune_at(dims: object, shapes: object) -> dict[str, tuple[int, ...]]:
    """Decoding and a prompt's chunks, each after a short and a long context."""
    given = dims or {}
    if shapes or not isinstance(given, Mapping) or not set(given) <= {"length", "past"}:
        raise Error(
            "with generate=True the sizes come from the decoder; leave out shapes, and give dims "
            "only for 'length' and 'past', the sizes to tune at"
        )
    lists = {name: [sizes] if isinstance(sizes, int) else sizes for name, sizes in given.items()}
    return tuned_sizes({"length": [1, CHUNK], "past": [128, 1024], **lists, "capacity": [2048]})


def decoder_shapes(declared: Mapping[str, Declared]) -> dict[str, tuple[Dim, ...]]:
    """The shape of each of a decoder's inputs, whatever names the file has for their sizes."""
    if not any(map(_CACHE_NAME.fullmatch, declared)):
        raise Error(f"the model has no key-value cache, so it cannot generate; {_EXPORT}")
    if TOKENS not in declared:
        raise Error(f"the model has no input {TOKENS!r}; export a decoder-only model of text")
    if isinstance(length := (declared[TOKENS] or [None])[-1], int):
        raise Error(
            f"the model's {TOKENS!r} has the fixed length {length}, so it cannot take both a "
            "prompt and single tokens; export it with a dynamic length"
        )
    shapes: dict[str, tuple[Dim, ...]] = {}
    for name, own in declared.items():
        if name in (TOKENS, _POSITIONS, _MASK):
            shapes[name] = 1, dim(_PAST + _LENGTH if name == _MASK else _LENGTH)
        elif name == _BRANCH:
            shapes[name] = (1,) * len([1] if own is None else own)
        elif _CACHE_NAME.fullmatch(name) and own and len(own) == 4:
            heads, size = (
                n if isinstance(n, int) else index(Symbol(f"{name}[{axis}]"))
                for axis, n in ((1, own[1]), (3, own[3]))
            )
            shapes[name] = 1, heads, _PAST, size
        else:
            raise Error(
                f"generate=True cannot fill the input {name!r}; it knows {TOKENS}, {_MASK}, "
                f"{_POSITIONS}, and caches of the shape [batch, heads, past, size]"
            )
    return shapes


def decoder_values(params: Sequence[Var]) -> dict[Node, Node]:
    """The inputs that are the same in every run. A prompt is run after an empty past."""
    kinds = {param: tensor_type(param) for param in params if param.name == _BRANCH}
    return {param: Constant(np.ones(k.fixed_shape, k.dtype)) for param, k in kinds.items()}


def for_generation(model: Function) -> Function:
    """From the graph that was imported with `decoder_shapes`."""
    assert isinstance(model.body, Tuple)
    given = {param.name: param for param in model.params}
    results = dict(zip(model.attrs["outputs"], model.body.fields, strict=True))
    logits = results.get(LOGITS, model.body.fields[0])
    tokens = Var(TOKENS, TensorType((1, _LENGTH), "int64"))
    new, caches = _derived(given, tokens) | decoder_values(model.params), list[Var]()
    if _BRANCH in given and not any(map(_compares_positions, post_order([logits]))):
        raise Error(
            f"the model's branch for {_BRANCH} has no causal mask, so it cannot take a prompt; "
            "export it again as one graph, which takes any number of tokens after its past"
        )
    presents = {_source(result) for result in model.body.fields}
    for node in post_order([logits]):
        past = _source(node.args[0]) if is_call(node, "concat") else None
        if isinstance(past, Var) and past not in new and node in presents and _appends(node):
            _, heads, _, size = shape_of(node)
            caches.append(Var(past.name, TensorType((_CAPACITY, heads, size), "float32")))
            new[node] = caches[-1]
    originals = iter(post_order([logits]))

    def rule(node: Node) -> Node:
        if isinstance(found := new.get(next(originals), node), Var) and found in caches:
            return _appended(found, operands(node)[1])
        return found

    body = _last_row(rewrite(Function((), logits), rule).body)
    body, thresholds = choosing_by(body, dim(_PAST + _LENGTH), _CAPACITY)
    params = tokens, Var(PAST, TensorType((_PAST, 0), "uint8")), *caches
    _check_inputs(body, params, caches)
    attrs = {"outputs": (LOGITS,), "caches": tuple(cache.name for cache in caches)}
    return Function(params, Tuple((body,)), {**model.attrs, **attrs, "thresholds": thresholds})


def _derived(given: Mapping[str, Var], tokens: Var) -> dict[Node, Node]:
    places = call("add", call("arange", count=_LENGTH), integer(_PAST))
    values: dict[str, Node] = {
        TOKENS: tokens,
        _MASK: call("broadcast_to", number(1, "int64"), shape=(1, _PAST + _LENGTH)),
        _POSITIONS: call("reshape", places, shape=(1, _LENGTH)),
    }
    return {
        given[name]: call("cast", value, dtype=tensor_type(given[name]).dtype)
        for name, value in values.items()
        if name in given
    }


def _compares_positions(node: Node) -> bool:
    """Whether it may be a causal mask: a comparison, or a part of a table, for pairs of tokens."""
    if not is_call(node, "less", "less_equal", "slice", "dynamic_slice"):
        return False
    own, source = (sum(not isinstance(n, int) for n in shape_of(x)) for x in (node, node.args[0]))
    return own > 1 and (source < own or is_call(node, "less", "less_equal"))


def _source(node: Node) -> Node:
    """What a value is, behind checks of its shape, changes of its type, and joins with nothing."""
    while is_call(node, "expect_shape", "expect_sizes", "cast", "concat") and len(node.args) == 1:
        node = node.args[0]
    return node


def _appends(concat: Node) -> bool:
    assert isinstance(concat, Call)
    batch, heads, total, size = shape_of(concat) if len(shape_of(concat)) == 4 else (0,) * 4
    fixed = isinstance(heads, int) and isinstance(size, int) and batch == 1
    fits = len(concat.args) == 2 and concat.attrs["axis"] == 2 and total == _PAST + _LENGTH
    return fixed and fits and tensor_type(concat).dtype == "float32"


def _appended(cache: Var, new: Node) -> Node:
    rows = call("transpose", new, order=(0, 2, 1, 3))
    rows = call("reshape", rows, shape=shape_of(rows)[1:])
    filled = Call(APPEND, (cache, rows), {"start": _PAST})
    return call(
        "transpose", call("reshape", filled, shape=(1, *shape_of(filled))), order=(0, 2, 1, 3)
    )


def _check_inputs(body: Node, params: Sequence[Var], caches: Sequence[Var]) -> None:
    strays = [n.name for n in post_order([body]) if isinstance(n, Var) and n not in params]
    names = [cache.name for cache in caches]
    if faulty := [*strays, *(name for name in names if names.count(name) > 1)]:
        raise Error(
            f"the model does not just append its new tokens to the cache {faulty[0]!r}, so that "
            f"cannot stay in place; {_EXPORT}, each the whole of the past and the new tokens"
        )
    if not caches:
        raise Error(f"the model's logits do not depend on its cache; {_EXPORT}")


def _last_row(logits: Node) -> Node:
    """As float32[vocabulary]."""
    *outer, vocabulary = shape_of(logits) or (_LENGTH,)
    if not isinstance(vocabulary, int) or any(size not in (1, _LENGTH) for size in outer):
        raise Error(f"the logits must be [batch, length, vocabulary], not {logits.type}")
    last = call("reshape", last_row(logits, _LENGTH), shape=(vocabulary,))
    return call("cast", last, dtype="float32")
