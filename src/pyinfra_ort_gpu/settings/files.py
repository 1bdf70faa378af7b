"""Reads `ort_files`: the files and folders of the controller that each generation holds."""

import os
import re
from collections.abc import Mapping
from dataclasses import dataclass
from pathlib import Path

from . import values

_NAME = re.compile(r"(?!\.\.?$)[^/\\\x00-\x1f\x7f]+")
_LONGEST_NAME = 255  # bytes


@dataclass(frozen=True)
class FileSource:
    """One entry of `ort_files`. Its path may be absent, since a bundle can stand in for it."""

    name: str
    path: Path


def files(value: object, folder: Path) -> tuple[FileSource, ...]:
    """Read a mapping of names to paths on the controller, which start from `folder`."""
    if not isinstance(value, Mapping):
        raise ValueError('names and their paths, such as {"models": "../app/models"}')
    sources = []
    for name, path in value.items():
        if not _is_file_name(name):
            raise ValueError(f"a plain name without slashes in place of {name!r}")
        if path is not None:
            sources.append(FileSource(name, values.controller_path(path, folder)))
    return tuple(sorted(sources, key=lambda source: source.name))


def _is_file_name(name: object) -> bool:
    if not isinstance(name, str) or not _NAME.fullmatch(name):
        return False
    return name.isprintable() and len(os.fsencode(name)) <= _LONGEST_NAME
