"""A stack's folder: its generations, and the links that say which is in use."""

import contextlib
import glob
import json
import os
import re
from typing import Iterable, List, Optional

from ...model.records import Json, Pending, held_digests, hold_text, read_pending
from ..agent import files
from ..agent.channel import TaskError
from .spares import Spares

MANIFESTS = ("manifest.json", ".manifest.json")  # the second is a copy, in case of damage
OWN_FILES = (
    "previous",
    "current",
    "held",
    "switched",
    "origin.json",
    "hooks",
    "hooks.private.json",
)


def tools(prefix: str, *parts: str) -> str:
    """Return a path in the folder that a prefix's stacks share, which holds uv and its cache."""
    return os.path.join(prefix, ".ort-gpu", *parts)


def site_packages(generation: str) -> str:
    """Return the path of an environment's site-packages folder."""
    pattern = os.path.join(glob.escape(generation), "lib", "python3*", "site-packages")
    return next(glob.iglob(pattern), pattern)


def made_elsewhere(generation: str) -> bool:
    """Say whether the generation's launchers lead to another folder, as they do in a copy."""
    text = files.read_text(os.path.join(generation, "systemd.env")) or ""
    made = re.search(r'^ORT_GPU_GENERATION="(.*)"$', text, re.M)
    home = re.sub(r"\\(.)", r"\1", made.group(1)) if made else generation
    return not (os.path.isdir(home) and os.path.samefile(home, generation))


class Stack:
    """Reads and changes the folder `prefix/name`.

    A generation that is being made or deleted has a marker file beside it. Such a generation is
    called debris, and any later run deletes it unless a link leads to it.
    """

    def __init__(self, prefix: str, name: str) -> None:
        self.prefix = prefix
        self.name = name
        self.folder = os.path.join(prefix, name)
        self.spares = Spares(tools(prefix, "spare"), tools(prefix, "cache"))

    def path(self, *parts: str) -> str:
        """Return a path inside the stack's folder."""
        return os.path.join(self.folder, *parts)

    def generation(self, number: int) -> str:
        """Return the folder of a generation."""
        return self.path("generations", str(number))

    def manifest(self, number: int) -> Json:
        """Read a generation's manifest, or its spare copy. It is empty if both are lost."""
        paths = (os.path.join(self.generation(number), name) for name in MANIFESTS)
        return next(filter(None, map(files.read_record, paths)), {})

    def models(self, number: int) -> List[str]:
        """Return the hashes of the sent files that a generation's `ort-verify` reads."""
        checks = files.read_text(os.path.join(self.generation(number), "checks.json")) or ""
        return re.findall(r"/\.ort-gpu/files/([0-9a-f]{64})/", checks)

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
        """List the numbers of all generations, unfinished ones too, oldest first."""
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
        """Remove a generation's marker, so that it no longer counts as debris."""
        files.remove(self._marker(number))

    def set_aside(self, number: int) -> str:
        """Return a ticket with which this run can take up an unfinished generation again.

        To every other run the generation stays debris.
        """
        ticket = os.urandom(16).hex()
        with open(self._marker(number), "w", encoding="utf-8") as marker:
            marker.write(ticket)
        return ticket

    def waiting(self, ticket: Optional[str]) -> Optional[int]:
        """Return the generation that was set aside with this ticket, if it is still there."""
        numbers = self.numbers() if ticket else []
        return next((n for n in numbers if files.read_text(self._marker(n)) == ticket), None)

    def mark_as_debris(self, number: int) -> None:
        """Mark a generation as debris, which any later run deletes once no link leads to it."""
        with contextlib.suppress(OSError):  # a full disk must not stop the cleaning up
            open(self._marker(number), "w").close()

    def is_debris(self, number: int) -> bool:
        """Say whether a generation is marked as unfinished, or for deletion."""
        return os.path.exists(self._marker(number))

    def discard(self, number: int) -> None:
        """Delete a generation. If that is interrupted, the next run completes it."""
        self.mark_as_debris(number)
        files.remove(self.generation(number))
        self.finish(number)

    def clear_debris(self, keeping: Optional[int] = None) -> None:
        """Clean up after an interrupted run: complete or forget its switch, and delete debris.

        The unfinished generation `keeping` is left as it is.
        """
        for name in OWN_FILES:
            for partial in glob.glob(glob.escape(self.path(name)) + ".*partial"):
                files.remove(partial)
        current = self.linked("current")
        pending = self.pending()
        if pending and pending.current != current:  # it never happened
            if pending.earlier:
                self.spares.write(self.path("switched"), json.dumps(pending.earlier))
            else:
                files.remove(self.path("switched"))
        elif pending and pending.previous not in (None, current, self.linked("previous")):
            self.spares.link("generations/{}".format(pending.previous), self.path("previous"))
        if self.hold() is None:
            files.remove(self.path("held"))
        for number in self.numbers():
            if self.is_debris(number) and number != keeping:
                in_use = number in (self.linked("current"), self.linked("previous"))
                with contextlib.suppress(OSError):  # `prune` reports what cannot be deleted
                    if in_use:
                        self.finish(number)
                    else:
                        self.discard(number)

    def pending(self) -> Optional[Pending]:
        """Return the switch whose hooks have not yet succeeded, if there is one."""
        if not os.path.exists(self.path("switched")):
            return None
        return read_pending(files.read_json(self.path("switched")), self.linked("current"))

    def hold(self) -> Optional[List[str]]:
        """Return the digests of the settings that a rollback overrules, if one is in force."""
        text = files.read_text(self.path("held"))
        if text is None or all(map(self.is_debris, self.numbers())):
            return None
        return held_digests(text, self.linked("current"))

    def is_ours(self, number: int) -> bool:
        """Say whether this tool made the generation's folder, so that it may delete it."""
        own = ("manifest.json", "watch", "bin/ort-run")
        return any(os.path.exists(os.path.join(self.generation(number), name)) for name in own)

    def switch(
        self,
        number: int,
        unfit: bool = False,
        hold: Optional[List[str]] = None,
        undoable: bool = False,
    ) -> None:
        """Make a generation current, and hold it there if `hold` gives digests.

        All that is written before the rename takes effect with it, and not without it. If the
        generation that is left is `unfit` to go back to, `previous` stays as it is.
        """
        files.flush(self.folder)  # or a power cut could leave `current` on empty files
        current = self.linked("current")
        held = self.hold()
        holding = [current] if current and held is not None else []
        if hold is not None or holding:
            numbers = holding if hold is None else [*holding, number]
            digests = held if hold is None else hold
            self.spares.write(self.path("held"), hold_text(digests or [], numbers))
        previous = self.linked("previous") if unfit else current
        earlier = self.pending()
        pending = Pending(number, previous, undoable, earlier and earlier._replace(earlier=None))
        self.spares.write(self.path("switched"), json.dumps(pending))
        self.spares.link("generations/{}".format(number), self.path("current"))
        self.clear_debris()

    def _marker(self, number: int) -> str:
        return self.generation(number) + ".unfinished"


def stacks_in(prefix: str) -> List[Stack]:
    """List the stacks of a prefix."""
    folders = glob.glob(os.path.join(glob.escape(prefix), "*", "generations"))
    return [Stack(prefix, os.path.basename(os.path.dirname(folder))) for folder in folders]


def release_models(prefix: str, digests: Iterable[str]) -> None:
    """Delete these files of `ort_model`, except those that some generation still checks."""
    needed = {d for stack in stacks_in(prefix) for n in stack.numbers() for d in stack.models(n)}
    for digest in set(digests) - needed:
        files.remove(tools(prefix, "files", digest))
