"""Reads whatever `ort_requirements` names into a `Project`.

A project is the same whether it is named by its folder, its pyproject.toml, its setup.py or its
lock: its own package, and its dependencies at the locked versions.
"""

from dataclasses import replace
from pathlib import Path

from packaging.requirements import Requirement
from packaging.utils import canonicalize_name

from ...local.folder import has_project_file, is_lock, project_folder
from ...model.findings import warning
from ..packages.own import BuildSources
from .compiled import compiled_pins
from .conda import read_environment
from .entries import Entry, parse_entry
from .files import bad, errors_of, pyproject_of, text_of, toml_of
from .groups import extras_of, groups_of
from .lines import LineReader
from .location import (
    find_compiled_lock,
    find_lock,
    refuse_other_tools_file,
    refuse_other_tools_lock,
    workspace_members,
)
from .locked import with_further_requirements, with_lock
from .model import Line, Project, check_extras
from .pixi import from_pixi
from .poetry import from_poetry, uses_poetry
from .pylock import load_pylock, pinned, project_pins
from .pyproject import in_folder, read_pyproject
from .tables import Table, address, as_list, tool_table

# What a folder without a project may have instead, in the order in which it is looked for.
_OTHER_FILES = (
    *("uv.lock", "pylock.toml", "requirements.lock", "requirements.txt"),
    *("environment.yml", "environment.yaml", "pixi.toml", "Pipfile"),
)


def read_project(
    given: tuple[str, ...] | Path,
    extras: tuple[str, ...],
    start: Path | None,
    builder: BuildSources,
) -> Project:
    """Read `ort_requirements` with the extras and groups of `ort_extras`.

    The paths in a list begin at `start`. `builder` is used if only a build of the project can tell
    its dependencies.
    """
    if not isinstance(given, Path):
        return _read_lines(in_folder(start or Path.cwd(), given), extras, builder)
    refuse_other_tools_file(given)
    folder = project_folder(given)
    if folder and _is_project(folder):
        is_named = is_lock(given) or given.name == "requirements.lock"
        return _read_folder(folder, extras, builder, given if is_named else None)
    if given.is_dir():
        return read_project(_file_in(given), extras, start, builder)

    name = given.name.lower()
    with errors_of(given):
        if name.endswith(("poetry.lock", "setup.cfg")):
            message = f"{given} cannot be read without its project, which is not in that folder."
            raise bad(message, "Name the project's folder, with its pyproject.toml.")
        if is_lock(given):
            return read_lock_alone(given, extras)
        if name.endswith((".yml", ".yaml")):
            check_extras(given, extras, ())
            conda_lock = given.with_name("conda-lock.yml")
            if given.stem == "environment" and conda_lock.is_file():
                refuse_other_tools_file(conda_lock)
            return read_environment(given)
        if name.endswith(".toml"):
            return _read_other_toml(given, extras)
        return _read_lines(in_folder(given.parent, [text_of(given)], given), extras, builder)


def read_lock_alone(path: Path, extras: tuple[str, ...]) -> Project:
    """Read a uv.lock or a pylock.toml without regard to any project beside it."""
    if path.name.lower().endswith("uv.lock"):
        from .uv_lock import uv_as_pylock

        return pinned(path, uv_as_pylock(path, extras), ())
    lock, known = load_pylock(path)
    check_extras(path, extras, known)
    return pinned(path, lock, extras)


def _is_project(folder: Path) -> bool:
    """Say whether a folder's files describe a project, and do not only configure tools."""
    data = pyproject_of(folder)
    with errors_of(folder / "pyproject.toml"):
        described = "project" in data or "workspace" in tool_table(data, "uv")
        by_tool = tool_table(data, "poetry") or tool_table(data, "pixi")
    return bool(described or by_tool or _has_setup(folder))


def _has_setup(folder: Path) -> bool:
    config = folder / "setup.cfg"
    return (folder / "setup.py").is_file() or (config.is_file() and "[options" in text_of(config))


def _file_in(folder: Path) -> Path:
    """Return the file with the requirements of a folder that is no project."""
    for name in _OTHER_FILES:
        if (folder / name).is_file():
            return folder / name
    raise bad(
        f"{folder} has no project, requirements.txt or environment.yml.",
        "Name the folder with the pyproject.toml or setup.py, or the file with the requirements.",
    )


def _read_other_toml(path: Path, extras: tuple[str, ...]) -> Project:
    """Read a pixi.toml, or a file like a pyproject.toml that has no package or lock of its own."""
    data = toml_of(path)
    if path.name == "pixi.toml":
        refuse_other_tools_lock(path.parent)
        data = from_pixi(path, {"tool": {"pixi": data}}, extras)
    if "project" not in data and not extras:
        remedy = "Name the file with the requirements, or a dependency group in ort_extras."
        raise bad(f"{path} has no [project] table.", remedy)
    check_extras(path, extras, {*extras_of(data), *groups_of(data)})
    return read_pyproject(path, data, extras)


def _read_lines(project: Project, extras: tuple[str, ...], builder: BuildSources) -> Project:
    """Return lines in pip's format as they are, unless they are a way to name a project.

    They are if its folder is their only requirement, or if it has a lock and is the only folder
    of a list.
    """
    text = Line("\n".join(project.lines), project.folder, file=project.file)
    entries = [parse_entry(line) for line in LineReader().read(text)]
    named = _named_project(entries, is_list=project.file is None)
    if not named or not named.folder:
        check_extras(project.file or "a list of requirements", extras, ())
        return project
    chosen = tuple(sorted({*extras, *named.extras}))
    found = _read_folder(named.folder, chosen, builder, None, is_listed=True)
    settings = project.settings | found.settings
    indexes = [*found.settings.get("index", ())]
    indexes += [each for each in project.settings.get("index", ()) if each not in indexes]
    if indexes and not found.sources_locked:
        settings["index"] = indexes
    others = [entry for entry in entries if entry is not named]
    found = replace(found, settings=settings, added=tuple(entry.line for entry in others))
    further = [entry for entry in others if not entry.is_option]
    if found.from_lock and further:
        return with_further_requirements(found, project, further)
    return found


def _named_project(entries: list[Entry], is_list: bool) -> Entry | None:
    wanted = [each for each in entries if not each.is_option and not each.line.is_constraint]
    folders = [each for each in wanted if each.folder]
    if len(folders) != 1:
        return None
    entry = folders[0]
    assert entry.folder
    if entry.marker or entry.hashes or entry.config_settings:
        return None
    if not has_project_file(entry.folder) or not _is_project(entry.folder):
        return None
    if len(wanted) == 1:
        return entry
    lock = find_lock(entry.folder, pyproject_of(entry.folder)) or find_compiled_lock(entry.folder)
    return entry if is_list and lock else None


def _read_folder(
    folder: Path,
    extras: tuple[str, ...],
    builder: BuildSources,
    lock: Path | None,
    is_listed: bool = False,
) -> Project:
    """Read a project. `lock` is the lock that was named, if any.

    A project that `is_listed` like a requirement is installed even without a `[build-system]`.
    """
    folder = folder.resolve()
    path = next(
        p for n in ("pyproject.toml", "setup.py", "setup.cfg") if (p := folder / n).exists()
    )
    written = pyproject_of(folder)
    with errors_of(path):
        lock = lock.parent.resolve() / lock.name if lock else find_lock(folder, written)
        if not lock:
            refuse_other_tools_lock(folder)
            lock = find_compiled_lock(folder)
        data = _standard_form(path, written, extras, builder, locked=bool(lock))
        project = read_pyproject(path, data, extras)
        is_package = _is_package(folder, written, data, is_listed)
        known = {*extras_of(data), *groups_of(data)}
    if lock:
        with errors_of(lock):
            project = _locked(project, lock, written, extras, known)
    else:
        check_extras(path, extras, known)

    if is_package:
        return replace(project, package=folder)
    if any(not line.startswith("-") for line in project.lines):
        return project
    message = f"{path} has no package and no dependencies, so only ONNX Runtime is installed."
    remedy = "List them there, or name an extra or a dependency group in ort_extras."
    return replace(project, notes=(warning("requirement-adapted", message, remedy),))


def _locked(
    project: Project, path: Path, data: Table, extras: tuple[str, ...], known: set[str]
) -> Project:
    """Pin a project to its lock, or refuse a lock that is stale. `known` are its extras."""
    name = path.name.lower()
    if name.endswith("poetry.lock"):
        from .poetry_lock import poetry_as_pylock  # poetry-core is slow to import

        check_extras(project.file, extras, known)
        pins = project_pins(project, path, poetry_as_pylock(path, data, extras), extras)
        remedy = "Run `poetry lock`."
    elif name.endswith("uv.lock"):
        from .uv_lock import check_fresh, uv_as_pylock

        check_extras(project.file, extras, known)
        if name == "uv.lock":
            check_fresh(path, project.folder, str(project.python))
        pins = project_pins(project, path, uv_as_pylock(path, extras, project.folder), extras)
        remedy = "Run `uv lock`."
    elif not name.endswith(".toml"):
        check_extras(project.file, extras, known)
        pins = compiled_pins(path, project)
        remedy = "Write it again with the command at its top, and with the extras of ort_extras."
    else:
        lock, of_lock = load_pylock(path)
        check_extras(project.file, extras, known | of_lock)
        pins = project_pins(project, path, lock, extras)
        remedy = "Export it again for Linux, with the extras and groups that ort_extras names."
    return with_lock(project, pins, remedy)


def _standard_form(
    path: Path, data: Table, extras: tuple[str, ...], builder: BuildSources, locked: bool
) -> Table:
    """Return a pyproject.toml whose `[project]` has the dependencies, wherever they were."""
    folder = path.parent
    project = data.get("project")
    if uses_poetry(data):
        data = from_poetry(folder, data, extras, locked)
    elif project is None and "workspace" in tool_table(data, "uv") and not _has_setup(folder):
        data = _with_all_members(folder, data)
    elif _is_dynamic(folder, data):
        built = builder.build(folder, read_pyproject(path, data, ()))
        data = data | {"project": built.project_table}
    return from_pixi(path, data, extras) if tool_table(data, "pixi") else data


def _is_dynamic(folder: Path, data: Table) -> bool:
    """Say whether a project leaves its dependencies or its extras to its build backend."""
    if "project" not in data:
        return _has_setup(folder) or bool(tool_table(data, "poetry"))
    return not {"dependencies", "optional-dependencies"}.isdisjoint(
        data["project"].get("dynamic", ())
    )


def _with_all_members(root: Path, data: Table) -> Table:
    """Make a project of a workspace's root that is none. Like `uv sync`, it takes every member."""
    uv = tool_table(data, "uv")
    sources = dict(uv.get("sources", {}))
    lines: list[str] = []
    for member in workspace_members(root, uv)[1:]:
        inner = pyproject_of(member)
        name = canonicalize_name(inner["project"]["name"])
        if _is_package(member, inner, inner, is_listed=False):
            lines.append(name)
            sources[name] = {"workspace": True}
            continue
        lines += map(str, map(Requirement, inner["project"].get("dependencies", ())))
        for package, given in tool_table(inner, "uv").get("sources", {}).items():
            sources[package] = [
                each | {"path": address(member, each["path"])} if "path" in each else each
                for each in as_list(given)
            ]
    tools = data["tool"] | {"uv": uv | {"sources": sources}}
    return data | {"project": {"dependencies": lines}, "tool": tools}


def _is_package(folder: Path, written: Table, standard: Table, is_listed: bool) -> bool:
    """Say whether the project's own tool would install the project itself."""
    poetry = tool_table(written, "poetry")
    switches = (
        poetry.get("package-mode"),
        tool_table(standard, "uv").get("package"),
        tool_table(written, "pdm").get("distribution"),
    )
    for switch in switches:
        if switch is not None:
            return bool(switch)
    if "build-system" in written or _has_setup(folder):
        return True
    if poetry and "project" not in written:
        raise bad(
            f"{folder / 'pyproject.toml'} has no [build-system], so its package cannot be built.",
            "Add the one that `poetry new` writes, or `package-mode = false` under [tool.poetry].",
        )
    return is_listed or _is_dynamic(folder, written)
