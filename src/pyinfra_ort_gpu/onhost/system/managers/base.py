"""The interface of a package manager, and what all have in common: waiting, retrying, undoing."""

import abc
import os
import re
import stat
import time
from typing import Dict, List, NamedTuple, Optional, Sequence, Tuple

from ...agent import files, process
from ...agent.channel import TaskError, progress, uninterrupted
from .. import protocol
from ..guard import PATH
from ..record import Record

_PAUSES = (1, 4, 15, 40)  # seconds before each new try with a mirror that is out of step


class Transaction(NamedTuple):
    """What a package manager says that it would do."""

    new: List[str]
    changed: List[str]  # upgraded, downgraded or reinstalled
    removed: List[str]
    download: int  # bytes
    size: int  # bytes, once installed
    versions: Dict[str, str]  # of the new and the changed


class Manager(abc.ABC):
    """A package manager on this host. A subclass sets these facts, and has the abstract methods."""

    program = ""  # its name in messages
    executable = ""
    upgrade_all = ""  # the command with which a user updates the whole host
    busy = ""  # a pattern for the output of a command that found the lock taken
    stale = ""  # and of one that found that a repository's files do not match its index
    unavailable = ""  # and of one that cannot find or satisfy the package that is put in for {0}
    refresh: Sequence[str] = ()  # the command that has the indexes fetched again

    def __init__(self, job: protocol.SystemRequest, record: Record) -> None:
        self.job = job
        self.record = record
        self.source = job["source"]
        self.transient = False  # our entry for the repository must not outlast this run
        self.replacing = False  # installing removes the packages of any other driver
        self.frozen: List[str] = []  # packages to keep as they are, if older builds allow that
        self.used = False  # something was installed through our entry, which therefore stays
        self._replaced: Dict[str, Tuple[Optional[bytes], int]] = {}  # each file's content and mode
        self._pauses = list(_PAUSES)
        self._seconds_left = float(job["lock_timeout"])
        os.environ["PATH"] = os.environ.get("PATH", "") + ":" + PATH
        os.environ.update(process.proxy_variables(job["proxy"]))

    @staticmethod
    @abc.abstractmethod
    def guard_hooks(launcher: str) -> Dict[str, str]:
        """Return the text, by path, of the files that make this manager call the guard.

        They run `sh LAUNCHER before` and `sh LAUNCHER after` around each transaction, and never
        fail it. There are none on a host that does not have this manager.
        """

    @abc.abstractmethod
    def installed(self, names: Sequence[str]) -> Dict[str, str]:
        """Return the version of each of these that is installed."""

    @abc.abstractmethod
    def all_installed(self) -> Dict[str, str]:
        """Return the newest installed version of every package."""

    @abc.abstractmethod
    def owner(self, path: str) -> Optional[str]:
        """Return the installed package that has this file, even if the file is gone."""

    @abc.abstractmethod
    def open(self, with_source: bool) -> None:
        """Get ready to install, from NVIDIA's repository too if `with_source`."""

    @abc.abstractmethod
    def offered(self, name: str) -> List[str]:
        """Return the versions that the repositories have."""

    @abc.abstractmethod
    def pinned(self, name: str, version: str) -> str:
        """Write one version of a package as this manager's commands take it."""

    @abc.abstractmethod
    def simulate(self, packages: Sequence[str], reinstall: bool) -> Transaction:
        """Ask what an installation would do. `reinstall` asks about a reinstallation."""

    @abc.abstractmethod
    def install(self, packages: Sequence[str], reinstall: bool, removing: bool) -> None:
        """Install what `simulate` was asked about. `removing` allows it to remove packages."""

    @abc.abstractmethod
    def remove_unneeded(self, names: Sequence[str]) -> List[str]:
        """Remove those of these packages that no other needs, and name them."""

    @abc.abstractmethod
    def hold(self, names: Sequence[str], held: bool) -> List[str]:
        """Keep them out of upgrades, or let them in again. Returns those that it changed."""

    @abc.abstractmethod
    def finish_interrupted(self) -> None:
        """Complete an installation that was cut off, as by a loss of power."""

    def any_unpacked(self, names: Sequence[str]) -> bool:
        """Say whether any of these has files on the host, even if its installation failed."""
        return bool(self.installed(names))

    def kernel_in_names(self, release: str) -> str:
        """Write a kernel's release, from `uname -r`, as the names of its packages have it."""
        return release

    def kernel_metapackages(self) -> Dict[str, str]:
        """Return the version of each installed package that brings new kernels, by its flavour.

        There are none where the manager gives a new kernel its headers by itself.
        """
        return {}

    def pattern(self, version: str) -> str:
        """Translate a pattern of versions from Debian's notation into this manager's."""
        return version

    def attempt(self, *command: str) -> process.Result:
        """Run a command and return its result, even a failure.

        It is run again while the manager's lock is taken, or while a mirror is out of step.
        """
        quiet = {"LC_ALL": "C", "DEBIAN_FRONTEND": "noninteractive", "NEEDRESTART_SUSPEND": "1"}
        while True:
            with uninterrupted():
                result = process.run(command, self.job["limit"], quiet)
            if result.status != 0 and re.search(self.busy, result.output):
                self.wait()
            elif result.status != 0 and self._pauses and re.search(self.stale, result.output):
                progress("a repository's files do not match its index; trying again")
                time.sleep(self._pauses.pop(0))
                process.run(self.refresh, self.job["limit"], quiet)
            else:
                return result

    def run(self, *command: str) -> str:
        """Run a command as `attempt` does, and return its output. Raise TaskError if it fails."""
        result = self.attempt(*command)
        if result.status != 0:
            raise self.failure(result)
        return result.output

    def wait(self) -> None:
        """Wait a second for the manager's lock, or fail once `ort_lock_timeout` is used up."""
        if self._seconds_left == self.job["lock_timeout"]:
            progress("waiting for another program to release {}'s lock".format(self.program))
        if self._seconds_left <= 0:
            raise TaskError(
                "host-locked",
                "Another program, often the automatic updates, has held {}'s lock for {} s.".format(
                    self.program, self.job["lock_timeout"]
                ),
                "Wait for it to finish, or raise ort_lock_timeout. Do not delete the lock file.",
            )
        time.sleep(1)
        self._seconds_left -= 1

    def failure(self, result: process.Result) -> TaskError:
        """Make the error for a command of this manager's that failed."""
        if result.status is None:
            message = "{} did not finish within its time limit.".format(self.program)
            return TaskError("timeout", message, "Raise ort_timeout, and run again.")
        remedy = "Fix the error that it reports, {}.".format(self.remedy_end)
        return TaskError("package-failed", self.program + " failed.", remedy, result.output)

    @property
    def remedy_end(self) -> str:
        """The end of a remedy for packages that cannot be installed."""
        return "and run again" if self.job["branch"] else "or use ort_cuda_source=wheels"

    def write_source(self, path: str, content: bytes, mode: int = 0o644) -> None:
        """Write a file of our entry for NVIDIA's repository, in a way that can be undone."""
        old = _read(path)
        if old != content:
            old_mode = mode if old is None else stat.S_IMODE(os.stat(path).st_mode)
            self._replaced.setdefault(path, (old, old_mode))  # a private one may hold a login
            self.record.add("sources", [path])
            _write(path, content, mode)

    def undo_source(self) -> None:
        """Undo what this run has changed in our entry for the repository."""
        for path, (old, mode) in reversed(list(self._replaced.items())):
            if old is None:
                files.remove(path)
                self.record.discard("sources", [path])
            else:
                _write(path, old, mode)
        self._replaced = {}

    def drop_source(self) -> bool:
        """Remove our entry, except files that a package now owns. Return whether there was one."""
        paths = self.record.names("sources")
        for path in paths:
            if not self.owner(path):
                files.remove(path)
        self.record.set("sources", None)
        self._replaced = {}
        return bool(paths)

    @property
    def source_changed(self) -> bool:
        """Whether this run has added or changed our entry for the repository."""
        return bool(self._replaced)


def is_source(source: protocol.RepositoryRequest, url: str) -> bool:
    """Whether an entry's address is the repository's. Without a mirror set, any copy of it is."""
    if source["suffix"]:
        return bare_url(url).endswith(source["suffix"])
    return bare_url(url) == bare_url(source["url"])


def bare_url(url: str) -> str:
    """Strip a URL of its scheme and login, as apt does to compare addresses.

    >>> bare_url("https://me:secret@example.org/cuda/")
    'example.org/cuda'
    """
    return re.sub(r"^\w+://([^/]*@)?", "", url).rstrip("/")


def _read(path: str) -> Optional[bytes]:
    try:
        with open(path, "rb") as stream:
            return stream.read()
    except FileNotFoundError:
        return None


def _write(path: str, content: bytes, mode: int) -> None:
    os.makedirs(os.path.dirname(path), exist_ok=True)
    partial = path + "~"  # a name that the managers ignore
    try:
        files.remove(partial)
        with open(os.open(partial, os.O_WRONLY | os.O_CREAT | os.O_EXCL, mode), "wb") as stream:
            stream.write(content)
        os.replace(partial, path)
    finally:
        files.remove(partial)
