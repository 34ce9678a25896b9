"""The docs' tables of operators. `python -m tests.operator_tables` brings them up to date."""

import re
import textwrap
from collections import defaultdict
from pathlib import Path

from tunewell.compiler.frontend.converters import CONVERTERS
from tunewell.compiler.frontend.functions import operators_with_bodies
from tunewell.compiler.graph.registry import OPERATORS

DOCS = Path(__file__).parents[1] / "docs"
START, END = "<!-- Written by `python -m tests.operator_tables` -->\n", "<!-- End -->\n"


def quoted(names):
    return ", ".join(f"`{name}`" for name in names)


def onnx_table():
    domains = defaultdict(list)
    for name in sorted(CONVERTERS):
        domain, _, op_type = name.rpartition(".")
        domains[domain].append(op_type)
    groups = {
        "The default domain": domains.pop(""),
        "Through the function bodies that define them in ONNX": sorted(
            operators_with_bodies().difference(CONVERTERS)
        ),
        **{f"The domain {domain}": names for domain, names in domains.items()},
    }
    return "\n\n".join(
        textwrap.fill(f"**{title}:** {quoted(names)}", 100) for title, names in groups.items()
    )


def graph_table():
    rows = defaultdict(list)
    for name, operator in sorted(OPERATORS.items()):
        arguments, attributes = [], []
        for each in operator.parameters:
            is_required = each.default is each.empty
            if each.kind is each.KEYWORD_ONLY:
                attributes.append(each.name if is_required else f"{each.name}={each.default!r}")
            elif each.kind is each.VAR_POSITIONAL:
                arguments.append(f"{each.name}...")
            elif each.kind is not each.VAR_KEYWORD:
                arguments.append(each.name if is_required else f"[{each.name}]")
        rows[", ".join(arguments), quoted(attributes)].append(name)
    lines = (f"| {quoted(names)} | {' | '.join(cells)} |" for cells, names in rows.items())
    return "\n".join(["| Operator | Arguments | Attributes |", "|---|---|---|", *lines])


TABLES = {"operators.md": onnx_table, "graph.md": graph_table}


def current(name):
    """A page as it should be."""
    before, _, after = re.split(f"(?s){re.escape(START)}(.*){END}", (DOCS / name).read_text())
    return f"{before}{START}\n{TABLES[name]()}\n\n{END}{after}"


if __name__ == "__main__":
    for page in TABLES:
        (DOCS / page).write_text(current(page))
