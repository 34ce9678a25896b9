"""Attention over caches of a fixed capacity, compared with ONNX Runtime."""

from functools import partial

import numpy as np
import pytest
from onnx import TensorProto
from onnxruntime import OrtValue

from tests.compiler.frontend.test_microsoft import Fixed, Symbolic, int32
from tests.onnx_graphs import assert_close, normal
from tunewell import Error
from tunewell.compiler.frontend.load import load_graph

DECODER = "DecoderMaskedMultiHeadAttention"


class WithScores(Symbolic):
    """ONNX Runtime infers no type for the scores."""

    def build(self, outputs):
        model = super().build(outputs)
        for output in model.graph.output:
            output.type.tensor_type.elem_type = TensorProto.FLOAT
        return model


def fails(program, feeds):
    with pytest.raises(Error, match=r"out of range|must be equal"):
        program.run(feeds)


def test_a_decoder_attends_to_given_keys():
    m = WithScores()
    q, mask = m.input("n", 1, 8), m.input("n", "t", dtype="int32")
    attend = partial(m.ms, DECODER, q, *(m.input("n", 2, "t", 4) for _ in range(2)), num_heads=2)
    y, *_, scores = attend(
        mask, *[""] * 6, normal(24), mask_filter_value=-2.0, output_qk=1, outputs=4
    )
    m.nodes[-1].output[1:3] = "", ""
    m.check([y, scores, attend(scale=0.2)], [{"n": 2, "t": 3, mask: [[1, 0, 1], [0, 1, 1]]}])


@pytest.mark.parametrize("sizes", [(4, 2, 5), ("n", "g", "room")])
def test_a_decoder_adds_to_its_cache(sizes):
    m, (batch, groups, room), rng = WithScores(), sizes, np.random.default_rng(0)
    new, past = [m.input(batch, 1, 8) for _ in range(3)], [m.input(batch, 2, room, 4) for _ in "kv"]
    mask, before = m.input(batch, "t", dtype="int32"), m.input(1, dtype="int32")
    width, origins = m.input(1, dtype="int32"), m.input(groups, 2, room, dtype="int32")
    attend = partial(m.ms, DECODER, *new, num_heads=2, past_present_share_buffer=1)
    masked = partial(attend, mask, m.input(1, 2, 1, "t"), *past, before, mask_filter_value=-2.0)
    outputs = [
        attend("", "", *past, before, scale=0.2, outputs=3)[0],
        *masked("", "", normal(24), output_qk=1, outputs=4),
        *masked(width, origins, output_qk=1, outputs=4),
    ]
    shared = {"n": 4, "g": 2, "room": 5, width: [2], origins: rng.integers(2, size=(2, 2, 5))}
    cases = [
        shared | {"t": t, before: [t - 1], mask: rng.integers(2, size=(4, t))} for t in (1, 3, 5)
    ]
    program = m.check(outputs, cases)
    for wrong in [-1], [1], [5], [2**31 - 1]:
        fails(program, m.feeds(**cases[1] | {before: wrong}))
    fails(program, m.feeds(**cases[1] | {width: [4]}))
    fails(program, m.feeds(**cases[1] | {origins: np.full((2, 2, 5), 2)}))


# Two layouts of four blocks. The second one's third row has no block.
ROWS = int32([[0, 1, 3, 5, 8], [0, 1, 2, 2, 4]])
COLUMNS = int32([[0, 0, 1, 1, 2, 0, 2, 3], [0, 1, 3, 0, 0, 0, 0, 0]])


def run_in_place(session, feeds, pasts):
    """ONNX Runtime needs each present to be its past."""
    binding, (y, *presents) = session.io_binding(), session.get_outputs()
    values = {name: OrtValue.ortvalue_from_numpy(x.copy()) for name, x in feeds.items()}
    for name, value in values.items():
        binding.bind_ortvalue_input(name, value)
    binding.bind_output(y.name)
    for present, past in zip(presents, pasts, strict=True):
        binding.bind_ortvalue_output(present.name, values[past])
    session.run_with_iobinding(binding)
    return binding.copy_outputs_to_cpu()


@pytest.mark.parametrize(
    ("sizes", "is_packed", "attrs"),
    [
        ((1, 1), False, {"scale": 0.1}),
        (("n", "s"), False, {"do_rotary": 1}),
        (("n", "s"), True, {"do_rotary": 1, "rotary_interleaved": 1}),
    ],
)
def test_sparse_attention(sizes, is_packed, attrs):
    m = Symbolic()
    new = [m.input(*sizes, n) for n in ([128] if is_packed else (64, 32, 32))]
    past = [m.input(sizes[0], 2, 60, 16) for _ in "kv"]
    columns, total = m.input(2, 8, dtype="int32"), m.input(dtype="int32")
    lengths, caches = m.input(sizes[0], dtype="int32"), [normal(64, 8, seed=n) for n in range(2)]
    inputs = *[*new, "", ""][:3], *past, ROWS, columns, total, lengths, *caches
    heads = {"num_heads": 4, "kv_num_heads": 2, "sparse_block_size": 16}
    outputs = m.ms("SparseAttention", *inputs, **heads, **attrs, outputs=3)
    program, session = m.compile(outputs), m.session(outputs)
    steps = [(1, [1, 1]), (1, [60, 17]), (1, [33, 40]), (55, [55, 55]), (5, [35, 50])]
    for length, own in [(1, [40]), (1, [60])] if sizes == (1, 1) else steps:
        case = {"n": len(own), "s": length, columns: COLUMNS, total: max(own), lengths: own}
        feeds = m.feeds(**case)
        # It mixes up sequences of different lengths, so it runs each by itself.
        alone = (
            feeds | {x: feeds[x][n : n + 1] for x in (*new, *past, lengths)} | {total: int32(each)}
            for n, each in enumerate(own)
        )
        wanted = zip(*(run_in_place(session, each, past) for each in alone), strict=True)
        assert_close(program.run(feeds).values(), list(map(np.concatenate, wanted)))
    for wrong in {lengths: [0] * len(own)}, {total: 9}, {total: 61}, {columns: COLUMNS + 4}:
        fails(program, m.feeds(**case | wrong))


def test_what_lies_past_a_sequences_end_changes_nothing():
    """ONNX Runtime reads stray memory for a padded prompt, so it gets one without padding."""
    m = Symbolic()
    new, past = [m.input("n", "s", 32) for _ in "qkv"], [m.input("n", 2, 64, 16) for _ in "kv"]
    total, lengths = m.input(dtype="int32"), m.input("n", dtype="int32")
    inputs = *new, *past, ROWS, COLUMNS, total, lengths
    outputs = m.ms("SparseAttention", *inputs, num_heads=2, **SPARSE, outputs=3)
    program, session = m.compile(outputs), m.session(outputs)
    for length, longest, own in (20, 20, 7), (1, 30, 18):
        feeds = m.feeds(n=2, s=length, **{total: longest, lengths: [own, longest]})
        for name in new:
            feeds[name][0, own:] = np.nan
        for name in past:
            feeds[name][0, :, own:] = np.nan
        alone = {x: feeds[x][:1, :own] for x in new} | {x: feeds[x][:1] for x in past}
        wanted, *_ = run_in_place(session, alone | {total: int32(own), lengths: int32([own])}, past)
        assert_close([program.run(feeds)[outputs[0]][:1, :own]], [wanted])


def test_beams_take_no_bias_for_each_sequence():
    m = Fixed()
    row, cache = m.input(normal(2, 1, 8)), m.input(normal(2, 2, 5, 4))
    inputs = row, row, row, "", normal(2, 2, 1, 2), cache, cache, ONE
    attend = partial(m.ms, DECODER, *inputs, num_heads=2, past_present_share_buffer=1)
    m.check(attend(ONE, np.zeros((2, 1, 5), "int32"), outputs=3)[0])
    with pytest.raises(Error, match="several beams"):
        load_graph(m.build(attend(ONE + 1, np.zeros((1, 2, 5), "int32"))))


ROW, CACHE, ONE = normal(1, 1, 8), normal(1, 2, 5, 4), int32([1])
SPARSE = {"kv_num_heads": 2, "sparse_block_size": 16}
TURNED = [ROW, ROW, CACHE, CACHE, ROWS, COLUMNS, ONE, ONE, normal(5, 2)]


@pytest.mark.parametrize(
    ("op_type", "inputs", "attrs", "cause"),
    [
        (DECODER, [], {}, "packed"),
        (DECODER, [ROW, ROW], {}, "4 dimensions"),
        (DECODER, [ROW, ROW, "", "", CACHE, CACHE, ONE], {"past_present_share_buffer": 0}, "share"),
        (DECODER, [CACHE, CACHE, int32([[1]])], {}, "1 and 5 must be equal"),
        ("SparseAttention", [ROW, ROW, CACHE, CACHE, ROWS, ROWS[:1], ONE, ONE], SPARSE, "equal"),
        ("SparseAttention", [ROW, ROW, CACHE, CACHE, *[ROWS.T] * 2, ONE, ONE], SPARSE, "5 layouts"),
        ("SparseAttention", [*TURNED, normal(5, 1)], SPARSE | {"do_rotary": 1}, "must be equal"),
        ("SparseAttention", [*TURNED, normal(5, 2)], SPARSE | {"do_rotary": 2}, "do_rotary 2"),
    ],
)
def test_what_does_not_fit_is_refused(op_type, inputs, attrs, cause):
    m = Fixed()
    y = m.ms(op_type, m.input(ROW), *inputs, num_heads=2, **attrs)
    with pytest.raises(Error, match=f"{op_type}.*{cause}"):
        load_graph(m.build(y))
