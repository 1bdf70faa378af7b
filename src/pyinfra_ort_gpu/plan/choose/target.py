"""Whether a host can take any stack, and which GPUs a stack must serve."""

import re
import shlex

from ...catalog.cuda import gpu_family
from ...catalog.jetpack import find_board, find_jetpack
from ...model.findings import Finding, error, warning
from ...model.host import Gpu, Host, Jetson
from ...settings import StackSettings
from ...system.fapolicyd import fapolicyd_findings
from ...system.selinux import selinux_findings
from .model import Target


def check_host(host: Host) -> list[Finding]:
    """Check the host as a whole: its system, board and prefix. An error rules out every stack."""
    findings = []
    if host.glibc is None:
        findings.append(
            error(
                "unsupported-os",
                f"{host.os} has no glibc, and CUDA and every onnxruntime-gpu wheel need it.",
                "Use a glibc distribution, such as Ubuntu, Debian, RHEL or Amazon Linux.",
            )
        )
    if host.arch not in ("x86_64", "aarch64"):
        findings.append(
            error(
                "unsupported-os",
                f"The host is {host.arch}, and ONNX Runtime's GPU builds need x86_64 or aarch64.",
                "Use a 64-bit x86 or Arm host.",
            )
        )
    if host.jetson:
        findings += _check_jetson(host, host.jetson)
    elif host.tegra:
        findings.append(_unknown_l4t())
    other = host.prefix.shared_with
    if other:
        claim = shlex.quote(f"{host.prefix.path}/.ort-gpu/owner")
        findings.append(
            error(
                "shared-prefix",
                f"{host.prefix.path} is shared with the host {other}. Neither host can see what "
                "the other runs from it, so each would replace and delete the other's stacks.",
                f"Give each host an ort_prefix of its own. If {other} is gone, or is this host's "
                f"old name: rm {claim}",
            )
        )
    if host.prefix.unsafe:
        findings.append(
            error(
                "permission-denied",
                f"A user other than root can write to {host.prefix.unsafe}, "
                f"so root must not run programs from {host.prefix.path}.",
                "Choose an ort_prefix that only root can write to, or deploy as its owner.",
            )
        )
    return findings + fapolicyd_findings(host) + selinux_findings(host)


def _check_jetson(host: Host, jetson: Jetson) -> list[Finding]:
    findings = []
    board = find_board(jetson.soc)
    if not find_jetpack(jetson.l4t):
        message = f"L4T {jetson.l4t} belongs to no JetPack release from 4.4 to 7."
        findings.append(error("unsupported-os", message, "Flash JetPack 4.4 or later."))
    elif board and jetson.l4t.major not in board.l4t:
        message = f"L4T {jetson.l4t} does not run on a {board.name}."
        findings.append(error("unsupported-os", message, "Check the release and the board."))
    if host.closed_devices:
        findings.append(_closed_devices(host))
    return findings


def _closed_devices(host: Host) -> Finding:
    """Say which groups the login must join to use a Jetson's GPU."""
    paths = [device.path for device in host.closed_devices]
    groups = sorted({device.group for device in host.closed_devices})
    message = f"{host.user} may not open the GPU's device files {', '.join(paths)}."
    remedy = f"sudo usermod -aG {shlex.quote(','.join(groups))} {shlex.quote(host.user)}"
    remedy += "  # then log in again"
    if "root" in groups:
        remedy = "Give those files to a group such as video, and add the user to it."
    # Only some releases need the render node, so the verification decides that.
    certain = not host.root and any(not path.startswith("/dev/dri/") for path in paths)
    return (error if certain else warning)("gpu-permission", message, remedy)


def _unknown_l4t() -> Finding:
    message = "The host is a Jetson, but has no /etc/nv_tegra_release to tell its JetPack."
    mount = "-v /etc/nv_tegra_release:/etc/nv_tegra_release:ro"
    remedy = f"If it is a container, start it with `--runtime nvidia {mount}`."
    return error("unsupported-os", message, remedy)


def find_target(host: Host, settings: StackSettings) -> tuple[Target, list[Finding]]:
    """Return the GPUs and driver that a stack must run on. Ignore them if a finding is an error."""
    trouble = driver_findings(host)
    blocked = any(finding.severity == "error" for finding in trouble)
    if host.gpus and not blocked:
        gpus, findings = _select(host.gpus, settings)
        driver = None if host.jetson else host.driver.version
        return Target(driver, gpus), trouble + findings
    # A driver that worked and has stopped is an error, and does not count as having no GPU.
    stopped = {f.code for f in trouble} & {"driver-mismatch", "gpu-lost", "gpu-permission"}
    if not settings.require_gpu and settings.assume and not stopped:
        gpus = tuple(Gpu(n, "assumed GPU", cc) for n, cc in enumerate(settings.assume.gpus))
        return Target(settings.assume.driver, gpus, real=False), []
    if not settings.require_gpu and not trouble:
        return Target(real=False), []
    if "tegra" in host.kernel:
        return Target(real=False), [_unknown_l4t()]
    no_gpu = error(
        "no-gpu",
        "The host has no NVIDIA GPU"
        + (", or the container was not given one." if host.container else "."),
        "Use a GPU host. For an image, or a trial on the CPU, set ort_require_gpu=false.",
    )
    return Target(real=False), trouble or [no_gpu]


def driver_findings(host: Host) -> list[Finding]:
    """Return what is wrong with the driver, as far as a survey can tell."""
    driver = host.driver
    if host.jetson or driver.smi == "ok":
        return []
    matches = (re.search(r"\.so\.(\d+\.[\d.]+)$", path) for path in driver.libcuda)
    on_disk = {match[1] for match in matches if match}
    if driver.smi == "mismatch" or (driver.version and on_disk and driver.version not in on_disk):
        return [
            error(
                "driver-mismatch",
                f"The driver's libraries changed, but the old module ({driver.version or '?'}) "
                "is still loaded. The host is waiting for a reboot; its stacks are left alone.",
                "sudo reboot  # to prevent it, keep the driver out of automatic updates",
            )
        ]
    if driver.smi == "denied":
        remedy = (
            "Remove the Linux nvidia-utils packages: under WSL2 the driver comes from Windows."
            if host.wsl
            else "Give this user access to /dev/nvidia*, usually through the group video."
        )
        return [error("gpu-permission", f"nvidia-smi says: {driver.smi_text}", remedy)]
    flavour = _wrong_flavour(host)
    if flavour:
        return [flavour]
    if driver.smi == "no-devices":
        if not host.pci_gpus:
            return []
        message = "The driver is loaded and a GPU is on the PCI bus, but the driver finds none."
        return [error("gpu-lost", message, "sudo dmesg | grep NVRM  # then reboot")]
    if host.gpus and driver.smi != "not-loaded" and (driver.libcuda or driver.smi != "absent"):
        if driver.smi == "absent" or any(gpu.lost for gpu in host.gpus):
            return []
        message = f"The GPUs were read from the PCI bus, because: {driver.smi_text}"
        return [warning("driver-fault", message, "sudo dmesg | grep NVRM")]
    return _not_loaded(host) if host.pci_gpus else []


def _not_loaded(host: Host) -> list[Finding]:
    """Return the error for a GPU that is on the PCI bus and has no working driver."""
    if host.container:
        remedy = "Start the container with the GPU, as by `docker run --gpus all`."
    elif host.wsl:
        remedy = "Install NVIDIA's driver on Windows, and none inside WSL2."
    elif host.driver.libcuda:
        remedy = "sudo modprobe nvidia  # if that fails: dkms status; mokutil --sb-state"
    else:
        remedy = "pyinfra INVENTORY deploys/driver.py"
    what = "driver's libraries are missing" if host.driver.flavour else "driver is not loaded"
    message = f"The host has an NVIDIA GPU on its PCI bus, but the {what}."
    return [error("driver-not-loaded", message, remedy)]


def _wrong_flavour(host: Host) -> Finding | None:
    """Return an error if a GPU needs the other kernel module, the open or the proprietary one."""
    for gpu in host.pci_gpus:
        family = gpu_family(gpu.capability) if gpu.capability else None
        if family and host.driver.flavour and family.module not in ("either", host.driver.flavour):
            return error(
                "module-flavour",
                f"The {host.driver.flavour} kernel module is loaded, "
                f"and {family.name} GPUs need the {family.module} one.",
                f"Replace the driver with one that has the {family.module} module, and reboot.",
            )
    return None


def _select(
    gpus: tuple[Gpu, ...], settings: StackSettings
) -> tuple[tuple[Gpu, ...], list[Finding]]:
    """Return the GPUs that `ort_gpus` selects, and findings for any that cannot be used."""
    findings = []
    known = {name for gpu in gpus for name in (str(gpu.index), gpu.uuid)}
    absent = [name for name in settings.gpus if name not in known]
    if absent:
        listed = ", ".join(f"{gpu.index} ({gpu.name})" for gpu in gpus)
        message = f"ort_gpus names {', '.join(absent)}, and the host has {listed}."
        findings.append(error("bad-setting", message, "Name only GPUs that the host has."))
    chosen = tuple(
        gpu for gpu in gpus if not settings.gpus or {str(gpu.index), gpu.uuid} & {*settings.gpus}
    )
    for gpu in gpus:
        if gpu.lost:
            findings.append(
                (error if gpu in chosen else warning)(
                    "gpu-lost",
                    f"GPU {gpu.index} at {gpu.bus_id} no longer answers the driver.",
                    "Reboot the host. To go on without that GPU, name the others in ort_gpus.",
                )
            )
        elif gpu in chosen and gpu.mig == ():
            message = f"GPU {gpu.index} is in MIG mode and has no instance, so CUDA cannot use it."
            remedy = (
                f"sudo nvidia-smi mig -i {gpu.index} -cgi PROFILE -C  # or leave it out of ort_gpus"
            )
            findings.append(error("no-gpu", message, remedy))
        elif gpu in chosen and not gpu.capability:
            findings.append(
                warning(
                    "gpu-unknown",
                    f"The compute capability of GPU {gpu.index} ({gpu.name}) is not known, "
                    "so only the verification can tell whether the stack fits it.",
                    "Make nvidia-smi work; in a Jetson container, pass in /tmp/nv_jetson_model.",
                )
            )
    return chosen, findings
