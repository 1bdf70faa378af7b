"""Reads a poetry.lock, by translating the packages that a Linux host needs into a pylock.toml.

Locks before Poetry 2 do not say which hosts need a package. So the dependencies are followed
from the project, once for each architecture, Python and kind of kernel.
"""

import hashlib
import json
from collections import defaultdict
from dataclasses import dataclass
from functools import cached_property
from itertools import product
from pathlib import Path

from packaging.utils import canonicalize_name
from poetry.core.constraints.version import Version, parse_constraint
from poetry.core.factory import Factory
from poetry.core.packages.dependency import Dependency
from poetry.core.version.markers import parse_marker

from .files import bad, text_of, toml_of
from .indexes import is_public
from .markers import ARCHES, PYTHONS, host_environment
from .poetry import allows_python, chosen_dependencies, poetry_package
from .pyproject import git_url
from .tables import Table, as_list, tool_table

# A Jetson's kernel release and any other, each with the end of a marker that tells it.
_KERNELS = {
    "0-tegra": " and 'tegra' in platform_release",
    "0": " and 'tegra' not in platform_release",
}


@dataclass(frozen=True, eq=False)
class _LockedPackage:
    """One `[[package]]` of the lock."""

    table: Table
    folder: Path

    @cached_property
    def version(self) -> Version:
        return Version.parse(self.table["version"])

    @cached_property
    def _dependencies(self) -> list[Dependency]:
        return [
            Factory.create_dependency(name, entry, root_dir=self.folder)
            for name, given in self.table.get("dependencies", {}).items()
            for entry in as_list(given)
        ]

    def dependencies(self, extras: frozenset[str]) -> list[Dependency]:
        """List what the package needs, if these extras are asked of it."""
        optional = {
            canonicalize_name(line.split()[0].partition("[")[0])
            for extra, lines in self.table.get("extras", {}).items()
            if canonicalize_name(extra) in extras
            for line in lines
        }
        return [d for d in self._dependencies if not d.is_optional() or d.name in optional]

    def suits(self, environment: Table) -> bool:
        """Say whether this version was locked for a host's Python and platform."""
        pythons = parse_constraint(self.table.get("python-versions", "*"))
        if not allows_python(pythons, environment["python_version"]):
            return False
        markers = self.table.get("markers", "")
        by_group = markers.values() if isinstance(markers, dict) else [markers]
        unmarked = isinstance(markers, dict) and len(markers) < len(self.table.get("groups", ()))
        return unmarked or any(parse_marker(each).validate(environment) for each in by_group)

    def satisfies(self, dependency: Dependency) -> bool:
        source = self.table.get("source", {}).get("reference", "pypi")
        if dependency.source_name and dependency.source_name.lower() != source.lower():
            return False
        return dependency.is_direct_origin() or dependency.constraint.allows(self.version)


def poetry_as_pylock(path: Path, data: Table, extras: tuple[str, ...]) -> Table:
    """Return the pylock.toml for a poetry.lock. `data` is the project's pyproject.toml.

    A lock that was made for other dependencies is refused.
    """
    lock = toml_of(path)
    if lock["metadata"]["content-hash"] not in _content_hashes(data):
        cause = "The project's dependencies have changed since it was written."
        raise bad(f"{path} does not match its project. {cause}", "Run `poetry lock`.")
    # Before Poetry 1.3, all hashes stood at the lock's end.
    files = {canonicalize_name(n): each for n, each in lock["metadata"].get("files", {}).items()}
    versions: dict[str, list[_LockedPackage]] = defaultdict(list)
    for table in lock.get("package", ()):
        name = canonicalize_name(table["name"])
        versions[name].append(_LockedPackage({"files": files.get(name, ())} | table, path.parent))
    project = poetry_package(path.parent, data)
    roots = chosen_dependencies(project, extras)
    allowed = project.python_constraint
    pythons = [each for each in PYTHONS if allows_python(allowed, each)]
    names_jetson = "platform_release" in text_of(path) + repr(data)
    kernels = _KERNELS if names_jetson else {"0": ""}
    hosts = list(product(ARCHES, pythons, kernels))

    needed_on = defaultdict(list)
    for arch, python, kernel in hosts:
        environment = host_environment(arch, python, kernel) | {"extra": set(extras)}
        marker = f"(platform_machine == '{arch}' and python_version == '{python}'{kernels[kernel]})"
        for package in _needed(roots, versions, environment):
            needed_on[package].append(marker)
    packages = [
        _as_pylock(package.table, "" if len(markers) == len(hosts) else " or ".join(markers))
        for package, markers in needed_on.items()
    ]
    return {"packages": sorted(packages, key=lambda each: (each["name"], each["version"]))}


def _needed(
    roots: list[Dependency], versions: dict[str, list[_LockedPackage]], environment: Table
) -> list[_LockedPackage]:
    """List the packages for one host. Of several locked versions, the newest that fits wins."""
    asked: dict[str, list[Dependency]] = defaultdict(list)
    while True:
        chosen: dict[str, _LockedPackage] = {}
        followed = set()
        queue = [each for each in roots if each.marker.validate(environment)]
        for dependency in queue:
            name = dependency.name
            if not versions.get(name):  # such as the project itself
                continue
            if dependency not in asked[name]:
                asked[name].append(dependency)
            package = _best(versions[name], asked[name], environment)
            if chosen.setdefault(name, package) is not package:
                break  # an earlier choice does not satisfy this dependency, so start again
            if (name, dependency.extras) not in followed:
                followed.add((name, dependency.extras))
                inner = environment | {"extra": set(dependency.extras)}
                needs = package.dependencies(dependency.extras)
                queue += [each for each in needs if each.marker.validate(inner)]
        else:
            return list(chosen.values())


def _best(
    candidates: list[_LockedPackage], asked: list[Dependency], environment: Table
) -> _LockedPackage:
    def rank(package: _LockedPackage) -> tuple[bool, bool, Version]:
        return all(map(package.satisfies, asked)), package.suits(environment), package.version

    return candidates[0] if len(candidates) == 1 else max(candidates, key=rank)


def _as_pylock(table: Table, marker: str) -> Table:
    """Translate one package of a poetry.lock."""
    package = {"name": canonicalize_name(table["name"]), "version": table["version"]}
    if marker:
        package["marker"] = marker
    source = table.get("source", {})
    kind = source.get("type")
    inside = {"subdirectory": source["subdirectory"]} if "subdirectory" in source else {}
    files = [{"hashes": dict([file["hash"].split(":")])} for file in table.get("files", ())]
    if kind == "git":
        url = git_url(source["url"])
        commit = source["resolved_reference"]
        package["vcs"] = {"type": "git", "url": url, "commit-id": commit, **inside}
    elif kind == "directory":
        package["directory"] = {"path": source["url"]}
    elif kind in ("file", "url"):
        place = {"path" if kind == "file" else "url": source["url"]}
        package["archive"] = place | inside | (files[0] if files else {})
    else:
        package["wheels"] = files
        if kind and not is_public(source["url"]):
            package["index"] = source["url"]
    return package


def _content_hashes(data: Table) -> set[str]:
    """Return the `content-hash` that Poetry would write, with and without dependency groups.

    Poetry has counted `[dependency-groups]` since 2.3, and `[project]` since 2.0.
    """
    poetry = tool_table(data, "poetry")
    keys = ("requires-python", "dependencies", "optional-dependencies")
    project = {key: data["project"][key] for key in keys if key in data.get("project", {})}
    always = ("dependencies", "dev-dependencies", "source", "extras")
    present = {key: poetry[key] for key in (*always, "group") if key in poetry}

    contents = []
    for groups in (None, data.get("dependency-groups")):
        tables = {"project": project, "dependency-groups": groups}
        standard = {key: table for key, table in tables.items() if table}
        if standard:
            contents.append(standard | {"tool": {"poetry": present}})
        else:
            contents.append(dict.fromkeys(always) | present)
    texts = (json.dumps(content, sort_keys=True) for content in contents)
    return {hashlib.sha256(text.encode()).hexdigest() for text in texts}
