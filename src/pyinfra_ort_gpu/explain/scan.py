"""Finds phrases in a log of any size, whatever the terminal and the log collector added to it."""

import re
from collections.abc import Callable, Iterable, Iterator, Sequence
from dataclasses import dataclass, field
from itertools import islice

from ..support.text import strip_escapes
from .complaints import ERROR_LEVELS, LOWER_LEVELS, find_suspect_lines, is_below_error_level
from .phrases import FOLD, PhraseIndex, squeeze

_MAX_VALUES = 32
_MAX_SUSPECT_LINES = 16
_OVERLAP = 4096  # longer than a match
_LOOKBEHIND = 800  # how far back a line may show which component printed it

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
    # pyinfra and kubectl name a host in brackets. Other words in brackets are part of the message.
    rb"\[(?!\w*(?:Provider|Error)|(?:TRT|%b|%b)\])[\w@./:-]{1,120}\](?= )"
    % (ERROR_LEVELS, LOWER_LEVELS),
    rb"\[\d\d/\d\d/\d{2,4}[ -]\d\d:\d\d:\d\d\]",  # rich, TensorRT
    rb"NVRM:(?= (?!Xid))",  # the driver wraps its own messages, and marks each line
)
_SOME = rb"(?:" + b"|".join(_PREFIXES) + rb"){1,10}"
_PREFIX = re.compile(rb"\n" + _SOME)
# A level is replaced by one blank, which hides no phrase: a space for an error, a tab for less.
_LEVELS = {
    mark: re.compile(rb"\n\[?(?:%b)\]?(?= )%b" % (level, _SOME))
    for mark, level in ((b"\n ", ERROR_LEVELS), (b"\n\t", LOWER_LEVELS))
}
# How JSON logs and rsyslog spell the characters that matter here.
_SPELLED = (("\\u001b", "\x1b"), ("#033[", "\x1b["), ("\\r\\n", "\n"), ("\\n", "\n"))
# Phrases ignore backslashes, so they cannot tell a path of Windows.
_DRIVE = re.compile(rb":\\(?<=\W[A-Za-z]:\\)\\?[^\Wtru]")
_WINDOWS_PYTHON = re.compile(rb"(?<=[\s\"'])[A-Za-z]:\\[\w\\.-]{1,200}?(?=\\[Ll]ib\\site-packages)")

Position = tuple[int, int]  # the number of a window of the log, and an offset in it


@dataclass
class PhraseMatches:
    """The matches of one phrase: the distinct values of its slots, and where the last one ended."""

    values: list[dict[str, str]] = field(default_factory=list)
    last: Position = (0, 0)


@dataclass(frozen=True, order=True)
class SuspectLine:
    """A line that looks like an error, and that matches no rule's phrase."""

    weight: int
    position: Position
    text: str
    values: dict[str, str] = field(compare=False)


@dataclass
class ScanResult:
    """What was found in a log: rules' phrases, clues to its origin, and unexplained error lines."""

    seen: dict[str, PhraseMatches] = field(default_factory=dict)
    clues: dict[str, dict[str, str]] = field(default_factory=dict)
    suspect_lines: list[SuspectLine] = field(default_factory=list)  # the heaviest first
    on_windows: bool = False
    windows_python: str = ""  # the folder that holds its Lib

    def last(self, phrases: Iterable[str]) -> Position | None:
        """Return where the last of these phrases ends in the log, or None if it has none."""
        return max((self.seen[p].last for p in phrases if p in self.seen), default=None)


class Scanner:
    """Searches logs for phrases. Text that matches one of `masks` is hidden from later phrases.

    `clues` are sought only at the log's start and near its errors. `component_at` names the
    component that printed a match, from the text up to its end and from the rest of its line.
    """

    def __init__(
        self,
        masks: Sequence[str],
        phrases: Sequence[str],
        clues: Sequence[str],
        component_at: Callable[[bytes, bytes], str],
    ) -> None:
        self._masks = set(masks)
        self._phrases = PhraseIndex([*masks, *phrases])
        self._clues = PhraseIndex(clues)
        self._component_at = component_at

    def scan(self, pieces: Iterable[str]) -> ScanResult:
        """Search a log, given as consecutive pieces of text, in bounded memory."""
        result = ScanResult()
        for number, (window, start, stop) in enumerate(_windows(pieces)):
            starts = range(start, stop)
            folded = bytearray(window.translate(FOLD))
            squeezed = squeeze(bytes(folded))
            known: list[int] = []  # the offsets at which phrases matched
            for phrase in self._phrases.candidates(squeezed):
                for count, match in enumerate(phrase.pattern.finditer(folded)):
                    known += match.span()
                    if phrase.text in self._masks:
                        folded[slice(*match.span())] = b"\0" * len(match[0])
                    if match.start() in starts:
                        matches = result.seen.setdefault(phrase.text, PhraseMatches())
                        matches.last = (number, match.end())
                        if count < 8 * _MAX_VALUES or not matches.values:
                            self._add_values(matches, window, match)
            suspects = self._suspect_lines(window, number, starts, sorted(known))
            heaviest_first = sorted(result.suspect_lines + suspects, reverse=True)
            result.suspect_lines = heaviest_first[:_MAX_SUSPECT_LINES]
            if number == 0 or known or suspects:
                self._add_clues(result, window, folded, squeezed)
        return result

    def _add_values(self, matches: PhraseMatches, window: bytes, match: re.Match[bytes]) -> None:
        values = _values(window, match) | self._context(window, slice(*match.span()))
        if len(matches.values) < _MAX_VALUES and values not in matches.values:
            matches.values.append(values)

    def _suspect_lines(
        self, window: bytes, number: int, starts: range, known: list[int]
    ) -> list[SuspectLine]:
        found = []
        for weight, line in islice(find_suspect_lines(window, starts, known), _MAX_SUSPECT_LINES):
            text = window[line].strip().decode()
            position = (number, line.start)
            found.append(SuspectLine(weight, position, text, self._context(window, line)))
        return found

    def _add_clues(
        self, result: ScanResult, window: bytes, folded: bytearray, squeezed: bytes
    ) -> None:
        """Record the clues in a window that earlier windows did not have."""
        if not result.windows_python and _DRIVE.search(window):
            result.on_windows = True
            python = _WINDOWS_PYTHON.search(window)
            result.windows_python = python[0].decode() if python else ""
        for phrase in self._clues.candidates(squeezed):
            if phrase.text in result.clues:
                continue
            clue = phrase.pattern.search(folded)
            if clue:
                result.clues[phrase.text] = _values(window, clue)

    def _context(self, window: bytes, words: slice) -> dict[str, str]:
        """Return which component printed these words, and whether it logged them as an error."""
        values = {}
        before = window[max(words.start - _LOOKBEHIND, 0) : words.stop]
        after = window[words.stop : words.stop + _LOOKBEHIND].partition(b"\n")[0]
        component = self._component_at(before, after)
        if component:
            values["component"] = component
        if not is_below_error_level(before):
            values["logged_as_error"] = "yes"
        return values


def _values(window: bytes, match: re.Match[bytes]) -> dict[str, str]:
    return {
        name: window[slice(*match.span(name))].replace(b"\n", b"").decode()
        for name in match.re.groupindex
    }


def _windows(pieces: Iterable[str]) -> Iterator[tuple[bytes, int, int]]:
    """Yield overlapping parts of the log, and the offsets between which a match may start."""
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
    """Reduce text to ASCII, without colours or the prefixes that log collectors add to lines.

    >>> _clean("\\nworker-1  | 12:00:01 out of memory")
    b'\\nout of memory'
    """
    for spelled, character in _SPELLED:
        text = text.replace(spelled, character)
    plain = strip_escapes(text).encode("ascii", "replace").translate(None, _CONTROLS)
    plain = _PREFIX.sub(b"\n", plain)
    for mark, level in _LEVELS.items():
        plain = level.sub(mark, plain)
    return plain
