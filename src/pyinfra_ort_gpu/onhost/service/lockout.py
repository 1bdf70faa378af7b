"""Refuses a switch that would take the stack away from users who can run it now."""

import os
from typing import List, Sequence, Set, cast

from ...model.records import ManifestRecord
from ..agent import files
from ..agent.channel import TaskError
from ..checks.integrity import paths_used
from ..checks.protocol import Checks
from ..stack.generations import Stack
from .access import is_private, private_files, unreadable
from .accounts import all_accounts, named_accounts

_MOST_NAMED = 5  # accounts in one message


def refuse_lockout(stack: Stack, number: int, checks: Checks) -> None:
    """Raise TaskError if some user can run the current generation, and could not run this one."""
    current = stack.linked("current")
    present = _needed(stack, current) if current else []
    if not current or not present:
        return
    coming = _needed(stack, number)
    newly_closed = sorted(_closed(coming) - _closed(present))
    who = _who_loses(present, coming) if newly_closed else ""
    if who:
        message = "{} can run the stack now, and could not after the switch, since {} is closed."
        remedy = "Open it with chmod o+rX, or move ort_python or the libraries out of it."
        raise TaskError("permission-denied", message.format(who, newly_closed[0]), remedy)
    _refuse_closing_files(stack, current, number, checks)


def _needed(stack: Stack, number: int) -> List[str]:
    """List the paths that a generation's users must reach, or none if its manifest is lost."""
    manifest = stack.manifest(number)
    if not {"python", "libraries"} <= set(manifest):
        return []
    return paths_used(stack.generation(number), cast(ManifestRecord, manifest))


def _closed(paths: Sequence[str]) -> Set[str]:
    """Return the files and folders that keep other users from these paths."""
    return set(filter(None, map(files.closed_to_others, paths)))


def _who_loses(present: Sequence[str], coming: Sequence[str], admitted: Sequence[int] = ()) -> str:
    """Name those who can read the `present` paths and not the `coming`, which are not all open.

    `admitted` has the uids of the users who are about to be given access.
    """
    if not _closed(present):
        return "Every user"
    accounts = all_accounts() if os.geteuid() == 0 else []  # only root can try them
    accounts = [account for account in accounts if account.uid not in admitted]
    names = [
        account.name
        for account in accounts
        if not unreadable(account, present) and unreadable(account, coming)
    ]
    return ", ".join(names[:_MOST_NAMED]) + (" and others" if names[_MOST_NAMED:] else "")


def _refuse_closing_files(stack: Stack, current: int, number: int, checks: Checks) -> None:
    """Raise TaskError if one of `ort_files` becomes private, and a user would lose it by that."""
    for path in private_files(stack.generation(number)):
        name = os.path.relpath(path, stack.generation(number))
        before = os.path.join(stack.generation(current), name)
        if not os.path.isfile(before) or is_private(before):
            continue
        named = named_accounts(checks.get("user"), checks.get("services", []))
        who = _who_loses([before], [path], [account.uid for account in named])
        if not who:
            return  # those who can reach the stack are the same for each file
        message = "{} can read {} now, and could not after the switch, since it is private."
        remedy = (
            "Use chmod o+r on the controller. If it is meant to be private from now on, give it"
            " another name in ort_files, or deploy once without it."
        )
        raise TaskError("permission-denied", message.format(who, name), remedy)
