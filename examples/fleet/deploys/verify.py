"""Verify the installed stacks with an inference. Exits non-zero if one fails."""

from pyinfra_ort_gpu.deploys import verify

verify()
