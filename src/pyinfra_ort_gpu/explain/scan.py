"""Finds phrases in a log of any size, whatever the terminal and the log collector added to it."""

import re
import sys
from collections import defaultdict
from collections.abc import Iterable, Iterator
from dataclasses import dataclass, field

from ..support.text import strip_escapes
from .phrases import FOLD, Phrase, squeeze

_MOST_VALUES = 32
_OVERLAP = 4096  # longer than a match
_LOOKBEHIND = 8
_WORD = 8

_CONTROLS = bytes(set(range(32)) - set(b"\t\n")) + b"\x7f"
_UNIT = rb"(?: [\w.-]+ (?:[\w.@/-]+\[\d+\]|kernel):)?"
_PREFIXES = (
    rb"[ \t>|?]+",  # indentation, quoting and box borders
    rb"\[?\d{4}[-/]\d\d[-/]\d\d[T ]\d\d:\d\d:\d\d[.,\d]*(?:Z|[+-]\d\d:?\d\d)?\]?" + _UNIT,
    rb"[A-Z][a-z]{2} [ \d]\d \d\d:\d\d:\d\d[.\d]*" + _UNIT,  # syslog and the journal
    rb"\[?\d\d:\d\d:\d\d[.,\d]*\]?(?= )",
    rb"\[ *\d+\.\d+\]",  # dmesg
    rb"#\d+ \d+\.\d+(?= )",  # docker build
    rb"[\w.-]{1,64} +\|(?= )",  # docker compose
    rb"std(?:out|err) [FP](?= )",  # Kubernetes
    rb"\[(?!\w*Provider)[\w@./:-]{1,120}\](?= )",  # pyinfra, kubectl, log levels
    rb"(?:DEBUG|INFO|WARNING|ERROR)(?= )",
    rb"NVRM:(?= (?!Xid))",  # the driver wraps its own messages, and marks each line
)
_PREFIX = re.compile(rb"\n(?:" + b"|".join(_PREFIXES) + rb"){1,10}")
# How JSON logs and rsyslog spell the characters that matter here.
_SPELLED = (("\\u001b", "\x1b"), ("#033[", "\x1b["), ("\\r\\n", "\n"), ("\\n", "\n"))


@dataclass
class Sighting:
    """The different values that a phrase's slots took, and where it last ended."""

    values: list[dict[str, str]] = field(default_factory=list)
    last: tuple[int, int] = (0, 0)


class Scanner:
    """Finds phrases through an index, since a search for each would take minutes on a large log.

    Wherever a needle of 15 bytes or more lies, one of its first eight runs of eight bytes starts
    at a multiple of eight. So one pass over the text, read as 64-bit words, finds them all.
    """

    def __init__(self, phrases: Iterable[str]) -> None:
        self._short: list[Phrase] = []
        self._index: dict[int, list[Phrase]] = defaultdict(list)
        for phrase in map(Phrase, dict.fromkeys(phrases)):
            needle = phrase.needles[0]
            if len(needle) < 2 * _WORD - 1:
                self._short.append(phrase)
                continue
            for start in range(_WORD):
                word = int.from_bytes(needle[start : start + _WORD], sys.byteorder)
                self._index[word].append(phrase)
        self._words = frozenset(self._index)

    def scan(self, pieces: Iterable[str]) -> dict[str, Sighting]:
        """Return the phrases that the text holds."""
        seen: dict[str, Sighting] = {}
        for number, (window, start, stop) in enumerate(_windows(pieces)):
            folded = window.translate(FOLD)
            for phrase in self._candidates(squeeze(folded)):
                for match in phrase.pattern.finditer(folded, start):
                    if match.start() >= stop:
                        break
                    sighting = seen.get(phrase.text) or seen.setdefault(phrase.text, Sighting())
                    sighting.last = (number, match.end())
                    values = {
                        name: window[slice(*match.span(name))].replace(b"\n", b"").decode()
                        for name in phrase.pattern.groupindex
                    }
                    if len(sighting.values) < _MOST_VALUES and values not in sighting.values:
                        sighting.values.append(values)
        return seen

    def _candidates(self, squeezed: bytes) -> list[Phrase]:
        words = memoryview(squeezed)[: len(squeezed) // _WORD * _WORD].cast("Q")
        likely = {p for word in self._words.intersection(words) for p in self._index[word]}
        return [
            phrase
            for phrase in (*likely, *self._short)
            if all(needle in squeezed for needle in phrase.needles)
        ]


def _windows(pieces: Iterable[str]) -> Iterator[tuple[bytes, int, int]]:
    """Yield overlapping stretches of the log, each with the range in which a match may start."""
    window, start = b"", 0
    for lines in _whole_lines(pieces):
        if len(window) > 2 * _OVERLAP:
            yield window, start, len(window) - _OVERLAP
            window, start = window[-_OVERLAP - _LOOKBEHIND :], _LOOKBEHIND
        window += _clean(lines)
    yield window, start, len(window)


def _whole_lines(pieces: Iterable[str]) -> Iterator[str]:
    """Cut the text before newlines, so that no prefix is split. Endless lines are cut anywhere."""
    rest = "\n"
    for piece in pieces:
        text = rest + piece
        cut = text.rfind("\n", -_OVERLAP)
        text, rest = (text, "") if cut < 0 else (text[:cut], text[cut:])
        yield text
    yield rest


def _clean(text: str) -> bytes:
    for spelled, character in _SPELLED:
        text = text.replace(spelled, character)
    plain = strip_escapes(text).encode("ascii", "replace").translate(None, _CONTROLS)
    return _PREFIX.sub(b"\n", plain)
