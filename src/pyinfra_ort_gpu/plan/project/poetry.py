"""Reads Poetry's tables of a pyproject.toml, with the help of poetry-core."""

import re
from pathlib import Path
from typing import TYPE_CHECKING, Any

from packaging.requirements import Requirement
from packaging.utils import canonicalize_name

from .files import bad
from .indexes import index_name, is_public
from .markers import PYTHONS, partly_evaluated, python_range, with_markers
from .tables import Table, as_list, package_name, tool_table

if TYPE_CHECKING:
    from poetry.core.constraints.version import VersionConstraint
    from poetry.core.packages.dependency import Dependency
    from poetry.core.packages.project_package import ProjectPackage


def uses_poetry(data: Table) -> bool:
    """Say whether a parsed pyproject.toml keeps dependencies or groups in Poetry's tables."""
    keys = ("dependencies", "dev-dependencies", "group", "extras", "package-mode")
    return any(key in tool_table(data, "poetry") for key in keys)


def poetry_package(folder: Path, data: Table) -> "ProjectPackage":
    """Have poetry-core interpret a parsed pyproject.toml."""
    from poetry.core.factory import Factory
    from poetry.core.pyproject.toml import PyProjectTOML

    class Parsed(PyProjectTOML):
        @property
        def data(self) -> dict[str, Any]:
            return data | {"tool": {"poetry": tool_table(data, "poetry")}}

    package = Factory.get_package(package_name(data) or "unnamed", "0")
    Factory.configure_package(package, Parsed(folder / "pyproject.toml"), folder)
    return package


def chosen_dependencies(package: "ProjectPackage", extras: tuple[str, ...]) -> list["Dependency"]:
    """List the main dependencies, and those of the extras and groups in `extras`."""
    groups = [name for name in ("main", *extras) if package.has_dependency_group(name)]
    return [
        dependency
        for name in dict.fromkeys(groups)
        for dependency in package.dependency_group(name).dependencies_for_locking
        if not dependency.is_optional() or {*dependency.in_extras} & {*extras}
    ]


def from_poetry(folder: Path, data: Table, extras: tuple[str, ...], locked: bool) -> Table:
    """Return `data` with the chosen dependencies of Poetry's tables moved into `[project]`.

    If the project is `locked`, a version range that pip's format cannot express does no harm.
    """
    package = poetry_package(folder, data)
    names = {*package.extras, *package.dependency_group_names(include_optional=True)} - {"main"}
    project = data.get("project", {})
    declared = {
        canonicalize_name(n): v for n, v in project.get("optional-dependencies", {}).items()
    }
    project = project | {
        "name": package.name,
        "requires-python": _python_specifier(package),
        "dependencies": [_line(d, extras, locked) for d in chosen_dependencies(package, extras)],
        # These stay for extras that name each other, as in `all = ["app[gpu]"]`.
        "optional-dependencies": {name: declared.get(name, []) for name in names},
    }
    return data | {"project": project, "dependency-groups": {}}


def allows_python(constraint: "VersionConstraint", python: object) -> bool:
    """Say whether one of Poetry's ranges allows any patch release of a Python, such as 3.11."""
    from poetry.core.constraints.version import parse_constraint

    return constraint.allows_any(parse_constraint(f"~{python}"))


def _python_specifier(package: "ProjectPackage") -> str:
    constraint = package.python_constraint
    if "||" not in str(constraint):
        return _specifier(str(constraint))
    allowed = [p for p in PYTHONS if allows_python(constraint, p)]
    return str(python_range(allowed))


def _specifier(constraint: str) -> str:
    """Turn a range as poetry-core prints it into a standard specifier.

    >>> _specifier(">=2.3.0+cu121,<3.0.0"), _specifier("2.3.0+cu121"), _specifier("*")
    ('>=2.3.0,<3.0.0', '==2.3.0+cu121', '')
    """
    if constraint[0].isdigit():
        return f"=={constraint}"
    return "" if constraint == "*" else re.sub(r"([<>]=?[^,+]+)\+[\w.]+", r"\1", constraint)


def _line(dependency: "Dependency", extras: tuple[str, ...], locked: bool) -> str:
    """Write one of Poetry's dependencies in pip's format."""
    from poetry.core.version.markers import parse_marker

    if dependency.is_direct_origin():
        line = dependency.base_pep_508_name
    elif "||" not in str(dependency.constraint):
        line = dependency.complete_name + _specifier(str(dependency.constraint))
    elif locked:
        line = dependency.complete_name
    elif "!=" in dependency.pretty_constraint and "|" not in dependency.pretty_constraint:
        line = dependency.base_pep_508_name  # a range with a gap, which pip's format has too
    else:
        raise bad(
            f"The project allows {dependency.name} {dependency.pretty_constraint}, and only "
            "Poetry can choose between such ranges.",
            "Run `poetry lock`. The project is then deployed from its poetry.lock.",
        )
    chosen = {"extra": set(extras)}
    marker = partly_evaluated(
        str(dependency.marker), "extra", lambda t: parse_marker(t).validate(chosen)
    )
    return with_markers(line, marker)


def poetry_sources(data: Table) -> dict[str, list[Table]]:
    """Return the dependencies that name an index, a path or an address, as uv's `sources`."""
    poetry = tool_table(data, "poetry")
    indexes = {index_name(each["name"]): each.get("url") for each in poetry.get("source", ())}
    sources: dict[str, list[Table]] = {}
    old_dev_group = {"dependencies": poetry.get("dev-dependencies", {})}
    for table in (poetry, old_dev_group, *poetry.get("group", {}).values()):
        for name, given in table.get("dependencies", {}).items():
            for entry in as_list(given):
                source = _source(name, entry, indexes) if isinstance(entry, dict) else None
                if source and source not in sources.setdefault(canonicalize_name(name), []):
                    sources[canonicalize_name(name)].append(source)
    return sources


def poetry_indexed(data: Table, extras: tuple[str, ...]) -> list[Requirement]:
    """List the dependencies that only Poetry's table holds, and that come from a named index."""
    if "dependencies" in data.get("project", {}):  # Poetry's table then only adds details to those
        return []
    poetry = tool_table(data, "poetry")
    chosen = {
        canonicalize_name(name)
        for extra, names in poetry.get("extras", {}).items()
        if canonicalize_name(extra) in extras
        for name in names
    }
    return [
        Requirement(with_markers(name, _marker(entry)))
        for name, given in poetry.get("dependencies", {}).items()
        for entry in as_list(given)
        if isinstance(entry, dict) and "source" in entry
        if not entry.get("optional") or canonicalize_name(name) in chosen
    ]


def _source(name: str, entry: Table, indexes: dict[str, str | None]) -> Table | None:
    """Translate one of Poetry's dependencies to a source of uv's. None stands for PyPI."""
    if "source" in entry:
        index = index_name(entry["source"])
        if index not in indexes and index != "pypi":
            raise ValueError(f"{name} has the source {entry['source']}, which it does not define")
        url = indexes.get(index)
        if not url or is_public(url):
            return None
        source = {"index": index}
    elif entry.keys() & {"path", "git", "url"}:
        keys = ("path", "git", "url", "rev", "tag", "branch", "subdirectory")
        source = {key: entry[key] for key in keys if key in entry}
    else:
        return None
    marker = _marker(entry)
    return source | {"marker": marker} if marker else source


def _marker(entry: Table) -> str:
    """Join the `markers`, `platform` and `python` of one of Poetry's dependencies."""
    from poetry.core.factory import Factory

    conditions: Table = {
        key: entry[key] for key in ("markers", "platform", "python") if key in entry
    }
    return str(Factory.create_dependency("any", {"version": "*", **conditions}).marker)
