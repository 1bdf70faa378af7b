"""Carries out the part of a plan that lies outside the prefix."""

import shlex
from collections.abc import Callable, Iterable
from dataclasses import asdict, dataclass
from pathlib import Path
from typing import cast

from ..catalog.jetpack import jetpack_source
from ..catalog.platforms import driver_packages
from ..catalog.tables import table
from ..explain.failures import explain_failure
from ..model.findings import Finding, FindingError, error, warning
from ..onhost.system import protocol
from ..plan.choose.model import Plan, platform_of
from ..remote.agent import Agent
from ..support.text import split_login
from .managers import MANAGERS
from .model import DriverPlan, Package
from .plan import libraries_of
from .record import read_record


@dataclass(frozen=True)
class SystemOutcome:
    notes: tuple[str, ...] = ()  # what was changed; with any, the host is planned again
    findings: tuple[Finding, ...] = ()
    blocked: tuple[str, ...] = ()  # stacks that cannot be built, since their packages failed


def prepare_system(agent: Agent, plan: Plan) -> SystemOutcome:
    """Install packages and arrange the loader, before any stack is built or verified."""
    system = plan.system
    notes: list[str] = []
    findings: list[Finding] = []
    blocked = []
    for need in (need for need in system.needs if not need.for_build):
        try:
            notes += install_first_python(agent)
            notes += install_packages(agent, need.packages, need.paths)
        except FindingError as failure:
            findings += failure.findings
            blocked.append(need.stack)
    # A host whose only Python will be a standalone one is arranged afterwards.
    if (strict := system.strict) is not None and agent.python and not blocked:
        arranged = _attempt(lambda: _arrange(agent, {"strict": strict}))
        notes += arranged.notes
        findings += arranged.findings
    return SystemOutcome(tuple(notes), tuple(findings), tuple(blocked))


def finish_system(
    agent: Agent, plan: Plan, *, in_use: Iterable[str], changed: Iterable[str], failed: bool
) -> SystemOutcome:
    """Update the system after the stacks were switched, rolled back or removed.

    `in_use` names this run's stacks that now have a current generation, and `changed` those that
    the run changed. `failed` says whether any stack failed.
    """
    host, system = plan.host, plan.system
    if not host.root or (failed and system.restore):
        return SystemOutcome()
    registered = read_record(host).registered
    wishes: protocol.Loader = {}
    current = {stack.name for stack in host.prefix.stacks if stack.current} | set(in_use)
    possible = ("", *(libraries_of(host, name) for name in current))
    if system.registered is not None and system.registered in possible:
        wishes["registered"] = system.registered
    elif any(libraries_of(host, name) == registered for name in changed):
        wishes["registered"] = registered  # the cache holds the old generation's sonames
    if system.strict and not host.pythons and current:
        wishes["strict"] = True

    arranged = _attempt(lambda: _arrange(agent, wishes) if wishes else [])
    if arranged.findings or not system.restore:
        return arranged
    restored = _restore(agent)
    return SystemOutcome(arranged.notes + restored.notes, restored.findings)


def _restore(agent: Agent) -> SystemOutcome:
    try:
        answer = agent.call(protocol.RESTORE, system_job(agent))
    except FindingError as failure:
        return SystemOutcome(findings=failure.findings)
    if not answer["used_by"]:
        return SystemOutcome(tuple(answer["notes"]))
    message = f"The system's packages stay, since they are in use by {answer['used_by']}."
    remedy = "Once those stacks are gone, run deploys/remove.py again as root."
    return SystemOutcome(tuple(answer["notes"]), (warning("other-prefix", message, remedy),))


def install_packages(
    agent: Agent, packages: Iterable[Package], paths: Iterable[str] = ()
) -> tuple[str, ...]:
    """Install system packages, which go with the host's last stack. Return notes of the changes.

    Name each package of a set whose versions must agree, since apt takes the newest of a
    dependency. One that someone else installed at another version is never replaced. An installed
    package that owns one of `paths` is reinstalled if that file is missing.
    """
    wanted = list(packages)
    job = system_job(agent)
    names = ", ".join(package.name for package in wanted)
    if not agent.host.root:
        message = f"Only root can install {names}."
        raise FindingError(error("permission-denied", message, "Use --sudo."))
    if not job["manager"] or (not job["source"] and any(each.nvidia for each in wanted)):
        message = f"No repository is known that has {names} for {agent.host.os}."
        raise FindingError(error("unsupported-os", message, "Install them by hand."))
    request: protocol.Packages = {**job, "packages": as_sent(wanted), "paths": list(paths)}
    return tuple(agent.call(protocol.INSTALL_PACKAGES, request))


def as_sent(packages: Iterable[Package]) -> list[protocol.Package]:
    return [cast(protocol.Package, asdict(package)) for package in packages]


def install_first_python(agent: Agent) -> list[str]:
    """Install the distribution's Python on a host that has none, as later steps need it."""
    if agent.python:
        return []
    settings = agent.settings
    manager = MANAGERS.get(system_job(agent)["manager"])
    if not manager:
        message = f"The host has no Python, and no package manager is known for {agent.host.os}."
        raise FindingError(error("unsupported-os", message, "Install python3, and run again."))
    agent.remote.log("installing python3")
    inputs = [manager.refresh, manager.install_python, manager.busy, str(settings.lock_timeout)]
    inputs.append(settings.proxy or "")  # it may hold a password, so it goes on standard input
    script = Path(__file__).with_name("python.sh").read_text("utf-8")
    command = f"sh -c {shlex.quote(script)}"
    output = agent.remote.run(command, inputs, silence=settings.timeout, label="install python3")
    if not output.ok:
        failure = error(
            "package-failed", "python3 could not be installed.", "Install it, and run again."
        )
        raise FindingError(*explain_failure(failure, "\n".join([*output.stdout, output.stderr])))
    agent.python = "/usr/bin/python3"
    return ["installed python3"]


def system_job(agent: Agent) -> protocol.System:
    platform = platform_of(agent.host)
    return {
        **agent.site,
        "manager": platform.manager if platform else "apt" if agent.host.jetson else "",
        "source": _source(agent),
        "driver_packages": driver_packages(),
        "branch": None,
        "module": "",
    }


def driver_request(agent: Agent, driver: DriverPlan) -> protocol.Driver:
    """Write the request that has a host install, or load, the planned driver."""
    return {
        **system_job(agent),
        "branch": driver.branch,
        "module": driver.module,
        "kernel": agent.host.kernel,
        "packages": as_sent(driver.packages),
        "signed": as_sent(driver.signed),
        "headers": as_sent(driver.headers),
        "fabric": as_sent([driver.fabric])[0] if driver.fabric else None,
        "follower": driver.follower,
        "signed_follower": driver.signed_follower,
        "nvswitch": driver.nvswitch,
        "bridged": as_sent(driver.bridged),
        "oldest_branches": {
            major: int(oldest.partition(".")[0])
            for major, oldest in table("cuda")["driver"].items()
        },
    }


def _source(agent: Agent) -> protocol.Source | None:
    host = agent.host
    mirror, login = split_login(agent.settings.repo_url or "")
    platform = platform_of(host)
    if host.jetson:
        source = jetpack_source(host.jetson.l4t, mirror)
    elif platform and platform.repository:
        source = platform.repository.source(mirror)
    else:
        return None
    return {
        "url": source.url,
        "suite": source.suite,
        "key_url": source.key_url,
        "fingerprint": agent.settings.repo_fingerprint or source.fingerprint,
        "suffix": "" if mirror else source.suffix,
        "login": login,
        "jetson": bool(host.jetson),
    }


def _arrange(agent: Agent, wishes: protocol.Loader) -> list[str]:
    return agent.call(protocol.ARRANGE, protocol.Arrange(**system_job(agent), loader=wishes))


def _attempt(step: Callable[[], list[str]]) -> SystemOutcome:
    try:
        return SystemOutcome(tuple(step()))
    except FindingError as failure:
        return SystemOutcome(findings=failure.findings)
