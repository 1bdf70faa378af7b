"""A phrase is an error message as its program prints it, such as "{library}: file too short".

Case, quotes and white space do not count, so a phrase is found however its line was wrapped.
" ... " skips a little text, "{name}" is a slot that takes a value, and "(this|that)" is a choice.
"""

import re
import string
import sys
from collections import defaultdict
from collections.abc import Iterable
from functools import cached_property
from itertools import product

# "?" is what a character outside ASCII becomes: curly quotes, box borders, invalid bytes.
_BLANK = b"\t'\"`\\|?"
# Folding keeps every offset, so that a slot's value can be read in its own case.
FOLD = bytes.maketrans(
    string.ascii_uppercase.encode() + _BLANK, string.ascii_lowercase.encode() + b" " * len(_BLANK)
)

_WORD = 8
_SPACE = r"\s{0,200}"
_GAP = r"[\s\S]{0,240}?"
_USER = r"(?:[^ ]{0,400}@)?"

# Patterns over folded text, in which "\n" may be a wrap. Values end up in commands to be pasted,
# so none admits a character that a shell would act on inside quotes, or a URL's credentials.
_SLOTS = {
    "library": (
        r"(?P<library>l\n?i\n?b(?:(?!\nl\n?i\n?b)[\w+.\n-]){1,80}?\.\n?s\n?o[\d.\n]{0,16})"
        r"(?:\*[\[\]\d.*-]{0,20})?"  # a glob's end, where the program searched for the file
    ),
    "dll": r"(?<![\w-])(?P<library>[\w-][\w\n-]{0,60}\.\n?d\n?l\n?l)(?![a-z])",
    "prefix": r"(?<![\w./@+~:-])(?P<prefix>/[\w./@+-]{1,200}?)",
    "number": (
        r"[\s:=(]{0,9}(?:code[\s:=(]{0,9})?"
        r"(?P<number>\d{1,2}\n\d{1,2}(?=[:)])|\d{1,3})(?!\w|\n?\.\n?\d)"
    ),
    "version": r"(?P<version>\d[\d\n]{0,3}(?:\.\n?\d[\d\n]{0,3}){0,3})",
    "cudnn": r"(?P<cudnn>\d{1,2})",
    "key": r"(?P<key>(?:[0-9a-f]\n?){7,39}[0-9a-f])",
    "package": r"(?P<package>[a-z0-9][\w.+-]{0,80})",
    # Only a name in quotes, which have become blanks, may be wrapped.
    "module": r"((?<=\s ))?(?P<module>\w(?(1)[\w.\n]|[\w.]){0,80}\w)(?!\w)",
    "host": rf"[a-z\n]{{3,9}}:\n?/\n?/{_USER}(?P<host>[\w.\n-]{{1,120}})(?::[\d\n]{{1,6}})?/",
    # These have no value.
    "address": r"[\w:.\n]{4,24}",
    "digits": r"[\d\n]{1,6}",
    "words": r"(?:[a-z:(_-]{1,24}\s{1,9}){0,5}?(?:[\w.+\n-]{0,40}/[\w./+\n-]{0,200}?)??",
    "specifier": r"(?:\[[\w,\s-]{1,40}\])?(?:[<>=!~][<>=!~\w.*+,\n]{1,40}?)?",
}
_ENDINGS = {"{library}": b".so", "{dll}": b".dll"}
# These join their neighbours with no white space between, so they never span a line's end.
_EDGES = {
    "end": r"(?![a-z_])",
    "then": r"(?<!\n)[ ,:)][a-z ,:()-]{0,50}?(?<![a-z])",  # a few words
    "naming": r"[ :][a-z ,:()-]{0,60}?(?:/[\w./+-]{0,200}?)??(?=lib)",  # the same, and a folder
    "not_argument": r"(?<![=(,])(?<![=(,]\s)",
}
_TOKEN = re.compile(r"( \.\.\. |\{[a-z_]+\})")
_CHOICE = re.compile(r"\(([^()|]*\|[^()]*)\)")


def spellings(text: str) -> list[str]:
    """Expand each "(this|that)" in a phrase, and return every resulting phrase.

    >>> spellings("(cannot|failed to) load (it)")
    ['cannot load (it)', 'failed to load (it)']
    """
    return ["".join(each) for each in product(*(p.split("|") for p in _CHOICE.split(text)))]


def squeeze(folded: bytes) -> bytes:
    """Remove the spaces and newlines from text that was translated with `FOLD`."""
    return folded.translate(None, b" \n")


class Phrase:
    """One phrase without choices. Its `pattern` searches text that was translated with `FOLD`.

    >>> Phrase("CUDA failure {number}").pattern.search(b"cuda\\nfailure 35: ")["number"]
    b'35'
    """

    def __init__(self, text: str) -> None:
        self.text = text
        parts = _TOKEN.split(text)
        self._literals = [squeeze(part.encode().translate(FOLD)) for part in parts[::2]]
        self._tokens = parts[1::2]
        # The fixed parts, which squeezed text must contain for a match. The rarest comes first.
        self.needles = sorted(filter(None, self._literals), key=len, reverse=True)
        ending = next((_ENDINGS[token] for token in self._tokens if token in _ENDINGS), None)
        if ending:  # many phrases share it, so one search rules them all out
            self.needles.insert(0 if len(self.needles[0]) < 2 * _WORD - 1 else 1, ending)

    @cached_property
    def pattern(self) -> re.Pattern[bytes]:
        """The regular expression, compiled on demand since a log needs few of the hundreds."""
        source = _spaced(self._literals[0])
        for token, literal in zip(self._tokens, self._literals[1:], strict=True):
            name = token[1:-1]
            if name in _EDGES:
                source += _EDGES[name] + _spaced(literal)
            else:
                slot = _GAP if token == " ... " else _SLOTS[name]
                source = _SPACE.join(filter(None, (source, slot, _spaced(literal))))
        return re.compile(source.encode())


class PhraseIndex:
    """Picks the phrases that a text may hold, since a search for each would take minutes.

    Wherever a needle of 15 bytes or more lies, one of its first eight runs of eight bytes starts
    at a multiple of eight. So one pass over the text, read as 64-bit words, finds them all.
    """

    def __init__(self, phrases: Iterable[str]) -> None:
        self._phrases = list(map(Phrase, dict.fromkeys(phrases)))
        self._short: dict[bytes, list[int]] = defaultdict(list)
        self._index: dict[int, list[int]] = defaultdict(list)
        for rank, phrase in enumerate(self._phrases):
            needle = phrase.needles[0]
            if len(needle) < 2 * _WORD - 1:
                self._short[needle].append(rank)
                continue
            for start in range(_WORD):
                word = int.from_bytes(needle[start : start + _WORD], sys.byteorder)
                self._index[word].append(rank)
        self._words = frozenset(self._index)

    def candidates(self, squeezed: bytes) -> list[Phrase]:
        """Return the phrases whose fixed parts are all in this text, in their original order."""
        words = memoryview(squeezed)[: len(squeezed) // _WORD * _WORD].cast("Q")
        ranks = {rank for word in self._words.intersection(words) for rank in self._index[word]}
        ranks.update(*(each for needle, each in self._short.items() if needle in squeezed))
        likely = (self._phrases[rank] for rank in sorted(ranks))
        return [phrase for phrase in likely if all(each in squeezed for each in phrase.needles)]


def _spaced(literal: bytes) -> str:
    """Return a pattern for these characters with any white space between them."""
    return _SPACE.join(map(re.escape, literal.decode()))
