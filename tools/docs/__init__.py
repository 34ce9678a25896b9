"""The generated parts of the manual. `make docs` brings them up to date.

A part lies between `<!-- generated: NAME -->` and `<!-- end -->`. It is kept in the page, so that
the manual also reads in a clone.
"""

import re
from pathlib import Path

from benchmarks import chart, results, tables
from tools.docs import commands, operators, python

ROOT = Path(__file__).parents[2]
_PART = re.compile(r"(?s)(<!-- generated: (.+?) -->\n).*?(<!-- end -->)")


def current() -> dict[Path, str]:
    """The text that each file should have."""
    pages = [ROOT / "README.md", *sorted(ROOT.glob("docs/**/*.md"))]
    filled = {
        page: _PART.sub(lambda m: f"{m[1]}\n{_part(*m[2].split())}\n\n{m[3]}", page.read_text())
        for page in pages
    }
    for cpu, rows in results.load().items():
        filled[ROOT / "docs" / _chart(cpu)] = chart.chart(cpu, rows)
        for row in _trade_offs(rows):
            filled[ROOT / "docs" / _chart(f"{cpu} {row['name']}")] = chart.trade_off(cpu, row)
    return filled


def write() -> None:
    for path, text in current().items():
        path.write_text(text)


def _part(kind: str, name: str = "") -> str:
    match kind:
        case "onnx-operators":
            return operators.onnx_table()
        case "graph-operators":
            return operators.graph_table()
        case "python":
            return python.reference(name)
        case "commands":
            return commands.reference()
        case "benchmark":
            parts = (_figures(name, *each) for each in results.load().items())
            return "\n\n".join(filter(None, parts)) or "This has not been measured."
    raise ValueError(f"nothing generates the part {kind!r}")


def _figures(name: str, cpu: str, rows: list[results.Row]) -> str:
    if name == "headline":
        return f"On {cpu}:\n\n{tables.headline(rows)}"
    if name == "trade-offs":
        names = (row["name"] for row in _trade_offs(rows))
        return "\n\n".join(f"![Speed against error for {n}]({_chart(f'{cpu} {n}')})" for n in names)
    if not (table := tables.table(name, rows)):
        return ""
    if name != "models":
        return f"On {cpu}:\n\n{table}"
    peers = sorted({" ".join(peer) for row in rows for peer in row.get("peers", {}).items()})
    picture = f"![Each model's speed beside the faster peer]({_chart(cpu)})"
    return f"{picture}\n\nOn {cpu}, with {' and '.join(peers)}:\n\n{table}"


def _trade_offs(rows: list[results.Row]) -> list[results.Row]:
    """One for each model: that with the most threads."""
    own = sorted((row for row in rows if row["table"] == "trade-offs"), key=lambda r: r["threads"])
    return list({row["name"]: row for row in own}.values())


def _chart(subject: str) -> str:
    return f"images/{results.slug(subject)}.svg"
