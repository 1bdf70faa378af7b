"""Decides when uv need not fetch the index's page of every package to give the same answer.

Many private indexes send no cache headers, so uv fetches tens of megabytes for each resolution.
"""

from collections.abc import Sequence
from dataclasses import replace

from packaging.utils import canonicalize_name

from ...catalog.tables import parse_toml
from ...catalog.uses import read_requirements
from ..project.tables import Table
from .pylock import best_wheel, file_sha256, listed_hashes
from .query import PackageQuery


def may_be_as_locked(query: PackageQuery) -> bool:
    """Say whether the project's lock has wheels of all that a query names."""
    if query.extends:  # it adds ONNX Runtime, whose hash `is_as_locked` would not find
        return False
    names = {name for name, _, _ in query.locked_wheels}
    wanted = read_requirements(query.requirements)
    return bool(names) and all(each.url or canonicalize_name(each.name) in names for each in wanted)


def is_as_locked(packages: Sequence[Table], query: PackageQuery) -> bool:
    """Say whether the query and its lock leave no other answer than these packages.

    Each must be pinned, and have the very wheel that the lock gives for the host. Then it does not
    matter how old the pages were that uv has read.
    """
    pins = {line.partition(";")[0].strip() for line in (*query.requirements, *query.constraints)}
    locked: dict[tuple[str, str], list[Table]] = {}
    for name, version, url in query.locked_wheels:
        locked.setdefault((name, version), []).append({"url": url})
    for package in packages:
        if "directory" in package:
            continue
        name, version = package["name"], package.get("version", "")
        wanted = best_wheel(locked.get((name, version), ()), query.kind.tag_ranks)
        found = best_wheel(package.get("wheels", ()), query.kind.tag_ranks)
        if f"{name}=={version}" not in pins or not (wanted and found):
            return False
        has_hash = file_sha256(found) in listed_hashes(package, query.hashes)
        if found["url"] != wanted["url"] or not has_hash:
            return False
    return True


def additions(
    query: PackageQuery, base: PackageQuery, known: Sequence[Table]
) -> PackageQuery | None:
    """Return a query for only what `query` adds to `base`, whose answer is `known`.

    Returns None if `query` may choose otherwise among the packages of `base`.
    """
    names = {package["name"] for package in known}
    versions = {package["name"]: package["version"] for package in known if "version" in package}
    for limit in read_requirements({*query.constraints} - {*base.constraints}):
        name = canonicalize_name(limit.name)
        if name in names and not (name in versions and versions[name] in limit.specifier):
            return None
    looser = {*base.constraints} - {*query.constraints} or {*base.excludes} - {*query.excludes}
    if looser or names & {*query.excludes} or "project" in parse_toml(query.config):
        return None
    lines = (each for each in query.requirements if each[0] == "-" or each not in base.requirements)
    return replace(
        query,
        requirements=tuple(lines),
        preferred=tuple((dict(query.preferred) | versions).items()),
        # Without the other lines a name may mean another package, whose code must not run here.
        sources=False,
        locked_wheels=frozenset(),
        extends=None,
    )


def joined(known: Sequence[Table], added: Sequence[Table]) -> tuple[Table, ...] | None:
    """Join two answers, or return None if they differ on a package that both have."""
    by_name = {package["name"]: package for package in added}
    for package in known:
        if by_name.get(package["name"], package).get("wheels") != package.get("wheels"):
            return None
        by_name[package["name"]] = package
    return tuple(by_name[name] for name in sorted(by_name))
