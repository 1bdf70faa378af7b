"""Lists and hashes what `ort_files` names, on the controller's disk or in a bundle."""

import hashlib
import json
import os
import stat
from collections.abc import Iterator
from contextlib import suppress
from pathlib import Path

from ..model.findings import FindingError, error
from ..model.stack import FileTree
from ..onhost.stack.listing import ListedFile, listing_text, read_listing
from ..support.local import cache_dir, sha256_uncached, write_atomically
from ..support.once import once
from ..support.progress import step

MOST_FILES = 100_000  # in one entry
_SKIPPED = (".git", "__pycache__")
_LISTING = "listing.json"  # in a bundle


@once
@step("reading ort_files")
def read_tree(name: str, path: Path) -> FileTree:
    """List a file or a folder, following links. Raises FindingError for what cannot be sent.

    A file is hashed only if it has changed since an earlier run hashed it.
    """
    note = cache_dir() / "digests" / f"files-{_sha256(str(path.absolute()))}"
    noted = _read_note(note)
    hashes: dict[str, str] = {}  # by each file's inode, size and times
    listed = []
    sources = {}
    try:
        for relative, source, status, private in _found(name, path):
            if stat.S_ISDIR(status.st_mode):
                listed.append(ListedFile(relative, "", 0, 0))
                continue
            key = f"{status.st_ino} {status.st_size} {status.st_mtime_ns} {status.st_ctime_ns}"
            key += f" {relative}"
            hashes[key] = noted.get(key) or sha256_uncached(source)
            mode = 0o555 if status.st_mode & stat.S_IXUSR else 0o444
            mode &= 0o700 if private else 0o777
            listed.append(ListedFile(relative, hashes[key], status.st_size, mode))
            sources[hashes[key]] = source
    except OSError as problem:
        place = problem.filename or path
        reason = f"cannot be read ({problem.strerror})"
        if os.path.islink(place) and not os.path.exists(place):
            reason = "is a link that leads nowhere"
        raise _refusal(name, place, reason, "Correct the path, or that file.") from None
    if hashes != noted:
        with suppress(OSError):  # it only saves time
            write_atomically(note, json.dumps(hashes))
    text = listing_text(listed)
    return FileTree(name, _sha256(text), text, sources)


def bundled_listing(bundle: Path, digest: str) -> Path:
    """Return the place of a listing in a bundle."""
    return bundle / "files" / digest / _LISTING


def bundled_file(bundle: Path, sha256: str) -> Path:
    """Return the place of a listed file in a bundle. Its name and mode are in the listing."""
    return bundle / "files" / sha256 / "content"


@once
def bundled_tree(name: str, bundle: Path, digest: str) -> FileTree:
    """Read a bundle's copy of an entry. Hosts compare each file with its hash as it arrives."""
    path = bundled_listing(bundle, digest)
    remedy = "Copy the bundle again, or run `ort-gpu bundle`."
    text = path.read_text("ascii", errors="replace")
    if _sha256(text) != digest:
        raise _refusal(name, path, "is damaged", remedy)
    sources = {f.sha256: bundled_file(bundle, f.sha256) for f in read_listing(text) if f.sha256}
    for source in sources.values():
        if not source.is_file():
            raise _refusal(name, source, "is missing", remedy)
    return FileTree(name, digest, text, sources)


_Found = tuple[str, Path, os.stat_result, bool]


def _found(name: str, path: Path) -> list[_Found]:
    """Walk all of an entry before any of it is hashed, so that a refusal comes quickly."""
    found = []
    for each in _walk(name, path):
        found.append(each)
        if len(found) > MOST_FILES:
            remedy = "Name a smaller folder, or pack the files into an archive."
            raise _refusal(name, path, f"holds more than {MOST_FILES} files", remedy)
    return found


def _walk(name: str, root: Path) -> Iterator[_Found]:
    """Yield each file and empty folder: its relative path, its path, its status, if it is private.

    A file is private if other users cannot read it, or cannot enter a folder from `root` to it.
    """
    waiting: list[tuple[str, Path, bool, frozenset[object]]] = [("", root, False, frozenset())]
    while waiting:
        relative, path, private, above = waiting.pop()
        if any(letter < " " or "\ud800" <= letter <= "\udfff" for letter in relative):
            reason = "has a name that holds a control character or is not UTF-8"
            raise _refusal(name, repr(str(path)), reason, "Rename it.")
        status = path.stat()
        if stat.S_ISREG(status.st_mode):
            yield relative, path, status, private or not status.st_mode & stat.S_IROTH
            continue
        if not stat.S_ISDIR(status.st_mode):
            raise _refusal(name, path, "is neither a file nor a folder", "Move it away.")
        identity = (status.st_dev, status.st_ino)
        if identity in above:
            raise _refusal(name, path, "is a link to a folder above it", "Remove that link.")
        private = private or not status.st_mode & stat.S_IXOTH
        children = [child for child in os.listdir(path) if child not in _SKIPPED]
        if not children:
            yield relative, path, status, private
        for child in children:
            waiting.append(
                (os.path.join(relative, child), path / child, private, above | {identity})
            )


def _read_note(path: Path) -> dict[str, str]:
    with suppress(OSError, ValueError, TypeError):
        return dict(json.loads(path.read_text("ascii")))
    return {}


def _sha256(text: str) -> str:
    return hashlib.sha256(os.fsencode(text)).hexdigest()


def _refusal(name: str, place: object, reason: str, remedy: str) -> FindingError:
    message = f"ort_files cannot send {name}: {place} {reason}."
    return FindingError(error("bad-setting", message, remedy))
