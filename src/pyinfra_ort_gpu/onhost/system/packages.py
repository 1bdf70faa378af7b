"""Installs packages with care: nothing is removed, and the kernel and driver stay as they are."""

import contextlib
import os
import re
from fnmatch import fnmatchcase
from typing import Dict, List, Sequence

from ..agent.channel import TaskError, progress, uninterrupted
from ..stack.content import unlike_its_package
from . import loader
from .access import LockoutError, SshdGuard, unsafe_upgrades
from .checks import RefusedError, check, check_branch
from .managers.base import Manager, Transaction
from .names import upstream, version_key, without_epoch
from .protocol import Package


def finish_interrupted(manager: Manager) -> None:
    """Complete an installation of ours that was cut off, if there is one."""
    if manager.record.installing:
        manager.finish_interrupted()
        manager.record.set("installing", None)


def ensure_installed(
    manager: Manager,
    packages: Sequence[Package],
    paths: Sequence[str] = (),
    leaving: Sequence[str] = (),
) -> List[str]:
    """Install the packages that are missing, and reinstall any with one of `paths` damaged.

    Those in `leaving` are removed first, but only once the installation has passed its checks.
    Returns the names of all that were installed or changed.
    """
    finish_interrupted(manager)
    have = manager.installed([package.name for package in packages])
    missing = [package for package in packages if not _satisfied(manager, package, have)]
    bad_paths = (path for path in paths if not os.path.exists(path) or unlike_its_package(path))
    owners = set(map(manager.owner, bad_paths))
    damaged = manager.installed(sorted(filter(None, owners - {p.name for p in missing})))
    if not missing and not damaged:
        return []
    done: List[str] = []
    try:
        concerned = packages if damaged else missing
        manager.open(not concerned or any(package.nvidia for package in concerned))
        present = {p.name: have[p.name] for p in packages if p not in missing}
        chosen = _choose(manager, packages, present)
        if chosen:
            done += _carry_out(manager, chosen, reinstall=False, wanted=missing, leaving=leaving)
        if damaged:
            same = [manager.pinned(name, version) for name, version in damaged.items()]
            done += _carry_out(manager, same, reinstall=True)
    finally:
        manager.used |= bool(done)
        with uninterrupted():
            if manager.transient:
                manager.drop_source()
            elif not manager.used:
                manager.undo_source()
    return done


def upgrade(manager: Manager, name: str) -> List[str]:
    """Upgrade one of the distribution's packages, and return the names of all that changed."""
    manager.open(with_source=False)
    newest = max(manager.offered(name), key=version_key, default="")
    if version_key(newest) <= version_key(manager.installed([name]).get(name, "")):
        return []
    return _carry_out(manager, [manager.pinned(name, newest)], reinstall=False)


def _satisfied(manager: Manager, package: Package, have: Dict[str, str]) -> bool:
    """Say whether a package is installed in a version that will do.

    Another version is an error if someone else installed it, since it is never replaced.
    """
    name = package.name
    if name not in have:
        return False
    if _matches(manager, package, have[name]):
        return True
    if name in manager.record.packages or manager.job["branch"]:
        return False
    raise TaskError(
        "package-failed",
        "The host has {} {}, and the stack needs {}.".format(name, have[name], package.version),
        "It may serve something else, so it is left alone. Remove it, or install that version.",
    )


def _matches(manager: Manager, package: Package, version: str) -> bool:
    return fnmatchcase(without_epoch(version), manager.pattern(package.version) or "*")


def _choose(manager: Manager, packages: Sequence[Package], present: Dict[str, str]) -> List[str]:
    """Choose a version of each package that is not `present`, and write it as the manager takes it.

    Packages with the same pattern of versions get the same release: the newest that all have.
    """
    options = {
        p.name: [present[p.name]] if p.name in present else _acceptable_versions(manager, p)
        for p in packages
    }
    chosen = []
    for package in packages:
        name = package.name
        versions = options[name]
        if name in present or not versions:
            continue
        if package.version and not (package.locked or package.preferred):
            versions = _of_common_release(package, packages, options)
            if not versions:
                continue
        newest = max(versions, key=version_key)
        chosen.append(manager.pinned(name, newest) if newest else name)
    return chosen


def _of_common_release(
    package: Package, packages: Sequence[Package], options: Dict[str, List[str]]
) -> List[str]:
    """Keep the versions of `package` whose release all packages with the same pattern have.

    `options` has each package's acceptable versions. Only an optional package may end with none.
    """
    group = [
        other.name
        for other in packages
        if other.version == package.version and (other is package or not other.optional)
    ]
    common = set.intersection(*(set(map(upstream, options[name])) for name in group))
    versions = [version for version in options[package.name] if upstream(version) in common]
    if versions or package.optional:
        return versions
    newest = ["{} {}".format(name, max(options[name], key=version_key)) for name in group]
    message = "These must be of one release, and the repositories have no such set: {}."
    raise RefusedError(message.format(", ".join(newest)), "Add the missing versions to the mirror.")


def _acceptable_versions(manager: Manager, package: Package) -> List[str]:
    """List the versions of a package that would do. An empty one leaves it to the manager."""
    package = package._replace(version=package.locked or package.version)
    if not (package.version or package.preferred or package.optional):
        return [""]
    offered = manager.offered(package.name)
    if package.preferred in offered:
        return [package.preferred]
    acceptable = [version for version in offered if _matches(manager, package, version)]
    if not acceptable and not package.optional:
        message = "No repository of the host has {}. They have {}.".format(
            "{} {}".format(package.name, package.version).strip(),
            ", ".join(offered[:6]) or "no version of it",
        )
        remedy = package.remedy or "Add it to the mirror, or choose another."
        if package.locked:
            remedy = "The lock names that version. Add it to the mirror, or make the lock again."
        raise RefusedError(message, remedy)
    return acceptable if package.version or not acceptable else [""]


def _simulate(
    manager: Manager, packages: List[str], reinstall: bool, wanted: Sequence[Package]
) -> Transaction:
    """Simulate an installation. Where it fails for a reason that is known, name that."""
    try:
        return manager.simulate(packages, reinstall)
    except TaskError as failure:
        if failure.finding["code"] != "package-failed":
            raise
        for package in filter(lambda each: each.remedy, wanted):
            complaint = re.search(
                manager.unavailable.format(re.escape(package.name)), failure.log, re.M
            )
            if complaint:
                needed = re.findall(r"Depends: (\S*nvidia\S*)", complaint.group())
                check_branch(manager.job, dict.fromkeys(needed, ""))
                message = "Nothing was installed, since the host's repositories cannot supply {}."
                message = message.format(package.name) + "\n" + complaint.group()
                raise RefusedError(message, package.remedy) from None
        raise RefusedError(str(failure), failure.finding["remedy"], failure.log) from None


def _simulate_safely(
    manager: Manager, packages: List[str], reinstall: bool, wanted: Sequence[Package]
) -> Transaction:
    """Find a transaction that sshd and sudo will survive, if need be of older builds. Or refuse."""
    transaction = _simulate(manager, packages, reinstall, wanted)
    unsafe = unsafe_upgrades(manager, transaction)
    if not unsafe:
        return transaction
    manager.frozen += sorted(unsafe)
    with contextlib.suppress(RefusedError):
        transaction = _simulate(manager, packages, reinstall, ())
        if not unsafe_upgrades(manager, transaction):
            return transaction
    message = "Nothing was installed, since {} would change {}. That can lock you out of the host."
    changes = "; and ".join(sorted(unsafe.values()))
    raise LockoutError(manager, message.format(", ".join(packages), changes))


def _carry_out(
    manager: Manager,
    packages: List[str],
    reinstall: bool,
    wanted: Sequence[Package] = (),
    leaving: Sequence[str] = (),
) -> List[str]:
    """Simulate an installation, check it, and make it. Return the names of what it changed."""
    record = manager.record
    job = manager.job
    # Our own holds are lifted for our own changes.
    named = [n for n in record.names("held") if any(p.startswith(n) for p in packages)]
    lifted = manager.hold(named, False)
    try:
        transaction = _simulate_safely(manager, packages, reinstall, wanted)
        check(manager, transaction)
        sshd = SshdGuard(manager, transaction)
        progress("installing {}, {} MB".format(" ".join(packages), transaction.download >> 20))
        ours = [] if job["branch"] else transaction.new  # a driver outlasts the stacks
        record.add("packages", ours)
        if not (manager.source and manager.source["jetson"]):
            loader.claim_toolkits(record, transaction.new)
        record.set("installing", "driver" if job["branch"] else True)
        try:
            if leaving:
                manager.remove_unneeded(leaving)
            manager.install(packages, reinstall, bool(transaction.removed))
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
                try:
                    sshd.confirm()
                finally:
                    loader.sync(record)
    finally:
        manager.hold(lifted, True)
    return transaction.new + transaction.changed
