"""Gives a host the Python that a stack needs, and tries it before anything large follows."""

import shlex
from dataclasses import replace
from pathlib import Path

from ..explain.failures import explain_failure
from ..model.findings import FindingError, error
from ..onhost.system import protocol
from ..plan.choose.model import StackPlan
from ..remote.agent import Agent
from .managers import MANAGERS
from .packages import distutils_command
from .record import read_record
from .requests import system_request


def install_first_python(agent: Agent) -> list[str]:
    """Install the distribution's Python on a host that has none, as later steps need it."""
    if agent.python:
        return []
    settings = agent.settings
    manager = MANAGERS.get(system_request(agent)["manager"])
    if not manager:
        message = f"The host has no Python, and no package manager is known for {agent.host.os}."
        raise FindingError(error("unsupported-os", message, "Install python3, and run again."))
    agent.remote.log("installing python3")
    inputs = [manager.refresh, manager.install, manager.python, manager.busy]
    inputs.append(str(settings.lock_timeout))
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


def prepare_python(agent: Agent, stack: StackPlan, packaged_now: bool = False) -> list[str]:
    """Install the stack's Python if it is a standalone one, and fail unless it works.

    `packaged_now` says that this run has installed it as a package. Return notes of any changes.
    """
    assert stack.spec
    python = stack.spec.python
    manifest = stack.installed.manifest if stack.installed else None
    if python.standalone and python.path not in agent.host.prefix.standalone:
        _install_standalone(agent, stack)
    elif manifest and manifest.spec.python == python and not packaged_now:
        return []  # it has made a generation before
    host = agent.host
    ours = packaged_now or f"python{python.version}" in read_record(host).packages
    job: protocol.PythonRequest = {
        **system_request(agent),
        "python": python.path,
        "repair": host.root and ours,
    }
    return agent.call(protocol.TRY_PYTHON, job)


def _install_standalone(agent: Agent, stack: StackPlan) -> None:
    from ..plan.packages.python import standalone_python
    from ..remote.ship import unpack_python

    assert stack.spec
    python = stack.spec.python
    host = agent.host
    agent.remote.log(f"{stack.name}: installing a standalone Python {python.version}")
    bundled = stack.lock.python if stack.lock else None
    try:
        archive = bundled or standalone_python(python.version, host.arch)
    except FindingError as failure:
        alternatives = [
            error(
                "python-unavailable",
                f"The host's {each.path} has no distutils, so it cannot make an environment.",
                distutils_command(host, each.version),
            )
            for each in host.pythons
            if not each.distutils and not host.root
        ]
        raise FindingError(*failure.findings, *alternatives[:1]) from None
    unpack_python(agent, archive, python.path)
    standalone = (*host.prefix.standalone, python.path)
    agent.host = replace(host, prefix=replace(host.prefix, standalone=standalone))
