"""Compares a stack's timer and metrics file with `ort_watch` and `ort_metrics`."""

import shlex
import time

from ..model.findings import Finding, error, warning
from ..model.host import Host
from ..model.stack import Watch
from ..settings import StackSettings
from .choose.model import StackPlan

_HOUR, _DAY = 3600, 86400


def watch_needs_update(stack: StackPlan) -> bool:
    """Say whether a stack's timer or its metrics are not as the settings ask."""
    watch = stack.installed.watch if stack.installed else Watch()
    wanted = (stack.settings.watch, stack.settings.metrics)
    return stack.action != "refuse" and (watch.stopped or (watch.period, watch.metrics) != wanted)


def describe_watch(settings: StackSettings) -> str:
    """Describe the settings, as in "default: watch every 6h, metrics in /x.prom"."""
    units = (("d", _DAY), ("h", _HOUR), ("m", 60), ("s", 1))
    period = next(f"{settings.watch // n}{unit}" for unit, n in units if not settings.watch % n)
    words = f"watch every {period}" if settings.watch else "no watch"
    metrics = f", metrics in {settings.metrics}" if settings.metrics else ""
    return f"{settings.name}: {words}{metrics}"


def unwatched(host: Host, settings: StackSettings) -> list[Finding]:
    """Warn if an installed stack is not watched as its settings ask."""
    installed = host.prefix.stack(settings.name)
    if not installed or installed.current is None or not (settings.watch or settings.metrics):
        return []
    watch = installed.watch
    if watch.stopped:
        message = f"The timer that watches stack {settings.name} is not running, or not enabled."
    elif (watch.period, watch.metrics) != (settings.watch, settings.metrics):
        message = f"The ort_watch and ort_metrics of stack {settings.name} are not yet in force."
    else:
        return without_systemd(host, settings, watch)
    return [warning("unwatched", message, "Run deploys/ort_gpu.py.")]


def without_systemd(host: Host, settings: StackSettings, watch: Watch) -> list[Finding]:
    """Return an error with crontab lines, if the host has no systemd and nothing runs the watch."""
    due = time.strftime("%Y-%m-%dT%H:%M:%SZ", time.gmtime(time.time() - 2 * settings.watch))
    if host.systemd or not settings.watch or watch.ran > due:
        return []
    program = shlex.quote(f"{host.prefix.path}/{settings.name}/current/bin/ort-verify")
    command = program.replace("%", r"\%") + " --scheduled >/dev/null"
    owner = "root" if host.root else "the stack's owner"
    message = (
        f"The host does not run systemd, so stack {settings.name} has no timer. "
        f"To watch it, add these lines to the crontab of {owner}, and run their command once."
    )
    lines = f"@reboot {command}\n{_schedule(settings.watch)} {command}"
    return [error("unwatched", message, lines)]


def _schedule(period: int) -> str:
    """Return a cron schedule that fires at least every `period` seconds.

    >>> _schedule(6 * 3600)
    '17 */6 * * *'
    """
    if period < _HOUR:
        return f"*/{period // 60} * * * *"
    if period < _DAY:
        return f"17 */{period // _HOUR} * * *"
    return "17 3 * * *" if period < 2 * _DAY else f"17 3 */{min(period // _DAY, 28)} * *"
