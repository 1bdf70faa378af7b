"""A project's requirements, whichever kind of file they came from."""

import hashlib
import json
import os
from collections.abc import Collection, Iterable
from dataclasses import dataclass, field
from pathlib import Path
from typing import NamedTuple

import tomli_w
from packaging.requirements import Requirement
from packaging.utils import canonicalize_name

from ...model import nvidia
from ...model.findings import Finding
from ...support.text import redact
from ...support.versions import Wanted
from .files import bad
from .tables import Table
from .variables import expanded

ORT_NAMES = ("onnxruntime", "onnxruntime-gpu")
LOCKED_INDEX = "locked-"  # how the names that we give to a lock's indexes begin
# uv's settings that affect only how source packages are built.
BUILD_SETTINGS = ("extra-build-dependencies", "build-constraint-dependencies")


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


def name_of(requirement: Requirement) -> str:
    """Return the normalised name of the package that a requirement asks for."""
    return canonicalize_name(requirement.name)


def digest_of(lines: list[str]) -> str:
    """Return the SHA-256 of some lines, or an empty text if there are none."""
    return hashlib.sha256(os.fsencode("\n".join(lines))).hexdigest() if lines else ""


def check_extras(source: object, extras: Iterable[str], known: Collection[str]) -> None:
    """Refuse the names in `ort_extras` that are not among the `known` ones of `source`."""
    unknown = ", ".join(name for name in extras if name not in known)
    if unknown:
        has = ", ".join(sorted(known)) or "no extras or groups"
        raise bad(f"ort_extras names {unknown}, and {source} has {has}.", "Correct ort_extras.")
