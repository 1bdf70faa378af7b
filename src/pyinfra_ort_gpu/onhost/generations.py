"""A stack's folder: its generations, and the links that say which is in use."""

import contextlib
import glob
import os
import re
from shlex import quote
from typing import Dict, Iterable, List, Optional, Tuple

from ..model.records import Json
from . import files
from .channel import TaskError, finding
from .protocol import Fault


def tools(prefix: str, *parts: str) -> str:
    """Return a path in the folder that a prefix's stacks share, which holds uv and its cache."""
    return os.path.join(prefix, ".ort-gpu", *parts)


class Stack:
    def __init__(self, prefix: str, name: str) -> None:
        self.prefix = prefix
        self.name = name
        self.folder = os.path.join(prefix, name)

    def path(self, *parts: str) -> str:
        return os.path.join(self.folder, *parts)

    def generation(self, number: int) -> str:
        return self.path("generations", str(number))

    def manifest(self, number: int) -> Json:
        manifest = files.read_json(os.path.join(self.generation(number), "manifest.json"))
        return manifest if isinstance(manifest, dict) else {}

    def linked(self, name: str) -> Optional[int]:
        """Return the generation that `current` or `previous` leads to."""
        path = self.path(name)
        if not os.path.lexists(path):
            return None
        ours = os.path.islink(path) and re.search(r"(^|/)generations/(\d+)/?$", os.readlink(path))
        if not ours:
            message = "{} is not a link that this tool made.".format(path)
            raise TaskError("bad-setting", message, "Move it, or use another stack name or prefix.")
        return int(ours.group(2)) if os.path.isdir(path) else None

    def numbers(self) -> List[int]:
        names = glob.glob(os.path.join(glob.escape(self.folder), "generations", "*"))
        stems = {os.path.basename(name).partition(".")[0] for name in names}
        return sorted(int(stem) for stem in stems if stem.isdigit())

    def begin(self) -> int:
        """Reserve a new generation's number. Until `finish`, its folder counts as debris."""
        os.makedirs(self.path("generations"), exist_ok=True)
        number = max([0, *self.numbers()]) + 1
        open(self._marker(number), "w").close()
        return number

    def finish(self, number: int) -> None:
        files.remove(self._marker(number))

    def discard(self, number: int) -> None:
        with contextlib.suppress(OSError):  # a full disk must not stop the clearing up
            open(self._marker(number), "w").close()
        files.remove(self.generation(number))
        self.finish(number)

    def clear_debris(self) -> None:
        """Complete a switch that was cut off, and discard generations that never got that far."""
        for name in ("current", "previous", "held", "switched", "origin.json"):
            for partial in glob.glob(glob.escape(self.path(name)) + ".*partial"):
                files.remove(partial)
        old = files.read_json(self.path("switched"))
        if old and old not in (self.linked("current"), self.linked("previous")):
            files.link("generations/{}".format(old), self.path("previous"))
        for number in self.numbers():
            if os.path.exists(self._marker(number)):
                in_use = number in (self.linked("current"), self.linked("previous"))
                with contextlib.suppress(OSError):  # `prune` reports what cannot be deleted
                    (self.finish if in_use else self.discard)(number)

    def is_ours(self, number: int) -> bool:
        own = ("manifest.json", "watch", "bin/ort-run")
        return any(os.path.exists(os.path.join(self.generation(number), name)) for name in own)

    def switch(self, number: int, repair: bool = False) -> None:
        """Make a generation current. `switched` names the old one until `ort_on_switch` has run.

        A damaged generation is nothing to roll back to, so a repair leaves `previous` alone.
        """
        files.flush(self.folder)  # or a power cut could leave `current` on empty files
        files.write_json(self.path("switched"), self.linked("previous" if repair else "current"))
        files.link("generations/{}".format(number), self.path("current"))
        self.clear_debris()

    def prune(self, keep: int) -> Tuple[List[Json], List[Fault]]:
        """Delete old generations, but keep the newest and any that a process uses.

        Returns the manifests of the others, and a warning for each that cannot be deleted.
        """
        linked = [self.linked("current"), self.linked("previous")]
        ranked = [n for n in linked if n] + [n for n in self.numbers()[::-1] if n not in linked]
        old = [number for number in ranked[keep:] if self.is_ours(number)]
        old += [n for n in ranked if n not in old and os.path.exists(self._marker(n))]
        busy = self.users(old)
        gone, warnings = [], []
        for number in old:
            if number not in busy:
                gone.append(self.manifest(number))
                if number == linked[1]:
                    files.remove(self.path("previous"))
                try:
                    self.discard(number)
                except OSError as fault:
                    message = "An old generation cannot be deleted: {}.".format(fault)
                    remedy = "sudo rm -r " + quote(self.generation(number))
                    warnings.append(finding("permission-denied", message, remedy, "warning"))
        return gone, warnings

    def users(self, numbers: Iterable[int]) -> Dict[int, List[str]]:
        """Return the processes on each of these generations, as "pid (name)"."""
        marks = {
            number: {
                os.fsencode(form(self.generation(number))) + b"/"
                for form in (str, os.path.realpath)
            }
            for number in numbers
        }
        found: Dict[int, List[str]] = {}
        for pid in filter(str.isdigit, os.listdir("/proc") if marks else []):
            # A program that `ort-run` started may not have opened a library of the stack yet.
            traces = b"".join(_read(pid, name) for name in ("cmdline", "environ", "maps"))
            for number in marks:
                if int(pid) != os.getpid() and any(mark in traces for mark in marks[number]):
                    name = _read(pid, "comm").decode("utf-8", "replace").strip()
                    found.setdefault(number, []).append("{} ({})".format(pid, name))
        return found

    def _marker(self, number: int) -> str:
        return self.generation(number) + ".unfinished"


def stacks_in(prefix: str) -> List[Stack]:
    folders = glob.glob(os.path.join(glob.escape(prefix), "*", "generations"))
    return [Stack(prefix, os.path.basename(os.path.dirname(folder))) for folder in folders]


def _read(pid: str, name: str) -> bytes:
    try:
        with open("/proc/{}/{}".format(pid, name), "rb") as stream:
            return stream.read()
    except OSError:
        return b""
