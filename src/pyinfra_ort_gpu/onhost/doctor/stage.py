"""Installs a repair's packages into the journal's work folder, from where they are moved in."""

import contextlib
import glob
import os
from typing import List, Optional, cast

from ...model.records import FileRecord
from ..agent import files
from ..agent.channel import progress
from ..stack.content import Digests, as_hex, differing, recorded
from ..stack.generations import tools
from ..stack.installer import Installer, UvError
from ..stack.protocol import Install
from . import protocol
from .journal import Journal, files_in


class Stager(Installer):
    """Runs its own uv with the user's cache, so that each wheel is downloaded once on a host."""

    def __init__(self, job: protocol.FixRequest, journal: Journal, lock: int) -> None:
        os.makedirs(tools(journal.work))
        self.packages = job["packages"]
        self.python = job["trial"]["python"]
        self.folder = journal.staged
        install = {**job, "prefix": journal.work, "manifest": {"installer": job["installer"]}}
        super().__init__(cast(Install, install), lock)

    def stage(self) -> None:
        """Install all of the job's packages."""
        cache = _users_cache()
        if cache:
            # Online, uv fetches a wheel again from any index that sends no cache headers.
            for package in self.packages:
                with contextlib.suppress(UvError):
                    self._install([package], "--cache-dir", cache, "--offline")
            self._install(self.packages, "--cache-dir", cache)
            if not self._is_damaged():
                return
            # Environments have hard links into the cache, so it shares any damage to their files.
            progress("uv's cache has a damaged file: downloading without it")
            files.remove(self.folder)
        self._install(self.packages)

    def gather_in(self, site: str) -> None:
        """Move the packages to this folder, for a system Python that has a layout of its own."""
        for other in self._sites():
            if os.path.realpath(other) != os.path.realpath(site):
                for path in list(files_in(other)):
                    os.renames(path, os.path.join(site, os.path.relpath(path, other)))

    def _install(self, packages: List[FileRecord], *options: str) -> None:
        pylock = os.path.join(self.prefix, "pylock.toml")
        files.write(pylock, self._pylock(packages))
        os.makedirs(self.folder, exist_ok=True)
        lock = os.path.join(self.folder, ".lock")
        files.write(lock, "", 0o600)  # uv would open its own to all
        place = ("--python", self.python, "--prefix", self.folder)
        self._uv("pip", "install", "--require-hashes", *place, *options, "-r", pylock)
        files.remove(lock)

    def _sites(self) -> List[str]:
        return glob.glob(os.path.join(glob.escape(self.folder), "lib*", "*", "*-packages"))

    def _is_damaged(self) -> bool:
        digests: Digests = {}
        for site in self._sites():
            for rows in recorded(site).values():
                for name, digest, _ in rows:
                    if digest.startswith("sha256="):
                        digests.setdefault(os.path.join(site, name), set()).add(as_hex(digest))
        return bool(differing(digests))


def _users_cache() -> Optional[str]:
    """Return the folder of this user's uv cache, or None if it is off or is not the user's own."""
    if os.environ.get("UV_NO_CACHE", "").lower() not in ("", "0", "false"):
        return None
    caches = os.environ.get("XDG_CACHE_HOME") or os.path.expanduser("~/.cache")
    cache = os.path.abspath(os.environ.get("UV_CACHE_DIR") or os.path.join(caches, "uv"))
    existing = cache
    while not os.path.exists(existing):
        existing = os.path.dirname(existing)
    is_own = os.stat(existing).st_uid == os.geteuid() and os.access(existing, os.W_OK)
    return cache if is_own else None
