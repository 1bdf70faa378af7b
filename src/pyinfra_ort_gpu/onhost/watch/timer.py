"""Installs and removes the systemd timer of `ort_watch`, and the file of `ort_metrics`.

`systemctl daemon-reload` can take the GPU from running containers: systemd applies their device
rules again, and does not know of the devices that NVIDIA's hook added. systemd reads a new unit
without a reload, so one is needed only to change the period of a timer that is already loaded.
"""

import contextlib
import hashlib
import os
import pwd
import re
from shlex import quote
from typing import List, Optional

from ...model.records import ROOT_PREFIX, USER_PREFIX, Watch
from ..agent import files, process
from ..agent.channel import finding
from ..agent.protocol import FindingRecord
from ..service.units import systemctl
from ..stack.generations import Stack, tools
from . import procfs, protocol
from .metrics import publish, watch_of

# It sets no CPUWeight, which would turn on the CPU controller. On RHEL 8 that denies real-time
# scheduling to the host's other services.
_SERVICE = """\
# Written by pyinfra-ort-gpu for ort_watch. To change it, use `systemctl edit`.
[Unit]
Description=Verify the ONNX Runtime stack {name}
After=remote-fs.target dkms.service nvidia-persistenced.service nvidia-fabricmanager.service

[Service]
Type=oneshot
ExecStart=/bin/sh "{program}" --scheduled
SyslogIdentifier=ort-verify
KillMode=mixed
Nice=10
IOSchedulingClass=best-effort
IOSchedulingPriority=7
"""
# A timer that is started long after the boot runs its service at once.
_TIMER = """\
# Written by pyinfra-ort-gpu for ort_watch. To change it, use `systemctl edit`.
[Unit]
Description={description}

[Timer]
OnBootSec=30
OnActiveSec={period}
OnUnitActiveSec={period}
RandomizedDelaySec={spread}
AccuracySec=1

[Install]
WantedBy=timers.target
"""
_LONGEST_SPREAD = 300  # seconds; it delays the check after a boot too


@protocol.WATCH.served_by
def configure(job: protocol.WatchRequest) -> List[FindingRecord]:
    """Make a stack's timer and metrics match the request. Return findings for what failed."""
    stack = Stack(job["prefix"], job["name"])
    with files.locked(tools(stack.prefix, "lock"), job["lock_timeout"]):
        if not job["period"] and not job["metrics"]:
            unwatch(stack)
            return []
        was = watch_of(stack)
        timer = _unit(stack) if job["period"] and os.path.isdir("/run/systemd/system") else None
        if was.timer and was.timer != timer:
            _stop(was.timer)
        # The record comes first, so that a run which is interrupted leaves nothing unknown behind.
        wanted = was._replace(period=job["period"], metrics=job["metrics"], timer=timer)
        _store(stack, wanted)
        faults = _republish(stack, job["metrics"])
        if faults:
            _store(stack, wanted._replace(metrics=was.metrics))
        if was.metrics != job["metrics"]:
            _republish(stack, was.metrics)
        if not timer:
            return faults
        faults += _start(stack, timer, job["period"])
        if not _is_loaded(stack, timer, job["period"]):
            # The next deploy then sees that the period is not in force, and tries again.
            _store(stack, watch_of(stack)._replace(period=was.period))
        return faults


def unwatch(stack: Stack) -> None:
    """Remove a stack's timer and its metrics."""
    was = watch_of(stack)
    _stop(was.timer or _unit(stack))
    files.remove(stack.path("watch.json"))
    _republish(stack, was.metrics)


def note_run(stack: Stack, moment: str) -> None:
    """Record that a scheduled check has run. Nothing else shows that cron runs the watch."""
    watch = watch_of(stack)
    if watch.period or watch.metrics:
        _store(stack, watch._replace(ran=moment))


def _store(stack: Stack, watch: Watch) -> None:
    """Write `watch.json`, and keep any keys that a later release has added to it."""
    path = stack.path("watch.json")
    files.write_json(path, {**files.read_record(path), **watch.to_json()})


def _republish(stack: Stack, path: Optional[str]) -> List[FindingRecord]:
    return publish(stack, os.path.expanduser(path)) if path else []


def _unit(stack: Stack) -> str:
    """Name a stack's units. Another prefix may have a stack of the same name."""
    usual = stack.prefix in (ROOT_PREFIX, os.path.expanduser(USER_PREFIX))
    suffix = "" if usual else "-" + hashlib.sha256(os.fsencode(stack.prefix)).hexdigest()[:8]
    return "ort-verify-" + stack.name + suffix


def _paths(unit: str) -> List[str]:
    """Return the paths of the service, of the timer, and of the link that enables the timer."""
    folder = os.path.expanduser("~/.config/systemd/user") if os.geteuid() else "/etc/systemd/system"
    names = (unit + ".service", unit + ".timer", "timers.target.wants/" + unit + ".timer")
    return [os.path.join(folder, name) for name in names]


def _start(stack: Stack, unit: str, period: int) -> List[FindingRecord]:
    """Write, enable and start a stack's units. Return findings for what failed."""
    service, timer, enabled = _paths(unit)
    if os.path.islink(service) or os.path.islink(timer):
        remedy = "systemctl {}unmask {unit}.service {unit}.timer  # or turn ort_watch off"
        remedy = remedy.format("--user " if os.geteuid() else "", unit=unit)
        return [finding("unwatched", unit + " is masked, so the watch cannot run.", remedy)]
    program = re.sub(r'[\\"]', r"\\\g<0>", stack.path("current", "bin", "ort-verify"))
    text = _SERVICE.format(name=stack.name, program=re.sub("[%$]", r"\g<0>\g<0>", program))
    os.makedirs(os.path.dirname(enabled), exist_ok=True)
    files.update(service, text + ("" if os.geteuid() else "User=root\n"))  # which sets HOME
    spread = min(period // 10, _LONGEST_SPREAD)
    description = _description(stack, period)
    files.update(timer, _TIMER.format(description=description, period=period, spread=spread))
    files.link(timer, enabled)  # `systemctl enable` would fail while a user has no manager
    faults = _linger() if os.geteuid() else []
    if os.geteuid():
        systemctl("daemon-reload")  # a user's own systemd has no say over devices
    elif not _is_loaded(stack, unit, period):
        faults += _reload_if_safe(unit)
    result = systemctl("restart", unit + ".timer")
    if faults or result.status == 0:
        return faults
    message = "Starting {}.timer {}".format(unit, result.ending)
    return [finding("unwatched", message, "Fix what it names, and deploy again.")]


def _description(stack: Stack, period: int) -> str:
    """Describe a timer. The period is in it, so that systemd can tell us which one it has."""
    return "Verify the ONNX Runtime stack {} at boot and every {} s".format(stack.name, period)


def _is_loaded(stack: Stack, unit: str, period: int) -> bool:
    """Say whether systemd has the timer with this period. Asking makes it read a new unit."""
    if os.geteuid():
        return True  # `_start` always reloads a user's systemd
    shown = systemctl("show", "--property=Description,NeedDaemonReload", unit + ".timer").output
    if _description(stack, period) in shown:
        return True
    # The owner may have changed the description with `systemctl edit`.
    return "NeedDaemonReload=no" in shown and "Description={}.timer".format(unit) not in shown


def _reload_if_safe(unit: str) -> List[FindingRecord]:
    """Reload systemd, or return an error if a container could lose its GPU by that."""
    pid = _container_with_gpu()
    if pid is None:
        systemctl("daemon-reload")
        return []
    message = (
        "{}.timer keeps its old period until systemd is reloaded. It was not, since a reload can "
        "take the GPU from running containers, such as the one of process {}."
    )
    remedy = (
        "Deploy again after the next reboot, or when no container has a GPU. If you know that a "
        "reload is safe here, run `sudo systemctl daemon-reload` and deploy again."
    )
    return [finding("unwatched", message.format(unit, pid), remedy)]


def _container_with_gpu() -> Optional[int]:
    """Return a process that has a /dev of its own with NVIDIA's devices in it, if there is one."""
    ours = os.stat("/dev").st_dev
    for pid in procfs.pids():
        folder = "/proc/{}/root/dev".format(pid)
        with contextlib.suppress(OSError):  # it has ended
            if os.stat(folder).st_dev != ours and os.path.exists(folder + "/nvidiactl"):
                return pid
    return None


def _linger() -> List[FindingRecord]:
    """Have systemd run this user's units from the boot on, and not only during a login."""
    user = pwd.getpwuid(os.geteuid()).pw_name
    if not os.path.exists("/var/lib/systemd/linger/" + user):
        process.run(["loginctl", "--no-ask-password", "enable-linger", user], 60)
    if os.path.exists("/var/lib/systemd/linger/" + user):
        return []
    message = "The watch runs only while {} is logged in.".format(user)
    return [finding("unwatched", message, "sudo loginctl enable-linger " + quote(user))]


def _stop(unit: str) -> None:
    """Stop a stack's units and delete their files."""
    paths = [path for path in _paths(unit) if os.path.lexists(path)]
    if not paths:
        return
    systemctl("stop", unit + ".timer", unit + ".service")
    for path in reversed(paths):
        files.remove(path)
    systemctl("reset-failed", unit + ".service")
