"""Carries out the part of a plan that lies outside the prefix."""

import shlex
from collections.abc import Callable, Iterable
from dataclasses import dataclass
from pathlib import Path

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
    """What came of the changes outside the prefix."""

    notes: tuple[str, ...] = ()  # what was changed; with any, the host is planned again
    findings: tuple[Finding, ...] = ()
    blocked: tuple[str, ...] = ()  # stacks that cannot be built, since their packages failed


def prepare_system(agent: Agent, plan: Plan) -> SystemOutcome:
    """Install packages and configure the loader, before any stack is built or verified."""
    system = plan.system
    notes: list[str] = []
    findings: list[Finding] = []
    blocked = []
    for need in system.needs:
        if need.for_build:
            continue
        try:
            notes += install_first_python(agent)
            notes += install_packages(agent, need.packages, need.paths)
        except FindingError as failure:
            findings += failure.findings
            blocked.append(need.stack)
    # A host whose only Python will be a standalone one is configured afterwards.
    strict = system.strict
    if strict is not None and agent.python and not blocked:
        configured = _attempt(lambda: _configure_loader(agent, {"strict": strict}))
        notes += configured.notes
        findings += configured.findings
    return SystemOutcome(tuple(notes), tuple(findings), tuple(blocked))


def finish_system(
    agent: Agent, plan: Plan, *, in_use: Iterable[str], changed: Iterable[str], failed: bool
) -> SystemOutcome:
    """Update the system after the stacks were switched, rolled back or removed.

    `in_use` names this run's stacks that now have a current generation, and `changed` those that
    the run changed. `failed` says whether any stack failed.
    """
    host = plan.host
    system = plan.system
    if not host.root or (failed and system.restore):
        return SystemOutcome()
    registered = read_record(host).registered
    requested: protocol.LoaderChanges = {}
    current = {stack.name for stack in host.prefix.stacks if stack.current} | set(in_use)
    possible = ("", *(libraries_of(host, name) for name in current))
    if system.registered is not None and system.registered in possible:
        requested["registered"] = system.registered
    elif any(libraries_of(host, name) == registered for name in changed):
        requested["registered"] = registered  # the cache holds the old generation's sonames
    if system.strict and not host.pythons and current:
        requested["strict"] = True

    configured = _attempt(lambda: _configure_loader(agent, requested) if requested else [])
    if configured.findings or not system.restore:
        return configured
    restored = _restore(agent)
    return SystemOutcome(configured.notes + restored.notes, restored.findings)


def _restore(agent: Agent) -> SystemOutcome:
    """Undo the changes that were made for stacks, or warn that other stacks still need them."""
    try:
        answer = agent.call(protocol.RESTORE, _system_request(agent))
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
    """Install system packages, and return notes of the changes. They go when the last stack does.

    Name each package of a set whose versions must agree, since apt takes the newest of a
    dependency. One that someone else installed at another version is never replaced. An installed
    package that owns one of `paths` is reinstalled if that file is missing.
    """
    wanted = list(packages)
    job = _system_request(agent)
    names = ", ".join(package.name for package in wanted)
    if not agent.host.root:
        message = f"Only root can install {names}."
        raise FindingError(error("permission-denied", message, "Use --sudo."))
    if not job["manager"] or (not job["source"] and any(each.nvidia for each in wanted)):
        message = f"No repository is known that has {names} for {agent.host.os}."
        raise FindingError(error("unsupported-os", message, "Install them by hand."))
    request: protocol.PackagesRequest = {**job, "packages": wanted, "paths": list(paths)}
    return tuple(agent.call(protocol.INSTALL_PACKAGES, request))


def install_first_python(agent: Agent) -> list[str]:
    """Install the distribution's Python on a host that has none, as later steps need it."""
    if agent.python:
        return []
    settings = agent.settings
    manager = MANAGERS.get(_system_request(agent)["manager"])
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


def _system_request(agent: Agent) -> protocol.SystemRequest:
    platform = platform_of(agent.host)
    return {
        **agent.site,
        "manager": platform.manager if platform else "apt" if agent.host.jetson else "",
        "source": _source(agent),
        "driver_packages": driver_packages(),
        "branch": None,
        "module": "",
    }


def driver_request(agent: Agent, driver: DriverPlan) -> protocol.DriverRequest:
    """Write the request that has a host install, or load, the planned driver."""
    return {
        **_system_request(agent),
        "branch": driver.branch,
        "module": driver.module,
        "kernel": agent.host.kernel,
        "plan": driver,
        "oldest_branches": {
            major: int(oldest.partition(".")[0])
            for major, oldest in table("cuda")["driver"].items()
        },
    }


def _source(agent: Agent) -> protocol.RepositoryRequest | None:
    """Describe NVIDIA's repository for this host, or its mirror. None if NVIDIA has none."""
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


def _configure_loader(agent: Agent, requested: protocol.LoaderChanges) -> list[str]:
    return agent.call(
        protocol.CONFIGURE_LOADER,
        protocol.LoaderRequest(**_system_request(agent), loader=requested),
    )


def _attempt(step: Callable[[], list[str]]) -> SystemOutcome:
    """Run a step, and return its notes or its findings."""
    try:
        return SystemOutcome(tuple(step()))
    except FindingError as failure:
        return SystemOutcome(findings=failure.findings)
