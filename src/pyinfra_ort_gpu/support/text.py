"""Text from outside: users' files are decoded here, and hosts' output is made safe to show."""

import codecs
import errno
import io
import json
import os
import re
from collections.abc import Iterator
from typing import IO, Any
from urllib.parse import unquote, urlsplit

from .limits import FILE_SIZE
from .secrets import hide, learn
from .secrets import redact as redact

_BLOCK = 1 << 20

# ECMA-48: control sequences, control strings (titles, hyperlinks), then the short escapes.
_ESCAPE = re.compile(
    r"\x1b(?:\[[0-?]*[ -/]*[@-~]|[\]PX^_][^\x07\x1b\n]*(?:\x07|\x1b\\)|[ -/]*[0-~])"
)
# Control characters but tab and newline, marks that hide or reorder text, and lone surrogates.
_UNPRINTABLE = re.compile(
    "[\x00-\x08\x0b-\x1f\x7f-\x9f\u200b\u200e\u200f\u2028-\u202e\u2066-\u2069\ufeff\ud800-\udfff]+"
)


def decode(data: bytes) -> str:
    r"""Return the text of a file in UTF-8, UTF-16 or UTF-32, with "\n" ending its lines.

    Bytes that are not valid become U+FFFD.

    >>> decode("numpy\r\n".encode("utf-16"))
    'numpy\n'
    """
    return "".join(decode_stream(io.BytesIO(data)))


def read_text(path: str | os.PathLike[str]) -> str:
    """Read and decode a user's file, and register the passwords in its URLs as secrets.

    Raises OSError when it cannot be read, or is too large.
    """
    with open(path, "rb") as stream:
        data = stream.read(FILE_SIZE + 1)
    if len(data) > FILE_SIZE:
        raise OSError(errno.EFBIG, f"It is larger than {FILE_SIZE >> 20} MB", os.fspath(path))
    text = decode(data)
    learn([line for line in text.splitlines() if "://" in line])
    return text


def decode_stream(stream: IO[bytes]) -> Iterator[str]:
    """Decode a stream as `decode` does, in pieces of bounded size."""
    # One read at a time, and none after the first empty one: a terminal would wait again.
    read = getattr(stream, "read1", stream.read)
    blocks = iter(lambda: read(_BLOCK), b"")
    head = b""
    for block in blocks:
        head += block
        if len(head) >= 4:
            break
    # This detects UTF-8, -16 and -32, with or without a BOM. A truncated log starts with zeros.
    encoding = json.detect_encoding(head[:4] if any(head[:4]) else b"")
    characters = codecs.getincrementaldecoder(encoding)(errors="replace")
    decoder = io.IncrementalNewlineDecoder(characters, translate=True)
    yield decoder.decode(head)
    yield from map(decoder.decode, blocks)
    yield decoder.decode(b"", final=True)


def split_login(url: str) -> tuple[str, list[str] | None]:
    """Split a URL into the URL without its login, and the decoded user and password.

    >>> split_login("https://me:p%40ss@mirror.example/simple")
    ('https://mirror.example/simple', ['me', 'p@ss'])
    """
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
    return redact(hide(printable(hide(str(text)))))  # a secret may hold an escape, or one split it


def without_secrets(data: Any) -> Any:
    """Return JSON data with the run's secrets hidden, except in values whose key is `name`."""
    if isinstance(data, dict):
        return {key: each if key == "name" else without_secrets(each) for key, each in data.items()}
    if isinstance(data, list | tuple):
        return list(map(without_secrets, data))
    return hide(data) if isinstance(data, str) else data


def strip_escapes(text: str) -> str:
    """Return the text without colour codes and other escape sequences."""
    return _ESCAPE.sub("", text)
