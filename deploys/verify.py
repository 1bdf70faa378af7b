"""Run the inference on the installed stacks. Exits non-zero if one fails."""

from pyinfra_ort_gpu.deploys import verify

verify()
