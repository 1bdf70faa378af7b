"""Reads a pyproject.toml: its dependencies, extras and groups, and what it tells uv."""

from collections.abc import Iterator, Sequence
from contextlib import suppress
from pathlib import Path
from typing import Any

from packaging.requirements import Requirement
from packaging.utils import canonicalize_name

from ...catalog.tables import parse_toml
from ...model.findings import Finding, FindingError, info, warning
from .groups import group_lines, with_own_extras
from .indexes import joined, nearest_uv_table, option_lines, other_tools_indexes, uv_table
from .model import (
    BUILD_SETTINGS,
    ORT_NAMES,
    Project,
    address,
    bad,
    faults_of,
    listed,
    marked,
    required_python,
    text_of,
    texts,
    toml_of,
    unknown_extras,
)
from .poetry import poetry_sources

_PASSED_ON = (
    *BUILD_SETTINGS,
    *("exclude-dependencies", "dependency-metadata", "exclude-newer", "exclude-newer-package"),
    *("prerelease", "resolution", "index-strategy"),
)


def build_settings(folder: Path) -> dict[str, Any]:
    """Read how to build source packages from the folder's pyproject.toml, as uv's hints advise."""
    path = folder / "pyproject.toml"
    text = text_of(path) if path.is_file() else ""
    if not any(key in text for key in BUILD_SETTINGS):
        return {}  # nobody named the file, so its other faults may not stop a deploy
    with faults_of(path):
        uv = parse_toml(text).get("tool", {}).get("uv", {})
        settings = {key: uv[key] for key in BUILD_SETTINGS if key in uv}
        if not all(isinstance(t, list) for t in settings.get(BUILD_SETTINGS[0], {}).values()):
            raise ValueError(f"each entry of {BUILD_SETTINGS[0]} must be a list")
        return settings


def in_folder(folder: Path, lines: tuple[str, ...]) -> Project:
    """Make a project of lines in pip's format, with the indexes that uv would use in a folder."""
    with faults_of(folder / "pyproject.toml"):
        uv = nearest_uv_table(folder)
    settings = build_settings(folder)
    if indexes := [each for each in uv.get("index", ()) if not each.get("explicit")]:
        settings["index"] = indexes
    return Project(folder, (*option_lines(uv), *lines), settings=settings)


def project_settings(
    folder: Path, data: dict[str, Any]
) -> tuple[Path, dict[str, Any], dict[str, Any]]:
    """Return the root of a project's workspace, `tool.uv` there, and all settings that apply."""
    own = data.get("tool", {}).get("uv", {})
    root, shared = _workspace(folder, own)
    uv = joined(uv_table(folder, own), uv_table(root, shared))
    if not uv and not (folder / "uv.toml").exists():
        above = nearest_uv_table(folder.parent)
        uv = {key: above[key] for key in above if "index" in key or key == "find-links"}
        uv["index"] = [each for each in uv.get("index", ()) if not each.get("explicit")]
    return root, shared, uv


def read_pyproject(path: Path, extras: tuple[str, ...]) -> Project:
    data = toml_of(path)
    project, own = data.get("project", {}), data.get("tool", {}).get("uv", {})
    root, shared, uv = project_settings(path.parent, data)
    wanted = _requirements(path, data, extras)
    notes = _pixi_notes(path, data)

    overrides = [*map(Requirement, texts(uv.get("override-dependencies", []), "an override"))]
    replaced = {_name(each) for each in overrides} & {*ORT_NAMES}
    wanted = [each for each in wanted if _name(each) not in replaced]
    wanted += [each for each in overrides if _name(each) in replaced]

    settings = {key: uv[key] for key in _PASSED_ON if key in uv}
    if not isinstance(settings.get("exclude-newer-package", {}), dict):
        raise ValueError("exclude-newer-package is not a table")
    if others := [str(each) for each in overrides if _name(each) not in replaced]:
        settings["override-dependencies"] = others
    if indexes := joined(uv, {"index": other_tools_indexes(path.parent, data)})["index"]:
        settings["index"] = indexes
    lines = [*option_lines(uv), *map(str, wanted)]

    tables = (
        (root, shared.get("sources", {})),
        (path.parent, poetry_sources(data)),
        (path.parent, own.get("sources", {})),
    )
    sources: dict[str, tuple[Path, Any]] = {
        canonicalize_name(name): (folder, given)
        for folder, table in tables
        for name, given in table.items()
    }
    overriding = [each for each in overrides if _name(each) not in replaced]
    overridden = set(map(_name, overriding))
    indexed, ort_index = [], ""
    for requirement in (*wanted, *overriding):
        name = _name(requirement)
        is_override = any(requirement is each for each in overriding)
        folder, given = sources.get(name, (root, []))
        for source in listed(given):
            condition = source.get("extra") or source.get("group")
            if condition and canonicalize_name(condition) not in extras:
                continue
            if "index" not in source:
                line = f"{name} @ {source_address(name, source, folder, root, shared)}"
                line = marked(line, requirement.marker, source.get("marker"))
                (settings["override-dependencies"] if is_override else lines).append(line)
            elif name in ORT_NAMES:
                urls = (each["url"] for each in indexes if each.get("name") == source["index"])
                ort_index = next(urls, "") if name == "onnxruntime-gpu" else ort_index
                message = f"The index that {path.name} names for {name} does not choose its build."
                remedy = "Choose its build with ort_cuda, ort_index_url or ort_wheel."
                notes.append(info("requirement-adapted", message, remedy))
            else:
                entry = {key: source[key] for key in ("index", "marker") if key in source}
                chosen = settings.setdefault("sources", {}).setdefault(name, [])
                chosen += [entry] * (entry not in chosen)
                indexed += [] if is_override else [str(requirement)]

    if _computed(path, data):
        named = ",".join(name for name in extras if name not in _groups(data))
        lines.append(path.parent.as_uri() + (f"[{named}]" if named else ""))
        message = f"Only a build of {path.parent} tells its dependencies, so it is installed too."
        notes.append(info("requirement-adapted", message, "None needed."))
    elif not wanted:
        message = f"{path.name} has no [project] dependencies, so only ONNX Runtime is installed."
        remedy = "List them there, or name an extra or a dependency group in ort_extras."
        notes.append(warning("requirement-adapted", message, remedy))
    constraints = texts(uv.get("constraint-dependencies", []), "constraint-dependencies")
    for name in {_name(Requirement(line)) for line in constraints} & sources.keys():
        if name not in {*map(_name, wanted), *overridden, *ORT_NAMES}:
            message = f"{path} has a source for {name}, which it names only in a constraint."
            raise bad(message, f"Add {name} to its dependencies, or remove that source.")
    python = required_python(project)
    return Project(
        path.parent,
        (*lines,),
        (*constraints,),
        python,
        settings,
        (*indexed,),
        (*notes,),
        ort_index=ort_index,
    )


def _pixi_notes(path: Path, data: dict[str, Any]) -> list[Finding]:
    """Refuse pixi's own list of Python packages, and name the conda packages that are left out."""
    pixi = data.get("tool", {}).get("pixi", {})
    itself = canonicalize_name(data.get("project", {}).get("name", ""))
    packages = [n for n in pixi.get("pypi-dependencies", ()) if canonicalize_name(n) != itself]
    if packages:
        message = (
            f"{path} has {', '.join(packages)} in [tool.pixi.pypi-dependencies], which is not read."
        )
        raise bad(message, "Move them to [project] dependencies, or list them in ort_requirements.")
    if conda := [name for name in pixi.get("dependencies", ()) if name not in ("python", "pip")]:
        message = f"These conda packages of {path.name} are left out: {', '.join(conda)}."
        remedy = "Add those that the application imports to [project] dependencies."
        return [warning("requirement-adapted", message, remedy)]
    return []


def _computed(path: Path, data: dict[str, Any]) -> bool:
    """Say whether the project leaves its dependencies to its build backend."""
    tools = data.get("tool", {})
    if (project := data.get("project")) is not None:
        poetrys = "dependencies" in tools.get("poetry", {}) and "dependencies" not in project
        return poetrys or "dependencies" in project.get("dynamic", ())
    setup = any((path.parent / name).exists() for name in ("setup.py", "setup.cfg"))
    return setup or "poetry" in tools


def _groups(data: dict[str, Any]) -> dict[str, Any]:
    groups: dict[str, Any] = {
        canonicalize_name(name): items for name, items in data.get("dependency-groups", {}).items()
    }
    if old := data.get("tool", {}).get("uv", {}).get("dev-dependencies"):
        groups["dev"] = [*groups.get("dev", []), *old]
    return groups


def _optional(data: dict[str, Any]) -> dict[str, list[str]]:
    return {
        canonicalize_name(name): texts(lines, f"the extra {name}")
        for name, lines in data.get("project", {}).get("optional-dependencies", {}).items()
    }


def _requirements(path: Path, data: dict[str, Any], extras: tuple[str, ...]) -> list[Requirement]:
    groups = _groups(data)
    if not _computed(path, data):
        unknown_extras(path, extras, {*_optional(data), *groups})
        if not data.get("project") and not extras:
            message = f"{path} has no [project] table."
            raise bad(message, "Add one, or name one of its dependency groups in ort_extras.")
    more = group_lines(groups, [name for name in extras if name in groups])
    return declared_requirements(data, extras, more)


def declared_requirements(
    data: dict[str, Any], extras: tuple[str, ...], more: Sequence[str] = ()
) -> list[Requirement]:
    """List what the [project] table requires with these extras, followed by `more`."""
    project, optional = data.get("project", {}), _optional(data)
    lines = [*texts(project.get("dependencies", []), "project.dependencies")]
    lines += [line for name in extras for line in optional.get(name, ())]
    return with_own_extras(project.get("name", ""), [*lines, *more], optional)


def _workspace(folder: Path, own: dict[str, Any]) -> tuple[Path, dict[str, Any]]:
    """Return the root of the workspace that a project belongs to, and uv's settings there."""
    for parent in () if "workspace" in own else folder.parents:
        with suppress(FindingError, KeyError, ValueError):
            uv = toml_of(parent / "pyproject.toml")["tool"]["uv"]
            if "workspace" in uv and folder in _members(parent, uv):
                return parent, uv
    return folder, own


def _members(root: Path, uv: dict[str, Any]) -> Iterator[Path]:
    yield root
    for pattern in uv.get("workspace", {}).get("members", ()):
        yield from (file.parent for file in root.glob(f"{pattern}/pyproject.toml"))


def source_address(
    name: str, source: dict[str, Any], folder: Path, root: Path, uv: dict[str, Any]
) -> str:
    """Spell one of uv's sources as the address in a requirement."""
    inside = f"#subdirectory={source['subdirectory']}" if "subdirectory" in source else ""
    if "git" in source:
        commit = source.get("rev") or source.get("tag") or source.get("branch")
        return f"git+{source['git'].removeprefix('git+')}{f'@{commit}' if commit else ''}{inside}"
    if not source.get("workspace"):
        return address(folder, source.get("url") or source["path"]) + inside
    for member in _members(root, uv):
        project = toml_of(member / "pyproject.toml").get("project", {})
        if canonicalize_name(project.get("name", "")) == name:
            return member.as_uri()
    raise ValueError(f"{name} is no member of its workspace")


def _name(requirement: Requirement) -> str:
    return canonicalize_name(requirement.name)
