"""Tune each model from an empty database, and race it against ONNX Runtime and OpenVINO."""

import argparse
import json
import platform
import sys
from importlib.metadata import version
from pathlib import Path
from tempfile import TemporaryDirectory
from typing import Any

from threadpoolctl import threadpool_info

from benchmarks import tables
from benchmarks.contractions import CONTRACTIONS, measure_contraction
from benchmarks.models import MODELS, at_hand
from benchmarks.networks import measure_model
from benchmarks.peak import fma_peak, int8_peak
from benchmarks.race import TOLERANCE
from tunewell.compiler.target.host import host_target

_PACKAGES = ("tunewell", "llvmlite", "onnxruntime", "openvino", "numpy")


def main() -> None:
    options = _options()
    with TemporaryDirectory() as scratch:
        folder = Path(options.keep or scratch).resolve()
        folder.mkdir(parents=True, exist_ok=True)
        results = _measure(options, folder)
    if options.json:
        json.dump(results, options.json, indent=2)
    if results["models"]:
        print(tables.latency_table(results["models"]), end="\n\n")
        print(tables.cost_table(results["models"]), end="\n\n")
    if results["contractions"]:
        print(tables.contraction_table(results["contractions"]))
    wrong = [
        f"{result.get('model') or result['formula']}: {name} is off by {error:.1e}"
        for result in results["models"] + results["contractions"]
        for name, error in result["errors"].items()
        if not error <= result.get("allowed", TOLERANCE)
    ]
    if wrong:
        sys.exit("\n".join(["Outputs differ from the reference:", *wrong]))


def _options() -> argparse.Namespace:
    parser = argparse.ArgumentParser(prog="python -m benchmarks", description=__doc__)
    every, default = ([*names, "contractions"] for names in (MODELS, at_hand()))
    parser.add_argument("--models", nargs="+", choices=every, default=default, help="default: all")
    parser.add_argument("--threads", nargs="+", type=int, default=[1, 2], help="default: 1 2")
    parser.add_argument(
        "--seconds", type=float, default=120, help="for each model's tune; 0 skips it; default: 120"
    )
    parser.add_argument(
        "--contraction-seconds", type=float, default=20, help="the same for each contraction: 20"
    )
    parser.add_argument("--rounds", type=int, default=30, help="of each race; default: 30")
    parser.add_argument("--keep", metavar="DIR", help="keep the databases here, and reuse them")
    parser.add_argument("--json", type=argparse.FileType("w"), help="also write the results here")
    options = parser.parse_args()
    if options.rounds < 1:
        parser.error("--rounds must be at least 1")
    return options


def _measure(options: argparse.Namespace, folder: Path) -> dict[str, Any]:
    machine = _machine()
    peak = machine["peak_flops"]
    print(f"{machine['cpu']}; FMA peak {peak / 1e9:.1f} GFLOP/s a core")
    if machine["int8_peak"]:
        print(f"int8 peak {machine['int8_peak'] / 1e9:.1f} GOP/s a core")
    print(", ".join(f"{name} {number}" for name, number in machine["versions"].items()))
    print(f"NumPy's BLAS: {machine['blas']}", end="\n\n", flush=True)

    models = []
    for name in (name for name in options.models if name in MODELS):
        for threads in options.threads:
            db = folder / f"{name}.t{threads}.db"
            print(f"{name}, threads: {threads}{', database reused' * db.exists()}", flush=True)
            models.append(measure_model(name, threads, db, options.seconds, options.rounds))
            print(f"\n{tables.kernel_table(models[-1], peak, machine['int8_peak'])}\n", flush=True)
    contractions = [
        measure_contraction(
            formula, folder / f"contraction-{n}.db", options.contraction_seconds, options.rounds
        )
        for n, formula in enumerate(CONTRACTIONS)
        if "contractions" in options.models
    ]
    return {"machine": machine, "models": models, "contractions": contractions}


def _machine() -> dict[str, Any]:
    host = host_target()
    return {
        "cpu": f"{host.cpu_model} ({host.cpu})",
        "peak_flops": fma_peak(),
        "int8_peak": int8_peak(),
        "versions": {"python": platform.python_version()} | {p: version(p) for p in _PACKAGES},
        "blas": ", ".join(
            f"{pool['internal_api']} {pool['version']} for {pool.get('architecture')}"
            for pool in threadpool_info()
            if pool["user_api"] == "blas"
        ),
    }


if __name__ == "__main__":
    main()
