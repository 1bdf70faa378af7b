"""What apt and dnf have in common."""

import abc
import os
import re
import stat
import time
from fnmatch import fnmatchcase
from typing import Dict, List, NamedTuple, Optional, Sequence, Tuple

from ...agent import files, process
from ...agent.channel import TaskError, progress, uninterrupted
from .. import protocol
from ..guard import PATH, read_lines
from ..record import Record

_PAUSES = (1, 4, 15, 40)  # seconds before each new try with a mirror that is out of step


class Transaction(NamedTuple):
    """What a package manager says that it would do."""

    new: List[str]
    changed: List[str]  # upgraded, downgraded or reinstalled
    removed: List[str]
    download: int  # bytes
    size: int
    versions: Dict[str, str]  # of the new and the changed


class Manager(abc.ABC):
    program = ""
    busy = ""  # a pattern for the output of a command that found the lock taken
    stale = ""  # and of one that found a repository's files at odds with its index
    refresh: Sequence[str] = ()  # the command that has the indexes fetched again

    def __init__(self, job: protocol.System, record: Record) -> None:
        self.job = job
        self.record = record
        self.source = job["source"]
        self.transient = False  # our entry for the repository must not outlast this run
        self.replacing = False  # installing removes the packages of any other driver
        self.used = False  # something was installed through our entry, which therefore stays
        self._replaced: Dict[str, Tuple[Optional[bytes], int]] = {}  # each file's content and mode
        self._pauses = list(_PAUSES)
        self._patience = float(job["lock_timeout"])
        os.environ["PATH"] = os.environ.get("PATH", "") + ":" + PATH
        os.environ.update(process.proxy_variables(job["proxy"]))

    @abc.abstractmethod
    def installed(self, names: Sequence[str]) -> Dict[str, str]:
        """Return the version of each of these that is installed."""

    @abc.abstractmethod
    def everything(self) -> Dict[str, str]:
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
    def exactly(self, name: str, version: str) -> str:
        """Write one version of a package as this manager's commands take it."""

    @abc.abstractmethod
    def simulate(self, packages: Sequence[str], again: bool) -> Transaction:
        """Ask what an installation would do. `again` asks about a reinstallation."""

    @abc.abstractmethod
    def install(self, packages: Sequence[str], again: bool, removing: bool) -> None: ...

    @abc.abstractmethod
    def remove_unneeded(self, names: Sequence[str]) -> List[str]:
        """Remove those of these packages that no other needs, and name them."""

    @abc.abstractmethod
    def hold(self, names: Sequence[str], held: bool) -> List[str]:
        """Keep them out of upgrades, or let them in again. Returns those that it changed."""

    @abc.abstractmethod
    def finish_interrupted(self) -> None: ...

    def any_unpacked(self, names: Sequence[str]) -> bool:
        return bool(self.installed(names))

    def pattern(self, version: str) -> str:
        """Translate a pattern of versions from Debian's notation into this manager's."""
        return version

    def ask(self, *command: str) -> process.Result:
        """Run a command, and again while the manager's lock is taken or a mirror is out of step."""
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
        result = self.ask(*command)
        if result.status != 0:
            raise self.failure(result)
        return result.output

    def wait(self) -> None:
        if self._patience == self.job["lock_timeout"]:
            progress("waiting for another program to release {}'s lock".format(self.program))
        if self._patience <= 0:
            raise TaskError(
                "host-locked",
                "Another program, often the automatic updates, has held {}'s lock for {} s.".format(
                    self.program, self.job["lock_timeout"]
                ),
                "Let it end, or raise ort_lock_timeout. Do not delete the lock file.",
            )
        time.sleep(1)
        self._patience -= 1

    def failure(self, result: process.Result) -> TaskError:
        if result.status is None:
            message = "{} outran its time limit.".format(self.program)
            return TaskError("timeout", message, "Raise ort_timeout, and run again.")
        remedy = "Mend what it reports, {}.".format(self.way_out)
        return TaskError("package-failed", self.program + " failed.", remedy, result.output)

    @property
    def way_out(self) -> str:
        """The end of a remedy for packages that cannot be installed."""
        return "and run again" if self.job["branch"] else "or use ort_cuda_source=wheels"

    def put(self, path: str, content: bytes, mode: int = 0o644) -> None:
        """Write one of the files of our entry for the repository."""
        old = _read(path)
        if old != content:
            old_mode = mode if old is None else stat.S_IMODE(os.stat(path).st_mode)
            self._replaced.setdefault(path, (old, old_mode))  # a private one may hold a login
            self.record.add("sources", [path])
            _write(path, content, mode)

    def undo_source(self) -> None:
        """Put back what this run has changed of that entry."""
        for path, (old, mode) in reversed(list(self._replaced.items())):
            if old is None:
                files.remove(path)
                self.record.discard("sources", [path])
            else:
                _write(path, old, mode)
        self._replaced = {}

    def drop_source(self) -> bool:
        """Remove that entry, but for files that a package has taken over since."""
        paths = self.record.names("sources")
        for path in paths:
            if not self.owner(path):
                files.remove(path)
        self.record.set("sources", None)
        self._replaced = {}
        return bool(paths)

    @property
    def source_changed(self) -> bool:
        return bool(self._replaced)


def package(
    name: str,
    version: str = "",
    nvidia: bool = False,
    locked: str = "",
    optional: bool = False,
    preferred: str = "",
) -> protocol.Package:
    """Describe a package whose name only the host can tell."""
    return {
        "name": name,
        "version": version,
        "hold": False,
        "nvidia": nvidia,
        "locked": locked,
        "optional": optional,
        "preferred": preferred,
        "remedy": "",
    }


def is_driver(job: protocol.System, name: str) -> bool:
    return any(fnmatchcase(name, pattern) for pattern in job["driver_packages"])


def numbers(version: str) -> List[int]:
    """Return a key by which versions of one package, or of kernels, can be sorted."""
    return list(map(int, re.findall(r"\d+", version)))


def upstream(version: str) -> str:
    """Strip a package's version of its epoch and its revision."""
    return version.split(":")[-1].partition("-")[0]


def branch_of(name: str, version: str = "") -> Optional[int]:
    """Return the driver's branch that a package has in its name, or else in its version."""
    # A kernel's release, as in linux-signatures-nvidia-6.8.0-138-generic, is no branch.
    named = re.search(r"-(\d{3})(-|$)", re.sub(r"-\d+\.\d+\.\d+-\d+.*", "", name))
    found = named or re.match(r"(\d{3})\.", upstream(version))
    return int(found.group(1)) if found else None


def read_text(path: str) -> str:
    return "".join(read_lines(path))


def is_source(source: protocol.Source, url: str) -> bool:
    """Whether an entry's address is the repository's. Without a mirror set, any copy of it is."""
    if source["suffix"]:
        return bare(url).endswith(source["suffix"])
    return bare(url) == bare(source["url"])


def bare(url: str) -> str:
    """Strip a URL of its scheme and login, as apt does to compare addresses."""
    return re.sub(r"^\w+://([^/]*@)?", "", url).rstrip("/")


def _read(path: str) -> Optional[bytes]:
    try:
        with open(path, "rb") as stream:
            return stream.read()
    except FileNotFoundError:
        return None


def _write(path: str, content: bytes, mode: int) -> None:
    os.makedirs(os.path.dirname(path), exist_ok=True)
    partial = path + "~"  # a name that both managers pass over
    try:
        files.remove(partial)
        with open(os.open(partial, os.O_WRONLY | os.O_CREAT | os.O_EXCL, mode), "wb") as stream:
            stream.write(content)
        os.replace(partial, path)
    finally:
        files.remove(partial)
