"""Give each host the ONNX Runtime stack that fits it, and prove it with an inference."""

from pyinfra_ort_gpu.deploys import ort_gpu

ort_gpu()
