"""Parses what the survey found in the prefix, the folder that holds a host's stacks."""

import re

from ..model.findings import Finding, stored_findings
from ..model.host import Prefix
from ..onhost.checks.sections import Sections
from .stacks import parse_json, read_stack

_LOCAL_FILE_SYSTEMS = ("ext2", "ext3", "ext4", "xfs", "f2fs", "zfs")
# A line of /proc/self/mountinfo: the folder within its file system, the mount point, and the type.
_MOUNT = re.compile(r"^\S+ \S+ \S+ (\S+) (\S+) .* - (\S+)", re.M)


def read_prefix(sections: Sections) -> Prefix:
    """Return the state of the prefix, with every stack in it."""
    path = sections.text("prefix")
    free = re.fullmatch(r"(\d+) (\d+)", sections.text("free"))  # blocks, and their size
    return Prefix(
        path=path,
        free=int(free[1]) * int(free[2]) if free else None,
        writable="writable" in sections,
        unsafe=next(iter(sections.lines("unsafe")), None),
        stacks=tuple(read_stack(sections, path, name) for name, _ in sections.each("stack")),
        elsewhere=tuple(sections.lines("elsewhere")),
        shipped=frozenset(sections.lines("shipped")),
        models=frozenset(sections.lines("models")),
        unpacked=frozenset(sections.lines("unpacked")),
        standalone=tuple(sections.lines("standalone")),
        selinux_type="".join(sections.text("selinux").split(":")[2:3]),
        used="used" in sections,
        attempts=tuple(
            (name.removesuffix(".json"), _attempt_findings("\n".join(lines)))
            for name, lines in sections.each("attempt")
        ),
        histories=tuple(
            (name.removesuffix(".jsonl"), "\n".join(lines))
            for name, lines in sections.each("history")
        ),
        claim=sections.text("claim"),
        own_claim=_own_claim(sections),
    )


def _attempt_findings(text: str) -> tuple[Finding, ...]:
    return stored_findings(parse_json(text) or {})


def _own_claim(sections: Sections) -> str:
    """Return what this host writes into the prefix's `owner` file. See `Prefix.claim`."""
    machine = sections.text("machine")
    claim = sections.text("claim")
    if f"{claim} ".startswith(f"{machine} "):  # this host has claimed the prefix already
        return claim
    folder, *mountinfo = sections.lines("mounts") or ["/"]
    return f"{machine} shareable" if is_shareable(folder, "\n".join(mountinfo)) else machine


def is_shareable(folder: str, mountinfo: str) -> bool:
    """Say whether another host could mount the folder too, given the lines of mountinfo.

    The root file system and a local disk that is mounted in full belong to this host alone.

    >>> is_shareable("/opt/ort-gpu", "9 1 0:5 / /opt rw - nfs4 server:/opt rw")
    True
    >>> is_shareable("/opt/ort-gpu", "9 1 8:1 / /opt rw - ext4 /dev/sda1 rw")
    False
    """
    escaped = f"{folder}/".replace("\\", r"\134").replace(" ", r"\040")
    mounts = reversed(_MOUNT.findall(mountinfo))  # a later mount hides an earlier one
    above = [mount for mount in mounts if escaped.startswith(mount[1].rstrip("/") + "/")]
    part, mount_point, kind = max(above, key=lambda mount: len(mount[1]), default=("/", "/", ""))
    is_root = mount_point == "/" and "nfs" not in kind
    is_local_disk = kind == "btrfs" or (part == "/" and kind in _LOCAL_FILE_SYSTEMS)
    return not (is_root or is_local_disk)
