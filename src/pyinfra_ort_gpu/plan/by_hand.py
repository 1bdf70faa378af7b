"""Checks that a new generation gets the very packages that were added to a stack by hand.

A name and a version do not identify a package: a wheel from a file, from git or from a private
index can share both with a public one. So the index's wheel is compared with what is installed,
by the hashes in their RECORD files.
"""

import csv
import re
import zipfile
from collections.abc import Iterable

from packaging.utils import canonicalize_name, canonicalize_version

from ..catalog.measure.ranges import open_wheel
from ..catalog.uses import read_requirements
from ..model.stack import Artifact, InstalledStack, Lock
from .choose.drift import added_by_hand
from .packages.compile import solve
from .packages.query import PackageQuery

# What an installer writes itself: launchers outside site-packages, bytecode, and its own notes.
_INSTALLERS_OWN = re.compile(
    r"\.\./.*|.*\.pyc|[^/]+\.dist-info/(INSTALLER|REQUESTED|direct_url\.json|uv_\w+\.json)"
)


def not_reproduced(
    installed: InstalledStack, names: Iterable[str], lock: Lock, query: PackageQuery
) -> list[str]:
    """List those of `names` that `lock` lacks, or would install with other contents."""
    files = {package.name: package for package in lock.packages}
    return [
        name
        for name in names
        if name not in files or not _is_installed(files[name], installed, query)
    ]


def displaced(installed: InstalledStack, lock: Lock, query: PackageQuery) -> list[str]:
    """List the packages added by hand that `lock` would replace with unrelated ones of that name.

    That happens when a new requirement depends on the name. A package is not listed if the
    requirements name it themselves, or if it came from an index and only changes its version.
    """
    added, records = added_by_hand(installed), dict(installed.records)
    suspects = [p for p in lock.packages if p.name in added and p.name in records]
    if not suspects:
        return []
    chosen: set[str] = {canonicalize_name(r.name) for r in read_requirements(query.requirements)}
    chosen |= {p["name"] for p in solve(query) if {"archive", "directory", "vcs"} & p.keys()}
    names = []
    for package in suspects:
        from_url = any(".dist-info/direct_url.json," in row for row in records[package.name])
        same = canonicalize_version(package.version) == canonicalize_version(added[package.name])
        if package.name not in chosen and (from_url or same):
            names.append(package.name)
    return not_reproduced(installed, names, lock, query)


def _is_installed(file: Artifact, installed: InstalledStack, query: PackageQuery) -> bool:
    """Say whether a wheel has the same contents as the installed package of its name."""
    record = dict(installed.records).get(file.name)
    if record is None:  # it was carried over before, and the manifest has its file
        assert installed.manifest
        return file.sha256 in installed.manifest.lock.hashes
    if not file.filename.endswith(".whl"):
        return False
    found = _hashes(record)
    with open_wheel(file, query.with_login(file.url)) as wheel:
        offered = _wheel_hashes(wheel)
    from_wheel = {found[path] for path in found if not _INSTALLERS_OWN.fullmatch(path)}
    return bool(offered) and from_wheel <= offered <= set(found.values())


def _wheel_hashes(wheel: zipfile.ZipFile) -> set[str]:
    """Return the hashes of a wheel's files, without the scripts that an installer rewrites."""
    members = set(wheel.namelist())
    hashes: dict[str, str] = {}
    for member in members:
        if re.fullmatch(r"[^/]+\.dist-info/RECORD", member):
            hashes |= _hashes(wheel.read(member).decode("utf-8", "replace").splitlines())
    for path in members & hashes.keys():
        if re.match(r"[^/]+\.data/scripts/", path):
            with wheel.open(path) as script:
                if script.read(8) == b"#!python":
                    del hashes[path]
    return set(hashes.values())


def _hashes(record: Iterable[str]) -> dict[str, str]:
    """Map the paths in the lines of a RECORD file to their hashes."""
    return {row[0]: row[1] for row in csv.reader(record) if len(row) == 3 and row[1]}
