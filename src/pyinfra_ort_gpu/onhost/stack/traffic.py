"""Reads how many bytes a process has received over TCP, from the kernel's sock_diag(7)."""

import contextlib
import os
import socket
import struct
from typing import Dict, Iterator, Set, Tuple

_NETLINK_SOCK_DIAG = 4
_SOCK_DIAG_BY_FAMILY = 20
_DUMP_REQUEST = 0x301
_INET_DIAG_INFO = 2
_STATES = 1 << 1 | 1 << 8  # established, or closed by the other side
_HEADER = struct.Struct("=IHH8x")  # nlmsghdr: length, type and flags
_REQUEST = struct.Struct("=BBBxI48x")  # inet_diag_req_v2: family, protocol, extensions and states
_SOCKET = struct.Struct("=68xI")  # inet_diag_msg: the inode
_ATTRIBUTE = struct.Struct("=HH")  # length and type
_TCP_INFO = struct.Struct("=128xQ")  # tcpi_bytes_received


def bytes_received(pid: int) -> Dict[int, int]:
    """Return the count of each open connection by its inode, as far as the kernel tells."""
    counts: Dict[int, int] = {}
    with contextlib.suppress(OSError, struct.error):
        own = _socket_inodes(pid)
        for family in (socket.AF_INET, socket.AF_INET6):
            counts.update((inode, count) for inode, count in _connections(family) if inode in own)
    return counts


def _socket_inodes(pid: int) -> Set[int]:
    folder = "/proc/{}/fd".format(pid)
    inodes = set()
    for name in os.listdir(folder):
        with contextlib.suppress(OSError):  # it was closed meanwhile
            target = os.readlink(os.path.join(folder, name))
            if target.startswith("socket:["):
                inodes.add(int(target[len("socket:[") : -1]))
    return inodes


def _connections(family: int) -> Iterator[Tuple[int, int]]:
    """Yield the inode of each TCP connection of the host, and the bytes that it has received."""
    request = _REQUEST.pack(family, socket.IPPROTO_TCP, 1 << (_INET_DIAG_INFO - 1), _STATES)
    header = _HEADER.pack(_HEADER.size + len(request), _SOCK_DIAG_BY_FAMILY, _DUMP_REQUEST)
    with socket.socket(socket.AF_NETLINK, socket.SOCK_RAW, _NETLINK_SOCK_DIAG) as kernel:
        kernel.settimeout(1)
        kernel.send(header + request)
        while True:
            for kind, body in _records(kernel.recv(1 << 16), _HEADER):
                if kind != _SOCK_DIAG_BY_FAMILY:  # the end of the list, or an error
                    return
                info = dict(_records(body[_SOCKET.size :], _ATTRIBUTE)).get(_INET_DIAG_INFO)
                if info:
                    yield _SOCKET.unpack_from(body)[0], _TCP_INFO.unpack_from(info)[0]


def _records(data: bytes, header: struct.Struct) -> Iterator[Tuple[int, bytes]]:
    """Split netlink's messages, or their attributes, into types and bodies."""
    offset = 0
    while offset < len(data):
        length, kind = header.unpack_from(data, offset)[:2]
        yield kind, data[offset + header.size : offset + length]
        offset += max((length + 3) & ~3, header.size)
