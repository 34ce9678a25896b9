"""Numbers with their units, as the templates' filters. What is not known shows as a dash."""

import math
import re
import time
from collections.abc import Callable, Iterable, Mapping, Sequence
from datetime import UTC, datetime, timedelta
from typing import Any

from markupsafe import Markup

from tunewell.compiler.target.target import Target
from tunewell.service.jobs.types import Job

_DASH, _TIMES, _SPACE = "\N{EN DASH}", "\N{MULTIPLICATION SIGN}", "\N{NO-BREAK SPACE}"
_SECONDS = {"ns": 1e-9, "µs": 1e-6, "ms": 1e-3, "s": 1.0}
_FLOPS = {"FLOP": 1.0, "kFLOP": 1e3, "MFLOP": 1e6, "GFLOP": 1e9}
_BYTES = {"B": 1.0, "kB": 1e3, "MB": 1e6, "GB": 1e9}
_EPOCH = datetime.fromtimestamp(0, UTC)


def _digits(value: float) -> str:
    """Three significant ones, and never an exponent."""
    return f"{value:,.{0 if value >= 99.95 or not value else 1 if value >= 9.995 else 2}f}"


def _scaled(value: float, units: Mapping[str, float]) -> str:
    fitting = [unit for unit, size in units.items() if value >= 0.9995 * size]
    unit = fitting[-1] if fitting else next(iter(units))
    return f"{_digits(value / units[unit])}{_SPACE}{unit}"


def _counted(number: int, noun: str) -> str:
    return f"{number:,}{_SPACE}{noun}{'s' * (number != 1)}"


def _duration(seconds: float) -> str:
    for unit, size in (("d", 86400), ("h", 3600), ("min", 60)):
        if seconds >= 2 * size:
            return f"{seconds / size:,.0f}{_SPACE}{unit}"
    return f"{seconds:.0f}{_SPACE}s"


def _ago(moment: float) -> str:
    age = time.time() - moment
    return "just now" if age < 10 else f"{_duration(age)} ago"


def _moment(seconds: float) -> datetime:
    """An imported record may be dated beyond any calendar."""
    return _EPOCH + timedelta(seconds=min(seconds, 2.5e11) if math.isfinite(seconds) else 0)


def _rate(flops: float, seconds: float | None) -> str:
    return f"{_digits(flops / seconds / 1e9)}{_SPACE}GFLOP/s" if flops and seconds else _DASH


def _shape(sizes: Sequence[object]) -> str:
    return _TIMES.join(str(size or "?") for size in sizes) or "scalar"


def dims_text(dims: Mapping[str, object] | Iterable[tuple[str, object]]) -> str:
    return ", ".join(f"{name} = {size}" for name, size in dict(dims).items())


def _job_sizes(job: Job, dynamic: Mapping[str, int] | None = None) -> str:
    """As it was asked for or, with `dynamic`, at one of its sizes."""
    given = {**job.request.dims, **(dynamic or {})}
    dims = {
        n: ",".join(map(str, own)) if isinstance(own, list) else own for n, own in given.items()
    }
    return dims_text(dims | {name: _shape(own) for name, own in job.request.shapes.items()})


def _span(times: Sequence[float]) -> str:
    ends = (_scaled(each, _SECONDS) for each in (min(times), max(times))) if times else [_DASH]
    return " to ".join(dict.fromkeys(ends))


def _result_shapes(kernel: Mapping[str, Any]) -> str:
    """Those in a report's kernel, with the model's dimensions in place of the kernel's symbols."""
    dims = {f"d{n}": own for n, own in enumerate(kernel.get("dims", ()))}

    def spelled(size: object) -> object:
        if not isinstance(size, str):
            return size
        parts = {name: own if own.isidentifier() else f"({own})" for name, own in dims.items()}
        return dims.get(size) or re.sub(r"\bd[0-9]+\b", lambda m: parts.get(m[0], m[0]), size)

    return ", ".join(_shape(list(map(spelled, shape))) for shape in kernel["shapes"])


def _target(target: Target) -> str:
    return f"{target.cpu}, {_counted(target.threads, 'thread')}"


def _breakable(name: str) -> Markup:
    """A narrow column then wraps a kernel's name between its operators."""
    return Markup("_<wbr>").join(name.split("_"))


def _or_dash(format: Callable[..., str]) -> Callable[..., str]:
    return lambda value, *rest: _DASH if value is None else format(value, *rest)


_FORMATS: dict[str, Callable[..., str]] = {
    "seconds": lambda value: _scaled(value, _SECONDS),
    "flops": lambda value: _scaled(value, _FLOPS),
    "bytes": lambda value: _scaled(value, _BYTES),
    "number": "{:,}".format,
    "percent": lambda value: f"{value:.{1 if value < 0.0995 else 0}%}",
    "factor": lambda value: f"{value:,.2f}{_TIMES}",
    "utc": lambda value: f"{_moment(value):%Y-%m-%d %H:%M:%S} UTC",
    "iso": lambda value: _moment(value).isoformat(timespec="seconds"),
    "text": str,
    "words": lambda value: value.replace("_", " "),
    "breakable": _breakable,
    "counted": _counted,
    "duration": _duration,
    "ago": _ago,
    "rate": _rate,
    "shape": _shape,
    "sizes": dims_text,
    "job_sizes": _job_sizes,
    "result_shapes": _result_shapes,
    "span": _span,
    "error": lambda value: f"{value:.1e}" if value < 1e9 else "their shapes",
    "target": _target,
}
FILTERS: dict[str, Any] = {name: _or_dash(format) for name, format in _FORMATS.items()}
