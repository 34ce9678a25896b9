"""The chart that opens the benchmarks' page: a bar for each model and thread count."""

from collections.abc import Sequence
from html import escape

from benchmarks.results import Row
from benchmarks.tables import ratio

_WIDTH, _LEFT, _RIGHT, _TOP = 720, 150, 50, 52
_BAR, _GAP = 12, 8
_COLOURS = "#1f6fb2", "#d9822b", "#3f8f5b", "#8a5cb8"


def chart(cpu: str, rows: Sequence[Row]) -> str:
    """As SVG. It has a white ground, so that it reads alike in a dark theme."""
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
    opening = (
        f'<svg xmlns="http://www.w3.org/2000/svg" viewBox="0 0 {_WIDTH} {y + 24}" '
        f'width="{_WIDTH}" font-family="sans-serif" font-size="12" fill="#222">'
    )
    ground = '<rect width="100%" height="100%" fill="#fff"/>'
    return "\n".join([opening, ground, peer, *bars, *labels, "</svg>\n"])


def _box(x: float, y: float, width: float, colour: str) -> str:
    return (
        f'<rect x="{x:.0f}" y="{y:.0f}" width="{width:.0f}" height="{_BAR - 1}" fill="{colour}"/>'
    )


def _text(x: float, y: float, text: str, attributes: str = "") -> str:
    return f'<text x="{x:.0f}" y="{y:.0f}" {attributes}>{escape(text)}</text>'
