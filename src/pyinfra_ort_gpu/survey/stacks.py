"""Parsers of the prefix and the stacks in it."""

import json
import re
from contextlib import suppress

from packaging.utils import canonicalize_name

from ..model.host import Prefix
from ..model.manifest import FORMAT, manifest_from_json
from ..model.records import OriginRecord
from ..model.stack import InstalledStack, Manifest, Origin, Verdict
from .sections import Sections

_DAMAGE = (KeyError, TypeError, ValueError)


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
        unpacked=frozenset(sections.lines("unpacked")),
        standalone=tuple(sections.lines("standalone")),
    )


def _stack(sections: Sections, prefix: str, name: str, found: list[str]) -> InstalledStack:
    links = {key: int(n) for key, _, n in (line.partition(" ") for line in found) if n.isdigit()}
    manifest, newer_format = _manifest(sections.text("manifest", name))
    changed = [line.split(" ", 3) for line in sections.lines("changed", name)]
    changed = [parts for parts in changed if len(parts) == 4]
    was, now = ([path for side, *_, path in changed if side == mark] for mark in "<>")
    previous, _ = _manifest(sections.text("previous", name))
    verdict = None
    with suppress(*_DAMAGE):
        data = json.loads(sections.text("verdict", name))
        verdict = Verdict(data["status"], data["circumstances"], data["at"])
    origin = None
    with suppress(*_DAMAGE, AttributeError):
        record: OriginRecord = json.loads(sections.text("origin", name))
        pairs = (tuple(record["keywords"].items()), tuple(record["options"].items()))
        origin = Origin(str(record["deploy"]), *pairs, str(record["digest"]))
    return InstalledStack(
        name=name,
        folder=f"{prefix}/{name}",
        current=links.get("current"),
        manifest=manifest,
        newer_format=newer_format,
        verdict=verdict,
        previous=links.get("previous"),
        previous_hashes=previous.lock.hashes if previous else frozenset(),
        previous_spec=previous.spec if previous else None,
        # The stack's own files are watched by relative paths, the host's by absolute ones.
        damaged=tuple(path for path in was if path[0] != "/"),
        gone=tuple(path for path in was if path[0] == "/" and path not in now),
        replaced=tuple(" ".join(parts) for parts in changed if parts[0] == ">"),
        distributions=tuple(
            (canonicalize_name(match[1]), match[2])
            for line in sections.lines("distributions", name)
            if (match := re.fullmatch(r"(.+)-([^-]+)\.dist-info", line))
        ),
        held=sections.text("held", name) or None,
        origin=origin,
        unfinished=any(line == "switched" or line.endswith(".unfinished") for line in found),
    )


def _manifest(text: str) -> tuple[Manifest | None, int | None]:
    with suppress(*_DAMAGE):
        data = json.loads(text)
        if data["format"] > FORMAT:
            return None, data["format"]
        return manifest_from_json(data), None
    return None, None
