"""Latency against tuning time, as SVG."""

from collections.abc import Mapping, Sequence

Curve = Sequence[tuple[float, float]]  # seconds of tuning, milliseconds a run

_COLOURS = {"random": "#c2571a", "learned": "#1f6fb2", "related": "#2a8a4a"}
_LABELS = {
    "random": "Random search",
    "learned": "Learned, empty database",
    "related": "Learned, after a related model",
}
_WIDTH, _HEIGHT, _LEFT, _TOP, _RIGHT, _BOTTOM = 440, 300, 56, 34, 16, 44


def plot(panels: Mapping[str, tuple[Mapping[str, Sequence[Curve]], float]]) -> str:
    """A panel for each model: its curves by search, and the best latency of any run."""
    width, height = _WIDTH * len(panels), _HEIGHT + 26
    parts = [
        f'<svg xmlns="http://www.w3.org/2000/svg" viewBox="0 0 {width} {height}" '
        'font-family="sans-serif" font-size="12" fill="#222">',
        f'<rect width="{width}" height="{height}" fill="#fff"/>',
    ]
    for number, (model, (curves, best)) in enumerate(panels.items()):
        parts += [
            f'<g transform="translate({number * _WIDTH})">',
            *_panel(model, curves, best),
            "</g>",
        ]
    left = _LEFT
    for name, label in _LABELS.items():
        parts.append(f'<text x="{left}" y="{height - 10}" fill="{_COLOURS[name]}">● {label}</text>')
        left += 7 * len(label) + 16
    return "\n".join([*parts, "</svg>\n"])


def _panel(model: str, curves: Mapping[str, Sequence[Curve]], best: float) -> list[str]:
    points = [point for each in curves.values() for curve in each for point in curve]
    longest = max(seconds for seconds, _ in points)
    low, high = 0.98 * best, 1.01 * max(best / 0.95, *(latency for _, latency in points))
    right, bottom = _WIDTH - _RIGHT, _HEIGHT - _BOTTOM

    def x(seconds: float) -> float:
        return round(_LEFT + seconds / longest * (right - _LEFT), 1)

    def y(latency: float) -> float:
        return round(bottom - (latency - low) / (high - low) * (bottom - _TOP), 1)

    def text(at: tuple[float, float], anchor: str, words: str) -> str:
        return f'<text x="{at[0]}" y="{at[1]}" text-anchor="{anchor}">{words}</text>'

    parts = [
        text((_LEFT, 20), "start", f"{model}: ms a run"),
        text((x(longest / 2), _HEIGHT - 10), "middle", "Seconds of tuning"),
        f'<path d="M{_LEFT} {_TOP}V{bottom}H{right}" fill="none" stroke="#888"/>',
        *(text((x(s), bottom + 16), "middle", str(s)) for s in range(0, int(longest) + 1, 5)),
    ]
    for latency in (low + (high - low) * n / 4 for n in range(5)):
        parts.append(text((_LEFT - 6, y(latency) + 4), "end", f"{latency:.1f}"))
    for latency, label in ((best, "the best of any run"), (best / 0.95, "95% of its speed")):
        parts.append(
            f'<path d="M{_LEFT} {y(latency)}H{right}" stroke="#888" stroke-dasharray="4"/>'
        )
        parts.append(text((_LEFT + 6, y(latency) - 4), "start", label))
    for name, each in curves.items():
        for curve in each:
            line = " ".join(f"{x(seconds)},{y(latency)}" for seconds, latency in curve)
            parts.append(f'<polyline points="{line}" fill="none" stroke="{_COLOURS[name]}"/>')
            parts += [
                f'<circle cx="{x(s)}" cy="{y(ms)}" r="2.5" fill="{_COLOURS[name]}"/>'
                for s, ms in curve[1:]
            ]
    return parts
