"""The compiler's lookup, on every store."""

from unittest.mock import Mock

import pytest

from tests.compiling import proven
from tests.database.samples import HERE, OTHER_MACHINES, matmul, record, threads
from tunewell.compiler.records.lookup import lookup
from tunewell.compiler.schedule.generate import generate
from tunewell.compiler.schedule.trace import Instruction, Trace

PLAIN, FUSED = matmul(), matmul(relu=True)
BROKEN = Trace((Instruction("no_such_primitive", (), 0),))


def tuned(workload, target=HERE):
    """A trace whose first open decision is not the default's."""
    changed = []

    def choose(name, choices):
        if changed or len(choices) == 1:
            return choices[0]
        changed.append(name)
        return choices[1]

    return generate(workload.function, target, choose).trace


def test_each_kind_of_record_displaces_the_one_before(store):
    default = lookup([FUSED], HERE, store)[FUSED.hash]
    assert (default.kind, default.record) == ("default", None)
    assert default.scheduled.trace == generate(FUSED.function, HERE).trace

    steps = [
        (FUSED, 1, "other_threads"),
        (PLAIN, 2, "other_threads"),
        (FUSED, 2, "other_threads"),
        (PLAIN, 4, "anchor"),
        (FUSED, 4, "exact"),
    ]
    for seconds, (workload, count, kind) in enumerate(steps, 1):
        added = record(workload, seconds, threads(count), trace=tuned(workload, threads(count)))
        store.commit([workload], [added])
        match = lookup([FUSED], HERE, store)[FUSED.hash]
        assert (match.kind, match.record) == (kind, added)
        assert match.scheduled.trace.decisions != default.scheduled.trace.decisions
        if workload is FUSED:
            assert match.scheduled.trace == added.trace


def test_another_targets_records_are_never_applied(store):
    trace = tuned(PLAIN)
    store.commit([PLAIN], [record(PLAIN, 1, other, trace=trace) for other in OTHER_MACHINES])
    matches = lookup([PLAIN, FUSED], HERE, store)
    assert [match.kind for match in matches.values()] == ["default", "default"]
    assert lookup([PLAIN], OTHER_MACHINES[0], store)[PLAIN.hash].kind == "exact"


def test_records_that_do_not_replay_are_skipped_with_one_warning(store, backing):
    broken = [record(PLAIN, seconds, trace=BROKEN) for seconds in (1, 2, 3)]
    backing.commit([PLAIN], broken)  # A service would refuse them.
    with pytest.warns(
        UserWarning, match=f"{broken[0].id[:12]} by .* and 2 more.*no_such"
    ) as caught:
        assert lookup([PLAIN], HERE, store)[PLAIN.hash].kind == "default"
    assert len(caught) == 1

    good = record(PLAIN, 4, trace=tuned(PLAIN))
    store.commit([PLAIN], [good, record(PLAIN, 5, trace=tuned(PLAIN))])
    with pytest.warns(UserWarning, match="does not replay"):
        assert lookup([PLAIN], HERE, store)[PLAIN.hash].record == good


def test_a_whole_model_takes_one_call(store):
    workloads = [matmul(m=m) for m in range(1, 7)]
    store.commit(workloads, [proven(record(w, 1, trace=tuned(w))) for w in workloads[:4]])
    watched = Mock(wraps=store)
    matches = lookup(workloads * 2, HERE, watched)
    assert [match.kind for match in matches.values()] == ["exact"] * 4 + ["default"] * 2
    assert len(watched.method_calls) == 1
