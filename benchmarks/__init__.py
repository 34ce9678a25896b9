"""Tunewell against its peers. See docs/benchmarks.md."""

import os

# ONNX Runtime and GenAI read it when they are imported, here and in every child process.
os.environ["ORT_DISABLE_TELEMETRY"] = "1"
