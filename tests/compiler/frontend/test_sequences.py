"""Sequences whose length is known when compiling."""

import numpy as np
import pytest

from tests.dynamic_models import Dynamic, ints
from tests.onnx_graphs import Model, normal, operators
from tunewell import Error


def test_sequences_are_built_edited_and_joined():
    m = Model()
    x, y = m.input(normal(2, 5)), m.input(normal(2, 1))
    parts = m.SplitToSequence(x, np.int64(2), axis=-1)
    edited = m.SequenceErase(m.SequenceInsert(parts, y, np.int32(-1)), np.int64(0))
    rows = m.SequenceInsert(m.SplitToSequence(x, keepdims=0), normal(5))
    m.check(
        m.ConcatFromSequence(edited, axis=1),
        m.ConcatFromSequence(m.SequenceErase(rows), axis=-1, new_axis=1),
        m.ConcatFromSequence(m.SequenceInsert(m.SequenceEmpty(), x), axis=0, new_axis=1),
        m.SequenceAt(rows, m.Sub(m.SequenceLength(rows), np.int64(2))),
        m.SequenceAt(m.SplitToSequence(x, ints(1, 0, 4), axis=1, keepdims=0), np.int64(-1)),
        m.SequenceAt(m.SplitToSequence(x), np.int64(1)),
    )


def test_a_sequence_leaves_no_operator():
    m = Model()
    x = m.input(normal(3))
    y = m.SequenceAt(m.SequenceConstruct(m.Exp(x), m.Relu(x)), np.int64(1))
    assert operators(m.check(y)) == ["relu"]


def test_the_sizes_of_the_parts_may_be_an_input():
    m = Dynamic()
    x, sizes = m.input("n"), m.input(2, dtype="int64")
    last = m.SequenceAt(m.SplitToSequence(x, sizes), np.int64(1))
    m.check(last, [{"n": 3, sizes: [1, 2]}, {"n": 4, sizes: [4, 0]}])


@pytest.mark.parametrize(
    ("use", "cause"),
    [
        (lambda m, s: s, "is a sequence"),
        (lambda m, s: m.Relu(s), "is a sequence"),
        (lambda m, s: m.SequenceAt(s, np.int64(2)), "no position 2"),
        (lambda m, s: m.SequenceAt(s, np.int64(-3)), "no position -3"),
        (lambda m, s: m.SequenceLength(m.SequenceInsert(s, s)), "must be a sequence"),
        (lambda m, s: m.SequenceErase(m.SplitToSequence(m.input("n"))), "only grow at its end"),
    ],
)
def test_refusals(use, cause):
    m = Dynamic()
    with pytest.raises(Error, match=cause):
        m.compile(use(m, m.SplitToSequence(m.input(2, 3))))


def test_lengths_and_positions_that_only_a_run_can_tell():
    m = Dynamic()
    x, at, sizes = m.input(2, "n"), m.input(dtype="int64"), m.input("k", dtype="int64")
    splits = [m.SplitToSequence(x, axis=1, keepdims=keeps) for keeps in (0, 1)]
    splits += [m.SplitToSequence(x, by, axis=1) for by in (np.int64(2), sizes)]
    outputs = [m.SequenceAt(each, at) for each in (*splits, m.SplitToSequence(x))]
    outputs += [m.SequenceLength(each) for each in splits]
    outputs += [m.ConcatFromSequence(each, axis=1) for each in splits[1:]]
    outputs += [m.ConcatFromSequence(splits[0], axis=0, new_axis=new) for new in (0, 1)]
    program = m.check(outputs, [{"n": 5, at: n, sizes: [1, 0, 4]} for n in (-2, -1, 0, 1)])
    for wrong in {at: 3, sizes: [1, 0, 4]}, {at: 0, sizes: [1, 1]}, {at: 0, sizes: [6, -1]}:
        with pytest.raises(Error):
            program.run(m.feeds(n=5, **wrong))


def test_identity_passes_a_sequence_on():
    m = Model()
    both = m.SequenceConstruct(m.input(normal(2)), m.input(normal(3)))
    m.check(m.SequenceAt(m.Identity(both), 1))
