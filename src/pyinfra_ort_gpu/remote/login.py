"""Carries a command through any login, and tells its output from what the login prints.

On its way, a command is parsed by the user's shell, which may be tcsh or fish, and perhaps again
by `sudo -i` or `su`. So it travels in base64, which all of them leave alone. It prints a mark
before and after its own output, since start-up and logout scripts may print anything.
"""

import base64
import secrets
from collections.abc import Iterable, Iterator, Sequence
from itertools import chain
from shlex import quote

from ..explain.failures import evidence
from ..model.findings import Finding, error
from .connection import Output, Payload

_SPARE_LINES = 8  # of input, for a start-up script that asks questions


def portable(script: str) -> str:
    """Return one line that runs a POSIX script. The script finds the real input at descriptor 3."""
    encoded = base64.b64encode(script.encode("utf-8", "surrogateescape")).decode()
    return f"sh -c 'exec 3<&0; echo {encoded} | base64 -d | sh'"


def _in_base64(blocks: Iterable[bytes]) -> Iterator[bytes]:
    """Encode blocks as one text.

    >>> b"".join(_in_base64([b"a", b"bcde"]))
    b'YWJjZGU='
    """
    rest = b""
    for block in blocks:
        rest += block
        whole = len(rest) - len(rest) % 3
        yield base64.b64encode(rest[:whole])
        rest = rest[whole:]
    yield base64.b64encode(rest)


class Exchange:
    """Wraps one command and its input for a login, and unwraps its output.

    Run `command` and send it `blocks()`. On a `terminal`, do that only after the line `ready`.
    """

    def __init__(
        self, command: str, stdin: Sequence[str], terminal: bool, payload: Payload | None = None
    ) -> None:
        mark = f"@@{secrets.token_hex(8)}"
        self.mark = mark
        self.ready = f"{mark}-ready"
        self.terminal = terminal
        self.payload = payload
        self.text = "".join(line if line.endswith("\n") else f"{line}\n" for line in stdin).encode()
        steps = ["stty raw -echo <&3"] if terminal else []
        steps += [f"printf '\\n{self.ready}\\n'"]
        if self.text or payload:
            steps += [f'until [ "${{line-}}" = {mark} ]; do read -r line <&3 || exit; done']
        # A terminal never signals the end of its input, so the bytes are counted. They are encoded,
        # because sudo may put a second terminal in their way, which acts on control characters.
        size = len(self.text) + (payload.size if payload else 0)
        feed = f"head -c {(size + 2) // 3 * 4} | base64 -d | " if terminal else ""
        steps += [
            f"printf '\\n{mark}-output\\n'",
            "exec 4>&1",
            f"errors=$({{ {feed}eval {quote(command)}; }} <&3 2>&1 >&4 3<&- 4>&-)",
            f"""printf '\\n{mark}-status %s\\n%s\\n{mark}-end\\n' $? "$errors" """,
        ]
        self.command = portable("\n".join(steps))

    def blocks(self) -> Iterator[bytes]:
        """Yield all that the login must be sent."""
        if self.text or self.payload:
            yield ("\n" * _SPARE_LINES + f"{self.mark}\n").encode()
            blocks = chain([self.text], self.payload.blocks() if self.payload else ())
            yield from _in_base64(blocks) if self.terminal else blocks

    def output(self, stdout: Sequence[str]) -> Output | None:
        """Return what the command itself printed, or None if it never started."""
        _, started, rest = "\n".join(stdout).partition(f"{self.mark}-output")
        own, _, rest = rest.partition(f"\n{self.mark}-status ")
        status, _, errors = rest.partition(f"\n{self.mark}-end")[0].partition("\n")
        return Output(status == "0", own.strip("\n").split("\n"), errors) if started else None

    def failure(self, stdout: Sequence[str], stderr: Sequence[str], as_other: bool) -> Finding:
        """Say why the command never started. `as_other` means through sudo, su or their like."""
        if self.ready in stdout:
            return error(
                "unreachable",
                "A start-up script of the login read the input that was meant for the command.",
                "Let the script read only in an interactive shell, or give it </dev/null.",
            )
        said = "\n".join([*stdout, *stderr]).strip()
        if not said:
            message = "The login ended, or the connection was lost, before the command started."
            return error("unreachable", message, "Check the host and the login, and run again.")
        message = f"The login did not run the command. It printed:{evidence(said)}"
        if as_other and "must have a tty" in said:
            remedy = "Set the host data _get_pty to True, or drop requiretty from sudoers."
            return error("permission-denied", message, remedy)
        if as_other and "pyinfra-sudo-askpass" in said:
            remedy = "Set _sudo_password, or name a folder that is not mounted noexec in _temp_dir."
            return error("permission-denied", message, remedy)
        if as_other:
            return error("permission-denied", message, "Check the login, and its sudo or su.")
        return error("unreachable", message, "The login needs a shell, with sh and coreutils.")
