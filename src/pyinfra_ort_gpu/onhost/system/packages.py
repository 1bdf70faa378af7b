"""Installs packages with care: nothing is removed, and the kernel and driver stay as they are."""

import os
import re
import shutil
from fnmatch import fnmatchcase
from typing import Dict, List, Sequence

from ..agent.channel import TaskError, progress, uninterrupted
from ..stack.content import unlike_its_package
from . import loader, protocol
from .checks import RefusedError, check, check_branch
from .managers.apt import Apt
from .managers.base import Manager, Transaction, numbers, upstream
from .managers.dnf import Dnf
from .record import Record

# How apt and dnf say that they cannot find, or cannot satisfy, the package in the braces.
_LACKING = (
    r"^.*(?:locate package {0}$|'{0}' has no installation|for argument: {0}$|"
    r" {0} : Depends.*(?:\n +Depends.*)*)"
)


def manager_for(job: protocol.System, record: Record) -> Manager:
    manager = (Apt if job["manager"] == "apt" else Dnf)(job, record)
    program = "apt-get" if job["manager"] == "apt" else job["manager"]
    if not shutil.which(program):
        message = "The host has no {}, though its distribution should.".format(program)
        raise TaskError("unsupported-os", message, "Use ort_cuda_source=wheels.")
    return manager


def provide(
    manager: Manager,
    packages: Sequence[protocol.Package],
    paths: Sequence[str] = (),
    leaving: Sequence[str] = (),
) -> List[str]:
    """Install the packages that are missing, and reinstall any with one of `paths` damaged.

    Those in `leaving` are removed first, but only once the installation has passed its checks.
    Returns the names of all that were installed or changed.
    """
    if manager.record.data.get("installing"):
        manager.finish_interrupted()
        manager.record.set("installing", None)
    have = manager.installed([package["name"] for package in packages])
    missing = [package for package in packages if not _satisfied(manager, package, have)]
    harmed = (path for path in paths if not os.path.exists(path) or unlike_its_package(path))
    owners = set(map(manager.owner, harmed))
    damaged = manager.installed(sorted(filter(None, owners - {p["name"] for p in missing})))
    if not missing and not damaged:
        return []
    done: List[str] = []
    try:
        concerned = packages if damaged else missing
        manager.open(not concerned or any(package["nvidia"] for package in concerned))
        there = {p["name"]: have[p["name"]] for p in packages if p not in missing}
        chosen = _choose(manager, packages, there)
        if chosen:
            done += _carry_out(manager, chosen, False, missing, leaving)
        if damaged:
            same = [manager.exactly(name, version) for name, version in damaged.items()]
            done += _carry_out(manager, same, True)
    finally:
        manager.used |= bool(done)
        with uninterrupted():
            if manager.transient:
                manager.drop_source()
            elif not manager.used:
                manager.undo_source()
    return done


def _satisfied(manager: Manager, package: protocol.Package, have: Dict[str, str]) -> bool:
    name = package["name"]
    if name not in have:
        return False
    if _matches(manager, package, have[name]):
        return True
    if name in manager.record.names("packages") or manager.job["branch"]:
        return False
    raise TaskError(
        "package-failed",
        "The host has {} {}, and the stack needs {}.".format(name, have[name], package["version"]),
        "It may serve something else, so it is left alone. Remove it, or install that version.",
    )


def _matches(manager: Manager, package: protocol.Package, version: str) -> bool:
    return fnmatchcase(version.split(":")[-1], manager.pattern(package["version"]) or "*")


def _choose(
    manager: Manager, packages: Sequence[protocol.Package], there: Dict[str, str]
) -> List[str]:
    """Choose a version of each package that is not `there`, and write it as the manager takes it.

    Packages with the same pattern of versions get the same release: the newest that all have.
    """
    options = {
        p["name"]: [there[p["name"]]] if p["name"] in there else _fitting(manager, p)
        for p in packages
    }
    chosen = []
    for package in packages:
        name, versions = package["name"], options[package["name"]]
        if name in there or not versions:
            continue
        if package["version"] and not (package["locked"] or package["preferred"]):
            same = [p for p in packages if p["version"] == package["version"]]
            fellows = [p["name"] for p in same if p is package or not p["optional"]]
            releases = [set(map(upstream, options[fellow])) for fellow in fellows]
            versions = [each for each in versions if all(upstream(each) in r for r in releases)]
            if not versions and package["optional"]:
                continue
            if not versions:
                has = ["{} {}".format(n, max(options[n], key=numbers)) for n in fellows]
                message = "These must be of one release, and the repositories have no such set: {}."
                raise RefusedError(message.format(", ".join(has)), "Complete the mirror.")
        newest = max(versions, key=numbers)
        chosen.append(manager.exactly(name, newest) if newest else name)
    return chosen


def _fitting(manager: Manager, package: protocol.Package) -> List[str]:
    """List the versions of a package that would do. An empty one leaves it to the manager."""
    package = {**package, "version": package["locked"] or package["version"]}
    if not (package["version"] or package["preferred"] or package["optional"]):
        return [""]
    offered = manager.offered(package["name"])
    if package["preferred"] in offered:
        return [package["preferred"]]
    fitting = [version for version in offered if _matches(manager, package, version)]
    if not fitting and not package["optional"]:
        message = "No repository of the host has {}. They have {}.".format(
            "{name} {version}".format(**package).strip(),
            ", ".join(offered[:6]) or "no version of it",
        )
        remedy = package["remedy"] or "Add it to the mirror, or choose another."
        if package["locked"]:
            remedy = "The lock names that version. Add it to the mirror, or make the lock again."
        raise RefusedError(message, remedy)
    return fitting if package["version"] or not fitting else [""]


def _simulate(
    manager: Manager, packages: List[str], again: bool, wanted: Sequence[protocol.Package]
) -> Transaction:
    """Simulate an installation. Where it fails for a reason that is known, name that."""
    try:
        return manager.simulate(packages, again)
    except TaskError as failure:
        if failure.finding["code"] != "package-failed":
            raise
        for package in filter(lambda each: each["remedy"], wanted):
            said = re.search(_LACKING.format(re.escape(package["name"])), failure.log, re.M)
            if said:
                needed = re.findall(r"Depends: (\S*nvidia\S*)", said.group())
                check_branch(manager.job, dict.fromkeys(needed, ""))
                message = "Nothing was installed, since the host's repositories cannot give it {}."
                message = message.format(package["name"]) + "\n" + said.group()
                raise RefusedError(message, package["remedy"]) from None
        raise RefusedError(str(failure), failure.finding["remedy"], failure.log) from None


def _carry_out(
    manager: Manager,
    packages: List[str],
    again: bool,
    wanted: Sequence[protocol.Package] = (),
    leaving: Sequence[str] = (),
) -> List[str]:
    record, job = manager.record, manager.job
    # Our own holds give way to our own changes.
    named = [n for n in record.names("held") if any(p.startswith(n) for p in packages)]
    lifted = manager.hold(named, False)
    try:
        transaction = _simulate(manager, packages, again, wanted)
        check(manager, transaction)
        progress("installing {}, {} MB".format(" ".join(packages), transaction.download >> 20))
        ours = [] if job["branch"] else transaction.new  # a driver outlasts the stacks
        record.add("packages", ours)
        if not (manager.source and manager.source["jetson"]):
            loader.expect(record, transaction.new)
        record.set("installing", "driver" if job["branch"] else True)
        try:
            if leaving:
                manager.remove_unneeded(leaving)
            manager.install(packages, again, bool(transaction.removed))
            record.set("installing", None)
            if transaction.changed and not job["branch"]:
                # In a downgrade, rpm runs a package's ldconfig while the newer file is still there.
                loader.rebuild_cache()
        except TaskError:
            if not manager.any_unpacked(transaction.new) and not transaction.changed:
                record.set("installing", None)
                record.discard("packages", ours)
            raise
        finally:
            with uninterrupted():
                loader.settle(record)
    finally:
        manager.hold(lifted, True)
    return transaction.new + transaction.changed
