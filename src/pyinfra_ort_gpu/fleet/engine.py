"""A host of a pyinfra run, as the rest of the package sees it."""

from __future__ import annotations

import gc
import logging
import socket
import sys
from collections.abc import Callable, Mapping, Sequence
from contextlib import suppress
from contextvars import copy_context
from pathlib import Path
from traceback import extract_tb, walk_stack
from types import FrameType, SimpleNamespace
from typing import Any, TypeVar

import click
import gevent
import pyinfra
from paramiko import ProxyCommand, SSHException
from pyinfra.api import State, util
from pyinfra.api.arguments import CONNECTOR_ARGUMENT_KEYS, pop_global_arguments
from pyinfra.api.command import StringCommand
from pyinfra.api.exceptions import PyinfraError
from pyinfra.api.host import Host as PyinfraHost
from pyinfra.api.operation import OperationMeta
from pyinfra.api.state import BaseStateCallback
from pyinfra.connectors.local import LocalConnector
from pyinfra.connectors.util import CommandOutput, OutputLine
from pyinfra.context import ctx_host

from ..model.findings import Finding, FindingError, error
from ..remote.connection import Output
from ..settings import HostSettings, parse_settings
from ..support.secrets import learn
from ..support.text import shown
from . import transport
from .command_line import command_line
from .fleet_files import FleetFiles, inventory_data
from .record import report_path

__all__ = ["Operation"]

Operation = OperationMeta  # what calling a pyinfra operation returns

# Arguments of one command, which must not carry over to ours.
_NOT_INHERITED = ("_stdin", "_timeout", "_success_exit_codes")


def _frames() -> list[tuple[FrameType]]:
    return [(frame,) for frame, _ in walk_stack(sys._getframe(1))]


def _place(frame: FrameType) -> SimpleNamespace:
    return SimpleNamespace(filename=frame.f_code.co_filename, lineno=frame.f_lineno)


# pyinfra orders operations by their callers' files and lines. `inspect` also searches all modules
# for each caller's source, which takes longer than planning the host.
vars(util).update(stack=_frames, getframeinfo=_place)
# Without a handler, paramiko prints two tracebacks at each try to reach a host that is booting.
logging.getLogger("paramiko").addHandler(logging.NullHandler())
if pyinfra.is_cli:
    gc.freeze()  # what has been imported stays to the end, and need not be searched for garbage


class RunPart(BaseStateCallback):
    """An object that pyinfra keeps for the length of a run."""


Attachment = TypeVar("Attachment", bound=RunPart)


class Connection:
    """A pyinfra host as a `Remote`, with the sudo and environment in force where it was made."""

    def __init__(self, host: PyinfraHost) -> None:
        self.host = host
        self.files = fleet_files(host.state)
        self.name = host.name
        self.is_local = isinstance(host.connector, LocalConnector)
        self.lost: Finding | None = None
        inherited: Any = dict(host.current_op_global_arguments or {})
        arguments, _ = pop_global_arguments(host.state, host, inherited)
        self.arguments: dict[str, Any] = {
            key: value
            for key, value in arguments.items()
            if key in CONNECTOR_ARGUMENT_KEYS and key not in _NOT_INHERITED
        }
        learn(self.arguments)
        self.title: str | None = arguments.get("name")
        self.ignores_errors = bool(arguments.get("_ignore_errors"))
        self.conditional = bool(arguments.get("_if") or arguments.get("_run_once"))
        self.verbosity = 2 if host.state.print_output else int(host.state.print_input)
        with suppress(AttributeError, OSError):
            line = self._transport().sock
            if isinstance(line, ProxyCommand):  # its `send` drops what a full pipe does not take
                vars(line)["send"] = vars(line)["process"].stdin.write
            line.setsockopt(socket.IPPROTO_TCP, socket.TCP_NODELAY, 1)  # or a command waits 40 ms
            line.settimeout(5)  # paramiko would wake ten times a second for every idle host

    @classmethod
    def current(cls) -> Connection:
        host = ctx_host.get()
        assert host
        prepare_current_host()
        return cls(host)

    def data(self) -> dict[str, object]:
        return dict(self.host.data.dict()) | command_line().settings()

    def settings(self, keywords: Mapping[str, object] = {}, deploy: str = "") -> HostSettings:
        """Read the host's settings. `keywords` are those of a call in the file `deploy`."""
        if self.files.problems:
            raise FindingError(*self.files.problems)
        host, data = self.host, inventory_data(self.host)
        options = host.inventory.override_data | command_line().settings()
        if command_line().names_function:  # its keywords were typed, like `--data`
            options, keywords = {**keywords, **options}, {}
        # A deploy file can also give settings as the defaults of a `@deploy`, and in `host.data`.
        defaults = {k: v for k, v in host.get_deploy_data().items() if k not in data | options}
        return parse_settings(
            data,
            options,
            {**defaults, **host.data.override_datas, **keywords},
            deploy=deploy,
            inventory=self.files.inventory,
            group_data=self.files.further_keys(host),
        )

    def log(self, message: str) -> None:
        click.echo(f"    {self.host.print_prefix}{shown(message)}", err=True)

    def run(
        self,
        command: str,
        stdin: Sequence[str] = (),
        *,
        silence: int,
        listen: tuple[str, Callable[[str], None]] | None = None,
        label: str = "",
    ) -> Output:
        if self.lost:
            raise FindingError(self.lost)
        if self.verbosity:
            self.log(f">>> {label or command}")
        quiet, context = 0, copy_context()  # new greenlets would not see the run's secrets

        def hear(line: str) -> None:
            nonlocal quiet
            if listen and listen[0] in line:
                quiet = 0
                context.copy().run(listen[1], line.partition(listen[0])[2])

        # pyinfra's own time limit misses a host that freezes between two commands.
        worker = gevent.spawn(context.copy().run, self._run, command, stdin, hear)
        while not worker.ready() and quiet < silence:
            worker.join(1)
            quiet += 1
        if not worker.ready():
            worker.kill(block=False)
            message = f"The host has not answered for {silence} s."
            raise self._lose(
                error("timeout", message, "Check the host, or raise ort_response_timeout.")
            )
        if isinstance(result := worker.get(), Output):
            return result
        if isinstance(result, Finding):
            raise FindingError(result)
        if any(frame.name.endswith("getpass") for frame in extract_tb(result.__traceback__)):
            message = "sudo wants a password, and there is no terminal to ask on."
            remedy = "Give it in the host data _sudo_password, or let this user sudo without one."
            raise self._lose(error("permission-denied", message, remedy))
        message = f"The connection to the host was lost: {shown(result) or type(result).__name__}."
        raise self._lose(error("unreachable", message, "Check the host, and run again."))

    def reconnect(self) -> bool:
        """Connect again after a lost connection or a reboot, and say whether that worked."""
        self._close()
        self.host.connected = False
        self.host.connector_data.clear()
        self.host.connect(show_errors=False)
        self.lost = None if self.host.connected else self.lost
        return bool(self.host.connected)

    def _run(
        self, command: str, stdin: Sequence[str], hear: Callable[[str], None]
    ) -> Output | Finding | Exception:
        try:
            return transport.execute(self.host, command, stdin, self.arguments, hear)
        except (OSError, EOFError, SSHException, PyinfraError) as fault:
            return fault

    def _transport(self) -> Any:
        connector: Any = self.host.connector
        return connector.client.get_transport()

    def _close(self) -> None:
        with suppress(AttributeError, OSError):
            self._transport().close()

    def _lose(self, finding: Finding) -> FindingError:
        self.lost = finding
        self._close()
        return FindingError(finding)

    # The host's place in the run.

    @property
    def executing(self) -> bool:
        return bool(self.host.state.is_executing)

    @property
    def has_operations(self) -> bool:
        return bool(self.host.state.ops[self.host])

    def count_as_failed(self, failed: bool) -> None:
        """Set the host's part in the exit status, which `--dry` and `--no-wait` leave at 0."""
        state = self.host.state
        if failed:
            state.failed_hosts.add(self.host)
        elif self.host in state.active_hosts:  # otherwise pyinfra itself has failed it
            state.failed_hosts.discard(self.host)

    def attached(self, kind: type[Attachment]) -> Attachment:
        """Return this run's one object of a class, which is made on first use."""
        state = self.host.state
        if not any(isinstance(each, kind) for each in state.callback_handlers):
            state.add_callback_handler(kind())
        return next(each for each in state.callback_handlers if isinstance(each, kind))

    def fleet(self) -> list[tuple[str, bool]]:
        """List the run's hosts in the inventory's order, each with whether it was reached."""
        state = self.host.state
        return [
            (h.name, h in state.activated_hosts)
            for h in state.inventory
            if state.is_host_in_limit(h)
        ]


def fleet_files(state: State) -> FleetFiles:
    """Return the files of this run's fleet, which are read on first use."""
    for handler in state.callback_handlers:
        if isinstance(handler, FleetFiles):
            return handler
    given = command_line()
    files = FleetFiles(given.inventory, given.group_data)
    state.add_callback_handler(files)
    files.load(state, given.limit, given.config)
    return files


def prepare_current_host() -> None:
    """Give the current host its fleet's data. Call it before pyinfra reads `_sudo` from that."""
    host = ctx_host.get()
    assert host
    fleet_files(host.state).prepare(host)


def report_paths(state: State) -> list[Path]:
    """List the `ort_report` of each host within the limit, or of all if the limit has none."""
    inventory, fleet = state.inventory, fleet_files(state).folder
    typed = inventory.override_data | command_line().settings()
    if "ort_report" in typed:
        return report_path(typed["ort_report"], Path.cwd())
    hosts = [host for host in inventory if state.is_host_in_limit(host)] or list(inventory)
    values = [host.data.get("ort_report") for host in hosts] or [inventory.data.get("ort_report")]
    return list(dict.fromkeys(path for value in values for path in report_path(value, fleet)))


class Report(StringCommand):
    """Stands for work that is already done. With errors it fails this host, else it is a change.

    Its lines become the `stdout` and `stderr` of the operation's result.
    """

    def __init__(self, lines: Sequence[str] = (), errors: Sequence[str] = ()) -> None:
        super().__init__("ort-gpu")
        self.lines = [OutputLine("stdout", line) for line in lines]
        self.errors = [OutputLine("stderr", line) for line in errors]

    def execute(self, state: State, host: PyinfraHost, connector_arguments: Any) -> Any:
        return not self.errors, CommandOutput(self.errors or self.lines)


def unreachable(reason: str = "") -> Finding:
    message = f"Could not connect to the host{f': {shown(reason)}' if reason else ''}."
    return error(
        "unreachable", message, "Check that it is up, and the ssh_* data of the inventory."
    )
