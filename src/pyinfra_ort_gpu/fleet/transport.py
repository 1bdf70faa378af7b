"""Runs one command through a pyinfra connector, where pyinfra's own way falls short.

pyinfra stops reading at a byte that is not UTF-8, streams output only by printing it, writes to
a terminal before that is ready, and drops a command's input when su needs a password.
"""

from collections.abc import Callable, Iterable, Iterator, Mapping, Sequence
from contextlib import suppress
from dataclasses import dataclass
from typing import Any

from paramiko import BufferedFile
from pyinfra.api.command import StringCommand
from pyinfra.api.host import Host
from pyinfra.connectors import util
from pyinfra.connectors.ssh import SSHConnector

from ..model.findings import Finding
from ..remote.connection import Output
from ..remote.login import Exchange

_SUDO_AND_KIN = ("_sudo", "_doas", "_dzdo")
_pyinfra_read_buffer = util.read_buffer


@dataclass(frozen=True)
class _Listener:
    """Rides to `_read_buffer` as pyinfra's argument `print_output`, which others take as False."""

    hear: Callable[[str], None]

    def __bool__(self) -> bool:
        return False


def _read_buffer(
    name: str, io: Any, output_queue: Any, print_output: Any = False, print_func: Any = None
) -> None:
    hear = print_output.hear if isinstance(print_output, _Listener) else lambda line: None
    _pyinfra_read_buffer(name, _lines(io, hear), output_queue, print_output, print_func)


util.read_buffer = _read_buffer


def _lines(stream: Iterable[bytes | str], hear: Callable[[str], None]) -> Iterator[str]:
    if isinstance(stream, BufferedFile):
        stream._set_mode("rb")  # type: ignore[attr-defined]
    for raw in stream:
        line = raw if isinstance(raw, str) else raw.decode("utf-8", "replace")
        hear(line)
        yield line


def execute(
    host: Host,
    command: str,
    stdin: Sequence[str],
    arguments: Mapping[str, Any],
    hear: Callable[[str], None],
) -> Output | Finding:
    """Return a command's output, or why the login did not run it. `hear` gets each line at once."""
    options = dict(arguments)
    sudo = any(map(options.get, _SUDO_AND_KIN))
    terminal = options.pop("_get_pty", False) and sudo and isinstance(host.connector, SSHConnector)
    exchange = Exchange(command, stdin, terminal)
    password = options.pop("_su_password", None)
    if terminal:
        _, said = util.execute_command_with_sudo_retry(
            host, {}, lambda: _on_terminal(host, exchange, options, hear)
        )
    else:
        # su reads the first line if it wants a password. If not, the exchange passes over it.
        first = [password] if password and options.get("_su_user") else []

        def attempt(lines: list[str]) -> util.CommandOutput:
            return host.run_shell_command(
                StringCommand(exchange.command),
                print_output=_Listener(hear),
                _stdin=lines,
                **options,
            )[1]

        try:
            said = attempt([*first, *exchange.stdin])
        except OSError:
            # A login that refuses at once cannot be written to. Ask again, to hear its reason.
            exchange = Exchange("true", (), terminal=False)
            if exchange.output((said := attempt(first)).stdout_lines):
                raise
    as_other = sudo or bool(options.get("_su_user"))
    return exchange.output(said.stdout_lines) or exchange.failure(
        said.stdout_lines, said.stderr_lines, as_other
    )


def _on_terminal(
    host: Host, exchange: Exchange, options: Mapping[str, Any], hear: Callable[[str], None]
) -> tuple[int, util.CommandOutput]:
    command = util.make_unix_command_for_host(
        host.state, host, StringCommand(exchange.command), **options
    )
    connector: Any = host.connector
    stdin, stdout, _ = connector.client.exec_command(command.get_raw_value(), get_pty=True)
    lines = []
    for line in _lines(stdout, hear):
        lines.append(util.OutputLine("stdout", line.rstrip("\r\n")))
        if lines[-1].line == exchange.ready:
            with suppress(OSError):  # the command has ended, and its output says why
                stdin.writelines(exchange.stdin)
    return stdout.channel.recv_exit_status(), util.CommandOutput(lines)
