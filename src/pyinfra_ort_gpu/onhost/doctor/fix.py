"""The tasks of `ort-gpu doctor --fix`: make a change, and then keep it or undo it."""

import glob
import os
from typing import Iterator, Set

from ..agent import files
from ..agent.channel import TaskError, describe, finding, progress
from ..stack.metadata import normal, write_alias
from . import packages, project, protocol, tasks
from .journal import Journal, files_in
from .stage import Stager


@protocol.FIX.served_by
def fix(job: protocol.FixRequest) -> protocol.FixResult:
    """Make the change, then inspect and verify the result. It is undone unless `finish` keeps it.

    An error carries the further finding `rolled-back` only if the old files are back.
    """
    os.environ.update(tasks.NO_TRACE)
    journal = Journal(job["prefix"], job["backup"])
    site = job["site"]
    with journal.locked(wait=False) as lock:
        if packages.installed(site) != job["installed"]:
            message = "The packages in {} have changed since they were examined.".format(site)
            raise TaskError("drift", message, "Run again.")
        guard = journal.begin(job["inspect"]["timeout"])
        try:
            staged = os.path.join(journal.staged, os.path.relpath(site, job["prefix"]))
            if job["packages"]:
                stager = Stager(job, journal, lock)
                stager.stage()
                stager.gather_in(staged)
            os.makedirs(staged, exist_ok=True)
            if job["alias"]:
                write_alias(staged, job["alias"])
            for name, text in job["hooks"].items():
                files.write(os.path.join(staged, name), text)
            edit_failure = None
            if job["edit"]:
                edit_failure = project.edit(job["edit"], journal.edits, [lock, guard])
            journal.swap(_outgoing(job))
            progress("verifying the result")
            (seen,) = tasks.inspect(job["inspect"])
            outcome = tasks.verify(job["trial"])
            project_files = project.read(job["project"])
            progress("judging the result", verbosity=1)
            os.write(guard, b".")
        except Exception as failure:
            raise _after_undoing(journal, failure) from None
    return {
        "seen": seen,
        "outcome": outcome,
        "project": project_files,
        "edit_failure": edit_failure,
    }


def _after_undoing(journal: Journal, failure: Exception) -> TaskError:
    """Undo a failed change. Return its error, with the finding `rolled-back` if undoing worked."""
    described = describe(failure)
    cause = described["finding"]
    error = TaskError(cause["code"], cause["message"], cause["remedy"], described["log"])
    if journal.conclude():
        error.aftermath.append(finding("rolled-back", "It was undone.", "None needed.", "info"))
    return error


@protocol.FINISH.served_by
def finish(job: protocol.FinishRequest) -> protocol.FinishResult:
    """Keep or undo the change that `fix` made. After the timeout, it has been undone already."""
    journal = Journal(job["prefix"], job["backup"])
    in_time = journal.decide(job["keep"])
    with journal.locked(wait=True):
        journal.conclude()
    return _finished(journal, in_time and job["keep"])


@protocol.RESTORE.served_by
def restore(job: protocol.FinishRequest) -> protocol.FinishResult:
    """Keep or undo a change whose own processes are gone, as after a power cut."""
    journal = Journal(job["prefix"], job["backup"])
    with journal.locked(wait=False):
        undone = journal.conclude(job["keep"])
    return _finished(journal, not undone)


def _finished(journal: Journal, kept: bool) -> protocol.FinishResult:
    left = journal.was_left()
    saved = journal.backup if os.path.isdir(journal.backup) else None
    return {"kept": kept and not left, "left": left, "saved": saved}


def _outgoing(job: protocol.FixRequest) -> Set[str]:
    """List the files of the packages to remove, except those that a remaining package also owns."""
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
    """Find the files in conda-meta that describe the packages to remove.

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
