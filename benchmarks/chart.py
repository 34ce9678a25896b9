"""The charts of the benchmarks' page, as SVG. They have a white ground, to suit a dark theme."""

from collections.abc import Sequence
from html import escape
from math import ceil, log10

from benchmarks.results import Row
from benchmarks.tables import ratio

_WIDTH, _LEFT, _RIGHT, _TOP = 720, 150, 50, 52
_BAR, _GAP = 12, 8
_COLOURS = "#1f6fb2", "#d9822b", "#3f8f5b", "#8a5cb8"
_LEAST_ERROR = 1e-4
_PEERS = {"onnxruntime": "ONNX Runtime, int8", "openvino": "OpenVINO, int8"}


def chart(cpu: str, rows: Sequence[Row]) -> str:
    """A bar for each model and thread count."""
    models: dict[str, list[Row]] = {}
    for row in rows:
        if row["table"] == "models":
            models.setdefault(row["name"], []).append(row)
    every = [row for own in models.values() for row in own]
    counts = sorted({row["threads"] for row in every})
    colours = {count: _COLOURS[n % len(_COLOURS)] for n, count in enumerate(counts)}
    scale = (_WIDTH - _LEFT - _RIGHT) / max([1.0, *map(ratio, every)])

    bars, labels, y = [], [], _TOP
    for name, own in models.items():
        labels.append(_text(_LEFT - 8, y + _BAR * len(own) / 2 + 4, name, 'text-anchor="end"'))
        for row in own:
            width = ratio(row) * scale
            bars.append(_box(_LEFT, y, width, colours[row["threads"]]))
            note = f"{ratio(row):.2f}x" + " untuned" * (not row["seconds"])
            end = 'font-size="10" text-anchor="end" fill="#fff"'
            labels.append(_text(_LEFT + width - 4, y + _BAR - 3, note, end))
            y += _BAR
        y += _GAP

    title = f"Speed beside the faster of ONNX Runtime and OpenVINO, on {cpu}"
    labels.append(_text(12, 20, title, 'font-weight="bold"'))
    for n, (count, colour) in enumerate(colours.items()):
        bars.append(_box(_LEFT + 100 * n, 31, _BAR, colour))
        labels.append(_text(_LEFT + 100 * n + 18, 41, f"{count} thread{'s' * (count > 1)}"))
    peer = f'<path d="M{_LEFT + scale:.0f} {_TOP - 4}V{y}" stroke="#222" stroke-dasharray="3 3"/>'
    labels.append(_text(_LEFT + scale, y + 14, "the faster peer", 'text-anchor="middle"'))
    return _picture(y + 24, [peer, *bars, *labels])


def trade_off(cpu: str, row: Row) -> str:
    """Speed against error: a line through Tunewell's budgets, and the peers' quantised files."""
    left, right, top, bottom = 60, _WIDTH - 30, 50, 270
    most = ceil(max(speed for _, speed in row["points"].values()) + 0.2)

    def place(error: float, speed: float) -> tuple[float, float]:
        across = 1 - log10(min(max(error, _LEAST_ERROR), 1)) / log10(_LEAST_ERROR)
        return left + (right - left) * across, bottom - (bottom - top) * speed / most

    title = (
        f"{row['name']} on {row['threads']} threads of {cpu}: speed beside the faster float peer"
    )
    parts = [_text(12, 20, title, 'font-weight="bold"')]
    for speed in range(most + 1):
        y = place(1, speed)[1]
        parts.append(f'<path d="M{left} {y:.0f}H{right}" stroke="#ddd"/>')
        parts.append(_text(left - 8, y + 4, f"{speed}x", 'text-anchor="end"'))
    for error in (_LEAST_ERROR, 0.001, 0.01, 0.1, 1):
        label = f"{error:g}" + " or less" * (error == _LEAST_ERROR)
        parts.append(_text(place(error, 0)[0], bottom + 18, label, 'text-anchor="middle"'))
    parts.append(_text(_WIDTH / 2, bottom + 38, "error on unseen inputs", 'text-anchor="middle"'))

    budgets: dict[float, list[str]] = {}  # Those that gave the same program share a label.
    for key, (error, _) in row["points"].items():
        if key not in _PEERS:
            budgets.setdefault(error, []).append(key)
    marks = [(own[0], ", ".join(own), _COLOURS[0], -10) for own in budgets.values()]
    line = " ".join("{:.0f},{:.0f}".format(*place(*row["points"][key])) for key, *_ in marks)
    parts.append(f'<polyline points="{line}" fill="none" stroke="{_COLOURS[0]}"/>')
    parts.append(_text(left, 40, "Tunewell, by max_error", f'fill="{_COLOURS[0]}"'))
    for key, label, colour, rise in marks + [(k, n, _COLOURS[1], 16) for k, n in _PEERS.items()]:
        x, y = place(*row["points"][key])
        parts.append(f'<circle cx="{x:.0f}" cy="{y:.0f}" r="4" fill="{colour}"/>')
        anchor = "start" if x == left else "middle"
        parts.append(_text(x, y + rise, label, f'text-anchor="{anchor}" fill="{colour}"'))
    return _picture(bottom + 50, parts)


def _picture(height: int, parts: Sequence[str]) -> str:
    opening = (
        f'<svg xmlns="http://www.w3.org/2000/svg" viewBox="0 0 {_WIDTH} {height}" '
        f'width="{_WIDTH}" font-family="sans-serif" font-size="12" fill="#222">'
    )
    return "\n".join(
        [opening, '<rect width="100%" height="100%" fill="#fff"/>', *parts, "</svg>\n"]
    )


def _box(x: float, y: float, width: float, colour: str) -> str:
    return (
        f'<rect x="{x:.0f}" y="{y:.0f}" width="{width:.0f}" height="{_BAR - 1}" fill="{colour}"/>'
    )


def _text(x: float, y: float, text: str, attributes: str = "") -> str:
    return f'<text x="{x:.0f}" y="{y:.0f}" {attributes}>{escape(text)}</text>'
