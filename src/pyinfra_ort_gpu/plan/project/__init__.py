"""Turns the files that projects have into lines of a requirements file. It needs no network."""

from pathlib import Path

from .conda import read_environment
from .locks import read_pylock, read_uv_lock
from .model import Project, faults_of, text_of, unknown_extras
from .pyproject import in_folder, read_pyproject


def read_project(
    given: tuple[str, ...] | Path, extras: tuple[str, ...], folder: Path | None = None
) -> Project:
    """Read `ort_requirements`. A file's name says its kind. A list's paths start from `folder`."""
    if not isinstance(given, Path):
        unknown_extras("a list of requirements", extras, ())
        return in_folder(folder or Path.cwd(), given)
    name = given.name.lower()
    if name.endswith((".yml", ".yaml")):
        read = read_environment
    elif name.endswith("uv.lock"):
        read = read_uv_lock
    elif name.endswith(".toml"):
        read = read_pylock if name.startswith("pylock") else read_pyproject
    else:
        read = read_requirements
    with faults_of(given):
        return read(given, extras)


def read_requirements(path: Path, extras: tuple[str, ...]) -> Project:
    unknown_extras(path, extras, ())
    return in_folder(path.parent, (text_of(path),))
