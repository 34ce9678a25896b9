import math
from dataclasses import fields, replace

import pytest

from tests.database.samples import matmul, record, threads
from tunewell.compiler.errors import Error
from tunewell.compiler.records.record import Record, Status
from tunewell.compiler.schedule.trace import Trace
from tunewell.compiler.tir.hashing import digest

RECORD = record(matmul(), 2)


def test_the_id_depends_on_every_field():
    changes = {
        "workload": matmul(m=1).hash,
        "target": threads(1),
        "trace": Trace(),
        "run_secs": (2.0,),
        "status": Status.CRASH,
        "arg_types": (),
        "dims": (("length", 1),),
        "compiler_version": "other",
        "timing_version": -1,
        "author": "other",
        "created": 0.0,
        "error": "other",
        "final": True,
        "derived_from": RECORD.id,
    }
    assert [*changes, "evidence"] == [field.name for field in fields(Record) if field.init]
    assert replace(RECORD).id == RECORD.id
    assert RECORD.id not in {replace(RECORD, **{name: new}).id for name, new in changes.items()}


def test_the_id_is_the_digest_that_earlier_releases_stored():
    r = replace(RECORD, author='é"\\', dims=(("length", 3),))
    content = [r.workload, r.target.id, r.trace.to_json(), r.status, r.arg_types]
    content += [[seconds.hex() for seconds in r.run_secs], r.created.hex(), r.dims]
    content += [r.compiler_version, r.timing_version, r.author, r.error, r.final, r.derived_from]
    assert r.id == digest(content)


def test_seconds_is_the_median_of_an_ok_record():
    assert RECORD.seconds == 2
    assert replace(RECORD, status=Status.WRONG_RESULT).seconds == math.inf


@pytest.mark.parametrize(
    "changes",
    [
        {"run_secs": ()},
        {"run_secs": (math.nan,)},
        {"run_secs": (-1.0,)},
        {"status": Status.CRASH, "final": True},
    ],
)
def test_records_that_cannot_rank_are_refused(changes):
    with pytest.raises(Error):
        replace(RECORD, **changes)
