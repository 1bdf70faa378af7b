"""Carries out the part of a plan that lies outside the prefix."""

from collections.abc import Callable, Iterable
from dataclasses import dataclass

from ..model.findings import Finding, FindingError, error, warning
from ..onhost.system import protocol
from ..plan.choose.model import Plan
from ..remote.agent import Agent
from .model import Package
from .plan import libraries_of
from .python import install_first_python, prepare_python
from .record import read_record
from .requests import system_request

_PYTHON_PATHS = ("/usr/bin/python", "/usr/lib/python")


@dataclass(frozen=True)
class SystemOutcome:
    """What came of the changes outside the prefix."""

    notes: tuple[str, ...] = ()  # what was changed; with any, the host is planned again
    findings: tuple[Finding, ...] = ()
    blocked: tuple[str, ...] = ()  # stacks that cannot be built, since their packages failed
    python_refused: bool = False  # a Python's package would have endangered sshd or sudo


def prepare_system(agent: Agent, plan: Plan) -> SystemOutcome:
    """Install packages and configure the loader, before any stack is built or verified.

    A stack's Python comes first and is tried, since its CUDA may be gigabytes.
    """
    system = plan.system
    stacks = {stack.name: stack for stack in plan.stacks}
    notes: list[str] = []
    findings: list[Finding] = []
    blocked = []
    python_refused = False
    for need in system.needs:
        if need.for_build or need.stack in blocked:
            continue
        stack = stacks[need.stack]
        for_python = [package for package in need.packages if not package.nvidia]
        others = [package for package in need.packages if package.nvidia]
        python_ready = False
        try:
            notes += install_first_python(agent)
            if for_python:
                paths = [path for path in need.paths if path.startswith(_PYTHON_PATHS)]
                notes += install_packages(agent, for_python, paths)
            if for_python or stack.action != "keep":
                notes += prepare_python(agent, stack, packaged_now=bool(for_python))
            python_ready = True
            if others or not for_python:
                notes += install_packages(agent, others, need.paths)
        except FindingError as failure:
            findings += failure.findings
            blocked.append(need.stack)
            lockout = any(finding.kind == "lockout" for finding in failure.findings)
            python_refused |= lockout and not python_ready
    # A host whose only Python will be a standalone one is configured afterwards.
    strict = system.strict
    if strict is not None and agent.python and not blocked:
        configured = _attempt(lambda: _configure_loader(agent, {"strict": strict}))
        notes += configured.notes
        findings += configured.findings
    return SystemOutcome(tuple(notes), tuple(findings), tuple(blocked), python_refused)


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
        answer = agent.call(protocol.RESTORE, system_request(agent))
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
    job = system_request(agent)
    names = ", ".join(package.name for package in wanted)
    if not agent.host.root:
        message = f"Only root can install {names}."
        raise FindingError(error("permission-denied", message, "Use --sudo."))
    if not job["manager"] or (not job["source"] and any(each.nvidia for each in wanted)):
        message = f"No repository is known that has {names} for {agent.host.os}."
        raise FindingError(error("unsupported-os", message, "Install them by hand."))
    request: protocol.PackagesRequest = {**job, "packages": wanted, "paths": list(paths)}
    return tuple(agent.call(protocol.INSTALL_PACKAGES, request))


def _configure_loader(agent: Agent, requested: protocol.LoaderChanges) -> list[str]:
    return agent.call(
        protocol.CONFIGURE_LOADER,
        protocol.LoaderRequest(**system_request(agent), loader=requested),
    )


def _attempt(step: Callable[[], list[str]]) -> SystemOutcome:
    """Run a step, and return its notes or its findings."""
    try:
        return SystemOutcome(tuple(step()))
    except FindingError as failure:
        return SystemOutcome(findings=failure.findings)
