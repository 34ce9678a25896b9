"""What commands print on standard output."""

import json
from collections import Counter
from collections.abc import Mapping, Sequence
from typing import Any


def print_json(data: Mapping[str, object]) -> None:
    print(json.dumps(data), flush=True)


def answer(as_json: bool, data: Mapping[str, object], text: str) -> None:
    print(json.dumps(data) if as_json else text, flush=True)


def print_table(rows: Sequence[Mapping[str, object]]) -> None:
    """Rows with the same keys. No cell is cut or wrapped, since ids get copied from here."""
    from rich.console import Console
    from rich.table import Table

    if not rows:
        return
    table = Table(*rows[0], box=None, pad_edge=False)
    for column in table.columns[1:]:
        column.justify = "right"
    for row in rows:
        table.add_row(*map(str, row.values()))
    Console(markup=False, emoji=False, highlight=False, width=10_000).print(table)


def schedule_counts(report: Mapping[str, Any]) -> str:
    kinds = Counter(kernel["schedule"] for kernel in report["kernels"])
    counts = ", ".join(f"{count} {kind}" for kind, count in kinds.most_common())
    return f"kernels by schedule: {counts or 'none'}"


def print_precision(report: Mapping[str, Any]) -> None:
    """The error that bfloat16 or a budget causes. The other precisions round nothing further."""
    match report.get("precision"):
        case {"name": "bf16" as name, "error": None}:
            print(f"It computes in {name}, whose error could not be measured here")
        case {"name": "bf16" as name, "error": error}:
            print(
                f"On made-up inputs, {name} changes an output by {error:.1e} of its largest value"
            )
        case {"name": "mixed", "error": error, "samples": count}:
            kinds = Counter(
                kernel["precision"] for kernel in report["kernels"] if kernel["precision"]
            )
            layers = ", ".join(f"{number} in {kind}" for kind, number in kinds.most_common())
            print(f"Its layers are {layers}. The largest error on {count} samples is {error:.2g}")


def measured_line(measured: Mapping[str, Any], *, on_target: bool = False) -> str:
    sizes = "".join(f" {name}={size}" for name, size in measured["dims"].items())
    where = (sizes and f" at{sizes}") + (f" on {measured['target']}" if on_target else "")
    ours, usual = measured["seconds"] * 1e3, measured["default_seconds"] * 1e3
    line = f"A run{where} takes {ours:.3g} ms, and {usual:.3g} ms untuned"
    peer = measured["onnxruntime_seconds"]
    return line + (f"; ONNX Runtime takes {peer * 1e3:.3g} ms" if peer else "")
