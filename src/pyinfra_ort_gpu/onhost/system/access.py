"""Keeps an installation or a removal from locking the host's owner out.

A new package may need a newer library than the host has. On RHEL 9.1 to 9.3, today's Pythons need
a newer OpenSSL, under which the installed sshd refuses to start.
"""

import contextlib
import os
import re
import shutil
from typing import Callable, Dict, Iterator, List, Optional, Tuple

from ..agent import process
from ..agent.channel import TaskError, progress, uninterrupted
from .checks import RefusedError
from .managers.base import Manager, Transaction
from .names import upstream, version_key

_PROGRAMS = ("sshd", "sudo")  # without these, nobody can get in to repair the host
_TIMEOUT = 60  # seconds


class LockoutError(RefusedError):
    """An installation was refused or undone for the sake of sshd or sudo, which still work."""

    def __init__(self, manager: Manager, message: str) -> None:
        remedy = "Update all of the host's packages together (sudo {}), and run again."
        super().__init__(message, remedy.format(manager.upgrade_all))
        self.finding["kind"] = "lockout"


def unsafe_upgrades(manager: Manager, transaction: Transaction) -> Dict[str, str]:
    """Describe, by name, each change to sshd, sudo or their libraries that may break them.

    A change is safe if the first two numbers of the version stay, as from 3.0.1 to 3.0.7.
    """
    changes = {}
    for name, old in manager.installed(transaction.changed).items():
        new = transaction.versions[name]
        if _series(old) != _series(new):
            changes[name] = "{} from {} to {}".format(name, upstream(old), upstream(new))
    if not changes:
        return {}
    unsafe: Dict[str, str] = {}
    for program in _PROGRAMS:
        for name in set(changes).intersection(_packages_under(manager, program)):
            unsafe.setdefault(name, "{}, which {} relies on".format(changes[name], program))
    return unsafe


def package_of(manager: Manager, path: str) -> Optional[str]:
    """Return the package of a program or library, which may be packaged under / or /usr."""
    real = os.path.realpath(path)
    return manager.owner(path) or manager.owner(real) or manager.owner(re.sub("^/usr/", "/", real))


def linked_libraries(path: str) -> List[str]:
    """Return the paths of all the libraries that a program or library loads."""
    return re.findall(r"=> (/\S+)", process.run(["ldd", path], _TIMEOUT).output)


def _packages_under(manager: Manager, program: str) -> List[Optional[str]]:
    """List the packages of a program and of its libraries, if the host has that program."""
    path = shutil.which(program)
    files = [path, *linked_libraries(path)] if path else []
    return [package_of(manager, file) for file in files]


def _series(version: str) -> List[int]:
    return version_key(upstream(version))[:2]


class SshdGuard:
    """Proves that a transaction left sshd working. Make it before, and call `confirm` after."""

    def __init__(self, manager: Manager, transaction: Transaction) -> None:
        self.manager = manager
        self.transaction = transaction
        self.old_versions = manager.installed(transaction.changed)
        self.old_complaint = _sshd_complaint()

    def confirm(self) -> None:
        """If sshd would no longer start, repair it while this connection lasts, and raise."""
        complaint = _new_complaint(self.old_complaint)
        if not complaint:
            return
        progress("sshd no longer accepts its configuration: undoing the installation")
        names = ", ".join(self.transaction.versions)
        message = "After the installation of {}, `sshd -t` failed: {}\n".format(names, complaint)
        self._undo()
        if not _new_complaint(self.old_complaint):
            raise LockoutError(self.manager, message + "That was undone, and sshd works again.")
        server = package_of(self.manager, shutil.which("sshd") or "")
        if server:
            self._upgrade(server)
        if not _new_complaint(self.old_complaint):
            done = "That could not be undone, so {} was upgraded, and sshd works again."
            raise LockoutError(self.manager, message + done.format(server))
        raise _beyond_repair(message, "Run `sudo {}`".format(self.manager.upgrade_all))

    def _undo(self) -> None:
        """Remove the new packages, and go back to the old versions that a repository still has."""
        manager = self.manager
        with _best_effort():
            new = sorted(manager.installed(self.transaction.new))
            manager.record.discard("packages", manager.remove_unneeded(new) if new else [])
        with _best_effort():
            available = [
                manager.pinned(name, version)
                for name, version in self.old_versions.items()
                if version in manager.offered(name)
            ]
            if available:
                manager.install(available, reinstall=False, removing=False)

    def _upgrade(self, name: str) -> None:
        with _best_effort():
            newest = max(self.manager.offered(name), key=version_key, default="")
            if newest:
                package = self.manager.pinned(name, newest)
                self.manager.install([package], reinstall=False, removing=False)


def remove_safely(
    manager: Manager, names: List[str], install: Callable[[str], object]
) -> Tuple[List[str], List[str]]:
    """Remove those of these packages that no other needs. Return them, and any that were put back.

    sshd is tested even if the removal is cut off. While it fails, `install` puts back one more.
    """
    old_complaint = _sshd_complaint()
    try:
        removed = manager.remove_unneeded(names)
    finally:
        with uninterrupted():
            gone = sorted(set(names) - set(manager.installed(names)))
            _put_back(gone, install, old_complaint)
    return removed, sorted(manager.installed(gone))


def _put_back(gone: List[str], install: Callable[[str], object], old_complaint: str) -> None:
    """Install removed packages until sshd works. Raises TaskError if it never does."""
    for name in gone:
        if not _new_complaint(old_complaint):
            return
        progress("sshd no longer accepts its configuration: putting back " + name)
        with _best_effort():
            install(name)
    complaint = _new_complaint(old_complaint)
    if complaint:
        message = "After the removal of {}, `sshd -t` failed: {}\n"
        message = message.format(", ".join(gone), complaint)
        raise _beyond_repair(message, "Install those packages again")


def _beyond_repair(message: str, advice: str) -> TaskError:
    return TaskError(
        "package-failed",
        message + "That could not be repaired, so new SSH logins may fail.",
        "Keep any open session, or use the console. Do not reboot. {} there, and fix what "
        "`sudo sshd -t` reports.".format(advice),
    )


@contextlib.contextmanager
def _best_effort() -> Iterator[None]:
    """Report a step of a repair that fails, and go on. The test of sshd says whether it helped."""
    try:
        yield
    except TaskError as failure:
        progress(str(failure))


def _new_complaint(old: str) -> str:
    """A host may start sshd with another configuration, so that the test fails from the start."""
    complaint = _sshd_complaint()
    return "" if complaint == old else complaint


def _sshd_complaint() -> str:
    """Return what `sshd -t` objects to, or "" if it passes or the host has no sshd."""
    sshd = shutil.which("sshd")
    if not sshd:
        return ""
    result = process.run([sshd, "-t"], _TIMEOUT, {"LC_ALL": "C"})
    if result.status == 0:
        return ""
    return result.output.strip() or "it ended with status {}".format(result.status)
