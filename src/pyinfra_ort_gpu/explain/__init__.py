"""Turns error text into findings, the root cause first. It reads no host and imports no pyinfra."""

from collections.abc import Iterable
from functools import cache
from typing import IO

from ..model.findings import Finding
from ..support.text import decode_stream
from .model import conclude
from .scan import Scanner

__all__ = ["explain_stream", "explain_text"]

_PIECE = 1 << 20


def explain_text(text: str) -> tuple[Finding, ...]:
    """Return findings for the errors that are recognised in a log or a command's output.

    >>> [finding.code for finding in explain_text("CUDA failure 35")]
    ['driver-too-old']
    """
    text = text.replace("\r\n", "\n").replace("\r", "\n")
    return _explain(text[start : start + _PIECE] for start in range(0, len(text), _PIECE))


def explain_stream(binary_file: IO[bytes]) -> tuple[Finding, ...]:
    """Explain a log of any size and any Unicode encoding, in bounded memory."""
    return _explain(decode_stream(binary_file))


def _explain(pieces: Iterable[str]) -> tuple[Finding, ...]:
    from .rules import LOOKUPS, RULES  # a run without failures need not read them

    return conclude(RULES, LOOKUPS, _scanner().scan(pieces))


@cache
def _scanner() -> Scanner:
    from .rules import LOOKUPS, RULES

    phrases = [phrase for rule in RULES for phrase in (*rule.phrases, *rule.unless, *rule.until)]
    return Scanner(phrases + [phrase for lookup in LOOKUPS for phrase in lookup.phrases])
