"""A project's requirements, whichever kind of file they came from, and helpers to read files."""

import hashlib
import json
import os
import re
from collections.abc import Collection, Iterable, Iterator
from contextlib import contextmanager
from dataclasses import dataclass, field
from pathlib import Path
from typing import Any, NamedTuple

import tomli_w
from packaging.requirements import Requirement
from packaging.specifiers import SpecifierSet
from packaging.utils import canonicalize_name

from ...catalog.tables import parse_toml
from ...model import nvidia
from ...model.findings import Finding, FindingError, error
from ...support.limits import FILE_SIZE
from ...support.secrets import hide
from ...support.text import read_text, redact
from ...support.versions import Wanted
from .variables import expanded, learn_variables

Table = dict[str, Any]  # a table of a TOML file

ORT_NAMES = ("onnxruntime", "onnxruntime-gpu")
LOCKED_INDEX = "locked-"  # how the names that we give to a lock's indexes begin
# uv's settings that affect only how source packages are built.
BUILD_SETTINGS = ("extra-build-dependencies", "build-constraint-dependencies")
OLD_SETUPTOOLS = "setuptools<81"  # it still has pkg_resources, which old setup.py files import


class Line(NamedTuple):
    """One requirement or option of a requirements file."""

    text: str
    folder: Path  # where its relative paths start
    is_constraint: bool = False
    file: Path | None = None  # None for a line of a list


@dataclass(frozen=True)
class Project:
    """Requirements in pip's format, with the settings that uv needs to resolve them."""

    folder: Path  # where its relative paths start
    lines: tuple[str, ...]
    file: Path | None = None  # where the lines come from; None for a list
    constraints: tuple[str, ...] = ()
    python: Wanted = Wanted()
    settings: Table = field(default_factory=dict)  # as under `tool.uv`
    indexed: tuple[str, ...] = ()  # the requirements for which `settings` names an index
    notes: tuple[Finding, ...] = ()
    logins: tuple[Table, ...] = ()  # indexes that uv needs to know only for their logins
    ort_index: str = ""  # the index that it names as the source of onnxruntime-gpu
    package: Path | None = None  # the folder of its own package, if that is installed
    from_lock: bool = False  # whether `lines` are the pins of a lock
    sources_locked: bool = False  # whether that lock says where every package comes from
    locked_wheels: frozenset[tuple[str, str, str]] = frozenset()  # name, version and URL
    declared: "Project | None" = None  # with a lock: the project that it was made from
    if_stale: str = ""  # with a lock: how to make it again
    added: tuple[Line, ...] = ()  # the other lines of a list that names the project

    @property
    def declared_lines(self) -> list[Line]:
        """The requirements that the lock was made from. There are none without a lock."""
        if not self.declared:
            return []
        texts = (text for text in self.declared.lines if not text.startswith("-"))
        return [Line(text, self.declared.folder, file=self.declared.file) for text in texts]

    @property
    def config(self) -> str:
        """The text of a pyproject.toml from which uv reads the settings."""
        if not self.settings and not self.logins:
            return ""
        # With a workspace of its own, uv looks for none in the folders above.
        uv: Table = self.settings | {"workspace": {}}
        if "exclude-newer" in uv:  # the plan chooses these by what fits the host, and not by date
            own = ["onnxruntime-gpu", "cuda-toolkit", *map(nvidia.cudnn_wheel, nvidia.MAJORS)]
            own += [each.wheel(major) for each in nvidia.LIBRARIES for major in nvidia.MAJORS]
            dates = uv.get("exclude-newer-package", {})
            uv["exclude-newer-package"] = {**dict.fromkeys(own, False), **dates}
        indexes = list(uv.get("index", ()))
        for entry in self.logins:
            if all(each.get("name") != entry.get("name") for each in indexes):
                indexes.append(entry)
        if indexes:
            uv["index"] = [each | {"url": expanded(each["url"])} for each in indexes]
        tables: Table = {"tool": {"uv": uv}}
        if self.indexed:
            needs = self.indexed
            tables["project"] = {"name": "ort-gpu-stack", "version": "0", "dependencies": needs}
        return tomli_w.dumps(tables)

    @property
    def identity(self) -> list[str]:
        """The settings that can change which packages are chosen, as text for a digest."""
        chosen = {key: value for key, value in self.settings.items() if key not in BUILD_SETTINGS}
        return [redact(json.dumps(chosen, sort_keys=True, default=str))] if chosen else []


def bad(message: str, remedy: str) -> FindingError:
    """Return a `bad-setting` error to raise, with any password taken out of its text."""
    return FindingError(error("bad-setting", redact(hide(message)), redact(hide(remedy))))


@contextmanager
def errors_of(path: Path) -> Iterator[None]:
    """Turn the errors from reading a malformed file into a `bad-setting` that names the file."""
    try:
        yield
    except (KeyError, TypeError, ValueError, AttributeError, RuntimeError) as problem:
        reasons = {KeyError: f"it lacks {problem}", RecursionError: "it is nested too deeply"}
        message = f"{path} is not a valid file of its kind: {reasons.get(type(problem), problem)}."
        raise bad(message, "Correct the file.") from None


def text_of(path: Path, largest: int = FILE_SIZE) -> str:
    """Return a file's text. Refuse a file that cannot be read or has over `largest` bytes."""
    try:
        if path.stat().st_size > largest:
            raise bad(f"{path} is larger than {largest >> 20} MB.", "Name a list of requirements.")
        return read_text(path)
    except OSError as problem:
        raise bad(f"Cannot read {path}: {problem.strerror}.", "Correct the path.") from None


def toml_of(path: Path) -> Table:
    """Parse a TOML file, and keep secret what the variables in its URLs stand for."""
    text = text_of(path)
    learn_variables(text)
    with errors_of(path):
        return parse_toml(text)


def pyproject_of(folder: Path) -> Table:
    """Parse a folder's pyproject.toml. The result is empty if there is none."""
    path = folder / "pyproject.toml"
    return toml_of(path) if path.is_file() else {}


def tool_table(data: Table, tool: str) -> Table:
    """Return `[tool.NAME]` of a parsed pyproject.toml, or an empty table."""
    return dict(data.get("tool", {}).get(tool, {}))


def require_plain_utf8(*paths: Path) -> None:
    """Refuse files that uv or a build backend could not read because of their encoding."""
    for path in filter(Path.is_file, paths):
        with path.open("rb") as stream:
            start = stream.read(3)
        if start.startswith((b"\xef\xbb\xbf", b"\xff\xfe", b"\xfe\xff")) or b"\0" in start:
            raise bad(
                f"{path} has a byte order mark or is UTF-16, which the project's tools reject.",
                "Save it as UTF-8 without a byte order mark.",
            )


def old_tools(folder: Path) -> list[str]:
    """List the older build tools that a project's setup.py cannot do without."""
    path = folder / "setup.py"
    text = path.read_bytes() if path.is_file() else b""
    return [OLD_SETUPTOOLS] if re.search(rb"(?m)^(from|import) .*\bpkg_resources\b", text) else []


def uv_settings(config: str) -> Table:
    """Return what the text of a pyproject.toml has under `tool.uv`."""
    return tool_table(parse_toml(config), "uv")


def address(folder: Path, place: str) -> str:
    """Return a URL as it is, and a path from `folder` as a `file:` URL."""
    if not place:
        raise ValueError("one of its addresses is empty")
    if "://" in place or place.startswith("${"):
        return place
    return (folder / place).resolve().as_uri()


def listed(value: Any) -> list[Any]:
    """Return a list as it is, and any other value as a list of one."""
    return value if isinstance(value, list) else [value]


def texts(value: object, what: str) -> list[str]:
    """Check a list of text, since a lone string would otherwise be read letter by letter."""
    if not isinstance(value, list) or not all(isinstance(item, str) for item in value):
        raise ValueError(f"{what} is not a list of text")
    return value


def required_python(table: Table) -> Wanted:
    """Return the `requires-python` of a `[project]` table or of a lock."""
    return Wanted(str(SpecifierSet(table.get("requires-python", ""))))


def name_of(requirement: Requirement) -> str:
    """Return the normalised name of the package that a requirement asks for."""
    return canonicalize_name(requirement.name)


def package_name(data: Table) -> str:
    """Return the normalised name in a parsed pyproject.toml. It is empty if the file has none."""
    name = data.get("project", {}).get("name") or tool_table(data, "poetry").get("name", "")
    return canonicalize_name(name)


def digest_of(lines: list[str]) -> str:
    """Return the SHA-256 of some lines, or an empty text if there are none."""
    return hashlib.sha256(os.fsencode("\n".join(lines))).hexdigest() if lines else ""


def check_extras(source: object, extras: Iterable[str], known: Collection[str]) -> None:
    """Refuse the names in `ort_extras` that are not among the `known` ones of `source`."""
    unknown = ", ".join(name for name in extras if name not in known)
    if unknown:
        has = ", ".join(sorted(known)) or "no extras or groups"
        raise bad(f"ort_extras names {unknown}, and {source} has {has}.", "Correct ort_extras.")
