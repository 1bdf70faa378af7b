"""Which driver a host gets from deploys/driver.py, if any."""

import re
from typing import Any

from ..catalog.cuda import gpu_family
from ..catalog.tables import table
from ..model.findings import FindingError, error
from ..model.host import Host
from ..settings import HostSettings
from .model import Plan, platform_of
from .system_model import DriverPlan, Package, SystemPlan
from .system_record import read_record
from .target import driver_findings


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
    if present and not (replacing or waiting or record.driver_pending):
        return Plan(host, settings, host_findings=tuple(trouble))
    if not host.pci_gpus:
        message = "The host has no NVIDIA GPU on its PCI bus."
        raise FindingError(error("no-gpu", message, "Leave it out with --limit."))
    if not host.root:
        raise FindingError(error("permission-denied", "A driver needs root.", "Use --sudo."))
    if record.fault:
        raise FindingError(record.fault)

    # One that this tool installed is gone through again, as a new kernel needs its module.
    ours = record.driver if record.driver and present in (None, record.driver[0]) else None
    complete = present and host.driver.libcuda
    if complete and not replacing and not ours:
        driver, steps = DriverPlan(), [f"load driver {present}, which is installed"]
    else:
        driver = _choose(host, settings, ours[0] if ours else present, ours[1] if ours else None)
        steps = [f"install driver {driver.branch} with the {driver.module} module, and hold it"]
        steps += ["install and start Fabric Manager"] if driver.fabric else []
    steps += ["reboot, if the driver needs that"] if settings.driver_reboot else []
    return Plan(host, settings, system=SystemPlan(tuple(steps), driver=driver))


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

    series = re.match(r"6\.(1[2-9]|[2-9]\d)", host.kernel)  # Amazon Linux names these after it
    fields = {
        "branch": branch,
        "open": "-open" if module == "open" else "",
        "kernel": host.kernel,
        "kernel_package": f"kernel{series[0] if series else ''}",
    }

    def packages(names: list[str], nvidia: bool = recipe["from_nvidia"]) -> tuple[Package, ...]:
        version = f"{branch}.*" if nvidia else ""
        return tuple(Package(name.format(**fields), version, nvidia=nvidia) for name in names)

    built = [*recipe["packages"], *([recipe["module"][module]] if "module" in recipe else [])]
    fabric = [name for first, name in recipe["fabric"].items() if int(first) <= branch]
    return DriverPlan(
        branch,
        module,
        packages(built),
        signed=packages(recipe.get("signed", [])),
        headers=packages(recipe["headers"], nvidia=False),
        fabric=packages(fabric)[-1] if host.nvswitch else None,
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
