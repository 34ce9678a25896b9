"""Language models that generate tokens, beside ONNX Runtime GenAI and llama.cpp."""
