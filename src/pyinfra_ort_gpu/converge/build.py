"""One build for all hosts of a kind: the first makes it, and the others wait and share it."""

from __future__ import annotations

import time
from contextlib import AbstractContextManager
from dataclasses import replace
from pathlib import Path

from ..findings import LOST, Finding, FindingError, causes_first, error, has_error
from ..local import locked
from ..planning import builds, plan_host
from ..planning.wheels import cached_file
from ..resolve import StackPlan
from .agent import Agent
from .builder import Builder
from .pull import pull
from .system import install_packages

_POLL = 0.2  # seconds

_failures: dict[str, tuple[Finding, ...]] = {}  # by key: what any other host would meet too
_declined: set[tuple[str, str]] = set()  # a key, and a host that cannot build it


def with_wheel(agent: Agent, plan: StackPlan, indexes: dict[str, str]) -> StackPlan:
    """For a plan whose wheel the controller lacks: gets it, and plans again around the real one."""
    assert plan.spec
    notes: tuple[Finding, ...] = ()
    if plan.spec.wheel.measured:
        _recover(agent, plan)
    else:
        notes = _share(agent, plan, indexes)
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
    """A controller with an empty cache takes the installed build back from the host."""
    assert plan.spec
    file = plan.spec.wheel.build.files[0]
    with _turn(agent, builds.build_folder(file.sha256)):
        if not cached_file(plan.spec.wheel):
            folder = f"{agent.host.prefix.path}/.ort-gpu/files/{file.sha256}"
            pull(agent, f"{folder}/{file.filename}", file.sha256, file.size)


def _share(agent: Agent, plan: StackPlan, indexes: dict[str, str]) -> tuple[Finding, ...]:
    """Returns, as warnings, why this host could not make a build that another then made."""
    host = agent.host
    key = builds.build_key(host, plan)
    folder = builds.build_folder(key)
    _yield_to_earlier_builder(agent, plan, key)
    with _turn(agent, folder):
        own = () if builds.cached_build(host, plan) else _build(agent, plan, key, indexes)
    if not own:
        return ()
    _declined.add((key, host.name))
    time.sleep(5 * _POLL)  # a host that waits takes its turn
    with _turn(agent, folder):
        if builds.cached_build(host, plan):
            return tuple(replace(finding, severity="warning") for finding in own)
    raise FindingError(*own)


def _build(agent: Agent, plan: StackPlan, key: str, indexes: dict[str, str]) -> tuple[Finding, ...]:
    """Returns the faults that are this host's own, and leave another free to try."""
    if key in _failures:
        raise FindingError(*_failures[key])
    name, builder = agent.host.name, Builder(agent, plan, key)
    started = False
    try:
        builder.start(indexes)
        started = True
        (builds.build_folder(key) / "builder").write_text(name)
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
        _failures[key] = (replace(first, message=message),)
        raise FindingError(first, *rest) from None
    return ()


def _yield_to_earlier_builder(agent: Agent, plan: StackPlan, key: str) -> None:
    """The host on which an earlier run began the build has hours of it done: it goes first."""
    note = builds.build_folder(key) / "builder"
    earlier = note.read_text() if note.exists() else agent.host.name
    if earlier == agent.host.name or not builds.is_expected(key, earlier):
        return
    # With --serial or --parallel, its turn may only come after this host's.
    deadline = time.monotonic() + agent.settings.lock_timeout
    agent.remote.log(f"{plan.name}: waiting for {earlier}, which began this build")
    while time.monotonic() < deadline and key not in _failures and (key, earlier) not in _declined:
        if (note.parent / "wheel").exists():
            return
        time.sleep(_POLL)


def _turn(agent: Agent, folder: Path) -> AbstractContextManager[None]:
    def say(waited: float) -> None:
        if not waited:
            agent.remote.log("waiting for another host's build")

    return locked(folder / "lock", say)
