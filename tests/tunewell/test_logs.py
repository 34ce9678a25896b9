"""The lines that servers and workers log."""

import json
import logging
from pathlib import Path

import pytest

from tunewell.service.logs import JsonFormatter


def line(**fields):
    text = JsonFormatter().format(logging.makeLogRecord({"levelname": "INFO", **fields}))
    assert "\n" not in text
    return json.loads(text)


def test_extras_are_fields():
    got = line(name="jobs", msg="two\nlines of %s", args=("text",), trials=3, data=Path("/data"))
    assert got.keys() == {"time", "level", "logger", "pid", "message", "trials", "data"}
    assert (got["message"], got["trials"], got["data"]) == ("two\nlines of text", 3, "/data")


def test_a_request_is_logged_without_its_query():
    args = ("127.0.0.1:1", "GET", "/v1/jobs?key=hidden", "1.1", 200)
    got = line(name="uvicorn.access", msg='%s - "%s %s HTTP/%s" %d', args=args)
    assert (got["method"], got["path"], got["status"]) == ("GET", "/v1/jobs", 200)
    assert "hidden" not in str(got)


@pytest.mark.parametrize(
    "text",
    [
        "postgresql://ana:hidden@db/team",
        "postgresql://db/team?password=hidden&sslmode=require",
        "{'Authorization': 'Bearer hidden'}",
        "the token hidden-token",
        "the password hidden-password",
    ],
)
def test_no_secret_is_logged(text, monkeypatch):
    monkeypatch.setenv("TUNEWELL_TOKEN", "hidden-token")
    monkeypatch.setenv("PGPASSWORD", "hidden-password")
    got = line(name="jobs", msg=text, cause=text, exc_info=(ValueError, ValueError(text), None))
    assert all("***" in got[field] for field in ("message", "cause", "exception"))
    assert "hidden" not in str(got)
