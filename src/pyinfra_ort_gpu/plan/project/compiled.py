"""Reads a project's lock in pip's format, as Rye, pip-compile and `uv pip compile` write it.

Such a lock does not say where each package came from, so the project's indexes still apply.
"""

import re
from dataclasses import replace
from pathlib import Path

from packaging.requirements import Requirement
from packaging.utils import canonicalize_name

from ...support.local import local_path
from .entries import Entry, parse_entry
from .files import errors_of, pyproject_of, text_of
from .folders import with_folders
from .lines import LineReader
from .locked import named_requirements
from .markers import with_markers
from .model import ORT_NAMES, Line, Project, name_of
from .pyproject import sources_of
from .tables import as_list, package_name

# The comment at the end that lists what was left out on purpose, such as setuptools.
_FOOTER = re.compile(r"^# (WARNING: )?The following packages .*", re.MULTILINE | re.DOTALL)


def compiled_pins(path: Path, declared: Project) -> Project:
    """Return the lock's pins without the project itself. `declared` is that project, unlocked."""
    text = text_of(path)
    entries = map(parse_entry, LineReader().read(Line(text, path.parent, file=path)))
    others = [entry for entry in entries if entry.folder != declared.folder]
    requirements = named_requirements(declared)
    local_names = {_local_path(each): name_of(each) for each in requirements if _local_path(each)}
    lines = [line for line in declared.lines if line.startswith("-")]
    lines += [_line(entry, local_names.get(entry.path)) for entry in others]
    project = replace(declared, lines=tuple(lines), file=path, from_lock=True)

    folders = [entry.folder for entry in others if entry.folder]
    for folder in folders:
        project = _with_index_sources(project, folder)
    project, more = with_folders(project, [(folder, ()) for folder in folders])
    lines += [line for line in more if line.startswith("-")]

    # A lock that was made on another system or Python lacks what has a marker for this one.
    omitted = _omitted_names(text)
    unlocked = [each for each in requirements if each.marker or name_of(each) in omitted]
    known = {*map(name_of, named_requirements(project)), *local_names.values()}
    lines += [str(each) for each in unlocked if name_of(each) not in known]
    return replace(project, lines=tuple(dict.fromkeys(lines)))


def _local_path(requirement: Requirement) -> Path | None:
    return local_path(requirement.url) if requirement.url else None


def _line(entry: Entry, declared_name: str | None) -> str:
    """Write an entry again with its hashes, and with its package's name if it is a bare path."""
    text = entry.text
    if entry.path and not entry.requirement:
        name = declared_name or (entry.folder and package_name(pyproject_of(entry.folder)))
        if name:
            text = with_markers(f"{name} @ {(entry.folder or entry.path).as_uri()}", entry.marker)
    return text + "".join(f" --hash={kind}:{digest}" for kind, digest in entry.hash_options)


def _omitted_names(text: str) -> set[str]:
    footer = _FOOTER.search(text)
    names = re.findall(r"^# ([\w.-]+)$", footer[0] if footer else "", re.MULTILINE)
    return set(map(canonicalize_name, names))


def _with_index_sources(project: Project, folder: Path) -> Project:
    """Take the locked packages from the indexes that a local dependency names for them.

    uv would find those only by resolving that dependency's requirements again.
    """
    sources = dict(project.settings.get("sources", {}))
    indexed = list(project.indexed)
    with errors_of(folder / "pyproject.toml"):
        named = sources_of(folder, pyproject_of(folder))
        for pin in named_requirements(project):
            _, given = named.get(name_of(pin), (folder, []))
            entries = [
                e for e in as_list(given) if "index" in e and e.keys() <= {"index", "marker"}
            ]
            if entries and name_of(pin) not in ORT_NAMES:
                sources.setdefault(name_of(pin), entries)
                indexed.append(str(pin))
    settings = project.settings | ({"sources": sources} if sources else {})
    return replace(project, settings=settings, indexed=tuple(dict.fromkeys(indexed)))
