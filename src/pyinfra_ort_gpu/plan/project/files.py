"""Reads a project's files, and turns what is wrong with one into a `bad-setting` error."""

import re
from collections.abc import Iterator
from contextlib import contextmanager
from pathlib import Path

from ...catalog.tables import parse_toml
from ...model.findings import FindingError, error
from ...support.limits import FILE_SIZE
from ...support.secrets import hide
from ...support.text import read_text, redact
from .tables import Table
from .variables import learn_variables

OLD_SETUPTOOLS = "setuptools<81"  # it still has pkg_resources, which old setup.py files import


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


def setuptools_limits(folder: Path) -> list[str]:
    """Return a limit on setuptools if the folder's setup.py imports pkg_resources, or else []."""
    path = folder / "setup.py"
    text = path.read_bytes() if path.is_file() else b""
    return [OLD_SETUPTOOLS] if re.search(rb"(?m)^(from|import) .*\bpkg_resources\b", text) else []
