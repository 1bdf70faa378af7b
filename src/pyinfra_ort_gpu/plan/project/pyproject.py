"""Reads a pyproject.toml: its dependencies, extras and groups, and what it tells uv."""

from collections.abc import Sequence
from dataclasses import replace
from pathlib import Path
from typing import Any

from packaging.requirements import Requirement
from packaging.utils import canonicalize_name

from ...catalog.tables import parse_toml
from ...model.findings import info
from .files import bad, errors_of, pyproject_of, text_of
from .groups import extras_of, group_lines, groups_of, with_own_extras
from .indexes import joined, nearest_uv_table, option_lines, other_tools_indexes, uv_table
from .location import workspace_members, workspace_root
from .markers import with_markers
from .model import BUILD_SETTINGS, ORT_NAMES, Project, name_of
from .poetry import poetry_sources
from .tables import Table, address, as_list, package_name, required_python, string_list, tool_table

# For each package, the folder where the paths of its source start, and that source or a list.
Sources = dict[str, tuple[Path, Any]]

_PASSED_ON = (
    *BUILD_SETTINGS,
    *("exclude-dependencies", "dependency-metadata", "exclude-newer", "exclude-newer-package"),
    *("prerelease", "resolution", "index-strategy"),
)


def build_settings(folder: Path) -> Table:
    """Read how to build source packages from the folder's pyproject.toml, as uv's hints advise."""
    path = folder / "pyproject.toml"
    text = text_of(path) if path.is_file() else ""
    if not any(key in text for key in BUILD_SETTINGS):
        return {}  # nobody named the file, so its other errors must not stop a deploy
    with errors_of(path):
        uv = tool_table(parse_toml(text), "uv")
        tools = uv.get("extra-build-dependencies", {})
        if not all(isinstance(each, list) for each in tools.values()):
            raise ValueError("each entry of extra-build-dependencies must be a list")
        return {key: uv[key] for key in BUILD_SETTINGS if key in uv}


def in_folder(folder: Path, lines: Sequence[str], file: Path | None = None) -> Project:
    """Make a project of lines in pip's format, with the indexes that uv would use in a folder."""
    with errors_of(folder / "pyproject.toml"):
        uv = nearest_uv_table(folder)
    settings = build_settings(folder)
    indexes = [each for each in uv.get("index", ()) if not each.get("explicit")]
    if indexes:
        settings["index"] = indexes
    if "index-strategy" in uv:
        settings["index-strategy"] = uv["index-strategy"]
    return Project(folder, (*option_lines(uv), *lines), file, settings=settings)


def project_settings(folder: Path, data: Table) -> Table:
    """Return uv's settings for a project: its own and its workspace's, or indexes from above."""
    own = tool_table(data, "uv")
    root, shared = workspace_root(folder, own)
    uv = joined(uv_table(folder, own), uv_table(root, shared))
    if not uv and not (folder / "uv.toml").exists():
        above = nearest_uv_table(folder.parent)
        uv = {key: above[key] for key in above if "index" in key or key == "find-links"}
        uv["index"] = [each for each in uv.get("index", ()) if not each.get("explicit")]
    return joined(uv, {"index": other_tools_indexes(folder, data)})


def sources_of(folder: Path, data: Table) -> Sources:
    """Return where a project says that packages come from, in its workspace's or its own tables."""
    own = tool_table(data, "uv")
    root, shared = workspace_root(folder, own)
    tables = (
        (root, shared.get("sources", {})),
        (folder, poetry_sources(data)),
        (folder, own.get("sources", {})),
    )
    return {
        canonicalize_name(name): (start, given)
        for start, table in tables
        for name, given in table.items()
    }


def read_pyproject(
    path: Path, data: Table, extras: tuple[str, ...], uv: Table | None = None
) -> Project:
    """Return the dependencies in `[project]`, and those of the extras and groups in `extras`.

    `data` is the parsed file, and `uv` stands in for the settings that uv would find for it. The
    project's own package is not among the lines.
    """
    folder = path.parent
    uv = uv or project_settings(folder, data)
    settings = {key: uv[key] for key in _PASSED_ON if key in uv}
    if not isinstance(settings.get("exclude-newer-package", {}), dict):
        raise ValueError("exclude-newer-package is not a table")
    if uv["index"]:
        settings["index"] = uv["index"]

    # An override of ONNX Runtime takes the place of the project's pin. uv applies the others.
    scoped, overrides = _overrides(uv)
    of_ort = [each for each in overrides if name_of(each) in ORT_NAMES]
    overrides = [each for each in overrides if each not in of_ort]
    if overrides or scoped:
        settings["override-dependencies"] = [*map(str, overrides), *scoped]
    wanted = declared_requirements(data, extras)
    wanted = [each for each in wanted if name_of(each) not in map(name_of, of_ort)] + of_ort

    constraints = string_list(uv.get("constraint-dependencies", []), "constraint-dependencies")
    sources = sources_of(folder, data)
    used = {*map(name_of, [*wanted, *overrides]), *ORT_NAMES}
    for name in (name_of(Requirement(line)) for line in constraints):
        if name in sources and name not in used:
            message = f"{path} has a source for {name}, which it names only in a constraint."
            raise bad(message, f"Add {name} to its dependencies, or remove that source.")

    lines = (*option_lines(uv), *map(str, wanted))
    python = required_python(data.get("project", {}))
    project = Project(folder, lines, path, tuple(constraints), python, settings)
    for is_override, requirements in ((False, wanted), (True, overrides)):
        for requirement in requirements:
            start, given = sources.get(name_of(requirement), (folder, []))
            for source in as_list(given):
                condition = source.get("extra") or source.get("group")
                if not condition or canonicalize_name(condition) in extras:
                    project = _with_source(project, requirement, source, start, is_override)
    return project


def _overrides(uv: Table) -> tuple[list[Table], list[Requirement]]:
    """Return the overrides that apply to one package's dependencies, and those for all."""
    entries = uv.get("override-dependencies", [])
    scoped = [each for each in entries if isinstance(each, dict)]
    plain = [each for each in entries if each not in scoped] if scoped else entries
    return scoped, [*map(Requirement, string_list(plain, "an override"))]


def _with_source(
    project: Project, requirement: Requirement, source: Table, start: Path, is_override: bool
) -> Project:
    """Return the project, changed so that a requirement comes from its index or its address."""
    name = name_of(requirement)
    settings = dict(project.settings)
    if "index" not in source:
        line = f"{name} @ {source_address(name, source, start)}"
        line = with_markers(line, requirement.marker, source.get("marker"))
        if not is_override:
            return replace(project, lines=(*project.lines, line))
        settings["override-dependencies"] = [*settings["override-dependencies"], line]
        return replace(project, settings=settings)

    if name in ORT_NAMES:
        message = f"The index that the project names for {name} does not choose its build."
        remedy = "Choose its build with ort_cuda, ort_index_url or ort_wheel."
        notes = (*project.notes, info("requirement-adapted", message, remedy))
        if name != "onnxruntime-gpu":
            return replace(project, notes=notes)
        urls = (e["url"] for e in settings.get("index", ()) if e.get("name") == source["index"])
        return replace(project, notes=notes, ort_index=next(urls, ""))

    entry = {key: source[key] for key in ("index", "marker") if key in source}
    known = settings.get("sources", {})
    if entry not in known.get(name, ()):
        settings["sources"] = known | {name: [*known.get(name, ()), entry]}
    indexed = project.indexed if is_override else (*project.indexed, str(requirement))
    return replace(project, settings=settings, indexed=indexed)


def declared_requirements(data: Table, extras: tuple[str, ...]) -> list[Requirement]:
    """List what `[project]` requires, with the extras and dependency groups in `extras`."""
    project = data.get("project", {})
    optional = extras_of(data)
    groups = groups_of(data)
    lines = [*string_list(project.get("dependencies", []), "project.dependencies")]
    lines += [line for name in extras for line in optional.get(name, ())]
    lines += group_lines(groups, [name for name in extras if name in groups])
    return with_own_extras(project.get("name", ""), lines, optional)


def git_url(place: str) -> str:
    """Return a repository's URL, which git also takes in the short form USER@HOST:PATH."""
    return place if "://" in place else "ssh://" + place.replace(":", "/", 1)


def source_address(name: str, source: Table, start: Path) -> str:
    """Write one of uv's sources as the URL of a requirement. `start` is its project's folder.

    >>> source_address("a", {"git": "git@git.example:us/a.git", "tag": "v1"}, Path())
    'git+ssh://git@git.example/us/a.git@v1'
    """
    inside = f"#subdirectory={source['subdirectory']}" if "subdirectory" in source else ""
    if "git" in source:
        url = git_url(source["git"].removeprefix("git+"))
        commit = source.get("rev") or source.get("tag") or source.get("branch")
        return f"git+{url}@{commit}{inside}" if commit else f"git+{url}{inside}"
    if not source.get("workspace"):
        return address(start, source.get("url") or source["path"]) + inside
    root, shared = workspace_root(start, tool_table(pyproject_of(start), "uv"))
    for member in workspace_members(root, shared):
        if package_name(pyproject_of(member)) == name:
            return member.as_uri()
    raise ValueError(f"{name} is no member of its workspace")
