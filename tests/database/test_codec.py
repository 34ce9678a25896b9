import json
from contextlib import suppress

import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

from tests.database.samples import HERE, matmul, packed_matmul, record
from tunewell.compiler.errors import Error, ScheduleError
from tunewell.compiler.schedule.trace import Trace
from tunewell.compiler.target.codec import target_to_json
from tunewell.database import codec, decoding, open_sql

WORKLOAD = matmul()
RECORD = record(WORKLOAD, 0.1, trace=packed_matmul()[0], dims=(("a", 1), ("é", 2)), final=True)
TARGET = target_to_json(HERE)

JSON = st.recursive(
    st.none() | st.booleans() | st.integers() | st.floats() | st.text(st.characters(), max_size=5),
    lambda inner: st.lists(inner, max_size=3) | st.dictionaries(st.text(max_size=3), inner),
    max_leaves=4,
)


def test_round_trips():
    data = codec.record_to_json(RECORD)
    assert json.loads(codec.record_to_text(RECORD)) == data
    read = decoding.record_from_json(data)
    assert read == decoding.record_from_json(data | {"id": None, "later": 1}) == RECORD
    assert read.trace.instructions == RECORD.trace.instructions
    assert decoding.workload_from_json(codec.workload_to_json(WORKLOAD)).hash == WORKLOAD.hash


def test_a_traces_text_is_checked_when_it_is_read():
    assert Trace.from_text(RECORD.trace.to_text()).instructions == RECORD.trace.instructions
    for steps in ("[", '[["split",[1.5],0]]'):
        with pytest.raises(ScheduleError):
            str(Trace.from_text(f'{{"version":1,"instructions":{steps}}}'))


@pytest.mark.parametrize(
    ("changes", "cause"),
    [
        ({"author": "other"}, "record's id is not valid: the other fields give"),
        ({"author": "a\0"}, "author is not valid"),
        ({"run_secs": [10**400]}, "run_secs.0 is not valid"),
        ({"run_secs": []}, "at least one run time"),
        ({"status": "fine"}, "status is not valid: Input should be 'ok', "),
        ({"dims": {"n" * 1500: 1}}, "dims must fit 1000"),
        ({"target": TARGET | {"cpu": 'x" "y'}}, "cpu and features are LLVM's names, unlike 'x"),
        ({"target": TARGET | {"threads": 2}}, "target's other fields give the id"),
        ({"trace": {"version": 2}}, "upgrade Tunewell"),
    ],
)
def test_a_refusal_names_the_field(changes, cause):
    with pytest.raises(Error, match=cause):
        decoding.record_from_json(codec.record_to_json(RECORD) | changes)


def test_a_workloads_hash_is_not_trusted():
    with pytest.raises(Error, match="workload's hash is not valid"):
        decoding.workload_from_json(codec.workload_to_json(WORKLOAD) | {"hash": matmul(m=1).hash})
    with pytest.raises(Error, match="function is missing"):
        decoding.workload_from_json({})


def test_any_json_is_refused_or_comes_back_from_a_store(sql_db):
    data = codec.record_to_json(RECORD) | {"id": None}

    @settings(max_examples=300)
    @given(st.sampled_from([*data, *TARGET, "step"]), JSON)
    def check(field, value):
        changes = {
            "target": TARGET | {"id": None, field: value},
            "trace": {"version": 1, "instructions": [["op", [value], 0]] * (field == "step")},
            field: value,
        }
        read = None
        with suppress(Error):
            read = decoding.record_from_json(data | changes)
        if read:
            store.commit([WORKLOAD], [read])
            assert store.records([read.id]) == {read.id: read}

    with open_sql(sql_db) as store:
        check()
