"""Lets the application's account read a generation's private files, and tests what it can read."""

import errno
import os
import stat
import struct
from shlex import quote
from typing import List, Optional, Sequence, Set

from ..agent import files, process
from ..stack.listing import FOLDER
from .accounts import Account
from .units import NotSetUpError

_FIRST_UNREADABLE = 'for path; do [ -r "$path" ] || { printf %s "$path"; exit 3; }; done'

# A POSIX access list as the kernel stores it: a version, and entries of a tag, rights and an id.
_ACL = "system.posix_acl_access"
_ACL_VERSION = struct.pack("<I", 2)
_ENTRY = struct.Struct("<HHI")
_OWNER, _USER, _OWNING_GROUP, _MASK, _OTHERS = 0x01, 0x02, 0x04, 0x10, 0x20
_NO_ID = 0xFFFFFFFF


def let_read(account: Account, paths: Sequence[str]) -> None:
    """Let the account read those of these files that are private, and change none of them.

    Their group would not do for that, since other users may be in it.
    """
    for path in filter(is_private, paths):
        if account.stands_in:  # systemd gives its uid to other services later
            message = "{} is private, and cannot be opened to the DynamicUser= of {}."
            remedy = (
                "Make a lasting account with the name of the unit's User=, which systemd then uses."
                " Or use chmod o+r on the controller."
            )
            message = message.format(path, account.stands_in)
            raise NotSetUpError("permission-denied", message, remedy)
        try:
            set_readers(path, {*readers_of(path), account.uid})
        except OSError as error:
            message = "{} is private, and cannot be opened to {} alone: {}."
            message = message.format(path, account.name, error.strerror)
            remedy = "Use chmod o+r on the controller, or an ort_prefix that has POSIX ACLs."
            raise NotSetUpError("permission-denied", message, remedy) from None


def set_readers(path: str, uids: Set[int]) -> None:
    """Let these users read a private file, and nobody else but its owner."""
    owner_rights = os.stat(path).st_mode >> 6 & 0o7
    rights = owner_rights & 0o5
    entries = [
        (_OWNER, owner_rights, _NO_ID),
        *((_USER, rights, uid) for uid in sorted(uids)),
        (_OWNING_GROUP, 0, _NO_ID),
        *([(_MASK, rights, _NO_ID)] if uids else []),  # without it, the kernel keeps only a mode
        (_OTHERS, 0, _NO_ID),
    ]
    os.setxattr(path, _ACL, _ACL_VERSION + b"".join(_ENTRY.pack(*entry) for entry in entries))


def readers_of(path: str) -> Set[int]:
    """Return the users that a file's access list names."""
    try:
        entries = _ENTRY.iter_unpack(os.getxattr(path, _ACL)[len(_ACL_VERSION) :])
    except OSError as error:
        if error.errno in (errno.ENODATA, errno.EOPNOTSUPP):
            return set()
        raise
    return {uid for tag, _, uid in entries if tag == _USER}


def is_private(path: str) -> bool:
    """Say whether this is a plain file that not every user may read."""
    if not os.path.lexists(path):
        return False
    mode = os.lstat(path).st_mode
    return stat.S_ISREG(mode) and not mode & stat.S_IROTH


def private_files(generation: str, folder: str = FOLDER) -> List[str]:
    """List the private files among a generation's `ort_files`, or in another of its folders."""
    walk = os.walk(os.path.join(generation, folder))
    paths = (os.path.join(parent, name) for parent, _, names in walk for name in names)
    return list(filter(is_private, paths))


def require_readable(account: Account, paths: Sequence[str]) -> None:
    """Raise NotSetUpError unless the account can read all of these files that exist."""
    path = unreadable(account, paths)
    if path:
        closed = files.closed_to_others(path) or path
        message = "The account {} cannot read {}, since {} is closed to it."
        message = message.format(account.name, path, closed)
        remedy = "Open {} to it, or move what it needs out of there.".format(quote(closed))
        raise NotSetUpError("permission-denied", message, remedy)


def unreadable(account: Account, paths: Sequence[str]) -> Optional[str]:
    """Find a file that the account cannot read, by trying: modes alone do not tell."""
    present = [path for path in paths if os.path.exists(path)]
    result = process.run(
        [*account.launcher, "/bin/sh", "-c", _FIRST_UNREADABLE, "sh", *present], 60
    )
    if result.status not in (0, 3):
        message = "Starting a program as {} {}".format(account.name, result.ending)
        raise NotSetUpError("permission-denied", message, "Let root change its user on this host.")
    return result.output if result.status else None
