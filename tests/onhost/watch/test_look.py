"""`ort-verify` picks the GPUs that a deploy would, on the host as it is by then."""

import pytest

from pyinfra_ort_gpu.onhost.checks.sections import Sections
from pyinfra_ort_gpu.onhost.watch.look import find_gpus

HEAD = "index, name, uuid, pci.bus_id, mig.mode.current\n"
TWO = HEAD + "0, T4, GPU-a, 00000000:1A:00.0, [N/A]\n1, A100, GPU-b, 00000000:1B:00.0, Enabled\n"
LIST = "GPU 0: T4 (UUID: GPU-a)\nGPU 1: A100 (UUID: GPU-b)\n  MIG 1g Device 0: (UUID: MIG-c)"
ONE = HEAD + "0, T4, GPU-a, 00000000:1A:00.0, [N/A]\n"
FELL = ONE + "Unable to determine the device handle for GPU0000:1B:00.0: Unknown Error"
UNLOADED = "NVIDIA-SMI has failed because it couldn't communicate with the NVIDIA driver."
SAW = [{"index": 0, "name": "T4", "uuid": "GPU-old", "instance": "GPU-old"}]


@pytest.mark.parametrize(
    ("smi", "saw", "wanted", "expected"),
    [
        pytest.param(TWO, SAW, [], ["GPU-a", "MIG-c"], id="a clone has other GPUs"),
        pytest.param(TWO, [], [], ["GPU-a", "MIG-c"], id="an image has got some"),
        pytest.param(TWO, SAW, ["1"], ["MIG-c"], id="ort_gpus by index"),
        pytest.param(FELL, SAW, ["GPU-a"], ["GPU-a"], id="a lost GPU is not asked for"),
        pytest.param(FELL, SAW, [], "gpu-lost", id="a lost GPU is"),
        pytest.param(ONE, SAW, ["0", "1"], "gpu-lost", id="a named GPU is gone"),
        pytest.param("No devices were found", SAW, [], "gpu-lost", id="all are gone"),
        pytest.param(UNLOADED, SAW, [], "driver-not-loaded", id="a kernel lacks the module"),
        pytest.param(UNLOADED, [], [], [], id="a staged host has never had one"),
        pytest.param("", SAW, [], ["GPU-old"], id="without nvidia-smi a GPU is still due"),
    ],
)
def test_which_gpus_are_tried(smi, saw, wanted, expected):
    seen = Sections(f"\n@ smi\n{smi}\n@ smi-list\n{LIST}", "@")
    gpus, fault = find_gpus(seen, {"gpus": saw, "standing": {"gpus": wanted}}, False)
    assert (fault["code"] if fault else [gpu["instance"] for gpu in gpus]) == expected
