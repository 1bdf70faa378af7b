"""Finds the generations, of any user and in any prefix, that use the host's packages.

A user without root can leave no note in the host's record, and may keep stacks anywhere. So they
are searched for, which is done only before a package would be removed or replaced.
"""

import contextlib
import glob
import os
import pwd
import re
from typing import Dict, Iterable, Iterator, List, Set

from ...model.records import USER_PREFIX, Json
from ..agent import files
from ..agent.channel import progress
from ..stack.generations import made_elsewhere
from .guard import read_lines
from .managers.base import Manager

# These hold no stacks, or hold containers, or mount something when they are entered.
_SKIPPED = re.compile(
    r"proc|sysfs|dev(tmpfs|pts)|cgroup2?|(debug|trace|security|efivar|config|ns|auto)fs|bpf"
    r"|overlay|squashfs"
)
_NETWORK = re.compile(r"nfs4?|cifs|smb3|ceph|lustre|gpfs|beegfs|9p|fuse(\..*)?")
_NETWORK_DEPTH = 3  # how many folders below such a mount a prefix is looked for
_LARGEST_RECORD = 16 << 20  # bytes


class Generation:
    """A generation that was found on the host, in any prefix."""

    def __init__(self, path: str) -> None:
        self.path = path

    def __str__(self) -> str:
        stack, _, number = self.path.rpartition("/generations/")
        return "generation {} of {}".format(number, stack)

    def libraries(self) -> Dict[str, str]:
        """Return the real path of each of its libraries, by name."""
        links = glob.glob(os.path.join(glob.escape(self.path), "libs", "*"))
        return {os.path.basename(link): os.path.realpath(link) for link in links}

    def interpreter(self) -> str:
        """Return the real path of the Python that it runs on."""
        return os.path.realpath(os.path.join(self.path, "bin", ".python"))

    def manifest(self) -> Json:
        """Return its manifest, which is empty if it cannot be read."""
        path = os.path.join(self.path, "manifest.json")
        return files.read_record(path) if _is_small_file(path) else {}


def find_generations(prefixes: Iterable[str]) -> List[Generation]:
    """List the generations in these prefixes, in the users' default ones, and on the disks."""
    progress("looking for the stacks that use the host's packages")
    homes = {account.pw_dir for account in pwd.getpwall()}
    homes.update(glob.glob("/home/*"))  # a directory service need not list its accounts
    known = {*prefixes, *(USER_PREFIX.replace("~", home) for home in homes)}
    found: Set[str] = set()
    for prefix in known.union(_search()):
        paths = glob.glob(os.path.join(glob.escape(prefix), "*", "generations", "[0-9]*"))
        found.update(os.path.realpath(path) for path in paths if _can_run(path))
    return [Generation(path) for path in sorted(found)]


def packages_used(
    manager: Manager, generations: Iterable[Generation], interpreters: bool
) -> Dict[str, List[Generation]]:
    """Map each package to the generations that use it: for a library, or optionally as Python."""
    by_file: Dict[str, List[Generation]] = {}
    for generation in generations:
        paths = set(generation.libraries().values())
        if interpreters:
            paths.add(generation.interpreter())
        for path in paths:
            if not path.startswith(generation.path + "/"):
                by_file.setdefault(path, []).append(generation)
    used: Dict[str, List[Generation]] = {}
    for path, users in by_file.items():
        name = manager.owner(path)
        if name:
            used.setdefault(name, []).extend(users)
    return used


def describe_generations(generations: Iterable[Generation]) -> str:
    """Name generations in a message, as in "generation 3 of /opt/ort-gpu/default"."""
    return ", ".join(sorted(set(map(str, generations))))


def _can_run(generation: str) -> bool:
    """Tell a generation from a copy of one, as in a backup or in a container's image."""
    return _is_small_file(os.path.join(generation, "systemd.env")) and not made_elsewhere(
        generation
    )


def _is_small_file(path: str) -> bool:
    return os.path.isfile(path) and os.path.getsize(path) <= _LARGEST_RECORD


def _search() -> Iterator[str]:
    """Yield the prefixes on the host's file systems. No link is followed."""
    mounts = _mounts()
    waiting = [("/", float("inf"))]
    while waiting:
        folder, depth = waiting.pop()
        for path in _folders_in(folder):
            kind = mounts.get(path, "")
            if os.path.basename(path) == ".ort-gpu":
                yield folder
            elif _NETWORK.fullmatch(kind):
                waiting.append((path, _NETWORK_DEPTH))
            elif depth > 0 and not _SKIPPED.fullmatch(kind):
                waiting.append((path, depth - 1))


def _folders_in(folder: str) -> List[str]:
    with contextlib.suppress(OSError), os.scandir(folder) as entries:
        return [entry.path for entry in entries if entry.is_dir(follow_symlinks=False)]
    return []


def _mounts() -> Dict[str, str]:
    """Return the type of the file system at each mount point."""
    mounts = {}
    for line in read_lines("/proc/self/mounts"):
        _, point, kind = line.split(" ")[:3]
        mounts[re.sub(r"\\([0-7]{3})", lambda code: chr(int(code.group(1), 8)), point)] = kind
    return mounts
