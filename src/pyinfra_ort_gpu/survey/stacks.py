"""Turns the files that the survey returned for one stack into an `InstalledStack`.

A file that is missing or damaged never raises an error. It counts as absent, so that the next
deploy can repair it.
"""

import json
import re
from collections.abc import Callable
from typing import Any, TypeVar

from packaging.utils import canonicalize_name

from ..model.findings import stored_findings
from ..model.manifest import FORMAT, manifest_from_json
from ..model.records import ALIAS, Json, Watch, held_digests, read_pending
from ..model.stack import InstalledStack, Manifest, Origin, SavedChecks, Verdict
from ..onhost.checks.sections import Sections

T = TypeVar("T")

_DAMAGE = (KeyError, TypeError, ValueError, AttributeError, RecursionError)


def read_stack(sections: Sections, prefix: str, name: str) -> InstalledStack:
    """Return the state of the stack `name`, whose folder is in `prefix`."""
    # The links and marker files that exist. A working link also has a line such as "current 3".
    entries = sections.lines("stack", name)
    current = _link_target(entries, "current")
    orphaned = current is None and ("current" in entries or "finished" in entries)

    verdict = _read(sections.text("verdict", name), Verdict.from_json)
    damaged, gone = _changed_files(sections, name)
    newer_format = _read(sections.text("manifest", f"{name}/current"), _newer_format)
    manifest = None
    if not newer_format:
        manifest = _manifest(sections, f"{name}/current", prefer_copy="manifest.json" in damaged)
    if verdict:
        damaged += [path for path in verdict.corrupt if not path.startswith("/")]

    previous_number, previous = _previous(sections, name, current)
    distributions = _distributions(sections, name)
    can_be_held = "held" in entries and (orphaned or current is not None)
    running = _read(sections.text("processes"), lambda seen: seen["processes"])
    hooks, *services = sections.lines("hooks", name) or [""]
    return InstalledStack(
        name=name,
        folder=f"{prefix}/{name}",
        current=current,
        manifest=manifest,
        newer_format=newer_format,
        verdict=verdict,
        previous=previous_number,
        previous_hashes=previous.lock.hashes if previous else frozenset(),
        previous_lock=previous.lock if previous else None,
        previous_spec=previous.spec if previous else None,
        generations=_generations(sections, name),
        damaged=tuple(damaged),
        gone=tuple(gone),
        replaced=sections.replaced(name),
        distributions=tuple(distributions.values()),
        records=_late_records(sections, name, distributions),
        held=_hold(sections.text("held", name), current) if can_be_held else None,
        orphaned=orphaned,
        origin=_read(sections.text("origin", name), Origin.from_json),
        saved_checks=_read(sections.text("checks", name), SavedChecks.from_json),
        processes=running.get(name, []) if isinstance(running, dict) else None,
        hooks=hooks,
        services=tuple(services),
        service_findings=_read(
            sections.text("processes"),
            lambda seen: stored_findings({"findings": seen["services"][name]}),
        ),
        watch=_watch(sections, name),
        unfinished=any(entry == "switched" or entry.endswith(".unfinished") for entry in entries),
    )


def parse_json(text: str) -> Any:
    """Parse a stored JSON file, or return None if it is empty or damaged."""
    return _read(text, lambda data: data)


def _read(text: str, reader: Callable[[Any], T]) -> T | None:
    """Parse JSON and pass it to `reader`. Return None if either finds it damaged."""
    try:
        return reader(json.loads(text))
    except _DAMAGE:
        return None


def _link_target(entries: list[str], link: str) -> int | None:
    """Return the number of the generation that the link `current` or `previous` leads to."""
    for entry in entries:
        name, _, target = entry.partition(" ")
        if name == link and target.isdigit():
            return int(target)
    return None


def _newer_format(record: Json) -> int | None:
    """Return a manifest's format number if it is too new for this release."""
    return record["format"] if record["format"] > FORMAT else None


def _manifest(sections: Sections, generation: str, prefer_copy: bool = False) -> Manifest | None:
    """Read a generation's manifest, or else its backup copy. `generation` is such as "web/3"."""

    def read(record: Any) -> Manifest | None:
        return None if _newer_format(record) else manifest_from_json(record)

    original = _read(sections.text("manifest", generation), read)
    copy = _read(sections.text("manifest-copy", generation), read)
    return (copy or original) if prefer_copy else (original or copy)


def _previous(
    sections: Sections, name: str, current: int | None
) -> tuple[int | None, Manifest | None]:
    """Return the number and the manifest of the generation that a rollback would return to."""
    # A switch that was interrupted may have moved `current`, and not yet `previous`.
    pending = read_pending(parse_json(sections.text("switched", name)), current)
    if pending.current == current and pending.previous is not None:
        generation = f"{name}/{pending.previous}"
        exists = generation in dict(sections.each("generation"))
        return pending.previous if exists else None, _manifest(sections, generation)
    number = _link_target(sections.lines("stack", name), "previous")
    return number, _manifest(sections, f"{name}/previous")


def _generations(sections: Sections, name: str) -> tuple[Manifest, ...]:
    """Return the manifests of the finished generations that the survey read by their numbers."""
    entries = sections.lines("stack", name)
    found = []
    for generation, _ in sections.each("generation"):
        stack, _, number = generation.partition("/")
        if stack == name and number.isdigit() and f"generations/{number}.unfinished" not in entries:
            found.append(_manifest(sections, generation))
    return tuple(sorted(filter(None, found), key=lambda manifest: manifest.generation))


def _changed_files(sections: Sections, name: str) -> tuple[list[str], list[str]]:
    """Return the stack's own files that have changed, and the host's files that are missing.

    The survey lists the stack's files by relative paths, and the host's by absolute ones.
    """
    rows = [line.split(" ", 3) for line in sections.lines("changed", name)]  # side size time path
    before = [row[3] for row in rows if len(row) == 4 and row[0] == "<"]
    after = [row[3] for row in rows if len(row) == 4 and row[0] == ">"]
    damaged = []
    if name in dict(sections.each("moved")):
        damaged.append(".")
    if name in dict(sections.each("no-file-list")):
        damaged.append("watch")
    damaged += [path for path in before if not path.startswith("/")]
    gone = [path for path in before if path.startswith("/") and path not in after]
    return damaged, gone


def _hold(text: str, current: int | None) -> str | None:
    """Return the digests in a `held` file, "damaged" if it has none, or None if it has ended."""
    digests = held_digests(text, current)
    if digests is None:
        return None
    return " ".join(digests) or "damaged"


def _distributions(sections: Sections, name: str) -> dict[str, tuple[str, str]]:
    """Map each .dist-info folder of a stack to its package's name and version."""
    found = {}
    for folder in sections.lines("distributions", name):
        match = re.fullmatch(r"(.+)-([^-]+)\.dist-info", folder)
        if match and not folder.startswith(ALIAS):
            found[folder] = (str(canonicalize_name(match[1])), match[2])
    return found


def _late_records(
    sections: Sections, name: str, distributions: dict[str, tuple[str, str]]
) -> tuple[tuple[str, tuple[str, ...]], ...]:
    """Return the name and RECORD of each package that was installed after the stack was built."""
    records = []
    for folder, (package, _) in distributions.items():
        rows = sections.lines("record", f"{name}/{folder}")
        if rows:
            records.append((package, tuple(rows)))
    return tuple(records)


def _watch(sections: Sections, name: str) -> Watch:
    """Read `watch.json`, and check that the systemd timer which it names is running."""

    text = sections.text("watch", name)
    if not text:
        return Watch()
    record = parse_json(text)
    if not isinstance(record, dict) or "period" not in record:
        # A damaged file counts as stopped, so that the next deploy writes it again or removes it.
        return Watch(stopped=True)
    watch = Watch.from_json(record)
    active = f"{watch.timer}.timer" in sections.text("timers").split()
    enabled = f"{watch.timer}.timer" in sections.lines("enabled-timers")
    needs_timer = bool(watch.period) and "systemd" in sections
    return watch._replace(stopped=needs_timer and not (active and enabled))
