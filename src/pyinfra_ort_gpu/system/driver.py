"""Which driver a host gets from deploys/driver.py, if any."""

import re
import shlex
from typing import Any

from ..catalog.cuda import gpu_family
from ..catalog.tables import table
from ..model.findings import Finding, FindingError, error, warning
from ..model.host import Host
from ..onhost.system.record import DriverRecord
from ..plan.choose.model import Plan, platform_of
from ..plan.choose.target import driver_findings
from ..settings import HostSettings
from .model import DriverPlan, Package, SystemPlan
from .record import read_record, record_error


def plan_driver(host: Host, settings: HostSettings) -> Plan:
    """Plan the host's driver. Raises FindingError for a host that cannot be given one."""
    _check_kind(host)
    record = read_record(host)
    problems = driver_findings(host)
    causes = {finding.code for finding in problems if finding.severity == "error"}
    present = _present_branch(host)
    other_branch = settings.driver and int(settings.driver) != present
    other_module = settings.driver_module and host.driver.flavour not in (
        None,
        settings.driver_module,
    )
    replacing = other_branch or other_module or "module-flavour" in causes
    not_loaded = causes & {"driver-not-loaded", "driver-mismatch"}
    pending = record.driver and record.driver.pending
    ours = record.driver if record.driver and present in (None, record.driver.branch) else None
    if present and not (replacing or not_loaded or pending or _is_outdated(host, ours)):
        return Plan(host, settings, host_findings=(*problems, *held_kernels(host)))
    _check_installable(host)

    complete = present and host.driver.libcuda and not record.installing_driver
    if complete and not replacing and not ours:
        driver = DriverPlan()
        steps = [f"load driver {present}, which is installed"]
    else:
        branch = ours.branch if ours else present
        driver = _choose(host, settings, branch, ours.module if ours else None)
        steps = [f"install driver {driver.branch} with the {driver.module} module, and hold it"]
        if host.nvswitch:
            steps.append("install and start Fabric Manager")
        elif any(gpu.capability and gpu.capability.major == 10 for gpu in host.pci_gpus):
            steps.append("install and start Fabric Manager and nvlsm, if the board has NVSwitches")
    steps += ["reboot, if the driver needs that"] if settings.driver_reboot else []
    return Plan(host, settings, system=SystemPlan(tuple(steps), driver=driver))


def held_kernels(host: Host) -> list[Finding]:
    """Warn that the driver's deploy holds the kernel, and say how to update the two together."""
    driver = read_record(host).driver
    if not driver or not driver.kernels_held:
        return []
    kernels = list(driver.kernels_held)
    followers = driver.kernels_held.values()
    return [
        warning(
            "kernel-held",
            f"{', '.join(kernels)} is held with the driver, since a new kernel would get no "
            "module. Automatic updates leave the kernel out, so update the two together.",
            f"sudo apt-mark unhold {shlex.join(sorted({*driver.held, *kernels}))} && "
            f"sudo apt-get update && sudo apt-get dist-upgrade {shlex.join(followers)} && "
            "sudo reboot  # then run deploys/driver.py again",
        )
    ]


def _check_kind(host: Host) -> None:
    """Refuse a host whose driver is not its own to install."""
    if host.jetson:
        message = "A Jetson's driver is part of JetPack."
        remedy = "Flash or upgrade JetPack."
    elif host.wsl:
        message = "Under WSL2 the driver comes from Windows."
        remedy = "Install it there."
    elif host.container:
        message = "A container uses its host's driver."
        remedy = "Run this deploy on that host."
    else:
        return
    raise FindingError(error("unsupported-os", message, remedy))


def _check_installable(host: Host) -> None:
    if not host.pci_gpus:
        message = "The host has no NVIDIA GPU on its PCI bus."
        raise FindingError(error("no-gpu", message, "Leave it out with --limit."))
    if not host.root:
        message = "Only root can install a driver."
        raise FindingError(error("permission-denied", message, "Use --sudo."))
    unusable = record_error(host)
    if unusable:
        raise FindingError(unusable)


def _is_outdated(host: Host, ours: DriverRecord | None) -> bool:
    """Say whether the kernel or the release has changed since this tool installed the driver.

    The deploy then runs again, since the new ones need a module and their holds.
    """
    if not ours or not host.root or host.driver.flavour != ours.module:
        return False
    return (ours.kernel, ours.version) != (host.kernel, host.driver.version)


def _present_branch(host: Host) -> int | None:
    """Return the installed driver's branch. After an upgrade, the loaded module's may be older."""
    names = (re.search(r"\.so\.(\d{3})\.", path) for path in host.driver.libcuda)
    on_disk = [int(match[1]) for match in names if match]
    loaded = int(host.driver.version.partition(".")[0]) if host.driver.version else None
    return loaded if loaded in on_disk else max(on_disk, default=loaded)


def _choose(
    host: Host, settings: HostSettings, branch: int | None, module: str | None
) -> DriverPlan:
    """Choose the packages. The host's `branch` and `module` are kept unless the settings differ."""
    recipe, default = _recipe(host)
    families = [gpu_family(gpu.capability) for gpu in host.pci_gpus if gpu.capability]
    last_branches = [family.last_driver for family in families if family.last_driver]
    branch = int(settings.driver or branch or min([default, *last_branches]))
    for family in families:
        if family.last_driver and branch > family.last_driver:
            message = f"Driver {branch} does not support {family.name} GPUs."
            remedy = f"Set ort_driver={family.last_driver}, the last that does."
            raise FindingError(error("bad-setting", message, remedy))
        first = table("driver")["blackwell_from"]
        if family.module == "open" and branch < first:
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
    fabric_names = [name for since, name in recipe["fabric"].items() if int(since) <= branch]
    fabric = driver(fabric_names)[-1]
    if branch > data["fabric_tied_until"]:
        fabric = fabric._replace(version="", optional=True)
    tools = [package(name, remedy=remedy) for name, remedy in recipe.get("tools", {}).items()]
    extra = [package(name)._replace(optional=True) for name in recipe.get("infiniband", [])]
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
    platform = platform_of(host)
    if platform:
        for row in table("driver")["recipe"]:
            versions = row.get("versions", [platform.version])
            if row["id"] == platform.id and platform.version in versions:
                return row, row.get("branches", {}).get(platform.version, row["branch"])
    message = f"This deploy knows no driver packages for {host.os}."
    raise FindingError(error("unsupported-os", message, "Install the driver by hand."))


def _module(host: Host, branch: int, requested: str | None, kept: str | None) -> str:
    """Choose "open" or "proprietary": what is required or requested, or else what the host has."""
    limits = table("driver")
    required_by = {}  # each flavour that is the only one possible, and why
    if branch < limits["open_from"]:
        required_by["proprietary"] = f"driver {branch}"
    if branch > limits["proprietary_until"]:
        required_by["open"] = f"driver {branch}"
    for gpu in host.pci_gpus:
        family = gpu_family(gpu.capability) if gpu.capability else None
        if family and family.module != "either":
            required_by[family.module] = f"a {family.name} GPU"
        elif family and family.name == "Hopper" and host.arch == "aarch64":
            required_by["open"] = "Grace Hopper"
    if requested:
        required_by.setdefault(requested, "ort_driver_module")
    if len(required_by) > 1:
        raise FindingError(
            error(
                "module-flavour",
                f"The open module is needed by {required_by['open']}, and the proprietary one by "
                f"{required_by['proprietary']}. A host can load only one.",
                "Change ort_driver or ort_driver_module, or move those GPUs to different hosts.",
            )
        )
    default = "open" if branch >= limits["open_default_from"] else "proprietary"
    return next(iter(required_by), kept or default)
