"""Text from outside: users' files are decoded here, and hosts' output is made safe to show."""

import codecs
import io
import json
import os
import re
from collections.abc import Iterator
from pathlib import Path
from typing import IO
from urllib.parse import unquote, urlsplit

_BLOCK = 1 << 20

# ECMA-48: control sequences, control strings (titles, hyperlinks), then the short escapes.
_ESCAPE = re.compile(
    r"\x1b(?:\[[0-?]*[ -/]*[@-~]|[\]PX^_][^\x07\x1b\n]*(?:\x07|\x1b\\)|[ -/]*[0-~])"
)
# Control characters but tab and newline, marks that hide or reorder text, and lone surrogates.
_UNPRINTABLE = re.compile(
    "[\x00-\x08\x0b-\x1f\x7f-\x9f\u200b\u200e\u200f\u2028-\u202e\u2066-\u2069\ufeff\ud800-\udfff]+"
)

_URL = re.compile(r"(?<=\w://)(?:(?![,;]\w+://)[^\s<>\"])+")
# People leave "@", "/" and "#" unescaped in passwords. A port or a path before the "@" means that
# it belongs to the path, as in "git+https://host:8443/repo@v1".
_USER = re.compile(r"^(?:[^/:\[]*:(?!\d+/)[^@]*@(?:[^/]*@)?|[^/?#]*@)")
_QUERY_VALUE = re.compile(r"(?<=[?&])([\w.%-]+=)[^&#')]+")


def decode(data: bytes) -> str:
    r"""Return the text of a file in UTF-8, UTF-16 or UTF-32, with "\n" ending its lines.

    Bytes that are not valid become U+FFFD.

    >>> decode("numpy\r\n".encode("utf-16"))
    'numpy\n'
    """
    return "".join(decode_stream(io.BytesIO(data)))


def read_text(path: str | os.PathLike[str]) -> str:
    """Read and decode a user's file. Raises OSError when it cannot be read."""
    return decode(Path(path).read_bytes())


def decode_stream(stream: IO[bytes]) -> Iterator[str]:
    """Decode a stream as `decode` does, in pieces of bounded size."""
    # One read at a time, and none after the first empty one: a terminal would wait again.
    read = getattr(stream, "read1", stream.read)
    blocks = iter(lambda: read(_BLOCK), b"")
    head = b""
    while len(head) < 4 and (more := next(blocks, b"")):
        head += more
    # It knows the Unicode encodings with and without a mark. A truncated log starts with zeros.
    encoding = json.detect_encoding(head[:4] if any(head[:4]) else b"")
    characters = codecs.getincrementaldecoder(encoding)(errors="replace")
    decoder = io.IncrementalNewlineDecoder(characters, translate=True)
    yield decoder.decode(head)
    yield from map(decoder.decode, blocks)
    yield decoder.decode(b"", final=True)


def redact(text: str) -> str:
    """Return the text without its URLs' user names, passwords and query values, which hold tokens.

    >>> redact("GET https://me:secret@mirror.example/a.whl?sig=abc failed")
    'GET https://mirror.example/a.whl?sig=*** failed'
    """
    return _URL.sub(lambda url: _QUERY_VALUE.sub(r"\1***", _USER.sub("", url[0])), text)


def split_login(url: str) -> tuple[str, list[str] | None]:
    """Return the URL without its user and password, and those two, decoded."""
    parts = urlsplit(url)
    if parts.username is None:
        return url, None
    login = [unquote(parts.username), unquote(parts.password or "")]
    return parts._replace(netloc=parts.netloc.rpartition("@")[2]).geturl(), login


def printable(text: str) -> str:
    r"""Return the text without anything that a terminal would obey. Tabs and newlines stay.

    >>> printable("\x1b[31mTesla T4\x1b[0m\x07")
    'Tesla T4'
    """
    return _UNPRINTABLE.sub("", strip_escapes(text))


def shown(text: object) -> str:
    """Make text from a host or a user safe to print: no secrets, and no control characters."""
    return redact(printable(str(text)))


def strip_escapes(text: str) -> str:
    """Return the text without colour codes and other escape sequences."""
    return _ESCAPE.sub("", text)
