"""Which GPUs and drivers a stack serves, for one that is made where there is no GPU."""

from functools import cache
from itertools import groupby

from packaging.version import Version

from ..catalog.cuda import cudnn_objection, driver_floor, gpu_family, ptx_driver
from ..model.stack import Spec
from ..onhost.checks.protocol import ServedGpus
from ..onhost.checks.served import LAST
from .choose.kernels import code_for


@cache  # a fleet's hosts have few specs between them
def served_gpus(spec: Spec) -> list[ServedGpus]:
    """List the ranges of GPUs that a stack's ONNX Runtime, CUDA and cuDNN all run on."""
    served = []
    for need, run in groupby(range(30, LAST + 1), key=lambda gpu: _driver_for(spec, gpu)):
        gpus = list(run)
        if need:
            served.append(ServedGpus(first=gpus[0], last=gpus[-1], driver=need[0], cuda=need[1]))
    return served


def _driver_for(spec: Spec, gpu: int) -> tuple[str, str] | None:
    """Return the oldest driver for a GPU such as 86, and its CUDA. None: the GPU is not served."""
    capability = Version(f"{gpu // 10}.{gpu % 10}")
    build = spec.wheel.build
    is_jetson = spec.cuda.source == "jetpack"
    code = code_for(build.sass, build.ptx, capability, is_jetson)
    if not code or not gpu_family(capability).cuda.allows(spec.cuda.version):
        return None
    if cudnn_objection(spec.cudnn.version, capability):
        return None
    if is_jetson:  # its driver is a part of JetPack
        return "", "0.0"
    if code == "jit":
        return ptx_driver(build.cuda), f"{build.cuda.major}.{build.cuda.minor}"
    return driver_floor(build.cuda.major) or ptx_driver(build.cuda), f"{build.cuda.major}.0"
