"""Tells the controller how far uv is with its downloads.

Without a terminal, uv only says when a large file begins and ends. The bytes in between are
counted on its connections.
"""

import re
import threading
from typing import Dict, Set

from ..agent import channel
from .traffic import bytes_received

_PERIOD = 1.0  # seconds
_BEGUN = re.compile(r"Downloading (\S+)(?: \(([\d.]+)([KMG])iB\))?")
_SHIFTS = {"K": 10, "M": 20, "G": 30}


class DownloadMeter:
    """Follows one run of uv. Use it as a context manager, and give it each line that uv prints."""

    def __init__(self) -> None:
        self.running: Set[int] = set()  # uv's process, while it runs
        self.sizes: Dict[str, int] = {}
        self.finished: Set[str] = set()
        self.received: Dict[int, int] = {}  # by connection, closed ones included
        self.ended = threading.Event()
        self.reporter = threading.Thread(target=self._keep_reporting, daemon=True)

    def __enter__(self) -> "DownloadMeter":
        return self

    def __exit__(self, *_: object) -> None:
        self.ended.set()
        if self.reporter.is_alive():
            self.reporter.join()
        if self.sizes:
            channel.send({"downloaded": [0, 0]})

    @property
    def total(self) -> int:
        return sum(self.sizes.copy().values())

    def read(self, line: str) -> None:
        """Note a line that says that a download has begun or ended."""
        begun = _BEGUN.match(line)
        if begun:
            name, amount, unit = begun.groups()
            is_first = not self.sizes
            self.sizes[name] = int(float(amount) * (1 << _SHIFTS[unit])) if amount else 0
            if is_first:
                channel.progress("downloading packages")
                self.reporter.start()
        elif line.startswith("Downloaded "):
            self.finished.add(line.split()[1])

    def measure(self) -> int:
        """Return how many bytes have arrived."""
        for pid in self.running.copy():
            self.received.update(bytes_received(pid))
        whole = sum(self.sizes.get(name, 0) for name in self.finished.copy())
        return min(max(sum(self.received.values()), whole), self.total)

    def _keep_reporting(self) -> None:
        while not self.ended.wait(_PERIOD):
            # Once all have arrived, uv may go on for long with building a source package.
            is_busy = not self.finished.issuperset(self.sizes.copy())
            channel.send({"downloaded": [self.measure(), self.total] if is_busy else [0, 0]})
