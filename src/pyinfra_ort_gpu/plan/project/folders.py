"""Adds the indexes of the projects that requirements name by their folders.

uv follows such a project's `tool.uv.sources`, and passes over every other word on indexes.
"""

from collections.abc import Iterable, Iterator
from dataclasses import replace
from pathlib import Path
from typing import Any

from packaging.requirements import Requirement
from packaging.utils import canonicalize_name

from ...support.local import local_path
from .indexes import joined, nearest_uv_table, option_lines, other_tools_indexes
from .model import Project, faults_of, listed, marked, toml_of
from .poetry import poetry_indexed, poetry_sources
from .pyproject import declared_requirements, project_settings, source_address

Folder = tuple[Path, tuple[str, ...]]  # a project's folder, and the extras that are asked of it


def with_folders(project: Project, folders: Iterable[Folder]) -> tuple[Project, list[str]]:
    """Return the project with the folders' indexes, and the lines that the folders add."""
    lines: list[str] = []
    queue = list(dict.fromkeys(folders))
    for folder, extras in queue:
        path = folder / "pyproject.toml"
        with faults_of(path):
            data = toml_of(path) if path.is_file() else {}
            root, shared, uv = project_settings(folder, data)
            uv = joined(uv, {"index": other_tools_indexes(folder, data)})
            uv = uv if path.is_file() else joined(uv, nearest_uv_table(folder))
            lines += option_lines(uv)
            wanted = declared_requirements(data, extras)
            project, added = _with_poetry_sources(project, folder, data, wanted, extras)
            project = _with_indexes(project, uv["index"])
            lines += added
            inner = _inner_folders(folder, data, root, shared, wanted)
            queue += [each for each in dict.fromkeys(inner) if each not in queue]
    return project, lines


def _with_indexes(project: Project, entries: list[dict[str, Any]]) -> Project:
    known = list(project.settings.get("index", ()))
    used = {s["index"] for each in project.settings.get("sources", {}).values() for s in each}
    logins = list(project.logins)
    for entry in entries:
        twin = next((e for e in known if "name" in e and e["name"] == entry.get("name")), None)
        if entry in known or (twin and twin["url"] == entry["url"] and not twin.get("explicit")):
            continue
        if twin and twin["url"] != entry["url"] and entry["name"] in used:
            raise ValueError(f"another project gives the name {entry['name']} to another index")
        if entry.get("explicit") and entry.get("name") not in used:
            logins.append(entry)
        elif twin:
            known.append({key: value for key, value in entry.items() if key != "name"})
        else:
            known.append(entry)
    settings = project.settings | ({"index": known} if known else {})
    return replace(project, settings=settings, logins=tuple(logins))


def _with_poetry_sources(
    project: Project,
    folder: Path,
    data: dict[str, Any],
    wanted: list[Requirement],
    extras: tuple[str, ...],
) -> tuple[Project, list[str]]:
    sources = poetry_sources(data)
    chosen = dict(project.settings.get("sources", {}))
    indexed, lines = list(project.indexed), []
    for requirement in (*wanted, *poetry_indexed(data, extras)):
        name = canonicalize_name(requirement.name)
        for source in sources.get(name, ()):
            if "index" in source:
                chosen.setdefault(name, [each for each in sources[name] if "index" in each])
                indexed += [str(requirement)] * (str(requirement) not in indexed)
            elif requirement in wanted:
                line = f"{name} @ {source_address(name, source, folder, folder, {})}"
                lines.append(marked(line, requirement.marker, source.get("marker")))
    settings = project.settings | ({"sources": chosen} if chosen else {})
    return replace(project, settings=settings, indexed=tuple(indexed)), lines


def _inner_folders(
    folder: Path,
    data: dict[str, Any],
    root: Path,
    shared: dict[str, Any],
    wanted: list[Requirement],
) -> Iterator[Folder]:
    """Yield the folders of the local projects that a project depends on."""
    own = data.get("tool", {}).get("uv", {})
    poetry = poetry_sources(data)
    tables = ((root, shared.get("sources", {})), (folder, poetry), (folder, own.get("sources", {})))
    sources = {
        canonicalize_name(name): (start, given)
        for start, table in tables
        for name, given in table.items()
    }
    in_poetry = data.get("tool", {}).get("poetry", {}).get("dependencies", {})
    for requirement in (*wanted, *map(Requirement, in_poetry)):
        name = canonicalize_name(requirement.name)
        start, given = sources.get(name, (folder, []))
        places = [requirement.url] if requirement.url else []
        for source in listed(given):
            if "path" in source or source.get("workspace"):
                places.append(source_address(name, source, start, root, shared))
        for path in map(local_path, places):
            if path and path.is_dir():
                yield path.resolve(), tuple(sorted(map(canonicalize_name, requirement.extras)))
