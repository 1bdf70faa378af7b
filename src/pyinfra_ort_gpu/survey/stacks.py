"""Parsers of the prefix and the stacks in it."""

import json
import re
from contextlib import suppress

from packaging.utils import canonicalize_name

from ..model.findings import Finding
from ..model.host import Prefix
from ..model.manifest import FORMAT, manifest_from_json
from ..model.records import ALIAS, OriginRecord, VerdictRecord, WatchRecord, held_digests
from ..model.stack import InstalledStack, Manifest, Origin, Verdict, Watch
from ..onhost.checks.sections import Sections

_DAMAGE = (KeyError, TypeError, ValueError, AttributeError, RecursionError)
_LOCAL_FILE_SYSTEMS = ("ext2", "ext3", "ext4", "xfs", "f2fs", "zfs")


def read_prefix(sections: Sections) -> Prefix:
    path = sections.text("prefix")
    free = re.fullmatch(r"(\d+) (\d+)", sections.text("free"))
    return Prefix(
        path=path,
        free=int(free[1]) * int(free[2]) if free else None,
        writable="writable" in sections,
        unsafe=next(iter(sections.lines("unsafe")), None),
        stacks=tuple(_stack(sections, path, name, found) for name, found in sections.each("stack")),
        elsewhere=tuple(sections.lines("elsewhere")),
        shipped=frozenset(sections.lines("shipped")),
        models=frozenset(sections.lines("models")),
        unpacked=frozenset(sections.lines("unpacked")),
        standalone=tuple(sections.lines("standalone")),
        used="used" in sections,
        attempts=tuple(
            (name.removesuffix(".json"), _findings("\n".join(lines)))
            for name, lines in sections.each("attempt")
        ),
        histories=tuple(
            (name.removesuffix(".jsonl"), "\n".join(lines))
            for name, lines in sections.each("history")
        ),
        claim=sections.text("claim"),
        own_claim=_own_claim(sections),
    )


def _own_claim(sections: Sections) -> str:
    """Name this host, and say whether another could have mounted the folder that the prefix is in.

    A root file system and a whole local disk are the host's own. Images are copied with them.
    """
    if "mounts" not in sections:  # the claim that is there is this host's
        return sections.text("claim")
    folder, *table = sections.lines("mounts") or ["/"]
    rows = re.findall(r"^\S+ \S+ \S+ (\S+) (\S+) .* - (\S+)", "\n".join(table), re.M)
    inside = f"{folder}/".replace("\\", r"\134").replace(" ", r"\040")
    around = [row for row in reversed(rows) if inside.startswith(row[1].rstrip("/") + "/")]
    part, point, kind = max(around, key=lambda row: len(row[1]), default=("/", "/", ""))
    own = (point == "/" and "nfs" not in kind) or (part == "/" and kind in _LOCAL_FILE_SYSTEMS)
    return sections.text("machine") + ("" if own or kind == "btrfs" else " shareable")


def _findings(record: str) -> tuple[Finding, ...]:
    with suppress(*_DAMAGE):
        return tuple(Finding(**found) for found in json.loads(record)["findings"])
    return ()


def _stack(sections: Sections, prefix: str, name: str, found: list[str]) -> InstalledStack:
    links = {key: int(n) for key, _, n in (line.partition(" ") for line in found) if n.isdigit()}
    manifest, newer_format = _manifest(sections.text("manifest", name))
    changed = [line.split(" ", 3) for line in sections.lines("changed", name)]
    changed = [parts for parts in changed if len(parts) == 4]
    was, now = ([path for side, *_, path in changed if side == mark] for mark in "<>")
    if (not newer_format and "manifest.json" in was) or not (manifest or newer_format):
        manifest = _manifest(sections.text("manifest-copy", name))[0] or manifest
    copies = (_manifest(sections.text(key, name))[0] for key in ("previous", "previous-copy"))
    previous = next(filter(None, copies), None)
    verdict = None
    with suppress(*_DAMAGE):
        data: VerdictRecord = json.loads(text := sections.text("verdict", name))
        details = _findings(text), tuple(data.get("models", ())), tuple(data.get("corrupt", ()))
        verdict = Verdict(
            data["status"], data["circumstances"], data["at"], *details, data.get("seconds")
        )
    was += [path for path in verdict.corrupt if path[0] != "/"] if verdict else []
    orphaned = "current" not in links and not {"current", "finished"}.isdisjoint(found)
    holds = "held" in found and (orphaned or "current" in links)
    held = held_digests(sections.text("held", name), links.get("current")) if holds else None
    saved_checks = None
    with suppress(*_DAMAGE):
        checks = json.loads(sections.text("checks", name))
        saved_checks = checks["circumstances"], tuple(checks["standing"]["gpus"])
    origin = None
    with suppress(*_DAMAGE):
        record: OriginRecord = json.loads(sections.text("origin", name))
        origin = Origin(
            deploy=str(record["deploy"]),
            keywords=tuple(record["keywords"].items()),
            options=tuple(record["options"].items()),
            digest=str(record["digest"]),
            group_data=tuple(record.get("group_data", {}).items()),
            overruled=tuple(record.get("overruled", {}).items()),
        )
    distributions = _distributions(sections, name)
    return InstalledStack(
        name=name,
        folder=f"{prefix}/{name}",
        current=links.get("current"),
        manifest=manifest,
        newer_format=newer_format,
        verdict=verdict,
        previous=int(number)
        if (number := sections.text("previous-number", name)).isdigit()
        else None,
        previous_hashes=previous.lock.hashes if previous else frozenset(),
        previous_lock=previous.lock if previous else None,
        previous_spec=previous.spec if previous else None,
        # The stack's own files are watched by relative paths, the host's by absolute ones.
        damaged=tuple(path for path in was if path[0] != "/"),
        gone=tuple(path for path in was if path[0] == "/" and path not in now),
        replaced=sections.replaced(name),
        distributions=tuple(distributions.values()),
        records=tuple(
            (package, tuple(rows))
            for folder, (package, _) in distributions.items()
            if (rows := sections.lines("record", f"{name}/{folder}"))
        ),
        held=" ".join(held) or "damaged" if held is not None else None,
        orphaned=orphaned,
        origin=origin,
        saved_checks=saved_checks,
        watch=_watch(sections, name),
        unfinished=any(line == "switched" or line.endswith(".unfinished") for line in found),
    )


def _distributions(sections: Sections, name: str) -> dict[str, tuple[str, str]]:
    """Map each .dist-info folder of a stack to its package's name and version."""
    return {
        line: (canonicalize_name(match[1]), match[2])
        for line in sections.lines("distributions", name)
        if (match := re.fullmatch(r"(.+)-([^-]+)\.dist-info", line)) and not line.startswith(ALIAS)
    }


def _watch(sections: Sections, name: str) -> Watch:
    if not (text := sections.text("watch", name)):
        return Watch()
    try:
        record: WatchRecord = json.loads(text)
        timer = f"{record['timer']}.timer"
        running = all(timer in sections.text(key).split() for key in ("timers", "enabled-timers"))
        stopped = bool(record["period"]) and "systemd" in sections and not running
        return Watch(record["period"], record["metrics"], stopped, str(record.get("ran", "")))
    except _DAMAGE:
        return Watch(stopped=True)  # so that the next deploy writes it again, or removes it


def _manifest(text: str) -> tuple[Manifest | None, int | None]:
    with suppress(*_DAMAGE):
        data = json.loads(text)
        if data["format"] > FORMAT:
            return None, data["format"]
        return manifest_from_json(data), None
    return None, None
