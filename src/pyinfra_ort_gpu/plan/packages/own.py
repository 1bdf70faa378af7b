"""Builds the application's own packages from their folders on the controller.

A package counts by what its wheel holds. So an edit makes a new generation exactly if the wheel
packs that file, whether git tracks it or not. The wheel is built again only after a change in the
folder, or in what the last build read outside it. The build tools then come from uv's cache if
they are there.
"""

import hashlib
import json
import os
import re
import tarfile
import time
import zipfile
from collections.abc import Iterable, Iterator
from contextlib import suppress
from dataclasses import asdict, dataclass, replace
from fnmatch import translate
from pathlib import Path
from typing import IO

from packaging.metadata import parse_email
from packaging.requirements import Requirement
from packaging.utils import canonicalize_name

from ...model.findings import FindingError, error
from ...model.stack import Artifact
from ...support.local import cache_dir, scratch_dir, sha256_file, write_atomically
from ...support.once import once
from ..git import git_output
from ..project.files import bad, pyproject_of, require_plain_utf8, setuptools_limits, text_of
from ..project.markers import partly_evaluated, with_markers
from ..project.model import Project, digest_of
from ..project.tables import Table, package_name, uv_settings
from .indexes import Indexes, indexes_for
from .reads import paths_read, recording
from .recent import note_use

# What tools keep in a project. No wheel packs these, and they change all the time.
_TOOL_FILES = (
    *(".git", ".hg", ".svn", "__pycache__", "*.egg-info", ".tox", ".nox", ".eggs", ".pixi"),
    *(".*_cache", ".hypothesis", ".idea", ".ipynb_checkpoints"),
)
_IS_TOOL_FILE = re.compile("|".join(map(translate, _TOOL_FILES)))
_COMPILED = (".c", ".cc", ".cpp", ".cxx", ".cu", ".pyx", ".rs", ".f", ".f90", ".go")
_VIRTUAL_ENV_FILES = ("pyvenv.cfg", "conda-meta")
# These differ between releases of a build tool, or repeat what counts in another way.
_BOOKKEEPING = re.compile(r"[^/]+\.dist-info/(?!entry_points\.txt).*|(.*/)?PKG-INFO")


@dataclass(frozen=True)
class OwnPackage:
    """A local project, built."""

    file: Artifact  # a wheel, or a source package if the host must compile it
    digest: str  # of what that file holds
    requires: tuple[str, ...]
    extras: tuple[str, ...]
    python: str
    build_requires: tuple[str, ...] = ()

    @property
    def project_table(self) -> Table:
        """The `[project]` table that would declare the same dependencies."""

        def lines(extra: str) -> Iterator[str]:
            for requirement in map(Requirement, self.requires):
                marker = str(requirement.marker or "")
                requirement.marker = None
                if not extra and not re.search(r"\bextra\b", marker):
                    yield with_markers(str(requirement), marker)
                elif extra and f'extra == "{extra}"' in marker:
                    rest = partly_evaluated(
                        marker, "extra", lambda text: text == f'extra == "{extra}"'
                    )
                    yield with_markers(str(requirement), rest)

        return {
            "name": self.file.name,
            "requires-python": self.python,
            "dependencies": list(lines("")),
            "optional-dependencies": {extra: list(lines(extra)) for extra in self.extras},
        }


@dataclass(frozen=True)
class BuildSources:
    """Says where the tools that build a project come from, besides the project's own indexes."""

    index_url: str | None = None
    tools: tuple[Path, ...] = ()  # folders with their wheels, as a bundle has them

    def build(self, folder: Path, project: Project) -> OwnPackage:
        """Build a folder, with the indexes and settings of `project`."""
        options = [line for line in project.lines if line.startswith("-")]
        indexes = indexes_for(self.index_url, options, project.config)
        links = (*indexes.links, *(each.as_uri() for each in self.tools))
        return build_folder(folder, replace(indexes, links=links), project.config)


@once
def build_folder(folder: Path, indexes: Indexes, config: str) -> OwnPackage:
    """Return a folder's package, from the cache unless the folder has changed since."""
    data = pyproject_of(folder)
    name = package_name(data) or canonicalize_name(folder.name)
    options = uv_settings(config).get("config-settings-package", {}).get(name)
    state = digest_of([*_state_of(folder), repr(options)])
    note = cache_dir() / "projects" / hashlib.sha256(os.fsencode(folder)).hexdigest()
    package = None
    with suppress(OSError, ValueError, LookupError, TypeError):
        known = json.loads(note.read_text("utf-8"))
        file = Artifact(**known["file"])
        is_same = known["state"] == state and known["outside"] == _stamps(known["outside"])
        if is_same and sha256_file(file.path) == file.sha256:
            note_use(file.name, file.path.parent)
            package = _described(file, known["digest"])
    if not package:
        started = time.time_ns()
        with scratch_dir() as log:
            package = describe(_build(folder, name, indexes, config, recording(log)))
            outside = _stamps(paths_read(log, outside=folder))
        known = {"state": state, "digest": package.digest, "file": asdict(package.file)}
        # A file that changed during the build may have been read before that.
        known["outside"] = {
            path: None if isinstance(stamp, int) and stamp > started else stamp
            for path, stamp in outside.items()
        }
        with suppress(OSError):
            write_atomically(note, json.dumps(known))
    tools = data.get("build-system", {}).get("requires", ["setuptools"])
    return replace(package, build_requires=(*tools, *setuptools_limits(folder)))


def _stamps(paths: Iterable[str]) -> dict[str, int | list[str]]:
    """Return when each file last changed, and the names in each folder. Others are left out."""
    stamps: dict[str, int | list[str]] = {}
    for path in paths:
        with suppress(OSError):
            is_folder = os.path.isdir(path)
            stamps[path] = sorted(os.listdir(path)) if is_folder else os.stat(path).st_ctime_ns
    return stamps


def _build(
    folder: Path, name: str, indexes: Indexes, config: str, variables: dict[str, str]
) -> Path:
    """Build a wheel. If it has compiled code, return a source package for the host to build."""
    from .sources import refuse_options_on_host, run_build  # most runs build nothing

    require_plain_utf8(folder / "pyproject.toml", folder / "setup.cfg")
    failure = error(
        "unresolvable",
        f"The project in {folder} does not build.",
        "Correct it, so that `uv build` works there. If only its dependencies are to be installed, "
        "set `package = false` under [tool.uv], or `package-mode = false` under [tool.poetry]. If "
        "only the build can tell them, name a requirements file in ort_requirements instead.",
    )

    def built(kind: str) -> Path:
        with suppress(FindingError):
            return run_build(folder, name, [kind, "--offline"], indexes, config, failure, variables)
        return run_build(folder, name, [kind], indexes, config, failure, variables)

    wheel: Path | None
    try:
        wheel = built("--wheel")
    except FindingError:
        if not any(path.suffix in _COMPILED for path in _files_in(folder, set())):
            raise
        wheel = None  # the controller lacks a compiler, say; the host may have one
    if wheel and wheel.name.endswith("-none-any.whl"):
        return wheel
    refuse_options_on_host(name, config)
    return built("--sdist")


def describe(path: Path) -> OwnPackage:
    """Read a wheel or a source package. Its digest ignores how and when it was built."""
    from .sources import local_artifact

    hashes = []
    for name, mode, stream in _members(path):
        if not _BOOKKEEPING.fullmatch(name):
            digest = hashlib.sha256()
            while block := stream.read(1 << 20):
                digest.update(block)
            executable = " executable" if mode & 0o111 else ""
            hashes.append(f"{name} {digest.hexdigest()}{executable}")
    file = local_artifact(path)
    return _described(file, digest_of([file.name, file.version, *sorted(hashes)]))


def _described(file: Artifact, digest: str) -> OwnPackage:
    pattern = r"[^/]+(\.dist-info/METADATA|/PKG-INFO)"
    text = next(data.read() for name, _, data in _members(file.path) if re.fullmatch(pattern, name))
    metadata, _ = parse_email(text)
    requires = tuple(sorted(str(Requirement(each)) for each in metadata.get("requires_dist", ())))
    extras = tuple(sorted(map(canonicalize_name, metadata.get("provides_extra", ()))))
    return OwnPackage(file, digest, requires, extras, metadata.get("requires_python", ""))


def _members(path: Path) -> Iterator[tuple[str, int, IO[bytes]]]:
    """Yield the name, the mode and the content of each file in a wheel or a source package."""
    if zipfile.is_zipfile(path):
        with zipfile.ZipFile(path) as zipped:
            for entry in zipped.infolist():
                if not entry.is_dir():
                    yield entry.filename, entry.external_attr >> 16, zipped.open(entry)
    else:
        with tarfile.open(path) as tarred:
            for member in tarred:
                stream = tarred.extractfile(member) if member.isfile() else None
                if stream:
                    yield member.name, member.mode, stream


def _state_of(folder: Path) -> list[str]:
    """Describe the files of a project, without reading any large one.

    Those outside its folder count if its pyproject.toml names them, since the reads of a build tool
    that is not written in Python are not recorded.
    """
    config = folder / "pyproject.toml"
    outside = re.findall(r"""["'](\.\./[^"'*]+)""", text_of(config)) if config.is_file() else []
    seen: set[str] = set()
    # Some projects take their version from the nearest tag and the commit.
    state = [git_output(folder, "describe", "--tags", "--long", "--always")]
    try:
        for top in (folder, *(folder / each for each in outside)):
            for path in _files_in(top, seen):
                stat = path.stat()
                # Builds write such files as _version.py anew each time, so their time says nothing.
                change = sha256_file(path) if path.suffix == ".py" else stat.st_ctime_ns
                state.append(f"{path} {stat.st_size} {stat.st_mode} {change}")
    except OSError as problem:
        message = f"Cannot read {problem.filename}: {problem.strerror}."
        raise bad(message, "Make it readable, or move it out of the project.") from None
    return state


def _files_in(path: Path, seen: set[str]) -> Iterator[Path]:
    """Yield the files under a path, following links, and skipping environments and tools' files."""
    if os.path.isfile(path):
        yield path
    elif (
        os.access(path, os.R_OK | os.X_OK) and path.is_dir() and os.path.realpath(path) not in seen
    ):
        seen.add(os.path.realpath(path))
        names = sorted(os.listdir(path))
        if path != cache_dir() and not any(mark in names for mark in _VIRTUAL_ENV_FILES):
            for name in names:
                if not _IS_TOOL_FILE.match(name):
                    yield from _files_in(path / name, seen)
