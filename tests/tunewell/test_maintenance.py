"""The commands `token` and `db export`, `import` and `prune`."""

import json
import os
from pathlib import Path

import pytest

from tests.database import samples
from tunewell.database import open_sql, open_store
from tunewell.service.storage.tokens import find_token

WORKLOAD = samples.matmul()
RECORDS = [samples.record(WORKLOAD, seconds) for seconds in (1.0, 2.0, 3.0)]


@pytest.fixture(autouse=True)
def _team(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    with open_store("team.db") as store:
        store.commit([WORKLOAD], RECORDS)


@pytest.fixture
def as_json(command):
    return lambda *words: json.loads(command(*words, "--json").stdout)


def stored(db):
    with open_store(db) as store:
        return {record.id for record in store.history([WORKLOAD], samples.HERE)[WORKLOAD.hash]}


def test_a_tokens_life(sql_db, command, as_json):
    secret = command("token", "create", "[bold]ana", "--db", sql_db).stdout.strip()
    made = as_json("token", "create", "bo", "--role", "read", "--db", sql_db)
    with open_sql(sql_db) as store:
        assert find_token(store, secret).role == "write"
        assert find_token(store, made["token"]).id == made["id"]

    assert as_json("token", "revoke", "bo", "--db", sql_db)["id"] == made["id"]
    listed = as_json("token", "list", "--db", sql_db)["tokens"]
    assert [(t["name"], bool(t["revoked"])) for t in listed] == [("[bold]ana", False), ("bo", True)]
    table = command("token", "list", "--db", sql_db).stdout
    assert "[bold]ana" in table
    assert secret not in table + str(listed)


def test_an_export_merges_once(sql_db, command, as_json):
    assert as_json("db", "export", "--db", "team.db", "-o", "all.jsonl")["records"] == 3
    other = sql_db.replace("team.db", "other.db")
    merged = as_json("db", "import", "all.jsonl", "--db", other)
    assert merged == {"workloads": 1, "records": 3, "duplicates": 0}
    assert "3 records were already" in command("db", "import", "all.jsonl", "--db", other).stdout
    assert stored(other) == stored("team.db")


def test_a_bad_line_is_named_and_nothing_is_imported(command):
    command("db", "export", "--db", "team.db", "-o", "all.jsonl")
    lines = [*Path("all.jsonl").read_text().splitlines(), "{"]
    Path("all.jsonl").write_text("\n".join(lines))
    done = command("db", "import", "all.jsonl", "--db", "other.db")
    assert done.returncode == 2
    assert f"all.jsonl, line {len(lines)}" in done.stderr
    assert list(Path().glob("other.db*")) == []


def test_a_dry_run_counts_what_prune_deletes(command, as_json):
    prune = ["db", "prune", "--db", "team.db", "--keep", "1"]
    assert as_json(*prune, "--older-than", "1")["records"] == 0
    assert "Would delete 2 records" in command(*prune, "--dry-run").stdout
    assert len(stored("team.db")) == 3
    assert as_json(*prune) == {"dry_run": False, "records": 2, "dummies": 0, "kept": 1}
    assert stored("team.db") == {RECORDS[0].id}


@pytest.mark.parametrize(
    ("words", "cause"),
    [
        ("token create ana --db :memory:", "memory"),
        ("token create ana --role owner --db new.db", "owner"),
        ("token list --db new.db", "new.db"),
        ("token revoke nobody --db team.db", "nobody"),
        ("db export --db new.db -o all.jsonl", "new.db"),
        ("db export --db team.db -o team.db", "also reads"),
        ("db export --db sqlite:///team.db -o team.db", "also reads"),
        ("db export --db team.db -o gone/all.jsonl", "gone/all.jsonl"),
        ("db import gone.jsonl --db new.db", "gone.jsonl"),
        ("db prune --db new.db", "new.db"),
        ("db prune --db team.db --keep 0", "keep"),
        ("db prune --db team.db --older-than nan", "nan"),
    ],
)
def test_a_mistake_is_named_and_changes_nothing(command, words, cause):
    done = command(*words.split())
    assert (done.returncode, done.stdout) == (2, "")
    assert cause in done.stderr
    assert os.listdir() == ["team.db"]
    assert len(stored("team.db")) == 3
