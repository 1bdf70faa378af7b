"""Whether root may start an interpreter. Starting one runs code from all of its folders."""

import glob
import os
import re
from typing import Iterator, List, Optional, Sequence

from ..agent import files

_MOST_LINKS = 40


def unsafe_part(python: str, libraries: Sequence[str]) -> Optional[str]:
    """Return a path that this interpreter would run code from, and that another user can change.

    Returns None if there is none, or if this process is not root's.
    """
    if os.geteuid() != 0:
        return None
    programs = list(_chain(python))
    programs += _chain(os.path.join(os.path.dirname(python), ".python"))  # behind a stack's script
    # An environment made with copies has no link to the Python whose library it uses.
    settings = os.path.join(os.path.dirname(os.path.dirname(python)), "pyvenv.cfg")
    programs += [os.path.join(home, "python3") for home in _matches(r"home *= *(/.*)", settings)]
    folders = {folder for program in programs for folder in _code_folders(program)}
    for folder in sorted(folders):
        for place in ("*-packages", "lib/python3*/site-packages"):
            for file in glob.glob(os.path.join(glob.escape(folder), place, "*.pth")):
                folders.update(_matches("(/.*)", file))
    folders.update(glob.glob(glob.escape(os.path.expanduser("~/.local/lib")) + "/python3*"))
    folders.update(path for path in os.environ.get("PYTHONPATH", "").split(":") if path[:1] == "/")
    for path in (*programs, *sorted(folders), *libraries):
        # Whoever can write to a link's folder can point it elsewhere.
        while path.strip("/"):
            unsafe = None if _is_sticky(path) else files.unsafe_above(path)
            if unsafe:
                return unsafe
            path = os.path.dirname(os.path.abspath(path))
    within = (files.unsafe_within(folder) for folder in sorted(folders) if os.path.isdir(folder))
    return next(filter(None, within), None)


def _matches(pattern: str, file: str) -> List[str]:
    try:
        with open(file, encoding="utf-8", errors="surrogateescape") as stream:
            return re.findall("^" + pattern, stream.read(), re.M)
    except OSError:
        return []


def _is_sticky(path: str) -> bool:
    return (
        os.path.isdir(path) and os.stat(path).st_uid == 0 and bool(os.stat(path).st_mode & 0o1000)
    )


def _chain(path: str) -> Iterator[str]:
    """Yield a path, and each path that its chain of symbolic links leads through."""
    for _ in range(_MOST_LINKS):
        if os.path.lexists(path):
            yield path
        if not os.path.islink(path):
            return
        folder = os.path.realpath(os.path.dirname(path))
        path = os.path.normpath(os.path.join(folder, os.readlink(path)))


def _code_folders(program: str) -> Iterator[str]:
    """Yield the folders from which the interpreter at this path imports code."""
    root = os.path.dirname(os.path.dirname(program))
    if any(os.path.exists(os.path.join(root, mark)) for mark in ("pyvenv.cfg", "conda-meta")):
        yield root
        return
    for place in ("lib", "lib64", "local/lib", "local/lib64"):
        yield from glob.glob(os.path.join(glob.escape(root), place, "python3*"))
