"""Reads apt's sources, in both formats of sources.list(5)."""

import glob
import re
from typing import Iterator, List, NamedTuple

from ..guard import read_text


class SourceEntry(NamedTuple):
    """A repository that one of apt's files lists."""

    file: str
    url: str
    suite: str  # "" for a flat repository


def entries() -> List[SourceEntry]:
    """List the enabled entries. A deb-src entry counts too, since it names a signing key."""
    found: List[SourceEntry] = []
    for path in ["/etc/apt/sources.list", *sorted(glob.glob("/etc/apt/sources.list.d/*.list"))]:
        found += one_line_entries(path, read_text(path))
    for path in sorted(glob.glob("/etc/apt/sources.list.d/*.sources")):
        found += deb822_entries(path, read_text(path))
    return found


def one_line_entries(path: str, text: str) -> Iterator[SourceEntry]:
    """Parse a .list file.

    >>> list(one_line_entries("a.list", "deb [arch=arm64] https://example.org/common r36.4 main"))
    [SourceEntry(file='a.list', url='https://example.org/common', suite='r36.4')]
    """
    pattern = r"^[ \t]*deb(?:-src)?[ \t]+(?:\[[^\]\n]*\][ \t]*)?(\S+)[ \t]+([^\s#]+)"
    for url, suite in re.findall(pattern, text, re.M):
        yield _entry(path, url, suite)


def deb822_entries(path: str, text: str) -> Iterator[SourceEntry]:
    """Parse a .sources file, in which a stanza may list several addresses and suites."""
    uncommented = re.sub(r"(?m)^#.*\n?", "", text)
    for stanza in re.split(r"\n\s*\n", uncommented):
        unfolded = re.sub(r"\n[ \t]", " ", stanza)
        pairs = re.findall(r"^([\w-]+):(.*)", unfolded, re.M)
        fields = {name.lower(): value.split() for name, value in pairs}
        if "".join(fields.get("enabled", [])).lower() not in ("no", "false", "off", "0"):
            for url in fields.get("uris", []):
                for suite in fields.get("suites", []):
                    yield _entry(path, url, suite)


def _entry(path: str, url: str, suite: str) -> SourceEntry:
    if not suite.endswith("/"):
        return SourceEntry(path, url, suite)
    folder = suite.strip("./")  # a flat repository's suite is a folder below its address
    return SourceEntry(path, url.rstrip("/") + "/" + folder, "")
