"""Reading models: files, the hub, and ONNX's operators."""
