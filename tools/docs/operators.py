"""The tables of operators."""

import textwrap
from collections import defaultdict
from collections.abc import Iterable

from tunewell.compiler.frontend.converters import CONVERTERS
from tunewell.compiler.frontend.functions import operators_with_bodies
from tunewell.compiler.graph.registry import OPERATORS


def quoted(names: Iterable[str]) -> str:
    return ", ".join(f"`{name}`" for name in names)


def onnx_table() -> str:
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


def graph_table() -> str:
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
