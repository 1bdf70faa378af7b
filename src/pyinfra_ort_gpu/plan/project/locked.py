"""Joins the pins of any kind of lock with the project that the lock was made from."""

import re
from collections.abc import Iterator
from dataclasses import replace

from packaging.requirements import Requirement
from packaging.version import Version

from .entries import Entry
from .files import bad, errors_of
from .folders import with_indexes
from .markers import PYTHONS, host_environment, python_range
from .model import BUILD_SETTINGS, Line, Project, name_of
from .tables import Table

# uv's settings that change what packages depend on, and so hold for a lock's versions too.
_KEPT_WITH_LOCK = (*BUILD_SETTINGS, "exclude-dependencies", "dependency-metadata")


def with_lock(declared: Project, pins: Project, if_stale: str) -> Project:
    """Add to a lock's `pins` what still counts of the `declared` project.

    `if_stale` is the remedy for a lock that does not match that project.
    """
    kept = {key: value for key, value in declared.settings.items() if key in _KEPT_WITH_LOCK}
    settings = pins.settings | kept
    overrides = _locked_overrides(declared, pins)
    if overrides:
        settings["override-dependencies"] = overrides
    return replace(
        pins,
        python=declared.python or pins.python,
        settings=settings,
        ort_index=declared.ort_index,
        declared=declared,
        if_stale=if_stale,
    )


def named_requirements(project: Project) -> list[Requirement]:
    """Parse a project's lines, except for options and for addresses without a name."""
    lines = (line.partition(" --hash")[0] for line in project.lines)
    return [Requirement(line) for line in lines if not re.match(r"-|[\w+]+://", line)]


def _locked_overrides(declared: Project, locked: Project) -> list[Table | str]:
    """Restate a project's overrides with their locked versions. Else they would undo the pins."""
    entries = declared.settings.get("override-dependencies", ())
    names = {name_of(Requirement(each)) for each in entries if isinstance(each, str)}
    if not names:
        return list(entries)
    pins = [pin for pin in named_requirements(locked) if name_of(pin) in names]
    # An override whose marker holds for no locked platform removes its package altogether.
    absent = names - set(map(name_of, pins))
    kept = [e for e in entries if isinstance(e, dict) or name_of(Requirement(e)) in absent]
    return [*kept, *map(str, pins)]


def with_further_requirements(project: Project, listing: Project, further: list[Entry]) -> Project:
    """Prepare a locked project for the requirements that stand beside it in a list.

    The lock does not say where those come from. So the indexes of the project and of `listing`,
    which is the whole list, are searched first, as they would be without a lock.
    """
    assert project.declared
    added = list(project.added)
    if project.sources_locked:  # otherwise it has its own indexes already
        options = ("--extra-index-url ", "--find-links ")
        lines = (line for line in project.declared.lines if line.startswith(options))
        added += [Line(line, project.declared.folder) for line in lines]
    for origin in (project.declared, listing):
        indexes = origin.settings.get("index", ())
        extra = [each for each in indexes if not each.get("explicit") and not each.get("default")]
        with errors_of(origin.folder / "pyproject.toml"):
            project = with_indexes(project, extra)
        if "index-strategy" in origin.settings:
            strategy = {"index-strategy": origin.settings["index-strategy"]}
            project = replace(project, settings=strategy | project.settings)

    # A package keeps the index that the lock names for it, even in another version.
    overriding = {each.name: each for each in further if each.overrides_lock}
    indexed = []
    for line in project.indexed:
        override = overriding.get(name_of(Requirement(line)))
        if not override or not override.url:
            indexed.append(override.text if override else line)
    return replace(project, added=tuple(added), indexed=tuple(indexed), sources_locked=False)


def checked_for_host(project: Project, arch: str, kernel: str) -> Project:
    """Limit a locked project to the Pythons for which the lock has all that it requires.

    A lock that was made for one environment lacks what has a marker for another. If no Python is
    left on this kind of host, the lock is refused.
    """
    if not project.declared:
        return project
    environments = _environments(project, arch, kernel)
    causes: dict[Version, str] = {}
    with errors_of(project.declared.file or project.folder):
        for requirement, cause in _unmet(project):
            for python, environment in environments.items():
                if not requirement.marker or requirement.marker.evaluate(environment):
                    causes.setdefault(python, cause)
    if not causes:
        return project
    pythons = environments.keys() - causes.keys()
    if not pythons:
        message = f"{project.file} does not match its project. {causes[max(causes)]}"
        raise bad(message, project.if_stale)
    return replace(project, python=python_range(pythons))


def _environments(project: Project, arch: str, kernel: str) -> dict[Version, dict[str, str]]:
    """Return the markers' values on each Python, in the first patch release that is allowed."""
    environments = {}
    for python in PYTHONS:
        releases = (Version(f"{python}.{patch}") for patch in range(30))
        first = next(filter(project.python.allows, releases), None)
        if first:
            environment = host_environment(arch, python, kernel)
            environments[python] = environment | {"python_full_version": str(first)}
    return environments


def _unmet(project: Project) -> Iterator[tuple[Requirement, str]]:
    """Yield each requirement that the lock lacks or holds in another version, and say which."""
    pins = named_requirements(project)
    changed = [*project.settings.get("exclude-dependencies", ())]
    changed += project.settings.get("override-dependencies", ())
    exempt = {name_of(Requirement(each)) for each in changed if isinstance(each, str)}
    for requirement in (Requirement(line.text) for line in project.declared_lines):
        name = name_of(requirement)
        allowed = requirement.specifier
        found = [pin for pin in pins if name_of(pin) == name]
        versions = [each.version for pin in found for each in pin.specifier]
        is_met = found and (not versions or any(allowed.filter(versions, prereleases=True)))
        if name not in exempt and not is_met and requirement not in found:
            has = f"holds {name} {', '.join(versions)}" if found else "lacks it"
            yield requirement, f"The project requires {name}{allowed}, and the lock {has}."
