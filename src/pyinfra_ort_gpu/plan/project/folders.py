"""Follows the local projects that requirements name by their folders, and adds their indexes.

uv follows such a project's `tool.uv.sources`, and ignores all its other settings for indexes.
"""

from collections.abc import Iterable, Iterator
from dataclasses import replace
from pathlib import Path

from packaging.requirements import Requirement
from packaging.utils import canonicalize_name

from ...support.local import local_path
from .files import errors_of, pyproject_of
from .groups import extras_of
from .indexes import joined, nearest_uv_table, option_lines
from .markers import ARCHES, can_apply, with_markers
from .model import Project, name_of
from .poetry import poetry_indexed, poetry_sources
from .pyproject import declared_requirements, project_settings, source_address, sources_of
from .tables import Table, as_list, tool_table

Folder = tuple[Path, tuple[str, ...]]  # a project's folder, and the extras that are asked of it


def with_folders(project: Project, folders: Iterable[Folder]) -> tuple[Project, list[str]]:
    """Return the project with the folders' indexes, and the lines that the folders add."""
    lines: list[str] = []
    for folder, extras in with_inner_folders(folders):
        path = folder / "pyproject.toml"
        with errors_of(path):
            data = pyproject_of(folder)
            uv = project_settings(folder, data)
            if not path.is_file():
                uv = joined(uv, nearest_uv_table(folder))
            project, added = _with_poetry_sources(project, folder, data, extras)
            project = with_indexes(project, uv["index"])
            lines += [*option_lines(uv), *added]
    return project, lines


def with_inner_folders(folders: Iterable[Folder]) -> list[Folder]:
    """List these folders, and those of all the local projects that they depend on."""
    found = list(dict.fromkeys(folders))
    for folder, extras in found:
        with errors_of(folder / "pyproject.toml"):
            inner = dict.fromkeys(_inner_folders(folder, extras))
            found += [each for each in inner if each not in found]
    return found


def _requirements(data: Table, extras: tuple[str, ...]) -> list[Requirement]:
    """List what a dependency requires. Unlike the main project, it has no groups to choose."""
    return declared_requirements(data, tuple(name for name in extras if name in extras_of(data)))


def with_indexes(project: Project, entries: list[Table]) -> Project:
    """Add entries of uv's `index` setting to a project. Two indexes must not share a name."""
    known = list(project.settings.get("index", ()))
    used = {s["index"] for each in project.settings.get("sources", {}).values() for s in each}
    logins = list(project.logins)
    for entry in entries:
        namesake = next((e for e in known if "name" in e and e["name"] == entry.get("name")), None)
        same_url = namesake and namesake["url"] == entry["url"]
        if entry in known or (namesake and same_url and not namesake.get("explicit")):
            continue
        if namesake and not same_url and entry["name"] in used:
            raise ValueError(f"another project gives the name {entry['name']} to another index")
        if entry.get("explicit") and entry.get("name") not in used:
            logins.append(entry)
        elif namesake:
            known.append({key: value for key, value in entry.items() if key != "name"})
        else:
            known.append(entry)
    settings = project.settings | ({"index": known} if known else {})
    return replace(project, settings=settings, logins=tuple(logins))


def _with_poetry_sources(
    project: Project, folder: Path, data: Table, extras: tuple[str, ...]
) -> tuple[Project, list[str]]:
    """Add a folder's Poetry sources: indexes to the project, and addresses as further lines."""
    sources = poetry_sources(data)
    wanted = _requirements(data, extras)
    chosen = dict(project.settings.get("sources", {}))
    indexed = list(project.indexed)
    lines = []
    for requirement in (*wanted, *poetry_indexed(data, extras)):
        name = name_of(requirement)
        for source in sources.get(name, ()):
            if "index" in source:
                chosen.setdefault(name, [each for each in sources[name] if "index" in each])
                indexed.append(str(requirement))
            elif requirement in wanted:
                line = f"{name} @ {source_address(name, source, folder)}"
                lines.append(with_markers(line, requirement.marker, source.get("marker")))
    settings = project.settings | ({"sources": chosen} if chosen else {})
    return replace(project, settings=settings, indexed=tuple(dict.fromkeys(indexed))), lines


def _inner_folders(folder: Path, extras: tuple[str, ...]) -> Iterator[Folder]:
    """Yield the folders of the local projects that a project depends on directly, on Linux."""
    data = pyproject_of(folder)
    sources = sources_of(folder, data)
    in_poetry = tool_table(data, "poetry").get("dependencies", {})
    for requirement in (*_requirements(data, extras), *map(Requirement, in_poetry)):
        if not any(can_apply(requirement.marker, arch) for arch in ARCHES):
            continue
        name = name_of(requirement)
        start, given = sources.get(name, (folder, []))
        places = [requirement.url] if requirement.url else []
        for source in as_list(given):
            if "path" in source or source.get("workspace"):
                places.append(source_address(name, source, start))
        for path in map(local_path, places):
            if path and path.is_dir():
                yield path.resolve(), tuple(sorted(map(canonicalize_name, requirement.extras)))
