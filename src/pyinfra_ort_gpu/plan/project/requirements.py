"""Makes the resolver's `Application` of `ort_requirements`.

Its digest covers what decides the dependencies. The code of local projects has digests of its own.
"""

import json
import re
from collections import Counter
from collections.abc import Callable, Iterable, Iterator
from dataclasses import dataclass, field, replace
from pathlib import Path

from packaging.requirements import Requirement
from packaging.version import Version

from ...catalog.uses import read_requirements
from ...support.local import sha256_file
from ...support.once import once
from ...support.text import redact
from ..choose.model import Application
from ..packages.hashes import normalize_hash
from ..packages.own import BuildSources, OwnPackage
from .entries import Entry, parse_entry
from .files import bad, pyproject_of
from .folders import Folder, with_folders, with_inner_folders
from .indexes import is_public, is_vendor_index
from .lines import LineReader
from .locked import checked_for_host
from .markers import can_apply, for_kernel, marker_for_kernel, with_markers
from .model import ORT_NAMES, Line, Project, digest_of, name_of
from .pins import OrtLine, with_ort_lines
from .read import read_project
from .tables import Table, package_name, tool_table
from .variables import expanded


@once
def read_application(
    given: tuple[str, ...] | Path,
    arch: str,
    python: Version,
    extras: tuple[str, ...] = (),
    folder: Path | None = None,
    kernel: str = "",
    builder: BuildSources = BuildSources(),  # noqa: B008
) -> Application:
    """Read `ort_requirements` for a host with this architecture, Python and kernel release.

    The paths in a list start from `folder`. Local projects are built, unless the cache has them.
    """
    application, ort_lines = _read(given, extras, folder, arch, kernel, builder)
    return with_ort_lines(application, ort_lines, arch, python, kernel)


_read_once = once(read_project)


@once
def _read(
    given: tuple[str, ...] | Path,
    extras: tuple[str, ...],
    start: Path | None,
    arch: str,
    kernel: str,
    builder: BuildSources,
) -> tuple[Application, list[OrtLine]]:
    """Return the application without ONNX Runtime, and its lines on that."""
    project = checked_for_host(_read_once(given, extras, start, builder), arch, kernel)
    found = collect(project, lambda path: "a folder")
    if not project.from_lock:  # a lock lists what its local projects need
        project, more = with_folders(project, [folder for folder, _ in found.folders])
        for entry in _entries(project, dict.fromkeys(more)):
            if entry.line.text not in found.lines:
                found.add(entry)
    if found.config_settings:
        settings = project.settings | {"config-settings-package": found.config_settings}
        project = replace(project, settings=settings)
    identity = [*project.identity, *found.identity]

    named = [folder for folder, entry in found.folders if can_apply(entry.marker, arch, kernel)]
    folders = [path for path, _ in (named if project.from_lock else with_inner_folders(named))]
    if project.package:
        folders.append(project.package)
    for_build = replace(project, lines=tuple(found.lines))
    own = {folder: builder.build(folder, for_build) for folder in dict.fromkeys(folders)}

    # uv need not look into these folders: their dependencies are among the lines already.
    opaque = [own[each] for each in own if project.from_lock or each == project.package]
    identity += [_dependencies(each, own[each]) for each in own if own[each] not in opaque]
    identity += sorted(own[each].file.name for each in own if each != project.package)
    lines = [for_kernel(line, kernel) for line in found.lines]
    if project.package:
        lines.append(f"{own[project.package].file.name} @ {project.package.as_uri()}")

    constraints = [for_kernel(line, kernel) for line in found.constraints]
    if project.from_lock:
        constraints += _versions_without_markers(found.lines)

    application = Application(
        tuple(dict.fromkeys(lines)),
        digest_of(identity or ["only its own package"] * len(own)),
        constraints=tuple(dict.fromkeys(constraints)),
        hashes=tuple(dict.fromkeys(found.hashes)),
        python=project.python,
        config=_config(_settings_for_kernel(project, kernel), lines, opaque),
        notes=project.notes,
        require_hashes=found.require_hashes,
        from_lock=project.from_lock,
        sources_locked=project.sources_locked,
        locked_wheels=project.locked_wheels,
        ort_index=expanded(project.ort_index),
        declared=tuple(_declared_names(project)),
        own_files=tuple(package.file for package in own.values()),
        own_code=tuple(sorted((package.file.name, package.digest) for package in own.values())),
        build_requires=tuple(package.build_requires for package in own.values()),
    )
    return application, [*found.ort_lines, *_declared_ort_lines(project, own)]


def _versions_without_markers(pins: list[str]) -> list[str]:
    """Return the locked version of each package that a lock has only once, and under a marker.

    Another release of ONNX Runtime than the locked one may need it where that marker is false.

    >>> _versions_without_markers(["a==1 ; os_name == 'nt'", "b==1 ; os_name == 'nt'", "b==2"])
    ['a==1']
    """
    found = (re.match(r"([\w.-]+)==([^\s;]+)\s*(;?)", line) for line in pins)
    matches = [match for match in found if match]
    counts = Counter(match[1] for match in matches)
    return [f"{match[1]}=={match[2]}" for match in matches if match[3] and counts[match[1]] == 1]


def _dependencies(folder: Path, package: OwnPackage) -> str:
    """Describe what a local project depends on, in a text that is the same on any controller."""
    requires = [re.sub(r"file://\S+", "file:", line) for line in package.requires]
    sources = tool_table(pyproject_of(folder), "uv").get("sources", {})
    return redact(json.dumps([requires, package.python, sources], sort_keys=True))


def _settings_for_kernel(project: Project, kernel: str) -> Project:
    """Evaluate `platform_release` in the markers of a project's sources and overrides."""

    def source(entry: Table) -> Table:
        if "marker" not in entry:
            return entry
        return entry | {"marker": marker_for_kernel(entry["marker"], kernel)}

    settings = dict(project.settings)
    if "sources" in settings:
        by_name = settings["sources"].items()
        settings["sources"] = {name: list(map(source, entries)) for name, entries in by_name}
    if "override-dependencies" in settings:
        settings["override-dependencies"] = [
            for_kernel(each, kernel) if isinstance(each, str) else each
            for each in settings["override-dependencies"]
        ]
    indexed = tuple(for_kernel(line, kernel) for line in project.indexed)
    return replace(project, settings=settings, indexed=indexed)


def _config(project: Project, lines: list[str], opaque: list[OwnPackage]) -> str:
    """Return the project's settings for uv, with those that follow from its lines."""
    settings = dict(project.settings)
    if opaque:
        blank = [{"name": each.file.name, "version": each.file.version} for each in opaque]
        settings["dependency-metadata"] = [*settings.get("dependency-metadata", ()), *blank]
    # A vendor's index has old copies of common packages. Where no index is private, no package
    # can be mistaken for another, so uv may go on to the next index, as pip would.
    options = (line.split() for line in lines if line.startswith("-"))
    urls = [words[1] for words in options if len(words) > 1 and "://" in words[1]]
    urls += [each["url"] for each in settings.get("index", ()) if not each.get("explicit")]
    if any(map(is_vendor_index, urls)) and all(
        is_vendor_index(url) or is_public(url) for url in urls
    ):
        settings.setdefault("index-strategy", "unsafe-first-match")
    return replace(project, settings=settings).config


def _declared_names(project: Project) -> Iterator[str]:
    """Yield the names and extras that a project with a lock asks for, besides ONNX Runtime."""
    lines = (line.text for line in (*project.declared_lines, *project.added))
    for each in read_requirements(lines):
        if name_of(each) not in ORT_NAMES:
            extras = f"[{','.join(sorted(each.extras))}]" if each.extras else ""
            yield with_markers(each.name + extras, each.marker)


def _declared_ort_lines(project: Project, own: dict[Path, OwnPackage]) -> Iterator[OrtLine]:
    """Yield the ranges of ONNX Runtime within which a project's lock has chosen."""
    lines = project.declared_lines
    for folder in own if project.from_lock else ():
        if folder != project.package:
            needs = own[folder].project_table["dependencies"]
            lines += [Line(text, folder, file=folder / "pyproject.toml") for text in needs]
    for line in lines:
        requirement = Requirement(line.text)
        if name_of(requirement) in ORT_NAMES:
            yield OrtLine(requirement, line, superseded=True)


@dataclass
class Collected:
    """The lines of an application, sorted by kind."""

    folder_digest: Callable[[Path], str]  # what stands for a local project in `identity`
    lines: list[str] = field(default_factory=list)
    constraints: list[str] = field(default_factory=list)
    hashes: list[tuple[str, str]] = field(default_factory=list)
    ort_lines: list[OrtLine] = field(default_factory=list)
    folders: list[tuple[Folder, Entry]] = field(default_factory=list)
    identity: list[str] = field(default_factory=list)  # what the digest is made of
    config_settings: Table = field(default_factory=dict)
    require_hashes: bool = False

    def add(self, entry: Entry, locked: bool = False) -> None:
        """Record one line. `locked` says that it comes from a lock."""
        if entry.text == "--require-hashes":
            self.require_hashes = True
            return
        hashes = tuple(normalize_hash(*each) for each in entry.hashes)
        if entry.requirement and entry.name in ORT_NAMES:
            if entry.url:
                message = f"ort_requirements gives a file for {entry.requirement.name}."
                raise bad(message, "Move it to ort_wheel.")
            # It acts as ort_version, which is no part of the digest.
            self.ort_lines.append(OrtLine(entry.requirement, entry.line, hashes, locked))
            return
        if hashes and (entry.folder or (entry.url or "").startswith("git+")):
            message = f"ort_requirements gives a hash for {entry.url}, which is not a file."
            raise bad(message, "Remove that hash, or name a wheel or a source package.")
        self.hashes += [(entry.name, digest) for digest in hashes]
        self._add_config_settings(entry)
        self.identity.append(self._identity(entry))
        if entry.line.is_constraint:
            self.constraints.append(entry.text)
            return
        self.lines.append(entry.text)
        if entry.folder:
            self.folders.append(((entry.folder, entry.extras), entry))

    def _identity(self, entry: Entry) -> str:
        """Describe a line for the digest. Stacks and locks store that, so its form must stay."""
        if entry.path and entry.folder:
            text = self.folder_digest(entry.path) + entry.suffix
        elif entry.path:
            text = sha256_file(entry.path) + entry.suffix
        else:
            text = redact(entry.text)
        sha256s = [digest for kind, digest in entry.hash_options if kind == "sha256"]
        others = "".join(f" {k}:{digest}" for k, digest in entry.hash_options if k != "sha256")
        return f"{entry.line.is_constraint} {text} {sha256s}{others}"

    def _add_config_settings(self, entry: Entry) -> None:
        for setting in entry.config_settings:
            key, _, value = setting.partition("=")
            if key.replace("-", "_") == "editable_mode":  # nothing is installed as editable
                continue
            name = entry.name if entry.requirement else ""
            if entry.folder and not name:
                name = package_name(pyproject_of(entry.folder))
            if not name:
                message = f"{entry.line.text!r} has --config-settings, and no package name."
                raise bad(message, "Write it as NAME @ PATH, followed by the option.")
            self.config_settings.setdefault(name, {}).setdefault(key, []).append(value)


def _entries(project: Project, texts: Iterable[str], is_constraint: bool = False) -> list[Entry]:
    text = Line("\n".join(texts), project.folder, is_constraint, project.file)
    return [parse_entry(line) for line in LineReader().read(text)]


def collect(project: Project, folder_digest: Callable[[Path], str]) -> Collected:
    """Sort a project's lines by kind."""
    found = Collected(folder_digest)
    added = [parse_entry(line) for line in project.added]
    overriding = {entry.name for entry in added if entry.overrides_lock}
    if not overriding.isdisjoint(ORT_NAMES):
        overriding.update(ORT_NAMES)
    for entry in _entries(project, project.lines):
        if not (project.from_lock and entry.name in overriding):
            found.add(entry, project.from_lock)
    for entry in (*added, *_entries(project, project.constraints, is_constraint=True)):
        found.add(entry)
    return found
