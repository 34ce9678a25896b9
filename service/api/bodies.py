"""Reading a request's body within the limits."""

import hashlib
import json
import math
from collections.abc import AsyncIterator, Sized
from pathlib import Path
from typing import Any

from starlette.concurrency import run_in_threadpool
from starlette.requests import Request

from tunewell.service.errors import Malformed, TooLarge, WrongType
from tunewell.service.settings import Settings, variable


def is_json(request: Request) -> bool:
    media_type = request.headers.get("content-type", "").partition(";")[0]
    return media_type.strip().lower() == "application/json"


async def read_json(request: Request, settings: Settings) -> tuple[bytes, Any]:
    """The body, and the data that it spells."""
    if not is_json(request):
        raise WrongType("the body must be JSON; send it with Content-Type: application/json")
    body = b"".join([chunk async for chunk in _chunks(request, settings, "max_json_bytes")])
    return body, await run_in_threadpool(_parse, body, settings.max_json_depth)


async def save_upload(request: Request, settings: Settings, path: Path) -> str:
    """Write the body to a file as it arrives. Gives its SHA-256."""
    digest = hashlib.sha256()
    with path.open("wb") as file:

        def write(chunk: bytes) -> None:
            digest.update(chunk)
            file.write(chunk)

        async for chunk in _chunks(request, settings, "max_upload_bytes"):
            await run_in_threadpool(write, chunk)
    return digest.hexdigest()


def check_batch_size(settings: Settings, *lists: Sized) -> None:
    if (count := sum(map(len, lists))) > settings.max_batch:
        raise TooLarge(
            f"the batch has {count} items, and the limit is {settings.max_batch}; send several, "
            f"or raise {variable('max_batch')}"
        )


async def _chunks(request: Request, settings: Settings, setting: str) -> AsyncIterator[bytes]:
    limit, size = getattr(settings, setting), 0
    refusal = TooLarge(f"the body is over {limit} bytes; send less, or raise {variable(setting)}")
    if int(request.headers.get("content-length", 0)) > limit:
        raise refusal
    async for chunk in request.stream():
        if (size := size + len(chunk)) > limit:
            raise refusal
        yield chunk


def _parse(body: bytes, max_depth: int) -> Any:
    too_deep = Malformed(
        f"the JSON nests more than {max_depth} deep; flatten it, or raise "
        + variable("max_json_depth")
    )
    try:
        data = json.loads(body.decode("utf-8-sig"), parse_float=_finite, parse_constant=_finite)
    except RecursionError:
        raise too_deep from None
    except ValueError as error:
        raise Malformed(f"the body is not valid JSON: {str(error).partition(';')[0]}") from None
    level = [data]
    for _ in range(max_depth + 1):
        if not (nested := [item for item in level if isinstance(item, list | dict)]):
            return data
        level = [part for n in nested for part in (n.values() if isinstance(n, dict) else n)]
    raise too_deep


def _finite(text: str) -> float:
    if not math.isfinite(number := float(text)):
        raise ValueError(f"{text[:20]} is not a finite number")
    return number
