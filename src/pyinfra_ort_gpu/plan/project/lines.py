"""Reads the lines of a requirements file in pip's format, and of the files that it includes."""

import os
import re
from collections.abc import Iterator
from pathlib import Path

from .files import bad, text_of
from .model import Line
from .variables import expanded

_OPTION = re.compile(r"(--[\w-]+|-\w)(?:\s*=?\s*)(.*)")
_NEXT_OPTION = re.compile(r" (?=--(?!hash\b|config-settings\b)[a-z]|-[if] )")
# As for pip, it does not continue, unless it is a requirement whose options follow.
_COMMENT_WITH_BACKSLASH = re.compile(r"^[ \t]*#.*\\[ \t]*\n(?![ \t]+--)", re.MULTILINE)
_CONSTRAINTS = ("-c", "--constraint")
_INCLUDES = ("-r", "--requirement", *_CONSTRAINTS)
_INDEXES = ("-i", "--index-url", "--extra-index-url")
_LINKS = ("-f", "--find-links")
_DEEPEST = 50  # files that include each other
# Stored digests count a file's lines each time that it is included. Includes that double at each
# level would make that endless, so past this many repeated lines, a file counts only once.
_REPEATS = 5000


class LineReader:
    """Splits text in pip's format into `Line`s, and follows its `-r` and `-c` options."""

    def __init__(self) -> None:
        self.files: dict[tuple[Path, bool], list[str]] = {}
        self.repeats = 0

    def read(self, text: Line) -> Iterator[Line]:
        """Yield the requirements and options of a text of many lines, with includes in place."""
        return self._lines(_logical_lines(text.text, text.folder), text, ())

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
        origin = Line("", path.parent, is_constraint, path)
        yield from self._lines(self.files[key], origin, (*within, real))

    def _lines(self, lines: list[str], origin: Line, within: tuple[Path, ...]) -> Iterator[Line]:
        folder = origin.folder
        for line in lines:
            name, value = _option_and_value(line)
            if name in _INCLUDES:
                if "://" in value:
                    raise bad(f"{name} names {value}.", "Download that file, and name the copy.")
                path = folder / os.path.expanduser(value.removeprefix("file:"))
                yield from self._file(path, origin.is_constraint or name in _CONSTRAINTS, within)
                continue
            if name in (*_INDEXES, *_LINKS) and not value:
                raise bad(f"{name} has no address.", "Give one, or set the variable that holds it.")
            if name in ("-e", "--editable"):  # a generation never changes, so nothing is editable
                name = ""
            elif name in _LINKS and "://" not in value:
                name = "--find-links"
                value = local(folder, value).as_uri()
            elif name in _INDEXES and not re.search(r"://|\$\{|^/\S*$", value):
                value = local(folder, value).as_uri()
            yield origin._replace(text=f"{name} {value}".strip())


def _option_and_value(line: str) -> tuple[str, str]:
    """Split a line into its option, which is empty for a requirement, and the unquoted rest.

    >>> _option_and_value('-r "a b.txt"'), _option_and_value("numpy")
    (('-r', 'a b.txt'), ('', 'numpy'))
    """
    option = _OPTION.fullmatch(line)
    if not option:
        return "", line
    quoted = re.fullmatch(r"""(["'])(.*)\1""", option[2])
    return option[1], quoted[2] if quoted else option[2].replace("\\ ", " ")


def _logical_lines(text: str, folder: Path) -> list[str]:
    """Split a text into requirements and single options, without comments or variables."""
    lines: list[str] = []
    text = _COMMENT_WITH_BACKSLASH.sub("", text)
    for raw in re.sub(r"\\[ \t]*\n", " ", text).splitlines():
        without_comment = re.sub(r"(^|\s)#.*", "", raw)
        line = expanded(" ".join(without_comment.split()))
        if "\0" in line:
            raise bad(f"A requirements file in {folder} is not text.", "Save it as UTF-8.")
        if line:
            lines += _NEXT_OPTION.split(line) if line.startswith("-") else [line]
    return lines


def local(folder: Path, text: str) -> Path:
    """Return the full path for one that starts from `folder` or from `~`."""
    return Path(os.path.realpath(folder / os.path.expanduser(text)))
