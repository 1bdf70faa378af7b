"""Finds the lines of a log that look like errors, for the errors that no rule knows."""

import re
from bisect import bisect_left
from collections.abc import Iterator

# The scanner replaces a level at the start of a line: an error level by a space, a lower by a tab.
ERROR_LEVELS = b"ERROR|FATAL|CRITICAL|E"
LOWER_LEVELS = b"DEBUG|INFO|WARNING|WARN"
_MILD_SIGN = re.compile(
    rb"^\t|\b(?:%b)\b|[Ww]arning: |level=[wi]|\[[WIV][:\]]" % LOWER_LEVELS, re.M
)
_ERROR_SIGN = re.compile(rb"^ |error|exception", re.M | re.I)
_LINE = 800
_GIVES_UP = rb"(?:Failed to|Unable to|Could not|Cannot) "
_LAST_LINE = rb"(?=.{0,800}\s*\Z)"

_SUBJECTS = (b"cu(?:da|dnn|blas|init)", b"gpu", b"nv(?:idia|ml)", b"onnx ?runtime")
_TROUBLES = (b"fail", b"error", b"un(?:able|avail|support)", b"miss", b"n(?:ot?|'t) ")

# How surely a line reports an error, from least to most. A HINT is a line of any level that names
# the GPU's software together with a word such as "failed".
HINT, DOUBTFUL, LOGGED, FATAL = range(4)
# Each pattern starts with fixed text, which makes them far quicker than one joined pattern.
_SHAPES = {
    FATAL: (
        rb"\n(?:[\w.]{0,200}(?:Error|Exception)(?::|(?=\n))|panic:|Killed\n|Aborted)",
        rb"\nTraceback \(most(?![\s\S]{0,4000}KeyboardInterrupt)",
        *b"Unhandled exception|Exception in thread|terminate called|panicked at".split(b"|"),
        *b"Segmentation fault|core dumped|SIGSEGV|fatal exception|Fatal Python".split(b"|"),
        rb"ONNXRuntimeError",
    ),
    LOGGED: (
        rb"\n(?: \S|(?:E|ERROR|FATAL|[Ee]rror|[Ff]atal)[:!]|npm (?:ERR!|error)|[EF]\d{4} )",
        rb"\n(?:Error [a-z]+ing |FAILED|%b%b)" % (_GIVES_UP, _LAST_LINE),
        rb"\[(?:[EF]:onnxruntime|E\] )",
        rb"ERROR(?<!\wERROR)[ :\]]",
        rb"E(?:rror|xception)(?:: (?![\d.]+\s)| [Cc]ode| response from)",
        rb": (?:fatal )?error[: ]",
        rb"exit(?:ed with| )(?: exit)? ?(?:code|status):? -?[1-9]",
        rb"Error(?: (?:at|in|while|when|during) |(?<=\] Error) [1-9])",
        rb'level(?:=|": ?")(?:error|ERROR|fatal)',
        rb"Assertion .{1,200} failed",
        rb"undefined reference to",
        rb"0x[Cc]0000(?:005|409)",  # how Windows reports a crash, in any language
        rb"ailed(?:,| with) (?:error |)(?:code|status|result)\W{1,3}[1-9]",
        rb"\nEP Error [^*\n]",
    ),
    DOUBTFUL: (
        rb"\n" + _GIVES_UP,
        # Healthy logs are full of these words, so they count only in the last line.
        rb"ailed(?<!\d failed)\b" + _LAST_LINE,
        rb"nable to " + _LAST_LINE,
    ),
    # These are sought in lower case.
    HINT: tuple(
        rb"%b[^\n]{0,80}?(?:%b)" % (first, b"|".join(then))
        for firsts, then in ((_SUBJECTS, _TROUBLES), (_TROUBLES, _SUBJECTS))
        for first in firsts
    ),
}
_PATTERNS = {weight: list(map(re.compile, shapes)) for weight, shapes in _SHAPES.items()}


def is_below_error_level(before: bytes) -> bool:
    """Return whether the last message in this text was logged as a warning, or at a lower level.

    >>> is_below_error_level(b"WARNING libcudnn.so.9 is missing")
    True
    >>> is_below_error_level(b"INFO starting\\nOSError: libcudnn.so.9 is missing")
    False
    """
    end_of_text = before[-_LINE // 3 :]
    after_last_error = _ERROR_SIGN.split(end_of_text)[-1]
    return bool(_MILD_SIGN.search(after_last_error))


def find_suspect_lines(
    window: bytes, starts: range, known: list[int]
) -> Iterator[tuple[int, slice]]:
    """Yield the weight (HINT to FATAL) and the position of each line that looks like an error.

    Only matches that begin at an offset in `starts` count. `known` holds the sorted offsets at
    which a rule matched, and lines that contain one are skipped. The heaviest lines come first,
    and among those the latest.
    """
    yielded = set()
    for weight, patterns in _PATTERNS.items():
        text = window.lower() if weight == HINT else window
        matches = (match for pattern in patterns for match in pattern.finditer(text))
        ends = [match.end() for match in matches if match.start() in starts]
        for end in sorted(ends, reverse=True):
            line = _line_at(window, end)
            is_explained = bisect_left(known, line.start) < bisect_left(known, line.stop + 1)
            if is_explained or line.start in yielded:
                continue
            if weight != HINT and _MILD_SIGN.search(window[line.start : end]):
                continue
            yielded.add(line.start)
            yield weight, line


def _line_at(window: bytes, offset: int) -> slice:
    """Locate the line around `offset`. One that only announces an error includes the next line."""
    earliest = max(offset - _LINE, 0)
    start = max(window.rfind(b"\n", earliest, offset - 1) + 1, earliest)
    line, *following = window[start : offset + _LINE].split(b"\n", 2)
    announces_error = line.rstrip().endswith(b":") or b"terminate called" in line
    if announces_error and following:
        line += b"\n" + following[0]
    return slice(start, start + len(line))
