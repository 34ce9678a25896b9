"""The logs of a server or a worker: one JSON object a line, on standard error."""

import json
import logging
import os
import re
from datetime import UTC, datetime

from tunewell.compiler.system.passwords import TOKEN_SECRET

_SECRET_VARIABLES = ("TUNEWELL_TOKEN", "PGPASSWORD")
# A password in a URL, as its user information or as a parameter, and an Authorization header.
_SECRETS = re.compile(r"(?i)(?<=://)[^/\s]+(?=@)|(?<=password=)[^&\s]+|(?<=bearer )[^\s'\"]+")
_NOT_FIELDS = {*vars(logging.makeLogRecord({})), "message", "asctime", "color_message"}
_CHATTY = ("alembic", "dbos", "httpx2", "uvicorn.error")


class JsonFormatter(logging.Formatter):
    """What a call passes as `extra` becomes fields of its line."""

    def format(self, record: logging.LogRecord) -> str:
        line: dict[str, object] = {
            "time": datetime.fromtimestamp(record.created, UTC).isoformat(timespec="milliseconds"),
            "level": record.levelname.lower(),
            "logger": record.name,
            "pid": record.process,
            "message": record.getMessage(),
        }
        match record.name, record.args:
            case "uvicorn.access", (client, method, str(path), _, status):
                # A query is the client's own text, which may hold anything.
                line |= {"message": "request", "client": client, "method": method}
                line |= {"path": path.partition("?")[0], "status": status}
        line |= {name: value for name, value in vars(record).items() if name not in _NOT_FIELDS}
        if record.exc_info:
            line["exception"] = self.formatException(record.exc_info)
        return json.dumps({name: _without_secrets(value) for name, value in line.items()})


def log_as_json() -> None:
    """Send all of this process's logs and warnings through a `JsonFormatter`."""
    handler = logging.StreamHandler()
    handler.setFormatter(JsonFormatter())
    handler.addFilter(_is_news)
    logging.basicConfig(level=logging.INFO, handlers=[handler], force=True)
    logging.captureWarnings(True)
    # DBOS prints text of its own unless its logger has a handler.
    dbos = logging.getLogger("dbos")
    dbos.handlers, dbos.propagate = [logging.NullHandler()], True


def _is_news(record: logging.LogRecord) -> bool:
    """A filter rather than levels, since these libraries set their loggers' levels themselves."""
    if not record.name.startswith(_CHATTY):
        return True
    # DBOS warns of each step that a stop or a cancellation interrupts.
    routine = str(record.msg).startswith("Asyncio task cancelled")
    return record.levelno >= logging.WARNING and not routine


def _without_secrets(value: object) -> object:
    if value is None or isinstance(value, int | float):
        return value
    text = TOKEN_SECRET.sub("***", _SECRETS.sub("***", str(value)))
    for secret in filter(None, map(os.environ.get, _SECRET_VARIABLES)):
        text = text.replace(secret, "***")
    return text
