"""What the controller asks of a host's system. A task that changes it returns notes of what."""

import os
import sys
from typing import List

from ..agent.channel import uninterrupted
from ..stack.generations import stacks_in
from . import loader, protocol
from .dependents import Generation, find_generations, listed, packages_used
from .packages import manager_for, provide
from .record import Record, opened


@protocol.INSTALL_PACKAGES.served_by
def install(job: protocol.Packages) -> List[str]:
    with opened(job) as record:
        manager = manager_for(job, record)
        record.add("prefixes", [job["prefix"]])
        done = provide(manager, job["packages"], job["paths"])
        source = job["source"]
        notes = (
            ["added the repository " + source["url"]] if source and manager.source_changed else []
        )
        notes += ["installed " + ", ".join(sorted(done))] if done else []
        held = manager.hold([each["name"] for each in job["packages"] if each["hold"]], True)
        record.add("held", held)
        return notes + (["held " + ", ".join(held)] if held else [])


@protocol.ARRANGE.served_by
def arrange(job: protocol.Arrange) -> List[str]:
    """Set those of "strict" and "registered" that `job["loader"]` holds, and mend any drift."""
    with opened(job) as record:
        notes = []
        if record.data.get("installing") and job["manager"]:
            provide(manager_for(job, record), [])
            notes.append("finished an installation that was cut off")
        with uninterrupted():
            record.add("prefixes", [job["prefix"]])
            strict = record.data.get("strict", False)
            for key, value in job["loader"].items():
                record.set(key, value)
            if strict != record.data.get("strict", False):
                notes.append(
                    "{} keeping every toolkit out".format("stopped" if strict else "began")
                )
            notes += loader.settle(record)
            loader.rebuild_cache()
        return notes


@protocol.RESTORE.served_by
def restore(job: protocol.System) -> protocol.Restored:
    """Undo all that was done for stacks, unless one in another prefix still relies on it."""
    with opened(job) as record:
        record.set("prefixes", [prefix for prefix in record.names("prefixes") if _in_use(prefix)])
        if record.names("prefixes"):
            return {"notes": [], "used_by": ""}
        users = _users_of_packages(job, record)
        if users:
            return {"notes": _end_strict_mode(record), "used_by": listed(users)}
        notes = _remove_packages(job, record) if job["manager"] else []
        with uninterrupted():
            notes += loader.settle(record)
            for key in ("toolkits", "bystanders", "strict", "registered"):
                record.set(key, None)
            notes += loader.settle(record)
            loader.rebuild_cache()
        return {"notes": notes or ["cleared the record of changes to the system"], "used_by": ""}


def _users_of_packages(job: protocol.System, record: Record) -> List[Generation]:
    """List the generations, of any user, that use a package which this tool installed."""
    names = record.names("packages")
    if not names or not job["manager"]:
        return []
    generations = find_generations([job["prefix"]])
    used = packages_used(manager_for(job, record), generations, interpreters=True)
    return [generation for name in names for generation in used.get(name, ())]


def _end_strict_mode(record: Record) -> List[str]:
    """Give the host's own toolkits back to the loader, as no stack of root's is left."""
    if not record.data.get("strict"):
        return []
    with uninterrupted():
        record.set("strict", None)
        return ["stopped keeping every toolkit out", *loader.settle(record)]


def _in_use(prefix: str) -> bool:
    return os.path.isdir(prefix) and bool(stacks_in(prefix))


def _remove_packages(job: protocol.System, record: Record) -> List[str]:
    if not {"packages", "held", "sources", "keys", "installing"} & set(record.data):
        return []
    manager = manager_for(job, record)
    provide(manager, [])
    manager.hold(record.names("held"), False)
    record.set("held", None)
    names = set(manager.installed(record.names("packages")))
    names.discard(manager.owner(os.path.realpath(sys.executable)) or "")
    notes = []
    if names:
        loader.offer_again(record)
        try:
            removed = manager.remove_unneeded(sorted(names))
        finally:
            loader.settle(record)
        notes += ["removed " + ", ".join(removed)] if removed else []
        left = sorted(names - set(removed))
        notes += ["left {}, which other packages need".format(", ".join(left))] if left else []
    record.set("packages", None)
    if not record.data.get("driver", {}).get("repository") and manager.drop_source():
        notes.append("removed the repository's entry and key")
    return notes
