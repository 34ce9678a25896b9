"""Linear attention: each head keeps one matrix, which every token decays, writes to and reads."""

from typing import Any

from tunewell.compiler import te
from tunewell.compiler.dtypes import FLOATS
from tunewell.compiler.errors import Error
from tunewell.compiler.graph.registry import Kind, declare
from tunewell.compiler.graph.types import TensorType, TupleType
from tunewell.compiler.ops.checks import Shape, check_ints, common_dtype, most, same_size
from tunewell.compiler.ops.gather import check_indices
from tunewell.compiler.te import Tensor


def _attention_type(
    query: TensorType,
    key: TensorType,
    value: TensorType,
    decay: TensorType,
    rate: TensorType,
    state: TensorType,
    bounds: TensorType,
    *,
    corrects: bool = True,
    captured: int = 0,
) -> TupleType:
    floats = query, key, value, decay, rate, state
    check_indices(bounds)
    check_ints("captured", (captured,), 1, 0)
    if [len(each.shape) for each in (*floats, bounds)] != [4, 4, 5, 4, 3, 6, 1]:
        raise Error("its arguments must have 4, 4, 5, 4, 3, 6 and 1 dimensions")
    (batch, tokens, heads, *width), depth = value.shape, key.shape[3]
    queries, keys, count = query.shape[2], key.shape[2], state.shape[1]
    check_ints("the numbers of heads", (queries, keys, heads), 3, 1)
    if heads % keys or (heads % queries and queries % heads):
        raise Error(f"{queries} query heads and {keys} key heads cannot share {heads} value heads")
    for kind, shape in (
        (query, (batch, tokens, queries, depth)),
        (key, (batch, tokens, keys, depth)),
        (decay, (batch, tokens, heads, 1 if decay.shape[3] == 1 else depth)),
        (rate, (batch, tokens, heads)),
        (state, (batch, count, heads, depth, *width)),
        (bounds, (count + 1,)),
    ):
        for size, wanted in zip(kind.shape, shape, strict=True):
            same_size(size, wanted)
    read = batch, tokens, heads, most(queries // heads, 1), *width
    results = read, state.shape, (batch, count, captured, heads, *width)
    return TupleType(tuple(TensorType(shape, common_dtype(floats, FLOATS)) for shape in results))


# A scan would keep the state after every token.
@te.hybrid
def _attended(
    shape: Any,
    query: Any,
    key: Any,
    value: Any,
    decay: Any,
    rate: Any,
    first: Any,
    bounds: Any,
    corrects: bool,
    captured: int,
    per_head: bool,
) -> Any:
    batch, count, heads, depth, parts, lanes = first.shape
    read = te.zeros(shape, value.dtype)
    state = te.zeros(first.shape, value.dtype)
    written = te.zeros((batch, count, captured, heads, parts, lanes), value.dtype)
    for b in range(batch):
        for h in range(heads):
            for n in range(count):
                for i in range(depth):
                    for p in range(parts):
                        for j in range(lanes):
                            state[b, n, h, i, p, j] = first[b, n, h, i, p, j]
                for t in range(bounds[n], bounds[n + 1]):
                    new = te.zeros((parts, lanes), value.dtype)
                    for i in range(depth if corrects else 0):
                        weight = key[b, t, h * key.shape[2] // heads, i]
                        weight *= decay[b, t, h, 0 if per_head else i]
                        for p in range(parts):
                            for j in range(lanes):
                                new[p, j] += state[b, n, h, i, p, j] * weight
                    for p in range(parts):
                        for j in range(lanes):
                            new[p, j] = (value[b, t, h, p, j] - new[p, j]) * rate[b, t, h]
                        if captured and t - bounds[n].astype("int64") < captured:
                            for j in range(lanes):
                                written[b, n, t - bounds[n].astype("int64"), h, p, j] = new[p, j]
                    sums = te.zeros(shape[3:], value.dtype)
                    for i in range(depth):
                        kept = decay[b, t, h, 0 if per_head else i]
                        own = key[b, t, h * key.shape[2] // heads, i]
                        for p in range(parts):
                            for j in range(lanes):
                                state[b, n, h, i, p, j] = (
                                    state[b, n, h, i, p, j] * kept + new[p, j] * own
                                )
                        for g in range(shape[3]):
                            asked = query[b, t, h * query.shape[2] // heads + g, i]
                            for p in range(parts):
                                for j in range(lanes):
                                    sums[g, p, j] += state[b, n, h, i, p, j] * asked
                    for g in range(shape[3]):
                        for p in range(parts):
                            for j in range(lanes):
                                read[b, t, h, g, p, j] = sums[g, p, j]
    return read, state, written


def _attention(result: Shape, *args: Tensor, corrects: bool, captured: int) -> Any:
    return _attended(result, *args, corrects, captured, args[3].shape[3] == 1, name="attended")


# Queries, keys and decay factors are `[batch, token, head, depth]`, and `bounds` cuts the tokens
# into sequences. A value has two axes, so that the last can run as one vector. Each token scales
# its sequence's `state`, `[batch, sequence, head, depth, *value]`, by `decay`, and adds its key
# times `rate * value`. If it `corrects`, what the state already gives for that key is first taken
# from the value. The results are what each of a head's queries reads, the last states, and what
# the first `captured` tokens of each sequence multiplied their keys by.
declare("linear_attention", Kind.OPAQUE, _attention_type, _attention)
