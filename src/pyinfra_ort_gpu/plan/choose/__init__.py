"""The resolver, which chooses ONNX Runtime, Python, CUDA, cuDNN and TensorRT. It does no I/O."""
