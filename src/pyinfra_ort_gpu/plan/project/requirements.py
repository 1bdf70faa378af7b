"""Reads `ort_requirements`: lines as in pip's requirements files, or a project's file."""

import hashlib
import os
import re
from dataclasses import dataclass, field, replace
from pathlib import Path
from urllib.parse import parse_qsl, unquote, urlsplit

from packaging.requirements import InvalidRequirement, Requirement
from packaging.utils import canonicalize_name
from packaging.version import Version

from ...support.local import local_path
from ...support.once import once
from ...support.text import redact
from ...support.versions import Wanted
from ..choose.model import Application
from ..packages.hashes import spelled, unhashed
from . import read_project
from .contents import Content, content_of
from .folders import Folder, with_folders
from .lines import LineReader, local
from .model import ORT_NAMES, bad
from .variables import expanded

_HASH = re.compile(r"\s+--hash[= ]\s*(\w+):(\w+)")
_FRAGMENT_HASH = re.compile(r"[#&](md5|sha\d+)=(\w+)")
_PATH = re.compile(
    r"(?P<name>[\w.\[\],-]+\s*@\s*)?(?P<path>.*?)(?P<rest>(\[[\w,. -]*\])?(\s*;.*)?)"
)
_PYTHONS = [Version(f"3.{minor}") for minor in range(6, 30)]
_ARCHIVES = (".whl", ".tar.gz", ".tgz", ".zip", ".tar.bz2")
_LISTS = (".txt", ".in", ".toml", ".lock", ".yml", ".yaml")  # how files of requirements end

_Pin = tuple[Requirement, list[str]]  # of ONNX Runtime, with its hashes


@once
def read_application(
    given: tuple[str, ...] | Path,
    arch: str,
    python: Version,
    extras: tuple[str, ...] = (),
    folder: Path | None = None,
) -> Application:
    """Read the requirements. `arch` and `python` decide the markers on a pin of ONNX Runtime."""
    application, hashes_of_pins = _read(given, extras, folder)
    pins = [pin for pin, _ in hashes_of_pins]
    applying = [pin for pin in pins if _applies(pin, arch, python)]
    # The plan may yet choose another Python, so the hashes for all of them are kept.
    hashes = list(application.hashes)
    for pin, listed in hashes_of_pins:
        if any(_applies(pin, arch, each) for each in (python, *_PYTHONS)):
            if application.require_hashes and not listed:
                raise unhashed([pin.name])
            hashes += [(canonicalize_name(pin.name), digest) for digest in listed]

    def wanted(*names: str) -> Wanted:
        parts = (str(pin.specifier) for pin in applying if canonicalize_name(pin.name) in names)
        return Wanted(",".join(filter(None, parts)))

    digest = _digest([str(python), *map(str, pins)]) if pins else ""
    cpu, gpu = map(wanted, ORT_NAMES)
    application = replace(application, hashes=tuple(hashes))
    return replace(application, ort=wanted(*ORT_NAMES), cpu=cpu, gpu=gpu, pins=digest)


def _applies(pin: Requirement, arch: str, python: Version) -> bool:
    host = {"sys_platform": "linux", "platform_system": "Linux", "os_name": "posix"}
    host |= {"platform_machine": arch, "python_version": str(python)}
    host["python_full_version"] = f"{python}.0"
    try:
        return not pin.marker or pin.marker.evaluate(host)
    except (ValueError, KeyError) as fault:
        message = f"A marker on the pin of ONNX Runtime cannot be decided: {fault}"
        raise bad(message, "Mend it in ort_requirements.") from None


@once
def _read(
    given: tuple[str, ...] | Path, extras: tuple[str, ...], folder: Path | None
) -> tuple[Application, list[_Pin]]:
    """Return the application without ONNX Runtime, and its pins of that."""
    project = read_project(given, extras, folder)
    reader, collected = LineReader(), _Collected()
    for text, is_constraint in ((project.lines, False), (project.constraints, True)):
        for line in reader.read("\n".join(text), project.folder, is_constraint):
            collected.add(*line)
    if not project.from_lock:  # a lock says itself where each package comes from
        project, added = with_folders(project, collected.folders)
        for line in reader.read("\n".join(dict.fromkeys(added)), project.folder):
            if line.text not in collected.lines:
                collected.add(*line)
    application = Application(
        tuple(dict.fromkeys(collected.lines)),
        _digest([*project.identity, *collected.identity]),
        constraints=tuple(dict.fromkeys(collected.constraints)),
        hashes=tuple(dict.fromkeys(collected.hashes)),
        python=project.python,
        config=project.config,
        notes=project.notes,
        former_digest=_digest([*project.identity, *collected.former]),
        hidden=tuple(collected.hidden),
        require_hashes=collected.require_hashes,
        from_lock=project.from_lock,
        ort_index=expanded(project.ort_index),
    )
    return application, collected.pins


@dataclass
class _Collected:
    """What the lines of an application have said so far."""

    lines: list[str] = field(default_factory=list)
    constraints: list[str] = field(default_factory=list)
    hashes: list[tuple[str, str]] = field(default_factory=list)
    pins: list[_Pin] = field(default_factory=list)
    folders: list[Folder] = field(default_factory=list)
    identity: list[str] = field(default_factory=list)  # what the digest is made of
    former: list[str] = field(default_factory=list)  # and what it was made of in older releases
    hidden: list[tuple[str, str]] = field(default_factory=list)
    require_hashes: bool = False
    anchored: dict[tuple[str, Path], tuple[str, Content | None, str]] = field(default_factory=dict)

    def add(self, written: str, folder: Path, is_constraint: bool) -> None:
        if written == "--require-hashes":
            self.require_hashes = True
            return
        options = _HASH.findall(written)
        written = _HASH.sub("", written)
        given = [] if written.startswith("-") else [*options, *_FRAGMENT_HASH.findall(written)]
        if (written, folder) not in self.anchored:  # which may hash a whole project
            self.anchored[written, folder] = _anchored(written, folder)
        line, content, rest = self.anchored[written, folder]
        requirement = _parsed(line)
        url = requirement.url if requirement else line.partition(" ")[0]
        name = canonicalize_name(requirement.name) if requirement else _file_name(line)
        hashes = [spelled(*each) for each in given]
        if requirement and name in ORT_NAMES:
            if requirement.url:
                message = f"ort_requirements gives a file for {requirement.name}."
                raise bad(message, "Move it to ort_wheel.")
            self.pins.append((requirement, hashes))  # it acts as ort_version, which no digest holds
            return
        self.hashes += [(name, digest) for digest in hashes]
        if given and url and (url.startswith("git+") or _folder_of(url)):
            message = f"ort_requirements gives a hash for {url}, which is not a file."
            raise bad(message, "Remove that hash, or name a wheel or a source package.")
        if content and not is_constraint:
            self._add_folder(url or "", rest, requirement)
        texts = (content.digest + rest, content.visible + rest) if content else [redact(line)] * 2
        sha256s = [digest for kind, digest in options if kind == "sha256"]
        others = "".join(f" {kind}:{digest}" for kind, digest in options if kind != "sha256")
        self.identity.append(f"{is_constraint} {texts[0]} {sha256s}{others}")
        self.former.append(f"{is_constraint} {texts[1]} {sha256s}")
        self.hidden += content.hidden if content else ()
        (self.constraints if is_constraint else self.lines).append(line)

    def _add_folder(self, url: str, rest: str, requirement: Requirement | None) -> None:
        if path := _folder_of(url):
            extras = re.findall(r"[\w.-]+", rest.partition(";")[0])
            extras += requirement.extras if requirement else ()
            self.folders.append((path, tuple(sorted(map(canonicalize_name, extras)))))


def _folder_of(url: str) -> Path | None:
    path = local_path(url.partition("[")[0]) if url.startswith("file:") else None
    return path if path and path.is_dir() else None


def _file_name(line: str) -> str:
    """Return the name of the file that a line gives by its address alone."""
    path = re.split(r"[\s?#]|\[[\w,. -]*\](?=$|\s|;)", line)[0]
    return unquote(path).rpartition("/")[2]


def _digest(lines: list[str]) -> str:
    return hashlib.sha256("\n".join(lines).encode()).hexdigest() if lines else ""


def _anchored(line: str, folder: Path) -> tuple[str, Content | None, str]:
    """If a line names a local file or project, give it a full address and hash its content.

    The last part of the result is the extras and markers that follow such a path.
    """
    match = _PATH.fullmatch(line)
    assert match
    text = match["path"]
    # Installers would take "requirements.txt" for the package of that name, which exists.
    if text.lower().endswith(_LISTS) and os.path.isfile(local(folder, text)):
        remedy = "Give that file by itself, not in a list. For pip's format, -r FILE serves too."
        raise bad(f"ort_requirements lists the file {text} as if it were a package.", remedy)
    inside = ""
    if text.startswith("file:"):
        inside = dict(parse_qsl(urlsplit(text).fragment)).get("subdirectory", "")
        text = unquote(urlsplit(text).path)
    elif (
        "://" in text
        or line.startswith("-")
        or not ("/" in text or text.startswith(".") or text.endswith(_ARCHIVES))
    ):
        return line, None, ""
    path = local(folder, text)
    if not os.path.exists(path):
        raise bad(f"ort_requirements names {path}, which does not exist.", "Mend the path.")
    rest = match["rest"].replace(";", " ;")
    url = path.as_uri()
    if inside:
        url = (path / inside).as_uri() if path.is_dir() else f"{url}#subdirectory={inside}"
    return f"{match['name'] or ''}{url}{rest}", content_of(path), rest


def _parsed(line: str) -> Requirement | None:
    """Parse a requirement, or return None for an option or an address without a name."""
    if line.startswith("-") or re.match(r"[\w+]+://", line):
        return None
    try:
        return Requirement(line)
    except InvalidRequirement as fault:
        reason = str(fault).partition("\n")[0]
        raise bad(
            f"{line!r} is no requirement: {reason}.",
            "Mend it. Besides pip's format, ort_requirements reads a pyproject.toml, "
            "uv.lock, pylock.toml or environment.yml, under those names.",
        ) from None
