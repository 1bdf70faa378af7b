"""Runs a function on each host of an inventory, for the subcommands of `ort-gpu`."""

import logging
import os
import sys
from collections.abc import Callable, Collection, Sequence
from contextlib import nullcontext
from contextvars import copy_context
from typing import Any, TypeVar

import click
import gevent
import pyinfra
from pyinfra.api import Config, Inventory, State, output
from pyinfra.api.command import QuoteString, StringCommand
from pyinfra.api.host import Host as PyinfraHost
from pyinfra.context import ctx_config, ctx_host, ctx_inventory, ctx_state

from ..local.project import find_project
from ..model.findings import FindingError, error, findings_in
from ..support.progress import step
from ..support.steps import Step
from .engine import Connection, unreachable
from .fleet_files import FleetFiles, cause_of

T = TypeVar("T")
_GONE = error(
    "unreachable",
    "The host is no longer in the inventory, which has changed during this run.",
    "Check the inventory, and run again.",
)
_IMAGE = error(
    "bad-setting",
    "This names an image. Its container would be deleted afterwards, with all the changes.",
    "Name a container. To get a new image, run the deploy with pyinfra, which saves one.",
)


def visit_inventory(
    inventory: str | None,
    visit: Callable[[Connection], T],
    *,
    data: dict[str, object],
    limit: Sequence[str] = (),
    group_data: Sequence[str] = (),
    sudo: bool = False,
    parallel: int | None = None,
    connect: bool = True,
    only: Collection[str] = (),
    doing: str = "examining",
    changing: bool = False,
    read_config: bool = True,
) -> dict[str, T | FindingError]:
    """Read an inventory as pyinfra's command does, and call `visit` for all hosts in parallel.

    Returns each host's result by its name, or a FindingError if the host failed. `only` narrows the
    hosts further than `limit`, and one of those that the inventory no longer has fails. With
    `connect=False`, no host is contacted. `doing` is shown for each host while it is visited.
    A command that is `changing` hosts refuses a container that lasts only for the visit.

    Without an inventory, the host is this machine, and the settings are those of the project in or
    above the working folder. A `config.py` there is the project's own code, and is not run. Nor is
    it with `read_config=False`.

    Raises ValueError for an inventory that cannot be read, or if no host is selected.
    """
    from pyinfra_cli.cli import _apply_inventory_limit
    from pyinfra_cli.log import setup_logging

    output.set_formatter(click.style)
    if not pyinfra.logger.handlers:
        setup_logging(logging.WARNING)
    project = find_project() if inventory is None else None
    state = State()
    config = Config()
    state.cwd = os.getcwd()
    ctx_state.set(state)
    ctx_config.set(config)
    if project:
        hosts = Inventory((["@local"], {}), override_data=data)
    else:
        hosts = _read_inventory(str(inventory), data, group_data, read_config)
    config.SUDO = sudo or config.SUDO
    config.PARALLEL = parallel or config.PARALLEL
    ctx_inventory.set(hosts)
    state.init(hosts, config, initial_limit=_apply_inventory_limit(hosts, limit))
    files = FleetFiles(inventory, group_data, project)
    state.add_callback_handler(files)
    files.load(state, limit)
    chosen = [host for host in hosts if state.is_host_in_limit(host)]
    chosen = [host for host in chosen if not only or host.name in only]
    if not (chosen or only):
        raise ValueError(f"{inventory} has no host{' within --limit' if limit else ''}")
    if files.problems:
        raise ValueError(f"{files.problems[0].message} {files.problems[0].remedy}")

    def call(host: PyinfraHost) -> T | FindingError:
        named_container = host.host_data.get("docker_container_id")
        with ctx_host.use(host):
            try:
                if connect:
                    with step("connecting", host.name):
                        host.connect(show_errors=False, raise_exceptions=True)
            except Exception as failure:
                return FindingError(unreachable(str(failure)))
            try:
                if changing and _is_temporary(host, named_container):
                    return FindingError(_IMAGE)
                with step(doing, host.name):
                    return visit(Connection(host))
            except Exception as failure:
                return FindingError(*findings_in(failure))
            finally:
                gevent.spawn(_disconnect, host, named_container).join(30)
                finished.done += 1

    context = copy_context()  # a new greenlet would not see the command's `Memo`
    counter = step("finished", total=len(chosen), unit="hosts")
    with counter if len(chosen) > 1 else nullcontext(Step("")) as finished:
        results = state.pool.map(lambda host: context.copy().run(call, host), chosen)
    visited = dict(zip((host.name for host in chosen), results, strict=True))
    return visited | {name: FindingError(_GONE) for name in only if name not in visited}


def _read_inventory(
    inventory: str, data: dict[str, object], group_data: Sequence[str], read_config: bool
) -> Inventory:
    """Read the working folder's config.py and an inventory, or raise ValueError."""
    from pyinfra_cli.inventory import make_inventory
    from pyinfra_cli.util import exec_file

    sys.path.append(os.getcwd())
    if inventory.endswith(".py") and not os.path.isfile(inventory):
        raise ValueError(f"there is no file {inventory}")
    try:
        if read_config and os.path.isfile("config.py"):
            exec_file(os.path.abspath("config.py"))
        hosts: Inventory = make_inventory(inventory, data, os.getcwd(), group_data)
    except Exception as failure:
        raise ValueError(f"cannot read {inventory}: {cause_of(failure)}") from None
    return hosts


def _is_temporary(host: PyinfraHost, named_container: str | None) -> bool:
    """Say whether a connected host is a container that was created from an image for this visit.

    `named_container` is the id that the host's data gave before connecting, if any.
    """
    connector: Any = host.connector
    if not hasattr(connector, "docker_cmd") or not host.connected:
        return False
    if hasattr(connector, "ssh"):
        return not named_container
    return bool(connector.container_id != connector.data["docker_identifier"])


def _disconnect(host: PyinfraHost, named_container: str | None) -> None:
    """Disconnect from a host. If it is a container, leave that as it was found.

    pyinfra would save the container as a new image, and then delete it.
    """
    connector: Any = host.connector
    program = getattr(connector, "docker_cmd", None)
    if not program or not host.connected:
        host.disconnect()
    elif hasattr(connector, "ssh"):
        if _is_temporary(host, named_container):
            container = QuoteString(host.host_data["docker_container_id"])
            connector.ssh.run_shell_command(StringCommand(program, "rm", "-f", container))
        connector.ssh.disconnect()
    elif not connector.no_stop:
        action = ("rm", "-f") if _is_temporary(host, named_container) else ("stop",)
        command = StringCommand(program, *action, QuoteString(connector.container_id))
        connector.local.run_shell_command(command)
