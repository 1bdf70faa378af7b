"""Reads the lines of a requirements file in pip's format, and of the files that it includes."""

import os
import re
from collections.abc import Iterator
from pathlib import Path
from typing import NamedTuple

from .model import bad, text_of
from .variables import expanded

_OPTION = re.compile(r"(--[\w-]+|-\w)(?:\s*=?\s*)(.*)")
_NEXT_OPTION = re.compile(r" (?=--(?!hash\b|config-settings\b)[a-z]|-[if] )")
_INCLUDES = ("-r", "--requirement", "-c", "--constraint")
_INDEXES = ("-i", "--index-url", "--extra-index-url")
_DEEPEST = 50  # files that include each other
# Stored digests count a file's lines each time that it is included. Includes that double at each
# level would make that endless, so past this many repeated lines, a file counts only once.
_REPEATS = 5000


class Line(NamedTuple):
    text: str
    folder: Path  # where its paths start
    is_constraint: bool


class LineReader:
    def __init__(self) -> None:
        self.files: dict[tuple[Path, bool], list[str]] = {}
        self.repeats = 0

    def read(self, text: str, folder: Path, is_constraint: bool = False) -> Iterator[Line]:
        """Yield the requirements and options in a text, with the included files in their places."""
        return self._lines(_logical_lines(text, folder), folder, is_constraint, ())

    def _file(self, path: Path, is_constraint: bool, within: tuple[Path, ...]) -> Iterator[Line]:
        real = path.resolve()
        if real in within:
            raise bad(f"{path} includes itself.", "Remove that -r or -c line.")
        if len(within) > _DEEPEST:
            raise bad(f"{path} is included more than {_DEEPEST} files deep.", "Join those files.")
        key = (path.parent.resolve() / path.name, is_constraint)
        if key not in self.files:
            self.files[key] = _logical_lines(text_of(path), path.parent)
        elif self.repeats > _REPEATS:
            return
        else:
            self.repeats += len(self.files[key]) + 1
        yield from self._lines(self.files[key], path.parent, is_constraint, (*within, real))

    def _lines(
        self, lines: list[str], folder: Path, is_constraint: bool, within: tuple[Path, ...]
    ) -> Iterator[Line]:
        for line in lines:
            option = _OPTION.fullmatch(line)
            name, value = (option[1], option[2]) if option else ("", line)
            if option and (quoted := re.fullmatch(r"""(["'])(.*)\1""", value)):
                value = quoted[2]
            if name in _INCLUDES:
                if "://" in value:
                    raise bad(f"{name} names {value}.", "Download that file, and name the copy.")
                path = folder / os.path.expanduser(value.removeprefix("file:"))
                yield from self._file(path, is_constraint or name in _INCLUDES[2:], within)
                continue
            if name in (*_INDEXES, "-f", "--find-links") and not value:
                raise bad(f"{name} has no address.", "Give one, or set the variable that holds it.")
            if name in ("-e", "--editable"):  # a generation never changes, so nothing is editable
                name = ""
            elif name in ("-f", "--find-links") and "://" not in value:
                name, value = "--find-links", local(folder, value).as_uri()
            elif name in _INDEXES and "://" not in value and "${" not in value:
                value = local(folder, value).as_uri()
            yield Line(f"{name} {value}".strip(), folder, is_constraint)


def _logical_lines(text: str, folder: Path) -> list[str]:
    """Split a text into requirements and single options, without comments or variables."""
    lines: list[str] = []
    for raw in re.sub(r"\\[ \t]*\n", " ", text).splitlines():
        line = expanded(" ".join(re.sub(r"(^|\s)#.*", "", raw).split()))
        if "\0" in line:
            raise bad(f"A requirements file in {folder} is not text.", "Save it as UTF-8.")
        if line:
            lines += _NEXT_OPTION.split(line) if line.startswith("-") else [line]
    return lines


def local(folder: Path, text: str) -> Path:
    """Place a path. The home folder of a user that does not exist stays as it was written."""
    return Path(os.path.realpath(folder / os.path.expanduser(text)))
