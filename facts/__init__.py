"""Facts under short names, as in `pyinfra inventory.py fact facts.GpuInference`. Add yours here."""

from pyinfra_ort_gpu.facts import GpuHost, GpuInference

__all__ = ["GpuHost", "GpuInference"]
