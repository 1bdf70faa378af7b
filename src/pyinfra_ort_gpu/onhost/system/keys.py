"""Fetches a repository's OpenPGP key and checks it, on hosts that have neither gpg nor curl.

See https://www.rfc-editor.org/rfc/rfc4880, sections 4.2, 6 and 12.2.
"""

import base64
import hashlib
import re
import time
from typing import Iterator, List, Tuple

from ..agent import web
from ..agent.channel import TaskError
from . import protocol

_PRIMARY = 6
_PARTS = (2, _PRIMARY, 13, 14, 17)  # signature, user id, subkey, user attribute
_BEGIN, _END = ("-----{} PGP PUBLIC KEY BLOCK-----".format(word) for word in ("BEGIN", "END"))


def fetch_key(source: protocol.RepositoryRequest) -> bytes:
    """Download a repository's key as packets. Fail unless the file holds the pinned key alone."""
    text = _download(source)
    try:
        packets = dearmor(text)
        found = fingerprints(packets)
    except (ValueError, IndexError):
        found = []
    if found != [source["fingerprint"]]:
        held = "the key " + " and the key ".join(found) if found else "no OpenPGP public key"
        raise TaskError(
            "repo-untrusted",
            "{} holds {}, and must hold {} alone.".format(
                source["key_url"], held, source["fingerprint"]
            ),
            "If your mirror is signed with a key of its own, give that in ort_repo_fingerprint.",
        )
    return packets


def dearmor(data: bytes) -> bytes:
    """Decode a key file's ASCII armour into packets. A binary file is returned as it is."""
    blocks = re.findall(_BEGIN + "(.*?)" + _END, data.decode("latin-1"), re.S)
    if not blocks:
        return data
    packets = b""
    for block in blocks:
        lines = [line.strip() for line in block.splitlines()]
        # A header has a colon, and the checksum starts with "=".
        body = [line for line in lines if ":" not in line and not line.startswith("=")]
        packets += base64.b64decode("".join(body))
    return packets


def armor(packets: bytes) -> str:
    """Encode packets in ASCII armour, which is the only form that rpm imports."""
    checksum = 0xB704CE
    for byte in packets:
        checksum ^= byte << 16
        for _ in range(8):
            checksum = (checksum << 1) ^ (0x1864CFB if checksum & 0x800000 else 0)
    body = re.findall(".{1,64}", base64.b64encode(packets).decode())
    trailer = "=" + base64.b64encode(checksum.to_bytes(3, "big")).decode()
    return "\n".join([_BEGIN, "", *body, trailer, _END, ""])


def fingerprints(packets: bytes) -> List[str]:
    """List the primary keys' fingerprints. Raises ValueError or IndexError for other data."""
    found = []
    for tag, body in _split(packets):
        if tag not in _PARTS or (tag == _PRIMARY and body[0] != 4):
            raise ValueError("not a version 4 public key")
        if tag == _PRIMARY:
            hashed = b"\x99" + len(body).to_bytes(2, "big") + body
            found.append(hashlib.sha1(hashed).hexdigest().upper())
    return found


def _header(data: bytes) -> Tuple[int, int, int]:
    """Return the first packet's tag, the offset of its body, and the body's length."""
    first = data[0]
    if first & 0xC0 == 0x80 and first & 3 != 3:  # the old format
        start = 1 + (1 << (first & 3))
        return first >> 2 & 15, start, int.from_bytes(data[1:start], "big")
    if first < 0xC0 or 224 <= data[1] < 255:
        raise ValueError("not a packet of known length")
    tag = first & 63
    if data[1] < 192:
        return tag, 2, data[1]
    if data[1] < 224:
        return tag, 3, (data[1] - 192 << 8) + data[2] + 192
    return tag, 6, int.from_bytes(data[2:6], "big")


def _split(data: bytes) -> Iterator[Tuple[int, bytes]]:
    """Yield each packet's tag and body."""
    while data:
        tag, start, size = _header(data)
        if start + size > len(data) or size > 0xFFFF:
            raise ValueError("cut short")
        yield tag, data[start : start + size]
        data = data[start + size :]


def _download(source: protocol.RepositoryRequest) -> bytes:
    for pause in (1, 3, 0):
        try:
            with web.open_url(source["key_url"], source["login"], 30) as response:
                return bytes(response.read(1 << 20))
        except web.FAULTS as error:
            reason = str(getattr(error, "reason", error))
            if getattr(error, "code", 500) < 500:
                break
            time.sleep(pause)
    raise TaskError(
        "download-failed",
        "The host could not fetch {} ({}).".format(source["key_url"], reason),
        "Give it ort_proxy, or a mirror in ort_repo_url (the address above the distribution's "
        "folder), or use ort_cuda_source=wheels.",
    )
