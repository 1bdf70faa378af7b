"""Every change that this package makes to pyinfra's or paramiko's own objects.

Each one works around a fault that its docstring names. `tests/fleet/test_patches.py` shows each
fault in the unpatched library, so a test fails once the fault is fixed there. Then delete both.

Workarounds that patch nothing are in `transport.py`, `exit_status.py`, `fleet_files.py` and
`visit.py`. gevent is not patched.
"""

import inspect
import logging
import os
import signal
import socket
import sys
from collections.abc import Callable, Iterable, Iterator
from contextlib import contextmanager, suppress
from contextvars import copy_context
from dataclasses import dataclass
from functools import cache, partial
from itertools import takewhile
from typing import Any

import gevent
from paramiko import BufferedFile, ProxyCommand, SSHException, Transport
from pyinfra.api import util as api_util
from pyinfra.connectors import ssh, util

from ..model.findings import FindingError
from ..support.progress import display

_interrupt_actions: list[Callable[[], object]] = []


@cache  # once for the process
def patch_libraries() -> None:
    """Apply the patches that every run needs. Call it before connecting to a host."""
    _patch_read_buffer()
    _patch_write_stdin()
    _silence_paramiko_log()
    _prefer_gcm()
    _read_no_source()


def patch_connection(sock: socket.socket | ProxyCommand) -> None:
    """Apply the patches for one open SSH connection. `sock` is its paramiko transport's socket."""
    if isinstance(sock, ProxyCommand):
        _report_short_writes(sock)
    else:
        _send_without_delay(sock)
        _poll_less_often(sock)


def exit_on_interrupt() -> None:
    """Exit with status 130 on Ctrl-C. Hosts notice the lost connection, and clean up by themselves.

    Fault: pyinfra's own signal handler exits with status 0, which a pipeline takes for success.
    """

    def interrupted(number: int, frame: object) -> None:
        message = b"\nInterrupted. No host switches to a stack that has not passed verification.\n"
        display.erase()
        os.write(sys.stderr.fileno(), message)
        try:
            for action in _interrupt_actions:
                action()
        finally:
            os._exit(130)

    with suppress(ValueError):  # not the main thread
        signal.signal(signal.SIGINT, interrupted)


@contextmanager
def on_interrupt(action: Callable[[], object]) -> Iterator[None]:
    """Call `action` before the process exits, if Ctrl-C is pressed within the block."""
    exit_on_interrupt()
    context = copy_context()  # the handler may run in a greenlet that does not see the secrets
    _interrupt_actions.append(lambda: context.copy().run(action))
    try:
        yield
    finally:
        _interrupt_actions.pop()


@dataclass(frozen=True)
class LineListener:
    """Pass this as pyinfra's `print_output` to have `on_line` called for each line of output.

    It is false, so pyinfra itself prints nothing.
    """

    on_line: Callable[[str], None]

    def __bool__(self) -> bool:
        return False


class InputStream:
    """Pass this as pyinfra's `_stdin` to have bytes written while the command's output is read.

    Use it in a `with` block around the command. A FindingError from `blocks` is raised there.
    """

    def __init__(self, blocks: Callable[[], Iterable[bytes]]) -> None:
        self.blocks = blocks
        self.ended = False

    def __enter__(self) -> "InputStream":
        return self

    def __exit__(self, *_: object) -> None:
        self.ended = True  # killing the writer could leave half of an SSH packet on the wire

    def start(self, stdin: Any, close: Callable[[], object]) -> None:
        """Write to a command's `stdin` in the background, and then call `close`."""
        caller = gevent.getcurrent()

        def write() -> None:
            # A command that ends early says why in its output.
            with suppress(OSError, EOFError, SSHException):
                try:
                    for block in takewhile(lambda _: not self.ended, self.blocks()):
                        stdin.write(block)
                except FindingError as failure:
                    if not self.ended:
                        gevent.kill(caller, failure)
                finally:
                    close()

        gevent.spawn(copy_context().run, write)


def decoded_lines(stream: Iterable[bytes | str], on_line: Callable[[str], None]) -> Iterator[str]:
    r"""Yield a stream's lines as text, and call `on_line` for each as it arrives.

    >>> list(decoded_lines([b"caf\xe9"], lambda line: None)) == ["caf\ufffd"]
    True
    """
    # In text mode, paramiko raises on bytes that are not UTF-8.
    if isinstance(stream, BufferedFile):
        stream._set_mode("rb")  # type: ignore[attr-defined]
    for raw in stream:
        line = raw if isinstance(raw, str) else raw.decode("utf-8", "replace")
        on_line(line)
        yield line


def _patch_read_buffer() -> None:
    """Wrap the function with which pyinfra reads a command's output.

    Faults: it stops reading at the first byte that is not UTF-8, and it passes on a running
    command's output only by printing it.
    """
    original = util.read_buffer

    def read_buffer(
        name: str, io: Any, output_queue: Any, print_output: Any = False, print_func: Any = None
    ) -> None:
        listening = isinstance(print_output, LineListener)
        on_line = print_output.on_line if listening else lambda line: None
        original(name, decoded_lines(io, on_line), output_queue, print_output, print_func)

    util.read_buffer = read_buffer


def _patch_write_stdin() -> None:
    """Wrap the function with which pyinfra writes a command's input.

    Faults: it takes only text that is all in memory, and no output is read until that is written.
    """
    original: Callable[[Any, Any], None] = util.write_stdin

    def write_stdin(stdin: Any, buffer: Any) -> None:
        if isinstance(stdin, InputStream):
            stdin.start(buffer, buffer.close)
            vars(buffer)["close"] = lambda: None  # pyinfra calls it as soon as this returns
        else:
            original(stdin, buffer)

    util.write_stdin = vars(ssh)["write_stdin"] = write_stdin


def _silence_paramiko_log() -> None:
    """Give paramiko's logger a handler that discards its records.

    Fault: it has no handler, so Python prints tracebacks at each try to reach a booting host.
    """
    logging.getLogger("paramiko").addHandler(logging.NullHandler())


def _prefer_gcm() -> None:
    """Put AES-GCM first among the ciphers. A connection that is open takes it with its next keys.

    Fault: paramiko puts it last, and so slows a transfer with a separate MAC for each packet.
    """
    defaults: Any = Transport
    ciphers = sorted(defaults._preferred_ciphers, key=lambda name: "-gcm" not in name)
    defaults._preferred_ciphers = tuple(ciphers)


def _read_no_source() -> None:
    """Have pyinfra take only file names and line numbers from the stack, to order operations.

    Fault: it also looks up each frame's source, which searches all modules again for each host.
    """
    vars(api_util)["stack"] = partial(inspect.stack, context=0)
    vars(api_util)["getframeinfo"] = partial(inspect.getframeinfo, context=0)


def _report_short_writes(proxy: ProxyCommand) -> None:
    """Make `send` return how many bytes it really wrote, so that paramiko sends the rest again.

    Fault: `ProxyCommand.send` claims to have sent everything, and loses what a full pipe refuses.
    """
    attributes = vars(proxy)
    attributes["send"] = attributes["process"].stdin.write


def _send_without_delay(sock: socket.socket) -> None:
    """Set TCP_NODELAY.

    Fault: paramiko leaves Nagle's algorithm on, so that each command waits 40 ms for an ACK.
    """
    sock.setsockopt(socket.IPPROTO_TCP, socket.TCP_NODELAY, 1)


def _poll_less_often(sock: socket.socket) -> None:
    """Lengthen the socket's timeout.

    Fault: paramiko polls every idle connection ten times a second, which adds up in a large fleet.
    """
    sock.settimeout(5)
