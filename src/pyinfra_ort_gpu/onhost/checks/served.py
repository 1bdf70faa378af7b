"""Asks the driver whether this machine is among those that a stack serves. It runs no model."""

import ctypes
from itertools import groupby
from typing import List, Optional

from ...model import nvidia
from ..agent.channel import finding
from ..agent.protocol import FindingRecord
from .protocol import ServedGpus

LAST = 199  # stands for every later GPU too
_MAJOR, _MINOR = 75, 76  # the attributes of a device that make up its compute capability
_STUB, _NO_DEVICE = 34, 100  # results of cuInit
_GIVE_GPU = "Start the container with the GPU, as by `docker run --gpus all`, or use a GPU host."
_OTHER_STACK = "Or build the stack again, with this driver and GPU in ort_assume."


def in_words(served: List[ServedGpus]) -> str:
    """Describe what a stack serves.

    >>> in_words([{"first": 75, "last": 99, "driver": "580", "cuda": "13.0"}])
    'GPUs of compute capability 7.5 to 9.x with driver 580 or later'
    """
    parts = []
    for driver, ranges in groupby(served, key=lambda each: each["driver"]):
        part = " and ".join(map(_range, ranges))
        parts.append("{} with driver {} or later".format(part, driver) if driver else part)
    return "GPUs of compute capability " + "; ".join(parts) if parts else "no known GPU"


def _range(gpus: ServedGpus) -> str:
    first = _capability(gpus["first"])
    if gpus["last"] == LAST:
        return first + " and later"
    if gpus["last"] == gpus["first"]:
        return first
    return "{} to {}".format(first, _capability(gpus["last"]).replace(".9", ".x"))


def find_misfit(served: List[ServedGpus]) -> Optional[FindingRecord]:
    """Say why the stack cannot compute on every GPU that this process sees, or return None."""
    try:
        cuda = ctypes.CDLL(nvidia.DRIVER)
    except OSError:
        message = "There is no GPU here: the driver's library, libcuda.so.1, cannot be loaded."
        return finding("no-gpu", message, _GIVE_GPU)
    status = cuda.cuInit(0)
    count = ctypes.c_int()
    status = status or cuda.cuDeviceGetCount(ctypes.byref(count))
    if status or not count.value:
        return _unusable(status or _NO_DEVICE)
    version = ctypes.c_int()
    cuda.cuDriverGetVersion(ctypes.byref(version))
    offered = (version.value // 1000, version.value % 1000 // 10)

    serves = "The stack serves {}.".format(in_words(served))
    for index in range(count.value):
        gpu = 10 * _attribute(cuda, index, _MAJOR) + _attribute(cuda, index, _MINOR)
        fitting = [each for each in served if each["first"] <= min(gpu, LAST) <= each["last"]]
        if not fitting:
            message = "GPU {} has compute capability {}. {}".format(index, _capability(gpu), serves)
            return finding("no-kernel-image", message, "Use such a GPU. " + _OTHER_STACK)
        if offered < tuple(map(int, fitting[0]["cuda"].split("."))):
            message = "The driver runs CUDA up to {}.{}, which is too old. ".format(*offered)
            remedy = "Upgrade the host's driver to {driver} or later. ".format(**fitting[0])
            return finding("driver-too-old", message + serves, remedy + _OTHER_STACK)
    return None


def _unusable(status: int) -> FindingRecord:
    if status == _NO_DEVICE:
        message = "The driver finds no GPU that this process may use."
        return finding("no-gpu", message, _GIVE_GPU + " Check CUDA_VISIBLE_DEVICES too.")
    if status == _STUB:
        message = "libcuda.so.1 is the toolkit's stub, and not the driver's library."
        return finding("driver-stub", message, "Take the stubs folder off LD_LIBRARY_PATH.")
    message = "The driver does not start: CUDA error {}.".format(status)
    return finding("driver-fault", message, "Run ort-verify --require-gpu, which says more.")


def _attribute(cuda: ctypes.CDLL, index: int, attribute: int) -> int:
    device = ctypes.c_int()
    value = ctypes.c_int()
    cuda.cuDeviceGet(ctypes.byref(device), index)
    cuda.cuDeviceGetAttribute(ctypes.byref(value), attribute, device)
    return value.value


def _capability(gpu: int) -> str:
    return "{}.{}".format(*divmod(gpu, 10))
