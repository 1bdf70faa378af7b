"""Keeps the private files of every generation open to the stacks' present accounts, and no other.

A check opens files to a new account before it is known whether that account will stay. Generations
and stacks share files through hard links, so the whole prefix decides who may read each.
"""

import glob
import os
from typing import Any, Dict, List, Mapping, Optional, Set, Tuple

from ..agent import files
from ..agent.channel import TaskError, finding
from ..agent.protocol import FindingRecord
from ..stack import hooks, model_files
from ..stack.generations import Stack, stacks_in, tools
from . import access
from .accounts import named_accounts
from .units import NotSetUpError

Named = Mapping[str, Any]  # hooks or checks, with a "user" and "services" if they have any


def update_readers(stack: Stack, also: Optional[Named] = None) -> List[FindingRecord]:
    """Give each private file the readers that the saved hooks name. It needs the prefix's lock.

    `also` names further accounts of this stack. Returns a warning if a file cannot be changed.
    """
    try:
        for path, uids in _outdated(stack, also).items():
            access.set_readers(path, uids)
    except OSError as error:
        message = "The readers of the private files cannot be brought up to date: {}.".format(error)
        remedy = "Fix the problem with that file, and deploy again."
        return [finding("permission-denied", message, remedy, "warning")]
    return []


def update_readers_if_idle(stack: Stack, also: Optional[Named]) -> List[FindingRecord]:
    """Do the same without the lock. Another run that holds it may be checking a new account."""
    try:
        if not _outdated(stack, also):
            return []
        with files.locked(tools(stack.prefix, "lock"), 0):
            return update_readers(stack, also)
    except FileNotFoundError:  # another run is deleting a generation
        return []
    except TaskError as error:
        if error.finding["code"] != "host-locked":
            raise
        return []


def _outdated(own: Stack, also: Optional[Named]) -> Dict[str, Set[int]]:
    """Return the readers that each private file should have, where it has others."""
    if os.geteuid() != 0:  # only root's stacks have other accounts
        return {}
    paths: Dict[Tuple[int, int], str] = {}
    wanted: Dict[str, Set[int]] = {}
    for stack in stacks_in(own.prefix):
        if files.unsafe_above(stack.folder):
            continue
        released, models = _private_files(stack)
        if not released and not models:
            continue
        uids = _uids(stack, also if stack.name == own.name else None)
        for path in released | models:
            status = os.stat(path)
            readers = wanted.setdefault(
                paths.setdefault((status.st_dev, status.st_ino), path), set()
            )
            if uids is None:
                readers |= access.readers_of(path)
            elif path in models:  # each check opens those that it needs
                readers |= uids & access.readers_of(path)
            else:
                readers |= uids
    return {path: uids for path, uids in wanted.items() if uids != access.readers_of(path)}


def _private_files(stack: Stack) -> Tuple[Set[str], Set[str]]:
    """Return the private files of a stack's generations: of `ort_files`, and of `ort_model`."""
    released: Set[str] = set()
    models: Set[str] = set()
    for number in stack.numbers():
        released.update(access.private_files(stack.generation(number)))
        models.update(access.private_files(stack.generation(number), model_files.ASSEMBLED))
        for digest in stack.models(number):
            sent = glob.glob(os.path.join(glob.escape(tools(stack.prefix, "files", digest)), "*"))
            models.update(filter(access.is_private, sent))
    return released, models


def _uids(stack: Stack, also: Optional[Named]) -> Optional[Set[int]]:
    """Return the users of a stack's application, or None if they cannot be told now."""
    saved = hooks.saved(stack)
    if not saved:
        return None
    try:
        return {
            account.uid
            for named in (saved, also or {})
            for account in named_accounts(named.get("user"), named.get("services", []))
            if not account.stands_in
        }
    except NotSetUpError:  # the checks report that
        return None
