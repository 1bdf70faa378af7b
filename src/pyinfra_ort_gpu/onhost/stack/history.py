"""Each stack's last switches, rollbacks and failed attempts, as one line of JSON each.

An event is written before its change begins, so a process that is killed leaves no gap. Until it
is ended, it counts as done if its generation is current, and as unfinished otherwise.
"""

import contextlib
import json
import os
from typing import Iterable, List, Optional

from ...model.records import Json, TypedDict
from ..agent import files
from ..agent.protocol import FindingRecord
from ..checks.verdict import brief, now
from .changes import Change, between, packages_of, parts_of
from .generations import Stack, tools

KEPT = 100  # events for each stack
_INTERRUPTED = {"unreachable", "timeout"}


class _Named(TypedDict, total=False):
    release: Json  # the name of the release that the stack moves to, if it has one


class Event(_Named):
    """One line of the history."""

    at: str
    event: str  # "switch", "rollback", "failure" or "unfinished"
    why: str  # what called for the change; empty for a failure outside of one
    old: Optional[int]  # the generation that was current
    new: Optional[int]  # the one that became current
    parts: List[Change]
    packages: List[Change]
    findings: List[FindingRecord]
    times: int  # a failure that repeats is one event, with the time of the last
    ended: bool


def read(text: str, current: Optional[int]) -> List[Event]:
    """Read a history, oldest first. A damaged line is left out."""
    events = []
    for line in text.splitlines():
        with contextlib.suppress(ValueError, KeyError, TypeError, RecursionError):
            event: Event = json.loads(line)
            _comparable(event), int(event["times"])  # these raise for an event that lacks a part
            if not event["ended"] and event["new"] != current:
                event.update({"event": "unfinished", "new": None})
            events.append(event)
    return events


def begin(stack: Stack, kind: str, why: str, number: int, manifest: Json) -> None:
    """Note that the stack is about to move to the generation that `manifest` describes."""
    event = _event(stack, kind, why)
    was = stack.manifest(event["old"]) if event["old"] else {}
    event.update({"new": number, "ended": False})
    if manifest.get("release"):
        event["release"] = manifest["release"]
    with contextlib.suppress(KeyError, TypeError):  # a damaged manifest
        event["parts"] = between(parts_of(was), parts_of(manifest))
        event["packages"] = between(packages_of(was), packages_of(manifest))
    _save(stack, [*_events(stack), event])


def end(stack: Stack, findings: Iterable[FindingRecord] = ()) -> None:
    """Complete the event that `begin` wrote. It is a failure unless its generation is current."""
    events = _events(stack)
    if events and not events[-1]["ended"]:
        last = events[-1]
        last.update({"at": now(), "findings": list(map(brief, findings)), "ended": True})
        if last["event"] == "unfinished":
            last["event"] = "failure"
        _save(stack, events)


def withdraw(stack: Stack) -> None:
    """Delete the event that `begin` wrote, since the change is put off and will begin again."""
    events = _events(stack)
    if events and not events[-1]["ended"]:
        _save(stack, events[:-1])


def fail(stack: Stack, faults: Iterable[FindingRecord], explaining: bool = False) -> None:
    """Record a failure.

    With `explaining`, these findings replace those of the last failure, since the controller has
    worked out its causes from the log.
    """
    events = _events(stack)
    codes = {found["code"] for event in events[-1:] for found in event["findings"]}
    if not (explaining and codes and events[-1]["event"] == "failure") or codes & _INTERRUPTED:
        events.append(_event(stack, "failure", ""))
    events[-1]["findings"] = list(map(brief, faults))
    _save(stack, events)


def forget(stack: Stack) -> None:
    """Delete a stack's history."""
    files.remove(_path(stack))


def _event(stack: Stack, kind: str, why: str) -> Event:
    return Event(
        at=now(),
        event=kind,
        why=why,
        old=stack.linked("current"),
        new=None,
        parts=[],
        packages=[],
        findings=[],
        times=1,
        ended=True,
    )


def _path(stack: Stack) -> str:
    return tools(stack.prefix, "history", stack.name + ".jsonl")


def _events(stack: Stack) -> List[Event]:
    with contextlib.suppress(OSError):
        return read(files.read_text(_path(stack)) or "", stack.linked("current"))
    return []


def _save(stack: Stack, events: List[Event]) -> None:
    for event in events[:-1]:
        event["ended"] = True
    # A deploy that fails every hour must not push the switches out.
    if (
        len(events) > 1
        and events[-1]["event"] == "failure"
        and _comparable(events[-1]) == _comparable(events[-2])
    ):
        earlier = events.pop(-2)
        events[-1]["times"] += earlier["times"]
    with contextlib.suppress(OSError):  # a full disk must not stop a rollback
        os.makedirs(os.path.dirname(_path(stack)), exist_ok=True)
        files.write(_path(stack), "".join(json.dumps(event) + "\n" for event in events[-KEPT:]))


def _comparable(event: Event) -> object:
    """Return the parts of an event that are the same when a failure repeats."""
    codes = [found["code"] for found in event["findings"]]
    change = event["parts"], event["packages"], event.get("release")
    return event["event"], event["why"], event["old"], change, codes
