"""Errors of the CUDA runtime and driver, by number, by name and by description.

https://docs.nvidia.com/cuda/cuda-runtime-api/group__CUDART__TYPES.html
"""

import re
from collections.abc import Mapping

from ..model import Lookup, Rule
from .common import (
    DOCTOR,
    DRIVER_FAULTS,
    INSTALL_DRIVER,
    KERNEL_LOG,
    MODULE_FAULTS,
    NEW_STACK,
    RUN_FAULTS,
)


def _names(*names: str) -> tuple[str, ...]:
    """Spell an error as the runtime and the driver do: cudaErrorNoDevice, CUDA_ERROR_NO_DEVICE."""
    return (
        *(f"cudaError{name}" for name in names),
        *("CUDA_ERROR" + re.sub("([A-Z][a-z]+|ECC)", r"_\1", name) for name in names),
    )


def _bare(description: str) -> tuple[str, ...]:
    """Make phrases for a description so common that it counts only after CUDA's name."""
    leads = ("CUDA error:", "CUDA failure:", "CUDA runtime error:", "Cuda Runtime (")
    return tuple(f"{lead} {description}" for lead in leads)


_ERRORS: dict[tuple[int, ...], Rule] = {
    (2,): Rule(
        code="gpu-busy",
        phrases=(
            *_names("MemoryAllocation", "OutOfMemory"),
            *_bare("out of memory"),
            "CUDA out of memory",
            "CUBLAS_STATUS_ALLOC_FAILED",
            "CUDNN_STATUS_ALLOC_FAILED",
            "CUDNN_STATUS_INTERNAL_ERROR_DEVICE_ALLOCATION_FAILED",
            "CUFFT_ALLOC_FAILED",
            "Failed to allocate memory for requested buffer of size",
            "is smaller than requested bytes of",
        ),
        message="The GPU's memory ran out: other processes hold it, or the model needs more.",
        remedy="See what holds it with `nvidia-smi --query-compute-apps=pid,name,used_memory "
        "--format=csv`. Stop that, use a smaller batch, or choose another GPU.",
    ),
    (3,): Rule(
        code="driver-fault",
        phrases=(
            *_names("InitializationError", "NotInitialized"),
            *_bare("initialization error"),
            "Cannot re-initialize CUDA in forked subprocess",
            "CUDA driver initialization failed",
        ),
        message="CUDA could not start (error 3). Most often the process was forked after its "
        "parent had used CUDA; otherwise the driver is at fault.",
        remedy="Create the session after the fork, or call "
        f'`multiprocessing.set_start_method("spawn")`. Where nothing forks, read {KERNEL_LOG}.',
        effect_of=DRIVER_FAULTS,
        weak=True,
    ),
    (34,): Rule(
        code="driver-stub",
        phrases=(*_names("StubLibrary"), "CUDA driver is a stub library", "stub version of nvml"),
        message="The toolkit's stub library was loaded in place of the driver's (error 34). "
        "Stubs are for linking and cannot run anything.",
        remedy="Take the `stubs` folder out of LD_LIBRARY_PATH, and out of any file that "
        "`grep -r stubs /etc/ld.so.conf.d` lists; then run `sudo ldconfig`.",
    ),
    (35, 36): Rule(
        code="driver-too-old",
        phrases=(
            *_names("InsufficientDriver", "CallRequiresNewerDriver"),
            "CUDA driver version is insufficient for CUDA runtime version",
            "The NVIDIA driver on your system is too old",
            "API call is not supported in the installed CUDA driver",
            "unsatisfied condition: cuda",
        ),
        message="The driver is too old for the CUDA that this program uses, or is not visible to "
        "it. CUDA 11 needs driver 450, CUDA 12 needs 525 and CUDA 13 needs 580.",
        remedy="Read the version with `nvidia-smi`. Keep the driver and deploy a stack that fits "
        f"it with {NEW_STACK}, or upgrade it with {INSTALL_DRIVER}.",
        effect_of=("driver-not-loaded", "driver-stub"),
    ),
    (46,): Rule(
        code="gpu-busy",
        phrases=(
            *_names("DevicesUnavailable", "DeviceUnavailable", "DeviceAlreadyInUse"),
            "busy or unavailable",
            "exclusive-thread device already in use",
        ),
        message="The GPU is held by another process, or its compute mode forbids this one "
        "(error 46).",
        remedy="See `nvidia-smi -q -d COMPUTE,PIDS`. Stop the process that holds it, or let "
        "processes share it with `sudo nvidia-smi -c DEFAULT`.",
    ),
    (100,): Rule(
        code="no-gpu",
        phrases=(
            *_names("NoDevice"),
            "no CUDA-capable device is detected",
            "No CUDA GPUs are available",
        ),
        message="CUDA sees no GPU (error 100): the host has none, or it is hidden from this "
        "process.",
        remedy="If `nvidia-smi -L` lists one, run `unset CUDA_VISIBLE_DEVICES`. Start a container "
        "with `--gpus all`. On a Jetson, join the group `video`.",
        effect_of=DRIVER_FAULTS,
    ),
    (101,): Rule(
        code="no-gpu",
        phrases=(
            "cudaErrorInvalidDevice{end}",
            "CUDA_ERROR_INVALID_DEVICE",
            "invalid device ordinal",
            "Invalid device ID: ... must be between 0",
        ),
        message="The program asked for a GPU number that it cannot see (error 101).",
        remedy="List the GPUs with `nvidia-smi -L`, and lower `device_id`: it counts from 0 among "
        "those in CUDA_VISIBLE_DEVICES.",
    ),
    (98, 200, 209): Rule(
        code="no-kernel-image",
        phrases=(
            *_names("NoKernelImageForDevice", "NoBinaryForGpu", "InvalidDeviceFunction"),
            *_names("InvalidKernelImage"),
            *_bare("invalid device function"),
            "no kernel image is available",
            "device kernel image is invalid",
            "CUBLAS_STATUS_ARCH_MISMATCH",
        ),
        message="This build holds no code for the GPU's compute capability. The architectures "
        "change between releases, so the newest is not always one that fits.",
        remedy=f"{DOCTOR} compares the wheel with the GPU. {NEW_STACK} installs a release that "
        "fits; add `--data ort_build=true` where none does.",
    ),
    (218, 222): Rule(
        code="ptx-too-new",
        phrases=(
            *_names("UnsupportedPtxVersion", "InvalidPtx"),
            "PTX was compiled with an unsupported toolchain",
            "a PTX JIT compilation failed",
        ),
        message="The build has only PTX for this GPU, and the driver cannot compile it: that "
        "takes a driver as new as the toolkit that made the build.",
        remedy=f"Deploy a release with native code for the GPU with {NEW_STACK}, or upgrade the "
        f"driver with {INSTALL_DRIVER}.",
    ),
    (221,): Rule(
        code="library-missing",
        phrases=(*_names("JitCompilerNotFound"), "PTX JIT compiler library not found"),
        message="The driver's PTX compiler, libnvidia-ptxjitcompiler.so.1, is missing (error 221).",
        remedy=f"Install the whole driver with {INSTALL_DRIVER}. Start a container with "
        "`--gpus all` rather than mounting single libraries.",
    ),
    (214,): Rule(
        code="driver-fault",
        phrases=(*_names("ECCUncorrectable"), "uncorrectable ECC error encountered"),
        message="The GPU's memory has an error that ECC could not correct (error 214).",
        remedy="Read `nvidia-smi -q -d ECC`, then `sudo reboot`. Replace the GPU if it recurs.",
    ),
    (304, 800): Rule(
        code="gpu-permission",
        phrases=(
            *_names("OperatingSystem", "NotPermitted"),
            "OS call failed or operation not supported on this OS",
        ),
        message="The operating system refused a call that CUDA needs, as a sandbox does.",
        remedy="Check `ls -l /dev/nvidia*`, and a service's PrivateDevices, DeviceAllow and "
        "RestrictAddressFamilies with `systemctl cat SERVICE`.",
    ),
    (801,): Rule(
        code="gpu-permission",
        phrases=(*_names("NotSupported"), *_bare("operation not supported")),
        message="CUDA refused an operation as unsupported (error 801). On a Jetson the user is "
        "usually outside the group `video`; a virtual GPU may lack the feature or a licence.",
        remedy='On a Jetson run `sudo usermod -aG video,render "$USER"` and log in again. On a '
        "virtual GPU read `nvidia-smi -q | grep -i licen`.",
        effect_of=DRIVER_FAULTS,
        weak=True,
    ),
    (802,): Rule(
        code="fabric-manager",
        phrases=(
            *_names("SystemNotReady"),
            "system not yet initialized",
            "Failed to start NVIDIA fabric manager",
            "fabric manager NVIDIA GPU driver interface version ... don't match",
        ),
        message="This NVSwitch host has no running Fabric Manager that matches its driver "
        "(error 802). nvidia-smi looks healthy without one.",
        remedy="Install the Fabric Manager of the driver's version, then run "
        "`sudo systemctl enable --now nvidia-fabricmanager`.",
    ),
    (803,): Rule(
        code="driver-mismatch",
        phrases=(
            *_names("SystemDriverMismatch"),
            "system has unsupported display driver / cuda driver combination",
        ),
        message="The libcuda that was loaded does not match the kernel module (error 803): the "
        "driver was upgraded without a reboot, or a `compat` copy comes first.",
        remedy="Compare `cat /proc/driver/nvidia/version` with `ldconfig -p | grep libcuda.so`. "
        "Take any `compat` folder off the library path; after an upgrade, `sudo reboot`.",
        kind="compat",
    ),
    (804,): Rule(
        code="compat-unsupported",
        kind="compat",
        phrases=(
            *_names("CompatNotSupportedOnDevice"),
            "forward compatibility was attempted on non supported HW",
        ),
        message="A libcuda newer than the kernel module was loaded (error 804). Such forward "
        "compatibility works only on data-centre GPUs.",
        remedy="Take `/usr/local/cuda*/compat` off the library path, or run `sudo apt-get remove "
        "'cuda-compat-*'`. If the driver was just upgraded, `sudo reboot`.",
        effect_of=("driver-mismatch",),
    ),
    (999,): Rule(
        code="driver-fault",
        phrases=(*_names("Unknown"), *_bare("unknown error"), "CUDA unknown error"),
        message="CUDA failed with its unknown error (999). The module nvidia_uvm is usually "
        "missing or stuck, often after a suspend; the Python packages are not at fault.",
        remedy="Stop the programs that use the GPU, then run `sudo modprobe -r nvidia_uvm; "
        "sudo modprobe nvidia_uvm && ls -l /dev/nvidia-uvm`. Reboot if it will not unload.",
        effect_of=(*MODULE_FAULTS, "driver-not-loaded", "gpu-lost", "gpu-permission"),
    ),
    (700, 702, 710, 714, 715, 716, 719): Rule(
        code="inference-failed",
        phrases=(
            *_names("IllegalAddress", "IllegalInstruction", "MisalignedAddress", "Assert"),
            *_names("LaunchFailure", "LaunchFailed", "LaunchTimeout"),
            "an illegal memory access was encountered",
            "device-side assert triggered",
            "unspecified launch failure",
            "the launch timed out and was terminated",
        ),
        message="A GPU kernel crashed or was stopped, often on an input out of range. The process "
        "cannot use CUDA again until it restarts.",
        remedy="Run again after `export CUDA_LAUNCH_BLOCKING=1` to see which node fails. "
        f"{DOCTOR} shows whether the stack itself is sound.",
        effect_of=("gpu-lost", "driver-fault"),
    ),
}
_OTHER = Rule(
    code="inference-failed",
    message="A CUDA call failed with error {number}, which points to no one fault of the set-up.",
    remedy=f"Run {DOCTOR} to tell a fault of the stack from one of the program.",
    effect_of=(*RUN_FAULTS, "inference-failed"),
    weak=True,
)


def _by_number(values: Mapping[str, str]) -> Rule | None:
    number = int(values["number"])
    if number == 0:
        return None
    return next((rule for numbers, rule in _ERRORS.items() if number in numbers), _OTHER)


RULES = tuple(_ERRORS.values())
BY_NUMBER = Lookup(
    (
        "CUDA failure {number}",
        "CUDA error {number}",
        "CUDA runtime error {number}",
        "CUDA driver error {number}",
        "CUDA initialization failure with error {number}",
        "cudaGetDeviceCount returned {number}",
        "cuInit returned {number}",
        "cuInit failed {number}",
        "cuInit failed with {number}",
        "cuInit failed with error {number}",
    ),
    _by_number,
)
