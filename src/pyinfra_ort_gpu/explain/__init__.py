"""Turns error text into findings, the root cause first. It imports no pyinfra.

The rules are imported late, since a run without failures need not read them.
"""

from typing import IO

from ..model.findings import Finding
from ..support.text import decode_stream

__all__ = ["explain_stream", "explain_text"]

_CHUNK = 1 << 20


def explain_text(text: str, tool: str | None = None) -> tuple[Finding, ...]:
    """Return findings for the errors that are recognised in a command's output.

    `tool` names the installer or language that the remedies are written for, such as "uv" (see
    rules/clues.toml). Without it, they are written for the one that the text shows.

    >>> [finding.code for finding in explain_text("CUDA failure 35")]
    ['driver-too-old']
    """
    from .conclude import conclude, scan_log
    from .place import place_of

    text = text.replace("\r\n", "\n").replace("\r", "\n")
    pieces = (text[start : start + _CHUNK] for start in range(0, len(text), _CHUNK))
    scan = scan_log(pieces)
    findings = conclude(scan, place_of(scan, tool))
    # A missing module may be optional, and only the caller knows which ones it needs.
    return tuple(finding for finding in findings if finding.kind != "no-module")


def explain_stream(binary_file: IO[bytes], tool: str | None = None) -> tuple[Finding, ...]:
    """Explain a user's log of any size and any Unicode encoding, in bounded memory.

    Unlike `explain_text`, this also reports an error that no rule knows, and looks at this
    machine's environment where the log does not say which installer made it.
    """
    from .conclude import conclude, scan_log, with_unknown
    from .place import place_of

    scan = scan_log(decode_stream(binary_file))
    place = place_of(scan, tool, inspect_this_machine=True)
    return with_unknown(conclude(scan, place), scan, place)
