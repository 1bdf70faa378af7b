"""What `ort-gpu doctor --fix` asks of a host: to make a change, and then to keep it or undo it."""

import glob
import os
from typing import Iterator, Set, cast

from ..agent import files
from ..agent.channel import TaskError, describe, finding, progress
from ..stack.generations import tools
from ..stack.installer import Installer
from ..stack.metadata import normal, write_alias
from ..stack.protocol import Install
from . import packages, protocol, tasks
from .journal import Journal, files_in


@protocol.MEND.served_by
def mend(job: protocol.Mend) -> protocol.Mended:
    """Make the change and examine the result. Unless `settle` keeps it in time, it is undone.

    A failure has the finding `rolled-back` in its aftermath only if the old files are back.
    """
    os.environ.update(tasks.NO_TRACE)
    journal, site = Journal(job["prefix"], job["backup"]), job["site"]
    with journal.locked(wait=False) as lock:
        if packages.installed(site) != job["installed"]:
            message = "The packages in {} have changed since they were examined.".format(site)
            raise TaskError("drift", message, "Run again.")
        guard = journal.begin(job["look"]["patience"])
        try:
            staged = os.path.join(journal.staged, os.path.relpath(site, job["prefix"]))
            os.makedirs(staged)
            if job["packages"]:
                _Stager(job, journal.work, lock).stage(job["trial"]["python"], journal.staged)
            if job["alias"]:
                write_alias(staged, job["alias"])
            for name, text in job["hooks"].items():
                files.write(os.path.join(staged, name), text)
            journal.swap(_outgoing(job))
            progress("verifying the result")
            (seen,) = tasks.look(job["look"])
            outcome = tasks.verify(job["trial"])
            progress("judging the result", verbosity=1)
            os.write(guard, b".")
        except Exception as fault:
            raise _after_undoing(journal, fault) from None
    return {"seen": seen, "outcome": outcome}


def _after_undoing(journal: Journal, fault: Exception) -> TaskError:
    """Take a failed change back, and return its failure with word of whether that worked."""
    described = describe(fault)
    cause = described["finding"]
    failure = TaskError(cause["code"], cause["message"], cause["remedy"], described["log"])
    if journal.conclude():
        failure.aftermath.append(finding("rolled-back", "It was undone.", "None needed.", "info"))
    return failure


@protocol.SETTLE.served_by
def settle(job: protocol.Settle) -> protocol.Settled:
    """Keep a change or undo it. A verdict that comes after the guard's does not count."""
    journal = Journal(job["prefix"], job["backup"])
    in_time = journal.decide(job["keep"])
    with journal.locked(wait=True):
        journal.conclude()
    return _settled(journal, in_time and job["keep"])


@protocol.RESTORE.served_by
def restore(job: protocol.Settle) -> protocol.Settled:
    """Conclude a change that nobody watches over any more, as after a power cut."""
    journal = Journal(job["prefix"], job["backup"])
    with journal.locked(wait=False):
        undone = journal.conclude(job["keep"])
    return _settled(journal, not undone)


def _settled(journal: Journal, kept: bool) -> protocol.Settled:
    left = journal.was_left()
    saved = journal.backup if os.path.isdir(journal.backup) else None
    return {"kept": kept and not left, "left": left, "saved": saved}


class _Stager(Installer):
    """Installs beside an environment, with a uv and a cache that go when the change is over."""

    def __init__(self, job: protocol.Mend, work: str, lock: int) -> None:
        os.makedirs(tools(work))
        self.packages = job["packages"]
        install = {**job, "prefix": work, "manifest": {"installer": job["installer"]}}
        super().__init__(cast(Install, install), lock)

    def stage(self, python: str, folder: str) -> None:
        pylock = os.path.join(self.prefix, "pylock.toml")
        files.write(pylock, self._pylock(self.packages))
        options = ("--require-hashes", "--python", python, "--prefix", folder, "-r", pylock)
        files.write(os.path.join(folder, ".lock"), "", 0o600)  # uv would open its own to all
        self._uv("pip", "install", *options)
        files.remove(os.path.join(folder, ".lock"))


def _outgoing(job: protocol.Mend) -> Set[str]:
    """List the files of the packages that go, but for those that another package has too."""
    site, inside = job["site"], job["prefix"] + "/"
    going: Set[str] = set()
    staying: Set[str] = set()
    for folder in job["installed"]:
        rows = packages.record(site, folder)
        paths = {os.path.normpath(os.path.join(site, row[0])) for row in rows}
        if folder in job["remove"]:
            going.update(paths, files_in(os.path.join(site, folder)))
        else:
            staying.update(paths)
    going -= staying
    for folder, name in [os.path.split(path) for path in going if path.endswith(".py")]:
        going.update(glob.glob(glob.escape(folder + "/__pycache__/" + name[:-2]) + "*.pyc"))
    if any(normal(package["name"]) == "onnxruntime-gpu" for package in job["packages"]):
        going.update(files_in(os.path.join(site, "onnxruntime")))  # whoever left them there
    going.update(_conda_records(job["prefix"], going))
    return {path for path in going if path.startswith(inside) and not os.path.isdir(path)}


def _conda_records(prefix: str, going: Set[str]) -> Iterator[str]:
    """Find conda's records of the packages that go.

    The record of one that another depends on stays, or conda would install it over ours.
    """
    paths = glob.glob(os.path.join(glob.escape(prefix), "conda-meta", "*.json"))
    records = {path: files.read_record(path) for path in paths}
    needed = {line.split()[0] for each in records.values() for line in each.get("depends", ())}
    for path, each in records.items():
        metadata = [name for name in each.get("files", ()) if name.endswith("-info/METADATA")]
        gone = metadata and all(os.path.join(prefix, name) in going for name in metadata)
        if gone and each["name"] not in needed:
            yield path
