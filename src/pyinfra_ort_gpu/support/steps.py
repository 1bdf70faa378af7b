"""The steps that a run is at, and how they are summed up for people to read."""

import time
from collections import deque
from collections.abc import Callable, Iterable, Sequence
from dataclasses import dataclass, field

from .wording import some

BYTES = "MB"
_RATE_WINDOW = 10.0  # seconds over which a rate is averaged
_LEAST_WINDOW = 0.2  # seconds; the first block alone would give any rate
_STALL = 3.0  # seconds without progress after which the rate falls
_MEGABYTE = 1 << 20


@dataclass(eq=False)
class Step:
    """Work that is under way. Whoever does it keeps `done` and `total` up to date."""

    text: str
    host: str = ""  # empty for the controller's own work
    total: int = 0  # 0 if it is not known
    done: int = 0
    unit: str = BYTES  # or what is counted, such as "wheels"
    measure: Callable[[], int] | None = None  # if set, it gives `done`
    started: float = field(default_factory=time.monotonic)
    samples: deque[tuple[float, int]] = field(default_factory=deque)

    def sample(self, now: float) -> None:
        """Note how far the work is, for `rate`."""
        if self.measure:
            self.done = self.measure()
        if self.samples and self.samples[-1][1] == self.done and now - self.samples[-1][0] < _STALL:
            return  # the next report is not due yet
        self.samples.append((now, self.done))
        while len(self.samples) > 2 and now - self.samples[1][0] >= _RATE_WINDOW:
            self.samples.popleft()

    @property
    def rate(self) -> float:
        """How much was done in a second lately."""
        if not self.samples:
            return 0.0
        (then, before), (now, after) = self.samples[0], self.samples[-1]
        return max(after - before, 0) / (now - then) if now - then >= _LEAST_WINDOW else 0.0


@dataclass(frozen=True)
class Row:
    """The steps that have the same text, as when many hosts download their packages."""

    text: str
    steps: Sequence[Step]

    @property
    def hosts(self) -> list[str]:
        return [step.host for step in self.steps if step.host]

    @property
    def done(self) -> int:
        return sum(step.done for step in self.steps)

    @property
    def total(self) -> int:
        """The sum of the totals, or 0 unless all are known."""
        totals = [step.total for step in self.steps]
        return sum(totals) if all(totals) else 0

    @property
    def started(self) -> float:
        return min(step.started for step in self.steps)

    def figures(self, now: float) -> str:
        """Say how far the work is: for bytes with the rate and the time left.

        >>> step = Step("downloading", total=300 << 20, started=0)
        >>> step.sample(0)
        >>> step.done = 40 << 20
        >>> step.sample(10)
        >>> Row(step.text, [step]).figures(10)
        '40 of 300 MB, 4.0 MB/s, 1:05 left'
        """
        elapsed = f"{duration(now - self.started)} so far"
        if not (self.done or self.total):
            return elapsed
        unit = self.steps[0].unit
        scale = _MEGABYTE if unit == BYTES else 1
        amount = f"{self.done // scale} of {self.total // scale}" if self.total else None
        parts = [f"{amount or self.done // scale} {unit}"]
        rate = sum(step.rate for step in self.steps) if unit == BYTES else 0
        if rate:
            parts.append(f"{rate / scale:.1f} MB/s")
        left = self.total - self.done
        parts.append(f"{duration(left / rate + 0.5)} left" if rate and left > 0 else elapsed)
        return ", ".join(parts)


def rows_of(steps: Iterable[Step]) -> list[Row]:
    """Group steps by their text. Of a host's steps, only the latest counts."""
    latest = {step.host or step: step for step in steps}
    alike: dict[tuple[str, bool], list[Step]] = {}
    for step in latest.values():
        alike.setdefault((step.text, bool(step.host)), []).append(step)
    return [Row(text, group) for (text, _), group in alike.items()]


def duration(seconds: float) -> str:
    """Format a length of time as a clock does.

    >>> duration(65), duration(3725)
    ('1:05', '1:02:05')
    """
    minutes, rest = divmod(int(seconds), 60)
    hours, minutes = divmod(minutes, 60)
    return f"{hours}:{minutes:02}:{rest:02}" if hours else f"{minutes}:{rest:02}"


def host_label(hosts: Sequence[str]) -> str:
    """Return what starts a line about these hosts: the first few names, in brackets."""
    return f"[{some(hosts, 4)}] " if hosts else ""
