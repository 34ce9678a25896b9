"""ONNX to native code, and the runtime that runs it."""
