"""A project's requirements, whichever kind of file they came from."""

import json
from collections.abc import Collection, Iterable, Iterator
from contextlib import contextmanager
from dataclasses import dataclass, field
from pathlib import Path
from typing import Any

import tomli_w
from packaging.markers import Marker
from packaging.specifiers import SpecifierSet

from ...catalog.tables import parse_toml
from ...model import nvidia
from ...model.findings import Finding, FindingError, error
from ...support.limits import FILE_SIZE
from ...support.secrets import hide
from ...support.text import read_text, redact
from ...support.versions import Wanted
from .variables import expanded, learn_variables

ORT_NAMES = ("onnxruntime", "onnxruntime-gpu")
LOCKED_INDEX = "locked-"  # how the names that we give to a lock's indexes begin
# uv's settings that bear only on how source packages are built.
BUILD_SETTINGS = ("extra-build-dependencies", "build-constraint-dependencies")


@dataclass(frozen=True)
class Project:
    folder: Path  # where its relative paths start
    lines: tuple[str, ...]
    constraints: tuple[str, ...] = ()
    python: Wanted = Wanted()
    settings: dict[str, Any] = field(default_factory=dict)  # as under `tool.uv`
    indexed: tuple[str, ...] = ()  # the requirements for which `settings` names an index
    notes: tuple[Finding, ...] = ()
    logins: tuple[
        dict[str, Any], ...
    ] = ()  # indexes that uv finds itself, and whose files we fetch
    from_lock: bool = False
    ort_index: str = ""

    @property
    def config(self) -> str:
        """The pyproject.toml from which uv reads the settings."""
        project = {"name": "ort-gpu-stack", "version": "0", "dependencies": self.indexed}
        # With a workspace of its own, uv looks for none in the folders above.
        uv: dict[str, Any] = self.settings | {"workspace": {}}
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
        tables = {"tool": {"uv": uv}} | ({"project": project} if self.indexed else {})
        return tomli_w.dumps(tables) if self.settings or self.logins else ""

    @property
    def identity(self) -> list[str]:
        """What, besides the lines, can change the packages that are chosen."""
        chosen = {key: value for key, value in self.settings.items() if key not in BUILD_SETTINGS}
        return [redact(json.dumps(chosen, sort_keys=True, default=str))] if chosen else []


def bad(message: str, remedy: str) -> FindingError:
    return FindingError(error("bad-setting", redact(hide(message)), remedy))


@contextmanager
def faults_of(path: Path) -> Iterator[None]:
    """Report a file whose syntax or structure is not what its name promises."""
    try:
        yield
    except (KeyError, TypeError, ValueError, AttributeError, RuntimeError) as fault:
        reason = {KeyError: f"it lacks {fault}", RecursionError: "it is nested too deeply"}
        message = f"{path} is not a valid file of its kind: {reason.get(type(fault), fault)}."
        raise bad(message, "Mend it.") from None


def text_of(path: Path, largest: int = FILE_SIZE) -> str:
    try:
        if path.stat().st_size > largest:
            raise bad(f"{path} is larger than {largest >> 20} MB.", "Name a list of requirements.")
        return read_text(path)
    except OSError as fault:
        raise bad(f"Cannot read {path}: {fault.strerror}.", "Mend the path.") from None


def toml_of(path: Path) -> dict[str, Any]:
    text = text_of(path)
    learn_variables(text)
    return parse_toml(text)


def uv_settings(config: str) -> dict[str, Any]:
    """Return what a pyproject.toml has under `tool.uv`."""
    return dict(parse_toml(config).get("tool", {}).get("uv", {}))


def address(folder: Path, place: str) -> str:
    """Return a URL as it is, and a path as a `file:` URL."""
    if not place:
        raise ValueError("one of its addresses is empty")
    return (
        place if "://" in place or place.startswith("${") else (folder / place).resolve().as_uri()
    )


def listed(value: Any) -> list[Any]:
    return value if isinstance(value, list) else [value]


def texts(value: object, what: str) -> list[str]:
    """Check a list of text, since a lone string would otherwise be read letter by letter."""
    if not isinstance(value, list) or not all(isinstance(item, str) for item in value):
        raise ValueError(f"{what} is not a list of text")
    return value


def required_python(table: dict[str, Any]) -> Wanted:
    return Wanted(str(SpecifierSet(table.get("requires-python", ""))))


def marked(line: str, *markers: Marker | str | None) -> str:
    """Add to a requirement without markers those that must all hold."""
    joined = " and ".join(f"({marker})" for marker in markers if marker)
    return f"{line} ; {Marker(joined)}" if joined else line


def unknown_extras(source: object, extras: Iterable[str], known: Collection[str]) -> None:
    if unknown := ", ".join(name for name in extras if name not in known):
        has = ", ".join(sorted(known)) or "no extras or groups"
        raise bad(f"ort_extras names {unknown}, and {source} has {has}.", "Mend ort_extras.")
