"""What nvidia-smi, the kernel, DKMS, the container runtime and a Jetson say about the driver."""

from collections.abc import Mapping

from ..model import Lookup, Rule
from .common import (
    DOCTOR,
    DRIVER_FAULTS,
    INSTALL_DRIVER,
    KERNEL_LOG,
    MODULE_FAULTS,
    RUN_FAULTS,
)

_LOST = Rule(
    code="gpu-lost",
    phrases=(
        "Unable to determine the device handle for GPU",
        "GPU is lost",
        "fallen off the bus",
        "GPU requires reset",
    ),
    message="A GPU has stopped answering on the PCI bus. Power, heat or the card itself is at "
    "fault, not the software.",
    remedy=f"Keep the output of {KERNEL_LOG}, then `sudo reboot`. If it recurs, check the power "
    "cables and cooling, or replace the instance.",
)

RULES = (
    Rule(
        code="secure-boot",
        phrases=(
            "nvidia ... Key was rejected by service",
            "nvidia ... Required key not available",
            "Loading of unsigned module is rejected",
            "Loading of module with unavailable key is rejected",
            "unsigned module loading is restricted",
        ),
        message="The kernel refused a module whose signature it does not trust, as it does under "
        "Secure Boot.",
        remedy="Install the distro's signed NVIDIA modules, or run `sudo mokutil --import "
        "/var/lib/dkms/mok.pub` (Ubuntu: /var/lib/shim-signed/mok/MOK.der), reboot, and approve "
        "the key at the console.",
    ),
    Rule(
        code="module-build-failed",
        phrases=(
            "Your kernel headers for kernel ... cannot be found",
            "kernel headers for this kernel do not seem to be installed",
            "kernel headers for this kernel does not seem to be installed",
            "Unable to find the kernel source tree",
        ),
        message="The driver's module was not built: the headers of the running kernel are missing.",
        remedy='Run `sudo apt-get install "linux-headers-$(uname -r)"` or `sudo dnf install '
        '"kernel-devel-$(uname -r)"`, then `sudo dkms autoinstall`.',
    ),
    Rule(
        code="module-build-failed",
        phrases=tuple(
            f"{tool}: {words}"
            for tool in ("g++", "cc", ": make", "gcc-{version}")
            for words in ("command not found", "not found")
        ),
        message="A compiler or make is missing, so a build failed. Where that was the driver's "
        "module, the package manager may still have reported success.",
        remedy="Run `sudo apt-get install build-essential` or `sudo dnf install gcc gcc-c++ make`. "
        "For the driver, follow it with `sudo dkms autoinstall && modinfo nvidia`.",
    ),
    Rule(
        code="module-build-failed",
        phrases=(
            "Bad return status for module build on kernel",
            "An error occurred while performing the step: Building kernel modules",
            "nvidia ... Exec format error",
            "nvidia: disagrees about version of symbol",
        ),
        message="The driver's module does not build for this kernel, or was built for another. "
        "The kernel is often newer than the driver knows.",
        remedy="Read `tail -n 40 /var/lib/dkms/nvidia*/*/build/make.log`, then install a newer "
        f"driver with {INSTALL_DRIVER} or boot the previous kernel.",
        effect_of=("module-build-failed", "disk-full"),
        weak=True,
    ),
    Rule(
        code="module-flavour",
        phrases=("is not supported by open", "does not include the required GPU System Processor"),
        message="The open kernel module is installed, but it drives only Turing and later GPUs.",
        remedy=f"Install the proprietary module, of branch 580 or older: {INSTALL_DRIVER}.",
    ),
    Rule(
        code="module-flavour",
        phrases=("requires use of the NVIDIA open kernel modules",),
        message="The proprietary kernel module is installed, but this GPU needs the open one.",
        remedy=f"Install the open module, of branch 570 or later: {INSTALL_DRIVER}.",
    ),
    Rule(
        code="driver-mismatch",
        phrases=(
            "Driver/library version mismatch",
            "API mismatch: the client",
            "NVML_ERROR_LIB_RM_VERSION_MISMATCH",
            "NVMLError_LibRmVersionMismatch",
        ),
        message="The driver's libraries were replaced while the old kernel module stayed loaded, "
        "often by automatic updates.",
        remedy="Run `sudo reboot`; nothing needs reinstalling. To prevent it, hold the driver's "
        "packages with `apt-mark hold` or `dnf versionlock`.",
    ),
    Rule(
        code="driver-not-loaded",
        phrases=(
            "Nouveau kernel driver is currently in use",
            "NVIDIA probe routine was not called for",
        ),
        message="Another driver, usually nouveau, has claimed the GPU.",
        remedy="Confirm with `lspci -k -d 10de:`. Run `echo 'blacklist nouveau' | sudo tee "
        "/etc/modprobe.d/no-nouveau.conf`, then `sudo update-initramfs -u` or `sudo dracut -f`, "
        "and reboot.",
    ),
    Rule(
        code="driver-not-loaded",
        phrases=(
            "is supported through the NVIDIA ... Legacy drivers",
            "is not supported by the NVIDIA ... driver release",
        ),
        message="This branch of the driver does not support the GPU. Kepler ends with branch 470; "
        "Maxwell, Pascal and Volta end with 580.",
        remedy=f"Install the branch that fits with {INSTALL_DRIVER}.",
    ),
    Rule(
        code="driver-not-loaded",
        phrases=(
            "couldn't communicate with the NVIDIA driver",
            "NVML: Driver Not Loaded",
            "nvml error: driver not loaded",
            "NVML_ERROR_DRIVER_NOT_LOADED",
            "NVMLError_DriverNotLoaded",
            "Module nvidia not found",
            "could not insert 'nvidia'",
            "Found no NVIDIA driver on your system",
        ),
        message="The NVIDIA kernel module is not loaded: it is not installed, was not built for "
        "this kernel, or is blocked by Secure Boot.",
        remedy="`sudo modprobe nvidia` loads it or says why not; see also `dkms status` and "
        f"`mokutil --sb-state`. Install a driver with {INSTALL_DRIVER}.",
        effect_of=(*MODULE_FAULTS, "driver-not-loaded"),
    ),
    Rule(
        code="driver-not-loaded",
        phrases=(
            "couldn't find libnvidia-ml.so",
            "NVML Shared Library Not Found",
            "nvidia-smi: command not found",
            "nvidia-smi: not found",
        ),
        message="The driver's tools or libraries are not installed, or not passed into this "
        "container.",
        remedy=f"Install the driver with {INSTALL_DRIVER}, or start the container with "
        "`--gpus all`. JetPack 4 and 5 have no nvidia-smi.",
        effect_of=DRIVER_FAULTS,
        weak=True,
    ),
    Rule(
        code="driver-too-old",
        phrases=('Field "compute_cap" is not a valid field to query',),
        message="This nvidia-smi predates the field compute_cap, so the driver is too old for "
        "anything after CUDA 11.",
        remedy=f"Deploy with `--data ort_cuda=11`, or upgrade the driver with {INSTALL_DRIVER}.",
    ),
    Rule(
        code="driver-fault",
        phrases=("RmInitAdapter failed", "rm_init_adapter failed"),
        message="The driver is loaded but could not start the GPU.",
        remedy=f"Read the lines before it in {KERNEL_LOG}, then power the host off and on. In a "
        "virtual machine, check the GPU's pass-through.",
        effect_of=(*MODULE_FAULTS, "gpu-lost"),
    ),
    Rule(
        code="gpu-permission",
        phrases=(
            "NvRmMemInitNvmap failed with Permission denied",
            "/dev/nvmap: Permission denied",
        ),
        message="This user may not open the Jetson's GPU, which belongs to the group `video`.",
        remedy='Run `sudo usermod -aG video,render "$USER"`, then log in again or restart the '
        "service.",
    ),
    Rule(
        code="gpu-permission",
        phrases=(
            "NVML: Insufficient Permissions",
            "NVML_ERROR_NO_PERMISSION",
            "/dev/nvidiactl: Permission denied",
            "/dev/nvidiactl (Permission denied)",
        ),
        message="This user may not open the GPU's device files.",
        remedy='Join their group with `sudo usermod -aG "$(stat -c %G /dev/nvidiactl)" "$USER"` '
        "unless it is root, and log in again. Under SELinux see `sudo ausearch -m avc`.",
    ),
    Rule(
        code="gpu-permission",
        phrases=("GPU access blocked by the operating system",),
        message="The operating system blocks the GPU. Under WSL 2 the driver must come from "
        "Windows, and a Linux driver package hides it.",
        remedy="If `/usr/lib/wsl/lib/nvidia-smi` works, remove the Linux driver with `sudo apt-get "
        "purge 'nvidia-utils-*' 'libnvidia-compute-*'`. If not, run `wsl --update` in Windows.",
    ),
    Rule(
        code="gpu-permission",
        phrases=("Failed to initialize NVML: Unknown Error",),
        message="The process has lost its access to the GPU's device files, as running containers "
        "do when systemd reloads.",
        remedy="Restart the container. To prevent it, pass the GPU through CDI: "
        "`docker run --device nvidia.com/gpu=all`.",
    ),
    _LOST,
    Rule(
        code="no-gpu",
        phrases=("No devices were found", "No NVIDIA GPU found"),
        message="The driver found no GPU that it can use.",
        remedy=f"If `lspci -d 10de:` lists one, {KERNEL_LOG} says why it was refused.",
        effect_of=DRIVER_FAULTS,
    ),
    Rule(
        code="module-flavour",
        severity="warning",
        phrases=("No devices were found",),
        message="If the host has a GPU, the kernel module may be of the wrong flavour: Blackwell "
        "needs the open one, and GPUs before Turing the proprietary one.",
        remedy="`modinfo -F license nvidia` prints Dual MIT/GPL for the open module. "
        f"{INSTALL_DRIVER} installs the right one.",
        effect_of=DRIVER_FAULTS,
    ),
    Rule(
        code="no-gpu",
        phrases=(
            "could not select device driver ... [[gpu]]",
            "unknown or invalid runtime name: nvidia",
            "unresolvable CDI devices nvidia.com/gpu",
        ),
        message="The container engine is not set up to pass GPUs into containers.",
        remedy="Install nvidia-container-toolkit, then run `sudo nvidia-ctk runtime configure "
        "--runtime=docker && sudo systemctl restart docker`.",
    ),
)

# https://docs.nvidia.com/deploy/xid-errors/
_XIDS_OF_PROGRAMS = (13, 31, 43)
_XIDS_OF_HARDWARE = (48, 62, 64, 74, 95, 119, 120, 140)


def _xid(values: Mapping[str, str]) -> Rule | None:
    number = int(values["number"])
    if number == 79:
        return _LOST
    if number in _XIDS_OF_HARDWARE:
        return Rule(
            code="driver-fault",
            message="The kernel logged Xid {number}, a fault in the GPU's memory, links or "
            "firmware.",
            remedy="Run `sudo nvidia-bug-report.sh`, then `sudo reboot`. Replace the GPU if it "
            "recurs.",
        )
    if number in _XIDS_OF_PROGRAMS:
        return Rule(
            code="inference-failed",
            severity="warning",
            message="The kernel logged Xid {number}: a program crashed on the GPU.",
            remedy=f"The line names the process. {DOCTOR} shows whether the stack is sound.",
            effect_of=RUN_FAULTS,
        )
    return None


XID = Lookup(("NVRM: Xid ({address}): {number}",), _xid)
