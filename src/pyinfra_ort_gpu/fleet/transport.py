"""Runs one command through a pyinfra connector, and delivers its standard input intact.

By itself, pyinfra writes to a terminal before that is ready, and drops a command's input when su
needs a password.
"""

import re
from collections.abc import Callable, Mapping, Sequence
from itertools import chain
from typing import Any

from pyinfra.api.command import StringCommand
from pyinfra.api.host import Host
from pyinfra.connectors import util
from pyinfra.connectors.ssh import SSHConnector

from ..model.findings import Finding
from ..remote.connection import Output, Payload
from ..remote.login import Exchange, portable
from .patches import InputStream, LineListener, decoded_lines

_SUDO_LIKE_ARGUMENTS = ("_sudo", "_doas", "_dzdo")
_HOME_IF_NOEXEC = """
file=$(mktemp) && chmod +x "$file"
[ -x "$file" ] || echo "noexec:$HOME"
rm -f "$file"
"""


def execute(
    host: Host,
    command: str,
    stdin: Sequence[str],
    payload: Payload | None,
    arguments: Mapping[str, Any],
    on_line: Callable[[str], None],
) -> Output | Finding:
    """Run a command and return its output, or a finding that says why the login did not run it.

    `arguments` are pyinfra's, such as `_sudo`. `on_line` is called for each line as it arrives.
    """
    options = dict(arguments)
    if options.get("_sudo") and options.get("_sudo_password") and not options.get("_temp_dir"):
        options["_temp_dir"] = _askpass_folder(host)
    sudo = any(map(options.get, _SUDO_LIKE_ARGUMENTS))
    terminal = options.pop("_get_pty", False) and sudo and isinstance(host.connector, SSHConnector)
    exchange = Exchange(command, stdin, terminal, payload)
    password = options.pop("_su_password", None)
    if terminal:
        _, printed = util.execute_command_with_sudo_retry(
            host, {}, lambda: _on_terminal(host, exchange, options, on_line)
        )
    else:
        # su reads the first line if it wants a password. If not, the script skips that line.
        first = [f"{password}\n".encode()] if password and options.get("_su_user") else []
        with InputStream(lambda: chain(first, exchange.blocks())) as stream:
            _, printed = host.run_shell_command(
                StringCommand(exchange.command),
                print_output=LineListener(on_line),
                _stdin=stream,
                **options,
            )
    as_other = sudo or bool(options.get("_su_user"))
    return exchange.output(printed.stdout_lines) or exchange.failure(
        printed.stdout_lines, printed.stderr_lines, as_other
    )


def _askpass_folder(host: Host) -> str | None:
    """Return the user's home if /tmp is mounted noexec, and otherwise None, which means /tmp.

    pyinfra gives sudo its password through a script, which sudo must be able to run.
    """
    if "askpass_folder" not in host.connector_data:
        _, printed = host.run_shell_command(StringCommand(portable(_HOME_IF_NOEXEC)))
        found = re.search(r"noexec:(.+)", printed.stdout)
        host.connector_data["askpass_folder"] = found[1] if found else None
    folder: str | None = host.connector_data["askpass_folder"]
    return folder


def _on_terminal(
    host: Host, exchange: Exchange, options: Mapping[str, Any], on_line: Callable[[str], None]
) -> tuple[int, util.CommandOutput]:
    """Run a command on a pseudo-terminal, as sudo's `requiretty` needs.

    The input is sent only once the command says that it is ready. Returns the exit status and the
    output.
    """
    command = util.make_unix_command_for_host(
        host.state, host, StringCommand(exchange.command), **options
    )
    connector: Any = host.connector
    stdin, stdout, _ = connector.client.exec_command(command.get_raw_value(), get_pty=True)
    lines = []
    with InputStream(exchange.blocks) as stream:
        for line in decoded_lines(stdout, on_line):
            lines.append(util.OutputLine("stdout", line.rstrip("\r\n")))
            if lines[-1].line == exchange.ready:
                stream.start(stdin, stdin.flush)
    return stdout.channel.recv_exit_status(), util.CommandOutput(lines)
