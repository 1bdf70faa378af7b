"""Keeps other runs, and other hosts that share the folder, out of a prefix."""

import contextlib
from shlex import quote
from typing import Iterator

from ..agent import files
from ..agent.channel import TaskError
from ..agent.protocol import Site
from .generations import tools


@contextlib.contextmanager
def lock_prefix(job: Site) -> Iterator[int]:
    """Hold the prefix's lock, and mark the prefix as this host's. Yields the lock's descriptor.

    Raises TaskError if another host has marked it since the survey.
    """
    path = tools(job["prefix"], "owner")
    with files.locked(tools(job["prefix"], "lock"), job["lock_timeout"]) as lock:
        owner = (files.read_text(path) or "").strip()
        if owner not in ("", job["claimed"], job["owner"]):
            message = "{} is shared with the host {}.".format(job["prefix"], owner.split()[0])
            remedy = "Give each host an ort_prefix of its own, or else: rm " + quote(path)
            raise TaskError("shared-prefix", message, remedy)
        if owner != job["owner"]:
            with contextlib.suppress(OSError):  # a full disk must not stop a removal
                files.write(path, job["owner"] + "\n")
        yield lock
