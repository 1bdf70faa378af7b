"""Deletes a stack's old generations, and finds the processes for whose sake one must stay."""

import os
from shlex import quote
from typing import Dict, Iterable, List, Tuple

from ...model.records import Json
from ..agent import files
from ..agent.channel import finding
from ..agent.protocol import FindingRecord
from ..watch import procfs
from .generations import Stack


def prune(stack: Stack, keep: int) -> Tuple[List[Json], List[FindingRecord]]:
    """Delete old generations, but keep the newest and any that a process uses.

    Returns the manifests of the others, and a warning for each that cannot be deleted.
    """
    linked = [stack.linked("current"), stack.linked("previous")]
    ranked = [n for n in linked if n] + [n for n in stack.numbers()[::-1] if n not in linked]
    old = [number for number in ranked[keep:] if stack.is_ours(number)]
    old += [n for n in ranked if n not in old and stack.is_debris(n)]
    busy = processes_on(stack, old)
    gone, warnings = [], []
    for number in old:
        if number not in busy:
            gone.append(stack.manifest(number))
            if number == linked[1]:
                files.remove(stack.path("previous"))
            try:
                stack.discard(number)
            except OSError as error:
                message = "An old generation cannot be deleted: {}.".format(error)
                remedy = "sudo rm -r " + quote(stack.generation(number))
                warnings.append(finding("permission-denied", message, remedy, "warning"))
    return gone, warnings


def processes_on(stack: Stack, numbers: Iterable[int]) -> Dict[int, List[str]]:
    """Return the processes on each of these generations, as "pid (command)"."""
    marks = {
        number: {form(stack.generation(number)) + "/" for form in (str, os.path.realpath)}
        for number in numbers
    }
    found: Dict[int, List[str]] = {}
    for pid in procfs.pids() if marks else []:
        # A program that `ort-run` started may not have opened a library of the stack yet.
        traces = "".join(procfs.read(pid, name) or "" for name in ("cmdline", "environ", "maps"))
        for number in marks:
            if pid != os.getpid() and any(mark in traces for mark in marks[number]):
                command = procfs.short_command(procfs.arguments(pid))
                found.setdefault(number, []).append("{} ({})".format(pid, command))
    return found
