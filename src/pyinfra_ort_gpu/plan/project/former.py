"""The digests that release 0.2 and earlier stored for an application.

They digested a local project's files along with its dependencies. They ignored the lock beside a
pyproject.toml, and the indexes and settings outside `tool.uv` of the file that they were given. A
stack, a lock or a hold that has such a digest must stay valid.
"""

import os
import subprocess
import zipfile
from collections.abc import Iterator
from contextlib import suppress
from dataclasses import replace
from fnmatch import fnmatch
from functools import partial
from pathlib import Path

from packaging.requirements import InvalidRequirement, Requirement
from packaging.utils import canonicalize_name
from packaging.version import Version

from ...local.folder import is_lock
from ...model.findings import FindingError
from ...model.stack import Lock, Spec
from ...support.local import sha256_file
from ...support.once import once
from ..choose.model import Application
from ..packages.own import describe
from .conda import load_environment
from .files import errors_of, text_of, toml_of
from .groups import groups_of
from .indexes import OPTIONS
from .location import workspace_root
from .markers import host_environment
from .model import ORT_NAMES, Project, digest_of, name_of
from .pins import with_ort_lines
from .pyproject import declared_requirements, read_pyproject
from .read import read_lock_alone
from .requirements import collect
from .tables import Table, address, as_list, tool_table

# What did not count: files that tools leave anywhere in a project, and builds at its top.
_IGNORED = (
    *("__pycache__", "*.egg-info", "*.pyc", "*.log", "node_modules", ".git", ".hg", ".svn"),
    *(".venv*", ".tox", ".nox", ".eggs", ".cache", ".*_cache", ".hypothesis", ".coverage*"),
    *(".idea", ".vscode", ".ipynb_checkpoints", ".DS_Store", ".*.sw?", ".#*"),
)
_BUILT = ("build", "dist", "venv")


@once
def former_applications(
    given: tuple[str, ...] | Path,
    arch: str,
    python: Version,
    extras: tuple[str, ...],
    start: Path | None,
) -> list[Application]:
    """Return the application as each earlier release would have read it."""
    applications = []
    for with_hidden in (True, False):  # 0.1 ignored hidden files
        with suppress(FindingError, OSError):  # they would have refused it, and stored nothing
            project = _former_project(given, extras, start)
            found = collect(project, partial(_folder_digest, with_hidden=with_hidden))
            digest = digest_of([*project.identity, *found.identity])
            application = Application(
                tuple(found.lines),
                digest,
                constraints=tuple(found.constraints),
                config=project.config,
            )
            applications.append(with_ort_lines(application, found.ort_lines, arch, python, ""))
    return applications


def as_stored(application: Application, spec: Spec, lock: Lock) -> Application | None:
    """Return the application under the former digest of a stack or a lock file, so that it stays.

    Returns None if what was stored is wrong: it lacks a requirement, has another version than the
    project's lock, or holds other code than the folder does.
    """
    stored = {package.name: package for package in lock.packages}
    own = dict(application.own_code)
    environment = host_environment(spec.wheel.build.arch, spec.python.version)
    for line in application.lines:
        with suppress(InvalidRequirement):
            wanted = Requirement(line)
            if name_of(wanted) in own or name_of(wanted).startswith(("nvidia-", "cuda-toolkit")):
                continue
            package = stored.get(name_of(wanted))
            is_met = package and wanted.specifier.contains(package.version, prereleases=True)
            if not is_met and (not wanted.marker or wanted.marker.evaluate(environment)):
                return None

    application = replace(application, digest=spec.application)
    if spec.own_code or not own.keys() <= stored.keys():
        return application
    for name, digest in own.items():
        with suppress(OSError, zipfile.BadZipFile):  # another controller may have built it
            if describe(stored[name].path).digest != digest:
                return None
    return replace(application, own_code=(), own_files=(), build_requires=())


def _former_project(
    given: tuple[str, ...] | Path, extras: tuple[str, ...], start: Path | None
) -> Project:
    if not isinstance(given, Path):
        return Project(start or Path.cwd(), given)
    with errors_of(given):
        if is_lock(given):
            return read_lock_alone(given, extras)
        if given.suffix.lower() == ".toml":
            return _former_pyproject(given, extras)
        is_conda = given.suffix.lower() in (".yml", ".yaml")
        lines = load_environment(given)[1] if is_conda else [text_of(given)]
        return Project(given.parent, tuple(lines), given)


def _former_pyproject(path: Path, extras: tuple[str, ...]) -> Project:
    """Read a pyproject.toml. Its folder was a requirement if only a build told its dependencies."""
    data = toml_of(path)
    own = tool_table(data, "uv")
    direct = {*map(name_of, declared_requirements(data, extras)), *ORT_NAMES}
    sources = {k: v for k, v in own.get("sources", {}).items() if canonicalize_name(k) in direct}
    for_uv = data | {"tool": {"uv": own | {"sources": sources}}}
    project = read_pyproject(path, for_uv, extras, _former_settings(path.parent, own))
    poetry = tool_table(data, "poetry")
    if "project" in data:
        in_poetry = "dependencies" in poetry and "dependencies" not in data["project"]
        computed = in_poetry or "dependencies" in data["project"].get("dynamic", ())
    else:
        computed = bool(poetry) or any(
            path.with_name(n).exists() for n in ("setup.py", "setup.cfg")
        )
    if not computed:
        return project
    named = ",".join(name for name in extras if name not in groups_of(data))
    return replace(
        project, lines=(*project.lines, path.parent.as_uri() + f"[{named}]" * bool(named))
    )


def _former_settings(folder: Path, own: Table) -> Table:
    """Join a project's `own` table `tool.uv` with its workspace's, and with no other settings."""
    root, shared = workspace_root(folder, own)
    uv = shared | own
    indexes = [*own.get("index", ()), *(shared.get("index", ()) if shared != own else ())]
    uv["index"] = [each | {"url": address(root, each["url"])} for each in indexes]
    return uv | {key: as_list(uv[key]) for key in OPTIONS if key in uv}


def _folder_digest(folder: Path, with_hidden: bool) -> str:
    files = _listed_by_git(folder) or [file.relative_to(folder) for file in _walk(folder, _BUILT)]
    locks = {f.parent for f in files if f.match("pylock.*.toml") and not _is_hidden(f)} - {Path()}
    lines = {
        file: f"{file} {sha256_file(folder / file)}"
        for file in sorted(files)
        if (folder / file).is_file() and locks.isdisjoint(file.parents) and not _is_ignored(file)
    }
    visible = digest_of([lines[file] for file in lines if not _is_hidden(file)] or [""])
    hidden = [lines[file] for file in lines if _is_hidden(file)]
    return digest_of([visible, *hidden]) if with_hidden else visible


def _listed_by_git(folder: Path) -> list[Path]:
    """List the files that git takes for the project's source, if it is in a repository."""
    command = ["git", "ls-files", "-z", "--cached", "--others", "--exclude-standard"]
    try:
        listing = subprocess.run(command, cwd=folder, capture_output=True, timeout=60).stdout
    except (OSError, subprocess.TimeoutExpired):
        return []
    return [Path(os.fsdecode(name)) for name in listing.split(b"\0") if name]


def _walk(folder: Path, skipped: tuple[str, ...] = ()) -> Iterator[Path]:
    for entry in folder.iterdir():
        if entry.name in skipped or _is_ignored(Path(entry.name)):
            continue
        if not entry.is_dir() or entry.is_symlink():
            yield entry
        elif not (entry.name.startswith(".") and (entry / "pyvenv.cfg").exists()):
            yield from _walk(entry)


def _is_ignored(file: Path) -> bool:
    return any(fnmatch(part, pattern) for part in file.parts for pattern in _IGNORED)


def _is_hidden(file: Path) -> bool:
    return any(part.startswith(".") for part in file.parts)
