"""Has a host install and load its driver, and reboots it if it must and may."""

import time
from contextlib import suppress
from typing import Protocol, cast

from ..model.findings import Finding, FindingError, error
from ..onhost.system import protocol
from ..plan.choose.model import Plan
from ..plan.choose.target import driver_findings
from ..remote.agent import Agent
from ..remote.connection import Remote, survey
from ..system.driver import held_kernels
from ..system.python import install_first_python
from ..system.requests import driver_request
from .outcome import HostOutcome

_MARK = "/run/ort-gpu.rebooting"  # /run is emptied by a boot
_REBOOT = f"""\
command -v shutdown >/dev/null || PATH=$PATH:/usr/sbin:/sbin
command -v shutdown >/dev/null && : >{_MARK} || exit 1
setsid sh -c 'sleep 1; shutdown -r now' </dev/null >/dev/null 2>&1 &"""
_BOOT_LIMIT = 1200  # seconds; a server with eight GPUs may take ten minutes


class Rebootable(Remote, Protocol):
    """A connection that can be opened again after the host has rebooted."""

    def reconnect(self) -> bool: ...


def install_driver(remote: Remote, plan: Plan) -> HostOutcome:
    """Install and load the planned driver. Reboot if needed and `ort_driver_reboot` is set."""
    driver = plan.system.driver
    if not driver:
        return HostOutcome(host_findings=plan.host_findings)
    agent = Agent(remote, plan.host, plan.settings)
    job = driver_request(agent, driver)
    notes: list[str] = []
    try:
        notes += install_first_python(agent)
        if driver.branch:
            notes += agent.call(protocol.INSTALL_DRIVER, job)
        answer = agent.call(protocol.ACTIVATE_DRIVER, job)
        rebooting = bool(answer["reboot"] and plan.settings.driver_reboot and not remote.is_local)
        if rebooting:
            notes += answer["notes"]
            _reboot(cast(Rebootable, remote), plan)
            notes.append("rebooted")
            answer = agent.call(protocol.ACTIVATE_DRIVER, job)
        notes += answer["notes"]
        if answer["reboot"]:
            findings = [_needs_reboot(answer["reboot"], rebooting)]
        else:
            host = survey(remote, plan.settings)
            findings = [*driver_findings(host), *held_kernels(host)]
    except FindingError as failure:
        findings = list(failure.findings)
    return HostOutcome(host_findings=tuple(findings), notes=tuple(notes))


def _needs_reboot(reason: str, rebooted: bool) -> Finding:
    if rebooted:
        message = f"The driver is installed, but even after a reboot {reason}."
        return error("driver-not-loaded", message, "sudo dmesg | grep -i -e nvrm -e nouveau")
    return error(
        "driver-not-loaded",
        f"The driver is installed, and needs a reboot: {reason}.",
        "Reboot the host and run again. With ort_driver_reboot=true, a remote host is rebooted.",
    )


def _reboot(remote: Rebootable, plan: Plan) -> None:
    """Reboot the host and wait until it is back. Raises FindingError if it does not return."""
    silence = plan.settings.response_timeout
    remote.log("rebooting")
    if not remote.run("sh -s", [_REBOOT], silence=silence).ok:
        message = "The driver needs a reboot, and the host has no shutdown command."
        raise FindingError(error("driver-not-loaded", message, "Reboot it, and run again."))
    limit = min(_BOOT_LIMIT, plan.settings.timeout)
    deadline = time.monotonic() + limit
    while time.monotonic() < deadline:
        time.sleep(2)
        with suppress(FindingError):
            if remote.reconnect() and remote.run(f"test ! -e {_MARK}", silence=silence).ok:
                return
    message = f"The host has not come back within {limit} s of being told to reboot."
    raise FindingError(error("unreachable", message, "Look at its console, then run again."))
