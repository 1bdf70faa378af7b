"""Give every GPU host an ONNX Runtime stack that fits it, and prove it with an inference."""
