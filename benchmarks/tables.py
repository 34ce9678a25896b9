"""Rows of results as Markdown tables."""

from collections.abc import Callable, Sequence

from benchmarks.models import HEADLINE
from benchmarks.results import Row

_DECODERS = {"tunewell": "Tunewell", "genai": "GenAI", "llama.cpp": "llama.cpp"}


def ratio(row: Row) -> float:
    """Tunewell's speed over the faster peer's: tuned, if it was."""
    return row["speedup"].get("tuned") or row["speedup"]["untuned"]


def _models(row: Row) -> dict[str, str]:
    ms, speedup = row["ms"], row["speedup"]
    return {
        "Model": row["name"],
        "Threads": str(row["threads"]),
        "Tuned": f"{speedup['tuned']:.2f}x" if "tuned" in speedup else "",
        "Untuned": f"{speedup['untuned']:.2f}x",
        "Tunewell, ms": f"{ms.get('tuned', ms['untuned']):.1f}",
        "ONNX Runtime, ms": f"{ms['onnxruntime']:.1f}",
        "OpenVINO, ms": f"{ms['openvino']:.1f}",
        "Tuning, s": f"{row['seconds']:.0f}" if row["seconds"] else "",
        "Rounds": str(row["rounds"]),
    }


def _int8(row: Row) -> dict[str, str] | None:
    if "over_float" not in row:
        return None
    return {
        "Model": row["name"],
        "Threads": str(row["threads"]),
        "Speed beside float32": f"{row['over_float']:.2f}x",
        "Distance beside ONNX Runtime's": f"{row['distance']:.2f}",
    }


def _budgets(row: Row) -> dict[str, str]:
    return {
        "Model": row["name"],
        "Threads": str(row["threads"]),
        "Beside the faster peer": f"{row['speedup']:.2f}x",
        "Tunewell, ms": f"{row['ms']:.1f}",
        "Budget": str(row["budget"]),
        "Error": str(row["error"]),
        "Unseen error": str(row["unseen"]),
        "Tuning, s": f"{row['seconds']:.0f}" if row["seconds"] else "",
    }


def _short_tunes(row: Row) -> dict[str, str]:
    shares, reported = row["shares"], dict.fromkeys(f"{x:.2f}" for x in row["reported"])
    return {
        "Model": row["name"],
        "Threads": str(row["threads"]),
        "15 s: kernels left": str(row["untuned"]),
        "15 s: whole call, s": f"{row['took']:.1f}",
        "20 s": f"{shares['short']:.0%}",
        "10 s after a related model": f"{shares['after']:.0%}",
        "Long tune, s": f"{row['seconds']:.0f}",
        "Reported over `bench`": " to ".join(reported),
    }


def _costs(row: Row) -> dict[str, str] | None:
    if row["threads"] != 1 or "mb" not in row:
        return None
    return {
        "Model": row["name"],
        "Tunewell, MB": f"{row['mb']['tunewell']:.0f}",
        "ONNX Runtime, MB": f"{row['mb']['onnxruntime']:.0f}",
        "Compile, s": f"{row['compile']:.1f}" if "compile" in row else "",
        "Error": f"{row['error']:.0e}" if "error" in row else "",
    }


def _dynamic(row: Row) -> dict[str, str]:
    return {
        "Model": row["name"],
        "Sizes": row["sizes"] + " (tuned)" * row["tuned"],
        "Threads": str(row["threads"]),
        "Beside ONNX Runtime": f"{row['speedup']:.2f}x",
        "Tunewell, ms": f"{row['ms']['tunewell']:.2f}",
        "ONNX Runtime, ms": f"{row['ms']['onnxruntime']:.2f}",
    }


def _packages(row: Row) -> dict[str, str]:
    return {
        "Model": row["name"],
        "Sizes": row["sizes"],
        "Threads": str(row["threads"]),
        "Beside ONNX Runtime": f"{row['speedup']:.2f}x",
        "Tunewell, ms": f"{row['ms']['tunewell']:.3g}",
        "ONNX Runtime, ms": f"{row['ms']['onnxruntime']:.3g}",
    }


def _package_starts(row: Row) -> dict[str, str]:
    titles = {"first": "First process", "tunewell": "Later ones", "onnxruntime": "ONNX Runtime"}
    seconds = {f"{title}, s": f"{row['seconds'][key]:.2f}" for key, title in titles.items()}
    return {"Model": row["name"], **seconds}


def _language(row: Row) -> dict[str, str]:
    return {
        "Model": row["name"],
        "Prompt": f"{row['sizes']:,}",
        "Threads": str(row["threads"]),
        "Prefill": f"{row['speedup']['prefill']:.2f}x",
        "Decoding": f"{row['speedup']['decoding']:.2f}x",
        **{title: _rates(row, key) for key, title in _DECODERS.items()},
        "Share of bandwidth": f"{row['share']:.0%} of {row['bandwidth']:.0f} GB/s",
        "Tuning, s": f"{row['seconds']:.0f}" if row["seconds"] else "",
        "Rounds": str(row["rounds"]),
    }


def _rates(row: Row, runtime: str) -> str:
    if runtime not in row["rates"]:
        return "absent" if runtime in row["absent"] else ""
    return "{prefill:,.0f} / {decoding:.1f}".format(**row["rates"][runtime])


def _perplexity(row: Row) -> dict[str, str]:
    ours, theirs = row["perplexity"]["tunewell"], row["perplexity"]["onnxruntime"]
    return {
        "Model": row["name"],
        "Tokens": f"{row['tokens']:,}",
        "Tunewell": f"{ours:.3f}",
        "ONNX Runtime": f"{theirs:.3f}",
        "Difference": f"{ours / theirs - 1:+.2%}",
    }


def _language_costs(row: Row) -> dict[str, str]:
    return {
        "Model": row["name"],
        "Threads": str(row["threads"]),
        "ONNX file, MB": f"{row['mb']['file']:,.0f}",
        "Compile, s": f"{row['compile']:.1f}",
        "Compiling, MB": f"{row['mb']['compiling']:,.0f}",
        "Generating, MB": f"{row['mb']['generating']:,.0f}",
        "Its cache, MB": f"{row['mb']['cache']:,.0f}",
    }


def _halves(row: Row) -> dict[str, str]:
    return {
        "Model and weights": row["name"],
        "Threads": str(row["threads"]),
        "Speed beside float32": f"{row['speedup']:.2f}x",
        "Size beside float32": f"{row['mb']['narrow'] / row['mb']['float32']:.2f}",
        "Time, ms": f"{row['ms']['narrow']:.2f}",
        "Program, MB": f"{row['mb']['narrow']:.1f}",
    }


def _scaling(row: Row) -> dict[str, str]:
    speedups = {f"{n} threads, predicted": f"{x:.1f}x" for n, x in row["speedup"].items()}
    return {"Model": row["name"], "1 thread, ms": f"{row['ms']:.1f}", **speedups}


def _start_up(row: Row) -> dict[str, str]:
    return {"A new process": row["name"], "Seconds": f"{row['seconds']:.2f}"}


def _claims(row: Row) -> dict[str, str]:
    return {
        "Database": row["name"],
        "Misses tuned": f"{row['tuned']:,}",
        "Twice": str(row["twice"]),
        "Claims": f"{row['claims']:,}",
        "Median, ms": f"{row['median_ms']:.1f}",
        "p95, ms": f"{row['p95_ms']:.1f}",
    }


def _database(row: Row) -> dict[str, str]:
    return {
        "Database": row["name"],
        "Lookup, ms": f"{row['lookup_ms']:.0f}",
        "Over HTTP, ms": f"{row['http_lookup_ms']:.0f}",
        "Start of a tune, s": f"{row['tune_start']:.1f}",
        "Over HTTP, s": f"{row['http_tune_start']:.1f}",
        "Import, records/s": f"{row['import_rate']:,.0f}",
    }


# Each table's kind of rows, and their cells.
TABLES: dict[str, tuple[str, Callable[[Row], dict[str, str] | None]]] = {
    "models": ("models", _models),
    "int8": ("models", _int8),
    "budgets": ("budgets", _budgets),
    "short-tunes": ("short-tunes", _short_tunes),
    "costs": ("models", _costs),
    "dynamic": ("dynamic", _dynamic),
    "packages": ("packages", _packages),
    "package-starts": ("package-starts", _package_starts),
    "language": ("language", _language),
    "perplexity": ("perplexity", _perplexity),
    "language-costs": ("language-costs", _language_costs),
    "halves": ("halves", _halves),
    "scaling": ("scaling", _scaling),
    "start-up": ("start-up", _start_up),
    "database": ("database", _database),
    "claims": ("claims", _claims),
}


def table(name: str, rows: Sequence[Row]) -> str:
    """Empty if no row belongs in it."""
    kind, cells = TABLES[name]
    own = ((cells(row), row["commit"]) for row in rows if row["table"] == kind)
    return markdown([shown | {"Commit": commit} for shown, commit in own if shown])


def headline(rows: Sequence[Row]) -> str:
    lines: dict[str, dict[str, str]] = {}
    for row in rows:
        if row["table"] == "models" and row["name"] in HEADLINE:
            threads = f"{row['threads']} thread{'s' * (row['threads'] > 1)}"
            lines.setdefault(row["name"], {"Model": row["name"]})[threads] = f"{ratio(row):.2f}x"
    return markdown(list(lines.values()))


def markdown(rows: Sequence[dict[str, str]]) -> str:
    titles = list(dict.fromkeys(title for row in rows for title in row))
    widths = [max(len(title), *(len(row.get(title, "")) for row in rows)) for title in titles]
    lines = [titles, ["-" * n for n in widths], *([r.get(t, "") for t in titles] for r in rows)]
    return "\n".join(f"| {' | '.join(map(str.ljust, line, widths))} |" for line in lines if line)
