"""Wraps a pyinfra host as a `Connection`, through which the rest of the package uses it."""

from __future__ import annotations

import logging
from collections.abc import Callable, Mapping, Sequence
from contextlib import suppress
from contextvars import copy_context
from pathlib import Path
from traceback import extract_tb
from typing import Any, TypeVar

import gevent
from paramiko import SSHException
from pyinfra.api import State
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
from ..remote.connection import Output, Payload
from ..settings import HostSettings, parse_settings
from ..support.progress import display, say
from ..support.secrets import learn
from ..support.text import shown
from . import transport
from .command_line import command_line
from .fleet_files import FleetFiles, inventory_data
from .json_report import report_path
from .patches import patch_connection, patch_libraries

__all__ = ["Operation"]

Operation = OperationMeta  # what calling a pyinfra operation returns

# pyinfra arguments that describe one particular command, so our commands do not inherit them.
_NOT_INHERITED = ("_stdin", "_timeout", "_success_exit_codes")

patch_libraries()


def _make_room(record: logging.LogRecord) -> bool:
    """Erase the live rows before pyinfra prints a line where they are."""
    display.erase()
    return True


logging.getLogger("pyinfra").addFilter(_make_room)


class RunScoped(BaseStateCallback):
    """Base class for an object of which each pyinfra run has one. See `Connection.attached`.

    It is a callback handler only because pyinfra keeps those for the length of the run.
    """


Attachment = TypeVar("Attachment", bound=RunScoped)


class Connection:
    """Runs commands on a pyinfra host. It implements the `Remote` protocol.

    Commands use the pyinfra arguments, such as `_sudo` and `_env`, that were in force when the
    object was created.
    """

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
        with suppress(AttributeError, OSError):  # it is not an SSH connection, or is closed
            patch_connection(self._transport().sock)

    @classmethod
    def current(cls) -> Connection:
        """Return a connection to the host for which pyinfra is now running a deploy or a fact."""
        host = ctx_host.get()
        assert host
        prepare_current_host()
        return cls(host)

    def data(self) -> dict[str, object]:
        """Return the host's pyinfra data, with `ort_*` values from the command line on top."""
        return dict(self.host.data.dict()) | command_line().settings()

    def settings(self, keywords: Mapping[str, object] = {}, deploy: str = "") -> HostSettings:
        """Validate the host's `ort_*` data and return it as settings, or raise FindingError.

        `keywords` are the arguments of a call such as `ort_gpu(ort_version="1.26")`, and `deploy`
        names the file that makes the call.
        """
        if self.files.problems:
            raise FindingError(*self.files.problems)
        host = self.host
        data = inventory_data(host)
        options = host.inventory.override_data | command_line().settings()
        if command_line().names_function:  # its keywords were typed, like `--data`
            options = {**keywords, **options}
            keywords = {}
        # A deploy file can also give settings as the defaults of a `@deploy`, and in `host.data`.
        defaults = {k: v for k, v in host.get_deploy_data().items() if k not in data | options}
        return parse_settings(
            data,
            options,
            {**defaults, **host.data.override_datas, **keywords},
            deploy=deploy,
            inventory=self.files.inventory,
            group_data=self.files.extra_keys(host),
            project=self.files.project,
        )

    def log(self, message: str) -> None:
        """Print a line on standard error, after the host's name and with secrets hidden."""
        say(message, self.name, gather=not self.verbosity)

    def run(
        self,
        command: str,
        stdin: Sequence[str] = (),
        *,
        silence: int,
        listen: tuple[str, Callable[[str], None]] | None = None,
        label: str = "",
        payload: Payload | None = None,
    ) -> Output:
        """Run a shell command on the host and return its output. See `Remote.run`."""
        if self.lost:
            raise FindingError(self.lost)
        if self.verbosity:
            self.log(f">>> {label or command}")
        silent_seconds = 0
        context = copy_context()  # new greenlets would not see the run's secrets

        def on_line(line: str) -> None:
            nonlocal silent_seconds
            if listen and listen[0] in line:
                silent_seconds = 0
                context.copy().run(listen[1], line.partition(listen[0])[2])

        # pyinfra's own time limit misses a host that freezes between two commands.
        worker = gevent.spawn(context.copy().run, self._run, command, stdin, payload, on_line)
        while not worker.ready() and silent_seconds < silence:
            worker.join(1)
            silent_seconds += 1
        if not worker.ready():
            worker.kill(block=False)
            message = f"The host has not answered for {silence} s."
            raise self._mark_lost(
                error("timeout", message, "Check the host, or raise ort_response_timeout.")
            )
        result = worker.get()
        if isinstance(result, Output):
            return result
        if isinstance(result, Finding):
            raise FindingError(result)
        if any(frame.name.endswith("getpass") for frame in extract_tb(result.__traceback__)):
            message = "sudo needs a password, and there is no terminal to ask on."
            remedy = "Set _sudo_password in the host data, or let this user sudo without one."
            raise self._mark_lost(error("permission-denied", message, remedy))
        message = f"The connection to the host was lost: {shown(result) or type(result).__name__}."
        raise self._mark_lost(error("unreachable", message, "Check the host, and run again."))

    def reconnect(self) -> bool:
        """Connect again after a lost connection or a reboot, and say whether that worked."""
        self._close()
        self.host.connected = False
        self.host.connector_data.clear()
        self.host.connect(show_errors=False)
        if self.host.connected:
            self.lost = None
        return bool(self.host.connected)

    def _run(
        self,
        command: str,
        stdin: Sequence[str],
        payload: Payload | None,
        on_line: Callable[[str], None],
    ) -> Output | Finding | Exception:
        try:
            return transport.execute(self.host, command, stdin, payload, self.arguments, on_line)
        except FindingError as failure:  # the payload could not be read
            return failure.findings[0]
        except (OSError, EOFError, SSHException, PyinfraError) as failure:
            return failure

    def _transport(self) -> Any:
        connector: Any = self.host.connector
        return connector.client.get_transport()

    def _close(self) -> None:
        with suppress(AttributeError, OSError):
            self._transport().close()

    def _mark_lost(self, finding: Finding) -> FindingError:
        """Close the connection and return the error to raise. Later commands raise it too."""
        self.lost = finding
        self._close()
        return FindingError(finding)

    # What pyinfra knows about this host's progress in the run.

    @property
    def executing(self) -> bool:
        """Whether pyinfra is running operations, rather than still collecting them."""
        return bool(self.host.state.is_executing)

    @property
    def has_operations(self) -> bool:
        """Whether any pyinfra operation has already been added for this host."""
        return bool(self.host.state.ops[self.host])

    def count_as_failed(self, failed: bool) -> None:
        """Mark the host as failed or not, which decides pyinfra's exit status.

        With `--dry` or `--no-wait`, pyinfra would otherwise exit 0 for a failed host.
        """
        state = self.host.state
        if failed:
            state.failed_hosts.add(self.host)
        elif self.host in state.active_hosts:  # otherwise pyinfra itself has failed it
            state.failed_hosts.discard(self.host)

    def attached(self, kind: type[Attachment]) -> Attachment:
        """Return this run's only instance of the class `kind`, and create it on first use."""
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
    """List the files that `ort_report` names for the hosts that `--limit` selects.

    If it selects no host, list those of all hosts.
    """
    inventory = state.inventory
    fleet = fleet_files(state).folder
    from_command_line = inventory.override_data | command_line().settings()
    if "ort_report" in from_command_line:
        return report_path(from_command_line["ort_report"], Path.cwd())
    hosts = [host for host in inventory if state.is_host_in_limit(host)] or list(inventory)
    values = [host.data.get("ort_report") for host in hosts] or [inventory.data.get("ort_report")]
    return list(dict.fromkeys(path for value in values for path in report_path(value, fleet)))


class CompletedWork(StringCommand):
    """A pyinfra command that runs nothing, and only reports work that is already done.

    With `errors`, pyinfra counts the host as failed. Without, it counts a change. `lines` and
    `errors` become the `stdout` and `stderr` of the operation's result.
    """

    def __init__(self, lines: Sequence[str] = (), errors: Sequence[str] = ()) -> None:
        super().__init__("ort-gpu")
        self.lines = [OutputLine("stdout", line) for line in lines]
        self.errors = [OutputLine("stderr", line) for line in errors]

    def execute(self, state: State, host: PyinfraHost, connector_arguments: Any) -> Any:
        return not self.errors, CommandOutput(self.errors or self.lines)


def unreachable(reason: str = "") -> Finding:
    """Return the finding for a host to which no connection could be made."""
    detail = f": {shown(reason)}" if reason else ""
    message = f"Could not connect to the host{detail}."
    return error("unreachable", message, "Check that it is up, and that its ssh_* data is right.")
