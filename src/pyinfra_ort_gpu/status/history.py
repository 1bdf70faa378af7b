"""The events in a stack's history, as `history` and `status` show them."""

from collections.abc import Mapping
from contextlib import suppress
from dataclasses import dataclass, replace
from typing import Any

from ..model.findings import CODES, Finding, FindingError, error
from ..model.host import Host
from ..model.release import Release
from ..onhost.stack import history
from ..onhost.stack.changes import Change
from ..plan.changes import change_line
from ..remote.connection import Remote, survey
from ..settings import parse_settings

_NEEDED = ("ort_prefix", "ort_stack", "ort_response_timeout")


@dataclass(frozen=True)
class HistoryEntry:
    """One event in the history of a stack. `onhost/stack/history.py` describes the fields."""

    at: str
    event: str
    why: str
    old: int | None
    new: int | None
    parts: tuple[Change, ...]
    packages: tuple[Change, ...]
    findings: tuple[Finding, ...]
    times: int
    release: Release | None = None

    @property
    def moved(self) -> bool:
        """Whether another generation became current."""
        return self.event in ("switch", "rollback")

    @property
    def slowed(self) -> bool:
        """Whether a model was found to have become slower."""
        return any(finding.code == "model-slower" for finding in self.findings)

    @property
    def headline(self) -> str:
        """The event in one line, such as "switch from generation 1 to 2"."""
        if self.moved:
            origin = f" from generation {self.old} to" if self.old else " to generation"
            name = f": {self.release}" if self.release else ""
            return f"{self.event}{origin} {self.new}{name}"
        repeats = f" ({self.times} times)" if self.times > 1 else ""
        return self.event + repeats + (f", on generation {self.old}" if self.old else "")

    @property
    def details(self) -> list[str]:
        """The lines under the headline: the reason, the findings and the changes."""
        changes = [change_line(change) for change in (*self.parts, *self.packages)]
        return [
            *([f"why: {self.why}"] if self.why else []),
            *(f"{f.severity} [{f.code}] {f.message}" for f in self.findings),
            *([f"release: {self.release}"] if self.release and not self.moved else []),
            *(["would have changed:"] if changes and not self.moved else []),
            *changes,
        ]

    def to_json(self) -> dict[str, Any]:
        return {
            "at": self.at,
            "event": self.event,
            "why": self.why or " ".join(finding.message for finding in self.findings[:1]),
            "from": self.old,
            "to": self.new,
            "release": self.release and self.release.to_json(),
            "parts": list(self.parts),
            "packages": list(self.packages),
            "findings": [finding.to_json() for finding in self.findings],
            "times": self.times,
        }


def visit_histories(
    remote: Remote, data: Mapping[str, object], last: int | None = None
) -> dict[str, tuple[HistoryEntry, ...]]:
    """Read a host's histories with one command. A mistake in another setting does not hide them."""
    settings = parse_settings({key: data.get(key) for key in _NEEDED})
    host = survey(remote, replace(settings, history=True))
    names = {*dict(host.prefix.histories), *(stack.name for stack in host.prefix.stacks)}
    if not names and host.prefix.elsewhere:
        other = host.prefix.elsewhere[0].rpartition("/")[0]
        message = f"There is no stack in {host.prefix.path}, but there is in {other}."
        raise FindingError(error("other-prefix", message, "Name that folder in ort_prefix."))
    return {
        name: history_of(host, name)[-(last or 0) :] for name in settings.stack or sorted(names)
    }


def history_of(host: Host, name: str) -> tuple[HistoryEntry, ...]:
    """Return a stack's events, oldest first, from a survey that read the histories."""
    installed = host.prefix.stack(name)
    text = dict(host.prefix.histories).get(name, "")
    entries = []
    for event in history.read(text, installed.current if installed else None):
        with suppress(KeyError, TypeError, ValueError):  # a damaged line
            entries.append(_entry(event))
    return tuple(entries)


def _entry(event: history.Event) -> HistoryEntry:
    findings = tuple(
        Finding(found["code"], found["severity"], found["message"], found["remedy"])
        for found in event["findings"]
        if found["code"] in CODES  # a newer release may know more
    )
    return HistoryEntry(
        at=str(event["at"]),
        event=str(event["event"]),
        why=str(event["why"]),
        old=event["old"],
        new=event["new"],
        parts=_changes(event["parts"]),
        packages=_changes(event["packages"]),
        findings=findings,
        times=int(event["times"]),
        release=Release.from_json(event.get("release")),
    )


def _changes(stored: list[Change]) -> tuple[Change, ...]:
    return tuple(Change(name=each["name"], old=each["old"], new=each["new"]) for each in stored)
