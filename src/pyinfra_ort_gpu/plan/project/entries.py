"""Parses one line of a requirements file: its package, its local path, and its options."""

import os
import re
from dataclasses import dataclass
from pathlib import Path
from urllib.parse import parse_qsl, unquote, urlsplit

from packaging.markers import InvalidMarker, Marker
from packaging.requirements import InvalidRequirement, Requirement
from packaging.utils import canonicalize_name

from ...local.folder import has_project_file
from .files import bad
from .lines import local
from .model import Line, name_of

_HASH = re.compile(r"\s+--hash[= ]\s*(\w+):(\w+)")
_FRAGMENT_HASH = re.compile(r"[#&](md5|sha\d+)=(\w+)")
_CONFIG_SETTING = re.compile(r"""\s+(?:--config-settings|-C)[= ]\s*((?:"[^"]*"|'[^']*'|\S)+)""")
_PATH = re.compile(
    r"(?P<name>[\w.\[\],-]+\s*@\s*)?(?P<path>.*?)(?P<rest>(\[[\w,. -]*\])?(\s*;.*)?)"
)
_ARCHIVES = (".whl", ".tar.gz", ".tgz", ".zip", ".tar.bz2")
_LISTS = (".txt", ".in", ".toml", ".lock", ".yml", ".yaml")  # how files of requirements end


@dataclass(frozen=True)
class Entry:
    """A parsed line."""

    line: Line
    text: str  # as uv gets it: without hashes and build options, and with a path as a full URL
    requirement: Requirement | None  # None for an option, or an address without a name
    path: Path | None  # the local file or folder that it names
    folder: Path | None  # the project in `path`, if that is a folder
    suffix: str  # the extras and the marker after that path
    hash_options: tuple[tuple[str, str], ...]  # the algorithm and digest of each --hash
    config_settings: tuple[str, ...]  # each KEY=VALUE for the package's build backend

    @property
    def is_option(self) -> bool:
        return self.text.startswith("-")

    @property
    def name(self) -> str:
        """The package's name, or else the name of the file that the line gives by its address."""
        if self.requirement:
            return name_of(self.requirement)
        path = re.split(r"[\s?#]|\[[\w,. -]*\](?=$|\s|;)", self.text)[0]
        return unquote(path).rpartition("/")[2]

    @property
    def url(self) -> str | None:
        return self.requirement.url if self.requirement else self.text.partition(" ")[0]

    @property
    def overrides_lock(self) -> bool:
        """Whether it gives a version or an address, which beside a project replaces its lock's."""
        return bool(self.requirement and (self.requirement.specifier or self.requirement.url))

    @property
    def hashes(self) -> list[tuple[str, str]]:
        """The algorithm and digest of each hash, from --hash and from the end of a URL."""
        return [] if self.is_option else [*self.hash_options, *_FRAGMENT_HASH.findall(self.text)]

    @property
    def extras(self) -> tuple[str, ...]:
        names = re.findall(r"[\w.-]+", self.suffix.partition(";")[0])
        names += self.requirement.extras if self.requirement else ()
        return tuple(sorted(map(canonicalize_name, names)))

    @property
    def marker(self) -> Marker | None:
        if self.requirement:
            return self.requirement.marker
        text = self.suffix.partition(";")[2]
        try:
            return Marker(text) if text else None
        except InvalidMarker:
            raise bad(f"{self.line.text!r} has an invalid marker.", "Correct it.") from None


def parse_entry(line: Line) -> Entry:
    """Parse a line. Refuse one that is malformed, or whose local path does not exist."""
    hashes = tuple(_HASH.findall(line.text))
    text = _HASH.sub("", line.text)
    settings = tuple(re.sub("[\"']", "", each) for each in _CONFIG_SETTING.findall(text))
    text = _CONFIG_SETTING.sub("", text)

    parts = _PATH.fullmatch(text)
    assert parts
    path = _local_path(parts["path"], line)
    if not path:
        return Entry(line, text, _requirement(text), None, None, "", hashes, settings)
    inside = dict(parse_qsl(urlsplit(parts["path"]).fragment)).get("subdirectory", "")
    folder = path / inside if path.is_dir() else None
    url = (folder or path).as_uri()
    if inside and not folder:
        url += f"#subdirectory={inside}"
    suffix = parts["rest"].replace(";", " ;")
    text = f"{parts['name'] or ''}{url}{suffix}"
    return Entry(line, text, _requirement(text), path, folder, suffix, hashes, settings)


def _local_path(text: str, line: Line) -> Path | None:
    """Return the file or folder that a line names, or None if `text` is not a path."""
    # Installers would take "requirements.txt" for the package of that name, which exists.
    if text.lower().endswith(_LISTS) and os.path.isfile(local(line.folder, text)):
        remedy = "Give that file by itself, not in a list. For pip's format, -r FILE works too."
        raise bad(f"ort_requirements lists the file {text} as if it were a package.", remedy)
    is_path = "/" in text or text.startswith(".") or text.endswith(_ARCHIVES)
    if text.startswith("file:"):
        text = unquote(urlsplit(text).path)
    elif not is_path or "://" in text or line.text.startswith("-"):
        return None

    # pip starts from the working folder. For requirements/prod.txt, that is usually the one above.
    starts = [line.folder, *line.folder.parents[:1]] if line.file else [line.folder]
    existing = [path for start in starts if os.path.exists(path := local(start, text))]
    if not existing:
        message = f"ort_requirements names {local(line.folder, text)}, which does not exist."
        raise bad(message, "Correct the path.")
    return next((p for p in existing if p.is_file() or has_project_file(p)), existing[0])


def _requirement(text: str) -> Requirement | None:
    """Parse a requirement, or return None for an option or an address without a name."""
    if text.startswith("-") or re.match(r"[\w+]+://", text):
        return None
    try:
        return Requirement(text)
    except InvalidRequirement as problem:
        reason = str(problem).partition("\n")[0]
        raise bad(
            f"{text!r} is no requirement: {reason}.",
            "Correct it. If the file is not in pip's format, name the project's folder instead.",
        ) from None
