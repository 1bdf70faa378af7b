"""The words that the table and the page share."""

from datetime import datetime

from ..model.records import ModelReport
from ..support.wording import tally
from .model import HostStatus, StackStatus


def count(number: int, noun: str) -> str:
    """Return a number with its noun.

    >>> count(2, "host")
    '2 hosts'
    """
    return f"{number} {noun}{'' if number == 1 else 's'}"


def gpus(status: HostStatus) -> list[str]:
    """List the host's GPU models, each with its count if there are several."""
    return tally(gpu.name for gpu in status.gpus)


def driver(status: HostStatus) -> str:
    """Name the host's driver or L4T release, or return "" if it has none."""
    host = status.host
    if host and host.jetson:
        return f"L4T {host.jetson.l4t}"
    return (host and host.driver.version) or ""


def age(at: str, now: datetime) -> str:
    """Say how long ago a host's time stamp was, such as "3 hours ago"."""
    try:
        seconds = (now - datetime.strptime(at, "%Y-%m-%dT%H:%M:%S%z")).total_seconds()
    except ValueError:
        return "at an unknown time"
    if seconds < -300:
        return "in the future; check the clocks"
    for unit, length in (("day", 86400), ("hour", 3600), ("minute", 60)):
        if seconds >= 2 * length:
            return f"{count(int(seconds // length), unit)} ago"
    return "just now"


def latency(model: ModelReport) -> str:
    """Return a model's time for one run, such as "3.2 ms"."""
    if "gpu_ms" in model:
        return f"{model['gpu_ms']:g} ms"
    return f"{model['cpu_ms']:g} ms on the CPU" if "cpu_ms" in model else "not timed"


def verdict(stack: StackStatus, now: datetime | None = None) -> str:
    """Return what follows the stack's status word: its verdict's date, or its age at `now`."""
    if not stack.verdict:
        return ""
    day = age(stack.verdict.at, now) if now else stack.verdict.at.partition("T")[0]
    if stack.status == "stale":
        return f"(was {stack.verdict.status} {day})"
    if stack.status == "staged":
        return f"{day}, on the CPU only"
    return f"{day}, changed since" if stack.changed else day


def marks(stack: StackStatus) -> list[str]:
    """List the labels that apply to a stack, such as "rolled back"."""
    facts = {
        "rolled back": stack.rolled_back,
        "drifted": stack.drift,
        "not in the settings": not stack.managed,
    }
    return [mark for mark, holds in facts.items() if holds]


def upgrade(stack: StackStatus) -> str:
    """Return the release on offer, "blocked" or "newest", or "" where that cannot be told."""
    if not stack.upgrade:
        return ""
    if stack.upgrade.spec:
        return str(stack.upgrade.spec.wheel.build.version)
    return "blocked" if stack.upgrade.blockers else "newest"
