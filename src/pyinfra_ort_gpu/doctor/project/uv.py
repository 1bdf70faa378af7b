"""Plans the change to a uv project after which its next `uv run` or `uv sync` keeps a repair."""

import base64
import json
import re
from collections.abc import Mapping
from copy import deepcopy
from dataclasses import dataclass
from shlex import join
from typing import Any

from packaging.markers import Marker
from packaging.requirements import Requirement
from packaging.specifiers import SpecifierSet

from ...catalog.tables import parse_toml
from ...catalog.uses import read_requirements
from ...onhost.doctor.protocol import ProjectEdit, ProjectFiles
from ..environment.model import Environment
from .lasting import Difference
from .listings import CPU, GPU, applies, named

_KEY = "override-dependencies"
_MAIN: tuple[str, ...] = ()  # uv's options for the project's own dependencies


@dataclass(frozen=True)
class UvChange:
    """A change to a uv project."""

    request: ProjectEdit
    steps: tuple[str, ...]  # the same, to show to the user


def plan_uv_change(
    difference: Difference, environment: Environment, files: ProjectFiles
) -> UvChange | None:
    """Plan the change. Return None if it needs the user, or if the host has no uv."""
    listing = difference.listing
    uv = environment.record["tools"].get("uv")
    declared = _declared(listing.pyproject)
    places = {place for place, lines in declared.items() if named(lines, GPU) or named(lines, CPU)}
    removes_cpu = CPU in difference.unwanted
    if not removes_cpu:
        places = {place for place in places if named(declared[place], GPU)}
    # With extras such as "cpu" and "gpu", the mistake may be in which one was installed.
    if not uv or len(places) > 1 or (removes_cpu and places - {_MAIN}):
        return None
    place = next(iter(places), _MAIN)
    here, elsewhere = _markers(listing.pyproject, environment)

    outgoing = [n for n in (*difference.unwanted, *difference.pins) if named(declared[place], n)]
    others = []
    for name in outgoing:  # other platforms keep what they have
        for each in named(declared[place], name):
            if not applies(each.marker, environment):
                others.append(str(each))
            elif each.marker != Marker(here):
                others.append(_only(each, elsewhere))
    commands = [["remove", "--frozen", *place, *outgoing]] if outgoing else []
    if others:
        commands.append(["add", "--frozen", *place, *others])
    if difference.pins:
        commands.append(["add", "--frozen", *place, "--marker", here, *difference.lines])
    commands.append(["lock"])
    steps = [join(["uv", *command]) for command in commands]

    old = files[f"{listing.folder}/pyproject.toml"]
    new = None
    if removes_cpu and listing.cpu_dependents:
        own = next(iter(named(declared[place], CPU)), Requirement(CPU))
        override = f"{CPU}{own.specifier}; {elsewhere}".replace('"', "'")
        new = _with_override(base64.b64decode(old).decode(), override)
        if not new:
            return None
        steps.insert(0, f"add {json.dumps(override)} to tool.uv.{_KEY}")
    request = ProjectEdit(
        folder=listing.folder,
        pyproject=old,
        new_pyproject=new,
        commands=[[uv, *command, "--directory", listing.folder] for command in commands],
    )
    return UvChange(request, tuple(steps))


def _declared(pyproject: Mapping[str, Any]) -> dict[tuple[str, ...], list[Requirement]]:
    """Return each list of the project's requirements, by the options with which uv edits it."""
    project = pyproject.get("project", {})
    tables = {_MAIN: project.get("dependencies", ())}
    for name, lines in project.get("optional-dependencies", {}).items():
        tables["--optional", name] = lines
    for name, lines in pyproject.get("dependency-groups", {}).items():
        tables["--group", name] = [line for line in lines if isinstance(line, str)]
    return {place: list(read_requirements(lines)) for place, lines in tables.items()}


def _markers(pyproject: Mapping[str, Any], environment: Environment) -> tuple[str, str]:
    """Return the marker for environments like this one, and that for all others.

    uv locks for every platform, and for older Pythons that the new packages may not support.
    """
    here = ['sys_platform == "linux"', f'platform_machine == "{environment.machine}"']
    elsewhere = [each.replace("==", "!=") for each in here]
    python = environment.version
    allowed = SpecifierSet(pyproject.get("project", {}).get("requires-python", ""))
    if allowed.contains(f"3.{python.minor - 1}.99"):
        here.append(f'python_version >= "{python}"')
        elsewhere.append(f'python_version < "{python}"')
    return " and ".join(here), " or ".join(elsewhere)


def _only(requirement: Requirement, marker: str) -> str:
    """Write a requirement again, so that it applies only where the marker holds as well."""
    bare = deepcopy(requirement)
    bare.marker = None
    markers = f"({requirement.marker}) and ({marker})" if requirement.marker else marker
    return f"{bare} ; {markers}" if bare.url else f"{bare}; {markers}"


def _with_override(text: str, override: str) -> str | None:
    r"""Add an override to a pyproject.toml, for which uv has no command. All else stays as it is.

    Returns None if the file is written in a way that this cannot edit.

    >>> _with_override("[tool.uv]\npackage = false\n", "x")
    '[tool.uv]\noverride-dependencies = ["x"]\npackage = false\n'
    """
    newline = "\r\n" if "\r\n" in text else "\n"
    item = json.dumps(override)
    line = f"{_KEY} = [{item}]{newline}"
    candidates = (
        re.sub(rf"(?m)^\s*{_KEY}\s*=\s*\[", lambda match: f"{match[0]}{item}, ", text),
        re.sub(r"(?m)^\[tool\.uv\].*\n", lambda match: match[0] + line, text),
        f"{text}{newline}[tool.uv]{newline}{line}",
    )
    expected = parse_toml(text.removeprefix("\ufeff"))
    expected.setdefault("tool", {}).setdefault("uv", {}).setdefault(_KEY, []).insert(0, override)
    for candidate in candidates:
        try:
            if parse_toml(candidate.removeprefix("\ufeff")) == expected:
                return candidate
        except ValueError:
            continue
    return None
