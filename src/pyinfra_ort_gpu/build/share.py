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
    """Get the built wheel that the controller lacks, and plan again around the real file."""
    assert plan.spec
    notes: tuple[Finding, ...] = ()
    if plan.spec.wheel.measured:
        _recover(agent, plan)
    else:
        notes = _share(Builder(agent, plan, indexes, tools))
    whole = plan_host(agent.host, replace(agent.settings, stack=(plan.name,)), use_locks=False)
    (new,) = whole.stacks
    if has_error(new.findings):
        raise FindingError(*new.findings)
    if not new.lock:
        message = "\n".join(["The wheel that was built does not fit this host.", *new.reasons])
        raise FindingError(error("build-failed", message, "Remove the cause, and run again."))
    for need in whole.system.needs:  # it may link a library that its release usually does not
        install_packages(agent, need.packages, need.paths)
    return replace(new, action=plan.action, findings=causes_first([*new.findings, *notes]))


def _recover(agent: Agent, plan: StackPlan) -> None:
    """Fetch the installed build back from the host, for a controller whose cache lacks it."""
    assert plan.spec
    file = plan.spec.wheel.build.files[0]
    with _turn(agent, builds.build_folder(file.sha256)):
        if not cached_file(plan.spec.wheel):
            folder = f"{agent.host.prefix.path}/.ort-gpu/files/{file.sha256}"
            pull(agent, f"{folder}/{file.filename}", file.sha256, file.size)


def _share(builder: Builder) -> tuple[Finding, ...]:
    """Make the build, or wait for it. Return, as warnings, why another host had to make it."""
    agent, plan, host = builder.agent, builder.plan, builder.agent.host
    folder = builds.build_folder(builder.key)
    _yield_to_earlier_builder(agent, plan, builder.key)
    with _turn(agent, folder):
        own = () if builds.cached_build(host, plan) else _build(builder)
    if not own:
        return ()
    builds.shared_build(builder.key).declined.add(host.name)
    time.sleep(5 * _POLL)  # a host that waits takes its turn
    with _turn(agent, folder):
        if builds.cached_build(host, plan):
            return tuple(replace(finding, severity="warning") for finding in own)
    raise FindingError(*own)


def _build(builder: Builder) -> tuple[Finding, ...]:
    """Return the faults that are this host's own, and so leave another host free to try."""
    shared, name = builds.shared_build(builder.key), builder.agent.host.name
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
            remedy = (
                "Run again: the build is taken up where it is. ort_build_timeout limits the wait."
            )
            first = replace(
                first, message=f"{first.message} The build goes on there.", remedy=remedy
            )
        message = f"This host shares the build on {name}. {first.message}"
        shared.failure = replace(first, message=message)
        raise FindingError(first, *rest) from None
    return ()


def _yield_to_earlier_builder(agent: Agent, plan: StackPlan, key: str) -> None:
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


def _turn(agent: Agent, folder: Path) -> AbstractContextManager[None]:
    def say(waited: float) -> None:
        if not waited:
            agent.remote.log("waiting for another host's build")

    return locked(folder / "lock", say)
