"""One build for all hosts of a kind: the first makes it, and the others wait and share it."""

import time
from contextlib import AbstractContextManager
from dataclasses import replace
from pathlib import Path

from ..model.findings import LOST, Finding, FindingError, causes_first, error, has_error
from ..plan.choose.model import StackPlan
from ..plan.host import plan_host
from ..plan.packages.wheels import cached_file
from ..remote.agent import Agent
from ..remote.pull import pull
from ..support.local import locked
from ..system.apply import install_packages
from ..system.model import Package
from . import cache as builds
from .builder import Builder

_POLL = 0.2  # seconds


def with_wheel(
    agent: Agent, plan: StackPlan, indexes: dict[str, str], tools: list[Package]
) -> StackPlan:
    """Get the stack's source-built wheel into the controller's cache, and return a new plan for it.

    The wheel is built now, taken from another host's build, or fetched back from this host. The
    first plan could only predict what the wheel needs, and the new one reads that from the file.
    `tools` are the system packages to install if this host does the compiling.
    """
    assert plan.spec
    notes: tuple[Finding, ...] = ()
    if plan.spec.wheel.measured:
        _fetch_back(agent, plan)
    else:
        notes = _share(Builder(agent, plan, indexes, tools))
    host_plan = plan_host(agent.host, replace(agent.settings, stack=(plan.name,)), use_locks=False)
    (new,) = host_plan.stacks
    if has_error(new.findings):
        raise FindingError(*new.findings)
    if not new.lock:
        message = "\n".join(["The wheel that was built does not fit this host.", *new.reasons])
        raise FindingError(error("build-failed", message, "Remove the cause, and run again."))
    for need in host_plan.system.needs:  # it may link a library that its release usually does not
        install_packages(agent, need.packages, need.paths)
    return replace(new, action=plan.action, findings=causes_first([*new.findings, *notes]))


def _fetch_back(agent: Agent, plan: StackPlan) -> None:
    """Fetch the installed build back from the host, for a controller whose cache lacks it."""
    assert plan.spec
    file = plan.spec.wheel.build.files[0]
    with _build_lock(agent, builds.build_folder(file.sha256)):
        if not cached_file(plan.spec.wheel):
            folder = f"{agent.host.prefix.path}/.ort-gpu/files/{file.sha256}"
            pull(agent, f"{folder}/{file.filename}", file.sha256, file.size)


def _share(builder: Builder) -> tuple[Finding, ...]:
    """Make the build, or wait for it. Return, as warnings, why another host had to make it."""
    agent = builder.agent
    plan = builder.plan
    host = agent.host
    folder = builds.build_folder(builder.key)
    _wait_for_earlier_builder(agent, plan, builder.key)
    with _build_lock(agent, folder):
        obstacles = () if builds.cached_build(host, plan) else _build(builder)
    if not obstacles:
        return ()
    builds.shared_build(builder.key).declined.add(host.name)
    time.sleep(5 * _POLL)  # a host that waits takes its turn
    with _build_lock(agent, folder):
        if builds.cached_build(host, plan):
            return tuple(replace(finding, severity="warning") for finding in obstacles)
    raise FindingError(*obstacles)


def _build(builder: Builder) -> tuple[Finding, ...]:
    """Run the build. If this host cannot, as with a full disk, return why, so that another can try.

    A failure that any host would meet is raised, and noted for the hosts that are waiting.
    """
    shared = builds.shared_build(builder.key)
    name = builder.agent.host.name
    if shared.failure:
        raise FindingError(shared.failure)
    started = False
    try:
        builder.start()
        started = True
        (builds.build_folder(builder.key) / "builder").write_text(name)
        builder.finish()
    except FindingError as failure:
        first, *rest = failure.findings
        if not started or first.code == "disk-full":
            message = f"{name} cannot make the build, for a reason of its own: {first.message}"
            return (replace(first, message=message), *rest)
        if first.code in LOST:
            remedy = "Run again: the build resumes where it is. ort_build_timeout limits the wait."
            first = replace(
                first, message=f"{first.message} The build goes on there.", remedy=remedy
            )
        message = f"This host shares the build on {name}. {first.message}"
        shared.failure = replace(first, message=message)
        raise FindingError(first, *rest) from None
    return ()


def _wait_for_earlier_builder(agent: Agent, plan: StackPlan, key: str) -> None:
    """Wait for the host on which an earlier run began this build, as it may be hours ahead."""
    note = builds.build_folder(key) / "builder"
    earlier = note.read_text() if note.exists() else agent.host.name
    shared = builds.shared_build(key)
    if earlier == agent.host.name or earlier not in shared.expected:
        return
    # With --serial or --parallel, its turn may only come after this host's.
    deadline = time.monotonic() + agent.settings.lock_timeout
    agent.remote.log(f"{plan.name}: waiting for {earlier}, which began this build")
    while time.monotonic() < deadline and not shared.failure and earlier not in shared.declined:
        if (note.parent / "wheel").exists():
            return
        time.sleep(_POLL)


def _build_lock(agent: Agent, folder: Path) -> AbstractContextManager[None]:
    """Take the lock that lets one host at a time, of any run, work on a build."""

    def say(waited: float) -> None:
        if not waited:
            agent.remote.log("waiting for another host's build")

    return locked(folder / "lock", say)
