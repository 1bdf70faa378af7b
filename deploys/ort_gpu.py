"""Install the ONNX Runtime stack that fits each host, and verify it with an inference."""

from pyinfra_ort_gpu.deploys import ort_gpu

ort_gpu()
