"""Compares the content of a stack's files with their hashes.

A generation's own files are hashed when it is made, since some wheels have a wrong RECORD. The
package manager's database holds the hashes of most of the host's libraries. For any other, the
hash is noted when the stack first uses it.
"""

import base64
import contextlib
import csv
import errno
import glob
import hashlib
import os
import re
from concurrent.futures import ThreadPoolExecutor
from itertools import compress
from typing import Dict, Iterable, List, Optional, Set, Tuple

from ...model.records import ManifestRecord
from ..agent import files, process
from . import protocol

Digests = Dict[str, Set[str]]  # by real path, in hexadecimal; two wheels may write one file

_LIBRARY = re.compile(r"(onnxruntime|nvidia)[^/]*/.*\.so(\.[\d.]+)?$")
_ALGORITHMS = {32: "md5", 40: "sha1", 64: "sha256", 128: "sha512"}
_NOTED = "hashes.json"  # of the host's libraries
INSTALLED = "contents.json"  # the hashes of the generation's own files, by relative path
_SENT = re.compile(r"/\.ort-gpu/files/([0-9a-f]{64})/[^/]+$")
_LARGE = 1 << 20  # bytes; threads only slow down the hashing of smaller files
_known: Dict[Tuple[int, ...], str] = {}


def hash_trees(roots: Iterable[str]) -> Dict[str, Dict[str, str]]:
    """Return for each folder the SHA-256 of each regular file below it, by its relative path.

    Most of a CUDA wheel is one or two files, so cores are busy only with several folders at once.
    """
    trees = {root: _regular_files(root) for root in roots}
    sizes = {path: os.path.getsize(path) for paths in trees.values() for path in paths}
    largest_first = sorted(sizes, key=lambda path: -sizes[path])
    with ThreadPoolExecutor(min(8, os.cpu_count() or 1)) as pool:
        large = {p: pool.submit(_hash_once, p) for p in largest_first if sizes[p] > _LARGE}
        hashes = {path: _hash_once(path) for path in sizes if path not in large}
        hashes.update((path, job.result()) for path, job in large.items())
    return {
        root: {path[len(root) + 1 :]: hashes[path] for path in paths}
        for root, paths in trees.items()
    }


def _regular_files(root: str) -> List[str]:
    paths = (os.path.join(folder, name) for folder, _, names in os.walk(root) for name in names)
    return sorted(path for path in paths if not os.path.islink(path))


def _hash_once(path: str) -> str:
    """Hash a file, unless this request has done so by another hard link, as in the cache."""
    status = os.stat(path)
    identity = (status.st_dev, status.st_ino, status.st_size, status.st_mtime_ns)
    if identity not in _known:
        _known[identity] = _sha256(path)
    return _known[identity]


def _sha256(path: str) -> str:
    """Return a file's hash, or an empty text if the file is gone or the disk cannot read it."""
    try:
        return files.sha256(path).hex()
    except OSError as error:
        if error.errno in (errno.ENOENT, errno.ENOTDIR, errno.EISDIR, errno.EIO):
            return ""
        raise


def note_installed(generation: str, hashes: Dict[str, str]) -> None:
    """Record the hashes of a new generation's files, by their relative paths."""
    hashes = dict(hashes)
    hashes.pop(".lock", None)  # uv's, which other users cannot read
    files.write_json(os.path.join(generation, INSTALLED), hashes)


def installed_hashes(generation: str) -> Dict[str, str]:
    """Return the hashes that `note_installed` recorded. Generations of release 0.1 have none."""
    return files.read_record(os.path.join(generation, INSTALLED))


@protocol.FIND_DAMAGED.served_by
def find_damaged(paths: List[str]) -> List[str]:
    """List the files that the controller sent and that are gone or have changed since.

    Each lies in a folder that is named for its hash. Other paths are skipped.
    """
    damaged = []
    for path in paths:
        sent = _SENT.search(path)
        with contextlib.suppress(PermissionError):  # a model may be for its owner alone
            if sent and _sha256(path) != sent.group(1):
                damaged.append(path)
    return damaged


def recorded(site: str) -> Dict[str, List[List[str]]]:
    """Return the rows of each distribution's RECORD that have a hash, by its metadata's folder."""
    found = {}
    for record in glob.glob(os.path.join(glob.escape(site), "*.dist-info", "RECORD")):
        with open(record, encoding="utf-8", errors="replace", newline="") as stream:
            rows = [row for row in csv.reader(stream) if len(row) == 3 and row[2]]
        found[os.path.basename(os.path.dirname(record))] = rows
    return found


def as_hex(digest: str) -> str:
    """Convert a RECORD's hash to hexadecimal. Some wheels wrongly have it in that form already.

    >>> as_hex("sha256=3q2-7w")
    'deadbeef'
    """
    text = digest.partition("=")[2]
    if re.fullmatch("[0-9a-f]{64}", text):
        return text
    try:
        return base64.urlsafe_b64decode(text + "==").hex()
    except ValueError:  # it is no hash, so no file will match it
        return text


def corrupt(
    generation: str, site: str, manifest: ManifestRecord, only: Optional[List[str]], record: bool
) -> List[str]:
    """List the files that have the wrong content, the stack's own by relative path.

    `only` limits the search to an earlier result. `record` allows noting the hashes of new files.
    """
    generation = os.path.realpath(generation)
    site = os.path.realpath(site)
    installed = installed_hashes(generation)
    if not installed and os.path.exists(os.path.join(generation, INSTALLED)):
        return [INSTALLED]
    digests: Digests = {os.path.join(generation, name): {installed[name]} for name in installed}
    for folder, rows in recorded(site).items():
        if os.path.relpath(os.path.join(site, folder, "RECORD"), generation) in installed:
            continue
        # Only its RECORD knows a package that was added by hand, or installed by release 0.1.
        for name, digest, _ in rows:
            path = os.path.normpath(os.path.join(site, name))
            if digest and (path in digests or (not installed and _LIBRARY.match(name))):
                digests.setdefault(path, set()).add(as_hex(digest))
    own = set(digests)
    digests.update(note_others(generation, manifest, record))
    names = {
        path[len(generation) + 1 :] if path.startswith(generation + "/") else path: path
        for path in digests
    }
    chosen = names if only is None else {name: names[name] for name in only if name in names}
    libraries = {
        path for path in chosen.values() if path not in own or _LIBRARY.match(path[len(site) + 1 :])
    }
    wrong = differing({path: digests[path] for path in libraries})
    for path in set(chosen.values()) - libraries:
        if _has_changed(path, digests[path], generation):
            wrong.add(path)
    return sorted(name for name in chosen if chosen[name] in wrong)


def _has_changed(path: str, digests: Set[str], generation: str) -> bool:
    """Say whether one of a generation's own files, other than a library, is damaged or gone."""
    try:
        if _sha256(path) in digests:
            return False
    except PermissionError:  # anyone may verify, and the owner's check reads everything
        return False
    if "/__pycache__/" not in path:
        return True
    # Bytecode may be deleted, and Python then writes it anew.
    noted_at = os.path.getmtime(os.path.join(generation, INSTALLED))
    return os.path.exists(path) and os.path.getmtime(path) <= noted_at


def differing(digests: Digests) -> Set[str]:
    """Return the paths of the files that have none of their hashes."""
    with ThreadPoolExecutor(min(8, os.cpu_count() or 1)) as pool:
        return set(compress(digests, pool.map(_differs, digests, digests.values())))


def note_others(generation: str, manifest: ManifestRecord, record: bool = True) -> Digests:
    """Return the expected hashes of the host's libraries that a stack uses.

    They come from dpkg or rpm where possible. Any other file is hashed at its first use, and again
    if its size or time has changed. `record` allows storing those hashes in the generation.
    """
    paths = {os.path.realpath(path) for path in manifest["libraries"].values()}
    paths = {path for path in paths if "/site-packages/" not in path and os.path.exists(path)}
    digests = packaged(paths)
    notes = files.read_record(os.path.join(generation, _NOTED))
    fresh = {}
    for path in paths - set(digests):
        state = "{0.st_size} {0.st_mtime}".format(os.stat(path))
        same = notes.get(path, [""])[0] == state
        fresh[path] = notes[path] if same else [state, files.sha256(path).hex()]
        digests[path] = {fresh[path][1]}
    if record and fresh != notes:
        with contextlib.suppress(OSError):  # anyone may verify; only the owner can write
            files.write_json(os.path.join(generation, _NOTED), fresh)
    return digests


def packaged(paths: Iterable[str]) -> Digests:
    """Return the hashes that dpkg or rpm has of those of these files that it installed."""
    wanted = set(paths)
    if not wanted:
        return {}
    dump = process.run(["rpm", "-qf", "--dump", *wanted], 60).output
    rows = re.findall(r"^(/.*) \d+ \d+ ([0-9a-f]{32,}) 010", dump, re.M)
    names = {os.path.basename(path) for path in wanted}
    owners = process.run(["dpkg-query", "-S", *names], 60).output
    for package in set(re.findall(r"^(\S+): /", owners, re.M)):
        sums = process.run(["dpkg-query", "--control-show", package, "md5sums"], 60).output
        rows += [("/" + name, md5) for md5, name in re.findall(r"^(\w{32})  (.*)", sums, re.M)]
    real = ((os.path.realpath(p), digest) for p, digest in rows if os.path.basename(p) in names)
    return {path: {digest} for path, digest in real if path in wanted}


def unlike_its_package(path: str) -> bool:
    """Say whether dpkg or rpm installed this file, and its content has changed since."""
    return any(_differs(*pair) for pair in packaged([os.path.realpath(path)]).items())


def _differs(path: str, digests: Set[str]) -> bool:
    """Say whether a file has none of these hashes. Other checks report missing or empty files."""
    try:
        digest = hashlib.new(_ALGORITHMS[len(min(digests))])
        with open(path, "rb") as stream:
            for block in iter(lambda: stream.read(1 << 20), b""):
                digest.update(block)
            return stream.tell() > 0 and digest.hexdigest() not in digests
    except (FileNotFoundError, ValueError):  # a host in FIPS mode refuses MD5
        return False
