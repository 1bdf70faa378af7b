"""Keeps what the controller builds and checks out from piling up in its cache.

Each release of a project leaves a wheel there, and each commit a checkout. Such things belong to
a group, such as their package's name, and only the ones that a group used last are kept.
"""

import hashlib
import os
from contextlib import suppress
from pathlib import Path

from ...support.local import cache_dir, scratch_dir, write_atomically
from ...support.once import once

KEPT = 10  # in each group; another run may still be sending one that is not the last


def note_use(group: str, place: Path) -> None:
    """Record that this run uses a folder or a link in the cache, which can be made again."""
    with suppress(OSError):  # it only frees room
        write_atomically(_note(group, place), os.path.relpath(place, cache_dir()))
        _delete_oldest(group)


def will_expire(group: str, place: Path) -> bool:
    """Say whether later runs may delete a folder from the cache."""
    return _note(group, place).exists()


@once
def _delete_oldest(group: str) -> None:
    """This happens only at a group's first use in a run, so the run loses nothing that it needs."""
    with suppress(OSError):  # another run is doing the same
        notes = sorted(_notes(group).glob("[!.]*"), key=lambda note: note.stat().st_mtime_ns)
        for note in notes[:-KEPT]:
            name = note.read_text("utf-8", "replace")
            # A damaged note may name anything, and a cache that was moved may name its old place.
            if _key(name) == note.name and not name.startswith(".."):
                # It is moved first, since a half-deleted checkout would pass for a whole one.
                with scratch_dir() as scratch, suppress(FileNotFoundError):
                    (cache_dir() / name).rename(scratch / "old")
            note.unlink()


def _notes(group: str) -> Path:
    return cache_dir() / "recent" / _key(group)


def _note(group: str, place: Path) -> Path:
    return _notes(group) / _key(os.path.relpath(place, cache_dir()))


def _key(text: str) -> str:
    return hashlib.sha256(os.fsencode(text)).hexdigest()
