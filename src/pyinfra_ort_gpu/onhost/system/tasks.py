"""What the controller asks of a host's system. A task returns notes of what it changed."""

import os
import sys
from typing import List

from ..agent.channel import uninterrupted
from ..stack.generations import stacks_in
from . import loader, protocol
from .access import remove_safely
from .dependents import Generation, describe_generations, find_generations, packages_used
from .managers.base import Manager
from .managers.registry import manager_for
from .packages import ensure_installed, finish_interrupted
from .record import Record, opened

_STRICT_BEGUN = "began keeping every toolkit out of the loader's cache"
_STRICT_ENDED = "stopped keeping every toolkit out of the loader's cache"


@protocol.INSTALL_PACKAGES.served_by
def install(job: protocol.PackagesRequest) -> List[str]:
    """Install the packages that are missing or damaged, and hold those that ask for it."""
    packages = protocol.decode_packages(job["packages"])
    source = job["source"]
    with opened(job) as record:
        manager = manager_for(job, record)
        record.add("prefixes", [job["prefix"]])
        done = ensure_installed(manager, packages, job["paths"])
        held = manager.hold([package.name for package in packages if package.hold], True)
        record.add("held", held)
    notes = []
    if source and manager.source_changed:
        notes.append("added the repository " + source["url"])
    if done:
        notes.append("installed " + ", ".join(sorted(done)))
    if held:
        notes.append("held " + ", ".join(held))
    return notes


@protocol.CONFIGURE_LOADER.served_by
def configure_loader(job: protocol.LoaderRequest) -> List[str]:
    """Record the requested settings of the loader, and make the host agree with the record."""
    with opened(job) as record:
        notes = []
        if record.installing and job["manager"]:
            finish_interrupted(manager_for(job, record))
            notes.append("finished an installation that was cut off")
        with uninterrupted():
            record.add("prefixes", [job["prefix"]])
            strict = record.strict
            for key, value in job["loader"].items():
                record.set(key, value)
            if strict != record.strict:
                notes.append(_STRICT_ENDED if strict else _STRICT_BEGUN)
            notes += loader.sync(record)
            loader.rebuild_cache()
        return notes


@protocol.RESTORE.served_by
def restore(job: protocol.SystemRequest) -> protocol.RestoreResult:
    """Undo all that was done for stacks, unless one in another prefix still relies on it."""
    with opened(job) as record:
        record.set("prefixes", [prefix for prefix in record.prefixes if _in_use(prefix)])
        if record.prefixes:
            return {"notes": [], "used_by": ""}
        users = _users_of_packages(job, record)
        if users:
            return {"notes": _end_strict_mode(record), "used_by": describe_generations(users)}
        notes = _remove_packages(job, record) if job["manager"] else []
        with uninterrupted():
            notes += loader.sync(record)
            for key in ("toolkits", "bystanders", "strict", "registered"):
                record.set(key, None)
            notes += loader.sync(record)
            loader.rebuild_cache()
        return {"notes": notes or ["cleared the record of changes to the system"], "used_by": ""}


def _users_of_packages(job: protocol.SystemRequest, record: Record) -> List[Generation]:
    """List the generations, of any user, that use a package which this tool installed."""
    names = record.packages
    if not names or not job["manager"]:
        return []
    generations = find_generations([job["prefix"]])
    used = packages_used(manager_for(job, record), generations, interpreters=True)
    return [generation for name in names for generation in used.get(name, ())]


def _end_strict_mode(record: Record) -> List[str]:
    """Give the host's own toolkits back to the loader, as no stack of root's is left."""
    if not record.strict:
        return []
    with uninterrupted():
        record.set("strict", None)
        return [_STRICT_ENDED, *loader.sync(record)]


def _in_use(prefix: str) -> bool:
    return os.path.isdir(prefix) and bool(stacks_in(prefix))


def _remove_packages(job: protocol.SystemRequest, record: Record) -> List[str]:
    """Remove the packages and the repository that were added for stacks, and return notes."""
    if not {"packages", "held", "sources", "keys", "installing"} & set(record.data):
        return []
    manager = manager_for(job, record)
    finish_interrupted(manager)
    manager.hold(record.names("held"), False)
    record.set("held", None)
    names = set(manager.installed(record.packages))
    names.discard(manager.owner(os.path.realpath(sys.executable)) or "")
    notes = []
    if names:
        loader.register_alternatives(record)
        try:
            notes += _remove_unneeded(manager, sorted(names))
        finally:
            loader.sync(record)
    record.set("packages", None)
    driver_needs_it = record.driver and record.driver.repository
    if not driver_needs_it and manager.drop_source():
        notes.append("removed the repository's entry and key")
    return notes


def _remove_unneeded(manager: Manager, names: List[str]) -> List[str]:
    """Remove those of these packages that nothing needs, and return notes."""

    def put_back(name: str) -> None:
        ensure_installed(manager, [protocol.Package(name, nvidia=False)])

    removed, back = remove_safely(manager, names, put_back)
    notes = (
        ("removed {}", [name for name in removed if name not in back]),
        ("put back {}, since sshd failed after the removal", back),
        ("left {}, which other packages need", [name for name in names if name not in removed]),
    )
    return [note.format(", ".join(about)) for note, about in notes if about]
