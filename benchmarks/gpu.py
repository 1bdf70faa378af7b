"""The verification, on this machine's own GPU."""

import os
import tempfile
from pathlib import Path

from benchmarks.measure import Figures, measure, side_by_side

WHOLE, WITHOUT = "deploys/verify.py", "a run without the verification"


def verification(runs: int) -> Figures:
    """ORT_GPU_TEST_INDEX names a folder of wheels, for a machine without a network."""
    with tempfile.TemporaryDirectory() as folder:
        data = {
            "ort_prefix": f"{folder}/prefix",
            "ort_cuda_source": "wheels",
            "ort_index_url": os.environ.get("ORT_GPU_TEST_INDEX"),
        }
        (inventory := Path(folder, "hosts.py")).write_text(f"hosts = [('@local', {data!r})]\n")
        pyinfra, verified = ["pyinfra", "-y", inventory], {"default  verified": 1}
        measure([*pyinfra, "deploys/ort_gpu.py"], expect=verified)
        unchecked = [*pyinfra, "deploys/ort_gpu.py", "--data", "ort_verify=changed"]
        contenders = {
            WHOLE: lambda: measure([*pyinfra, "deploys/verify.py"], expect=verified),
            WITHOUT: lambda: measure(unchecked, expect={"unchanged since": 1}),
        }
        return side_by_side(contenders, runs)
