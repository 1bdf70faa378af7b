"""Takes the files of `ort_files` into the store, and tells the controller which are missing."""

import glob
import os
from typing import Dict, List

from ..agent import files
from . import attempts, protocol
from .cache import files_of
from .generations import Stack, stacks_in, tools
from .listing import trees_of
from .lock import lock_prefix
from .store import UPLOAD, Store, has_hash


@protocol.STORE.served_by
def store_files(job: protocol.StoreRequest) -> List[str]:
    """Store what has arrived for a new generation. Return the hashes of what is still missing."""
    with lock_prefix(job):
        # From here on, the files are kept until the change succeeds or another one replaces it.
        listings = files_of([{"files": job["trees"]}])
        attempts.record(Stack(job["prefix"], job["name"]), packages=listings)
        store = Store(job["prefix"])
        for digest, text in job["listings"].items():
            store.save_listing(digest, text)
        wanted = [file for tree in job["trees"] for file in store.listed(tree) if file.sha256]
        store.drop_damaged(wanted, job["thorough"])
        modes: Dict[str, List[int]] = {}  # of the missing files, by hash
        for file in wanted:
            if (file.sha256, file.mode) not in store.paths:
                modes.setdefault(file.sha256, []).append(file.mode)

        stored = {sha256: path for (sha256, _), path in store.paths.items()}
        for sha256 in modes:
            source = stored.get(sha256) or job["sources"].get(sha256)
            for mode in set(modes[sha256]):
                if (sha256, mode) not in store.paths:
                    _take(store, job["prefix"], sha256, mode, source or "")
                    source = store.paths.get((sha256, mode), source)

        # Files are shared, so damage to one has reached the generations that a rollback needs.
        arrived = {key for key in store.paths if key[0] in modes}
        for stack in stacks_in(job["prefix"]):
            for number in stack.numbers():
                trees = trees_of(stack.manifest(number))
                store.replace_damaged(stack.generation(number), trees, arrived)
        return sorted({f.sha256 for f in wanted if (f.sha256, f.mode) not in store.paths})


def _take(store: Store, prefix: str, sha256: str, mode: int, source: str) -> None:
    """Store one file from `source`, or else from what an earlier run or `ort_model` has sent."""
    folder = tools(prefix, "files", sha256)
    upload = os.path.join(folder, UPLOAD)
    if source == upload or (not source and has_hash(upload, sha256)):
        store.move_in((sha256, mode), upload)
        files.remove_if_empty(folder)
        return
    for path in [source] if source else glob.glob(os.path.join(glob.escape(folder), "*"))[:1]:
        with open(path, "rb") as content:
            store.copy_in((sha256, mode), content)
