"""Which driver a host gets from deploys/driver.py, if any."""

import re
import shlex
from dataclasses import replace
from typing import Any

from ..catalog.cuda import gpu_family
from ..catalog.tables import table
from ..model.findings import Finding, FindingError, error, warning
from ..model.host import Host
from ..plan.choose.model import Plan, platform_of
from ..plan.choose.target import driver_findings
from ..settings import HostSettings
from .model import DriverPlan, Package, SystemPlan
from .record import read_record


def plan_driver(host: Host, settings: HostSettings) -> Plan:
    """Plan the host's driver. Raises FindingError for a host that cannot be given one."""
    _check_kind(host)
    record, trouble = read_record(host), driver_findings(host)
    causes = {finding.code for finding in trouble if finding.severity == "error"}
    present = _present_branch(host)
    replacing = (
        (settings.driver and int(settings.driver) != present)
        or (settings.driver_module and host.driver.flavour not in (None, settings.driver_module))
        or "module-flavour" in causes
    )
    waiting = causes & {"driver-not-loaded", "driver-mismatch"}
    # One that this tool installed is gone through again after a new kernel or a new release,
    # since those need a module and their holds.
    ours = record.driver if record.driver and present in (None, record.driver[0]) else None
    moved = record.driver_proven != (host.kernel, host.driver.version)
    due = ours and moved and host.root and host.driver.flavour == ours[1]
    if present and not (replacing or waiting or record.driver_pending or due):
        return Plan(host, settings, host_findings=(*trouble, *held_kernels(host)))
    if not host.pci_gpus:
        message = "The host has no NVIDIA GPU on its PCI bus."
        raise FindingError(error("no-gpu", message, "Leave it out with --limit."))
    if not host.root:
        raise FindingError(error("permission-denied", "A driver needs root.", "Use --sudo."))
    if record.fault:
        raise FindingError(record.fault)

    complete = present and host.driver.libcuda and not record.driver_cut_off
    if complete and not replacing and not ours:
        driver, steps = DriverPlan(), [f"load driver {present}, which is installed"]
    else:
        driver = _choose(host, settings, ours[0] if ours else present, ours[1] if ours else None)
        steps = [f"install driver {driver.branch} with the {driver.module} module, and hold it"]
        if host.nvswitch:
            steps.append("install and start Fabric Manager")
        elif any(gpu.capability and gpu.capability.major == 10 for gpu in host.pci_gpus):
            steps.append("install and start Fabric Manager and nvlsm, if the board has NVSwitches")
    steps += ["reboot, if the driver needs that"] if settings.driver_reboot else []
    return Plan(host, settings, system=SystemPlan(tuple(steps), driver=driver))


def held_kernels(host: Host) -> list[Finding]:
    """Warn that the driver's deploy holds the kernel, and say how to update the two together."""
    record = read_record(host)
    if not record.kernels_held:
        return []
    kernels, followers = zip(*record.kernels_held, strict=True)
    return [
        warning(
            "kernel-held",
            f"{', '.join(kernels)} is held with the driver, since a new kernel would get no "
            "module. Automatic updates leave the kernel out, so update the two together.",
            f"sudo apt-mark unhold {shlex.join(sorted({*record.driver_held, *kernels}))} && "
            f"sudo apt-get update && sudo apt-get dist-upgrade {shlex.join(followers)} && "
            "sudo reboot  # then run deploys/driver.py again",
        )
    ]


def _check_kind(host: Host) -> None:
    if host.jetson:
        message, remedy = "A Jetson's driver is part of JetPack.", "Flash or upgrade JetPack."
    elif host.wsl:
        message, remedy = "Under WSL2 the driver comes from Windows.", "Install it there."
    elif host.container:
        message, remedy = "A container uses its host's driver.", "Run this deploy on that host."
    else:
        return
    raise FindingError(error("unsupported-os", message, remedy))


def _present_branch(host: Host) -> int | None:
    """Return the branch of the installed libraries, which an upgrade puts ahead of the module's."""
    names = (re.search(r"\.so\.(\d{3})\.", path) for path in host.driver.libcuda)
    on_disk = [int(match[1]) for match in names if match]
    loaded = int(host.driver.version.partition(".")[0]) if host.driver.version else None
    return loaded if loaded in on_disk else max(on_disk, default=loaded)


def _choose(
    host: Host, settings: HostSettings, branch: int | None, module: str | None
) -> DriverPlan:
    """Choose the packages. The host's `branch` and `module` hold where the settings are silent."""
    recipe, default = _recipe(host)
    families = [gpu_family(gpu.capability) for gpu in host.pci_gpus if gpu.capability]
    lasts = [family.last_driver for family in families if family.last_driver]
    branch = int(settings.driver or branch or min([default, *lasts]))
    for family in families:
        if family.last_driver and branch > family.last_driver:
            message = f"Driver {branch} does not support {family.name} GPUs."
            remedy = f"Set ort_driver={family.last_driver}, the last that does."
            raise FindingError(error("bad-setting", message, remedy))
        if family.module == "open" and branch < (first := table("driver")["blackwell_from"]):
            message = f"{family.name} GPUs need driver {first} or later, and not {branch}."
            raise FindingError(error("driver-too-old", message, f"Set ort_driver={default}."))
    module = _module(host, branch, settings.driver_module, module)

    data = table("driver")
    fields = {"branch": branch, "open": "-open" if module == "open" else ""}
    fields |= {name: f"{{{name}}}" for name in ("kernel", "kernel_package", "flavour")}

    def package(name: str, nvidia: bool = False, remedy: str = "") -> Package:
        remedy = data["remedies"]["kernel"] if "{kernel}" in name else remedy
        version = f"{branch}.*" if nvidia else ""
        return Package(name.format(**fields), version, nvidia=nvidia, remedy=remedy)

    def driver(names: list[str]) -> tuple[Package, ...]:
        remedy = recipe.get("remedy", data["remedies"]["branch"])
        return tuple(package(name, recipe["from_nvidia"], remedy) for name in names)

    built = [*recipe["packages"], *([recipe["module"][module]] if "module" in recipe else [])]
    fabric = driver([name for first, name in recipe["fabric"].items() if int(first) <= branch])[-1]
    if branch > data["fabric_tied_until"]:
        fabric = replace(fabric, version="", optional=True)
    tools = [package(name, remedy=remedy) for name, remedy in recipe.get("tools", {}).items()]
    extra = [replace(package(name), optional=True) for name in recipe.get("infiniband", [])]
    return DriverPlan(
        branch,
        module,
        (*tools, *driver(built)),
        signed=driver(recipe.get("signed", [])),
        headers=tuple(map(package, recipe["headers"])),
        follower=recipe.get("follower", ""),
        signed_follower=recipe.get("signed_follower", "").format(**fields),
        fabric=fabric,
        nvswitch=host.nvswitch,
        bridged=(Package("nvlsm"), package("infiniband-diags"), *extra),
    )


def _recipe(host: Host) -> tuple[dict[str, Any], int]:
    """Return the distribution's row of driver.toml, and its default branch."""
    if platform := platform_of(host):
        for row in table("driver")["recipe"]:
            if row["id"] == platform.id and platform.version in row.get(
                "versions", [platform.version]
            ):
                return row, row.get("branches", {}).get(platform.version, row["branch"])
    message = f"This deploy knows no driver packages for {host.os}."
    raise FindingError(error("unsupported-os", message, "Install the driver by hand."))


def _module(host: Host, branch: int, asked: str | None, kept: str | None) -> str:
    limits = table("driver")
    demands = {}  # each flavour that is the only one possible, and why
    if branch < limits["open_from"]:
        demands["proprietary"] = f"driver {branch}"
    if branch > limits["proprietary_until"]:
        demands["open"] = f"driver {branch}"
    for gpu in host.pci_gpus:
        family = gpu_family(gpu.capability) if gpu.capability else None
        if family and family.module != "either":
            demands[family.module] = f"a {family.name} GPU"
        elif family and family.name == "Hopper" and host.arch == "aarch64":
            demands["open"] = "Grace Hopper"
    if asked:
        demands.setdefault(asked, "ort_driver_module")
    if len(demands) > 1:
        raise FindingError(
            error(
                "module-flavour",
                f"The open module is needed by {demands['open']}, and the proprietary one by "
                f"{demands['proprietary']}. A host can load only one.",
                "Change ort_driver or ort_driver_module, or move those GPUs to different hosts.",
            )
        )
    default = "open" if branch >= limits["open_default_from"] else "proprietary"
    return next(iter(demands), kept or default)
