"""Reads a project's lock in pip's format, as Rye, pip-compile and `uv pip compile` write it."""

from dataclasses import replace
from pathlib import Path

from .entries import parse_entry
from .lines import LineReader
from .markers import marked
from .model import Line, Project, package_name, pyproject_of, text_of


def compiled_pins(path: Path, declared: Project) -> Project:
    """Return the lock's pins without the project itself. `declared` is that project, unlocked.

    Such a lock does not say where each package came from, so the project's indexes still apply.
    """
    lines = [line for line in declared.lines if line.startswith("-")]
    for line in LineReader().read(Line(text_of(path), path.parent, file=path)):
        entry = parse_entry(line)
        if entry.folder == declared.folder:
            continue
        name = package_name(pyproject_of(entry.folder)) if entry.folder else ""
        text = entry.text
        if name and entry.folder and not entry.requirement:
            text = marked(f"{name} @ {entry.folder.as_uri()}", entry.marker)
        lines.append(text + "".join(f" --hash={kind}:{d}" for kind, d in entry.hash_options))
    return replace(declared, lines=tuple(dict.fromkeys(lines)), file=path, from_lock=True)
