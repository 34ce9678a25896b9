"""Where programs import ONNX Runtime's errors from."""

from tunewell.onnxruntime.capi import onnxruntime_pybind11_state as onnxruntime_pybind11_state
