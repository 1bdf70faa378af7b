"""Asks systemd about the user's units. Root's are the system's, and anyone else's their own."""

import os
from shlex import quote
from typing import Dict, List, Sequence, Set

from ..agent import process
from ..agent.channel import TaskError
from ..watch import procfs

JOB_LIMIT = 600  # seconds for systemd to start or stop a unit
_JOURNAL_LINES = 25
_JOURNAL_CHARACTERS = 2500
_PROPERTIES = (
    "LoadState,ActiveState,SubState,Job,BoundBy,User,Group,SupplementaryGroups,DynamicUser,"
    "CacheDirectory,ControlGroup,MainPID,InvocationID,NRestarts,ExecMainCode,ExecMainStatus,"
    "ExecMainStartTimestampMonotonic"
)
PUT_FIRST = "Put the operations that {} before ort_gpu() in your deploy"


class NotSetUpError(TaskError):
    """The unit or the account that the settings name cannot be used."""


class Unit:
    """A unit's properties at one moment. One that this systemd does not know is empty."""

    def __init__(self, name: str, of_system: bool = False) -> None:
        """With `of_system`, it is one of the system's units, whoever asks."""
        show = ["show", "--property=" + _PROPERTIES, "--", name]
        result = process.run(["systemctl", *show], JOB_LIMIT) if of_system else systemctl(*show)
        if result.status != 0:
            message = "ort_service names {}, but `{}` {}"
            message = message.format(name, command("show", name), result.ending)
            remedy = "ort_service needs systemd. Without it, use ort_on_switch and ort_user."
            if os.geteuid():
                remedy = "Use --sudo for a unit of the system's. " + remedy
            raise NotSetUpError("bad-setting", message, remedy)
        lines = (line.partition("=") for line in result.output.splitlines())
        self._properties = {key: value for key, _, value in lines}
        self.name = name

    def __getitem__(self, key: str) -> str:
        return self._properties.get(key, "")

    @property
    def is_up(self) -> bool:
        return self["ActiveState"] in ("active", "reloading", "refreshing")

    @property
    def is_changing(self) -> bool:
        """Whether it is being started or stopped on request, and not again after an exit."""
        moving = self["ActiveState"] in ("activating", "deactivating") or self["Job"].strip("0")
        return bool(moving) and not self["SubState"].startswith("auto-restart")

    @property
    def invocation(self) -> str:
        """What tells one start of the unit from the next. Before 232, systemd had no ID for it."""
        return self["InvocationID"] or self["ExecMainStartTimestampMonotonic"]

    @property
    def ending(self) -> str:
        """How its main process ended, such as "with status 1". It is empty after a new start."""
        forms = {"1": "with status {}", "2": "on signal {}", "3": "on signal {}"}
        return forms.get(self["ExecMainCode"], "").format(self["ExecMainStatus"])

    def pids(self) -> Set[int]:
        """Return its main process with its descendants, and all others in its control group."""
        found = {int(self["MainPID"] or 0)} - {0}
        children: Dict[int, List[int]] = {}
        for pid in procfs.pids():
            stat = procfs.stat(pid)
            if stat:
                children.setdefault(stat.parent, []).append(pid)
            if self["ControlGroup"] and _is_in_group(pid, self["ControlGroup"]):
                found.add(pid)
        waiting = list(found)
        while waiting:
            further = children.pop(waiting.pop(), [])
            found.update(further)
            waiting += further
        return found


def existing(name: str) -> Unit:
    """Return a unit that can be started, or raise NotSetUpError."""
    unit = Unit(name)
    if unit["LoadState"] == "loaded":
        return unit
    if unit["LoadState"] == "not-found":
        problem = "does not exist"
        remedy = PUT_FIRST.format("write the unit's file") + ". It need not be started."
        if os.geteuid():
            problem = "is not among this user's own units"
            remedy += " For a unit of the system's, use --sudo."
    elif unit["LoadState"] == "masked":
        problem = "is masked"
        remedy = command("unmask", name)
    else:
        problem = "systemd cannot load"
        remedy = command("status", name) + "  # says what is wrong in its file"
    message = "ort_service names {}, which {}.".format(name, problem)
    raise NotSetUpError("bad-setting", message, remedy)


def systemctl(*arguments: str) -> process.Result:
    """Run systemctl on the manager of this user's units."""
    return process.run([*program(), *arguments], JOB_LIMIT, variables())


def program() -> List[str]:
    return ["systemctl", "--user"] if os.geteuid() else ["systemctl"]


def variables() -> Dict[str, str]:
    """Return what systemctl needs in order to find a user's manager. sudo does not set it."""
    return {"XDG_RUNTIME_DIR": "/run/user/{}".format(os.geteuid())} if os.geteuid() else {}


def command(verb: str, name: str, of_system: bool = False) -> str:
    """Return a command for the user to paste. `of_system` is for root's unit and another user."""
    start = ["sudo", "systemctl"] if of_system else program()
    separator = ["--"] if name.startswith("-") else []
    return " ".join([*start, verb, *separator, quote(name)])


def journal(names: Sequence[str], since: float = 0) -> str:
    """Quote the last lines of each unit's journal, from the time `since` on."""
    process.run(["journalctl", "--sync"], 5)  # or the last words of a program may be missing
    quotes = []
    for name in names:
        which = "--user-unit=" if os.geteuid() else "--unit="
        options = ["--lines={}".format(_JOURNAL_LINES), "--since=@{:.6f}".format(since)]
        result = process.run(["journalctl", "--quiet", "--output=cat", which + name, *options], 30)
        text = result.output[-_JOURNAL_CHARACTERS:].strip()
        quotes.append("The journal of {}{}".format(name, ":\n" + text if text else " is empty."))
    return "\n".join(quotes)


def _is_in_group(pid: int, group: str) -> bool:
    paths = (line.split(":", 2)[-1] for line in (procfs.read(pid, "cgroup") or "").splitlines())
    return any((path + "/").startswith(group + "/") for path in paths)
