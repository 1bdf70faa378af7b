"""Shows on standard error what a run is doing: live on a terminal, and as few lines in a log.

Put `step` around whatever may take long, and call `say` for what should stay on record.
"""

import os
import sys
import threading
import time
from collections.abc import Iterator
from contextlib import contextmanager, suppress

import click

from .steps import BYTES, Row, Step, host_label, rows_of
from .text import printable, shown
from .wording import wrapped

# From the second column, or tmux would keep the rows as history when the cursor is at the top.
_ERASE = b"\r\x1b[K\x1b[C\x1b[J\r"
_TICK = 0.25  # seconds
_FIRST_LINE = 3.0  # seconds that a step takes before a log names it
_NEXT_LINES = (10.0, 60.0)  # the least and the most seconds between a log's lines about one step
_DELAY = 10.0  # seconds for which a message waits for more hosts that say the same


class Display:
    """The steps that are under way, and what has been printed about them."""

    def __init__(self) -> None:
        self.lock = threading.RLock()
        self.steps: list[Step] = []
        self.idle = threading.Event()  # it ends the ticker
        self.drawn = False
        self.said: set[str] = set()
        self.delayed: dict[str, tuple[float, list[str]]] = {}  # each message's time and its hosts
        self.next_line: dict[str, float] = {}  # when a log may name a step again, by its text

    def add(self, step: Step) -> None:
        with self.lock:
            self.steps.append(step)
            if len(self.steps) > 1:
                return
            # A new one, since gevent may have patched `threading` after the last was made.
            idle = self.idle = threading.Event()
        threading.Thread(target=self._keep_ticking, args=[idle], daemon=True).start()

    def remove(self, step: Step) -> None:
        with self.lock:
            self.steps.remove(step)
            if not self.steps:
                self.idle.set()
                self.next_line.clear()
                self.erase()
                self._print_delayed(list(self.delayed))

    def say(self, host: str, message: str, gather: bool) -> None:
        with self.lock:
            latest = next((step for step in reversed(self.steps) if step.host == host), None)
            if gather and host and latest and not (latest.total or latest.done):
                latest.text = _one_line(message)
                latest.started = time.monotonic()
            others_at_work = any(step.host not in ("", host) for step in self.steps)
            if gather and others_at_work and message in self.said:
                hosts = self.delayed.setdefault(message, (time.monotonic(), []))[1]
                hosts += [] if host in hosts else [host]
                return
            if gather:
                self.said.add(message)
            self._print_delayed(
                [text for text, (_, hosts) in self.delayed.items() if host in hosts]
            )
            self._print(host_label([host] if host else []) + message)

    def erase(self) -> None:
        """Take the live rows off the terminal. They come back with the next tick."""
        with self.lock:
            if self.drawn:
                self.drawn = False
                with suppress(OSError):
                    os.write(sys.stderr.fileno(), _ERASE)

    def tick(self, now: float) -> None:
        """Bring the terminal up to date, or give a log the lines that are due."""
        with self.lock:
            for step in self.steps:
                step.sample(now)
            self._print_delayed(
                [text for text, (since, _) in self.delayed.items() if now - since >= _DELAY]
            )
            rows = rows_of(self.steps)
            if rows and _is_live():
                self._draw(rows, now)
            else:
                self._log(rows, now)

    def _keep_ticking(self, idle: threading.Event) -> None:
        while not idle.wait(_TICK):
            with suppress(OSError, ValueError):  # standard error is gone, and the work goes on
                self.tick(time.monotonic())

    def _draw(self, rows: list[Row], now: float) -> None:
        from .live import frame

        columns, lines = os.get_terminal_size(sys.stderr.fileno())
        output = frame(rows, now, columns or 80, lines or 24, sys.stderr.encoding)
        self.drawn = True
        os.write(sys.stderr.fileno(), output)  # past the buffer, which holds pyinfra's spinner

    def _log(self, rows: list[Row], now: float) -> None:
        """Name each step that takes long, and then ever less often."""
        least, most = _NEXT_LINES
        for row in rows:
            elapsed = now - row.started
            first = least if row.text in self.said else _FIRST_LINE
            if elapsed >= first and now >= self.next_line.get(row.text, 0):
                self.next_line[row.text] = now + min(max(elapsed, least), most)
                self._print(f"{host_label(row.hosts)}{row.text}: {row.figures(now)}")

    def _print_delayed(self, messages: list[str]) -> None:
        for message in messages:
            self._print(host_label(self.delayed.pop(message)[1]) + message)

    def _print(self, line: str) -> None:
        self.erase()
        width = os.get_terminal_size(sys.stderr.fileno()).columns if _is_live() else 0
        click.echo("\n".join(wrapped(line, width, " " * 4, " " * 8)), err=True)


display = Display()  # one for the process, as there is one standard error


@contextmanager
def step(
    text: str, host: str = "", total: int = 0, done: int = 0, unit: str = BYTES
) -> Iterator[Step]:
    """Show `text` for as long as the block runs. It also works as a decorator.

    For a transfer, give its `total` in bytes, and keep the yielded step's `done` up to date. Steps
    of the same text share a row, in which their figures are added up.
    """
    begun = Step(_one_line(shown(text)), _one_line(printable(host)), total, done, unit)
    begun.sample(begun.started)
    display.add(begun)
    try:
        yield begun
    finally:
        display.remove(begun)


def say(message: str, host: str = "", gather: bool = True) -> None:
    """Print a line, with secrets hidden. A step of the host without figures takes it as its text.

    The first host to say something is printed at once. With `gather`, those that say the same
    later share a line.
    """
    display.say(_one_line(printable(host)), shown(message), gather)


def _one_line(text: str) -> str:
    return " ".join(text.split())


def _is_live() -> bool:
    wanted = os.environ.get("TERM") != "dumb" and os.environ.get("PYINFRA_PROGRESS") != "off"
    return wanted and sys.stderr.isatty()
