"""Uploads the files that a host lacks or has damaged. An interrupted upload resumes.

Those that it cannot download go in pieces through the shell's standard input, which works with
every connector and with sudo, and leaves nothing in /tmp.
"""

import base64
import re
import time
from collections.abc import Iterable, Iterator
from contextlib import contextmanager
from pathlib import Path
from shlex import quote

from ..catalog.logins import with_any_login
from ..explain.failures import explain_failure
from ..model.findings import FindingError, error
from ..model.stack import Artifact
from ..onhost.agent.protocol import FETCH, FetchRequest
from ..onhost.stack import protocol
from ..support.downloads import fetch
from ..support.local import local_path
from ..support.once import once
from ..support.text import split_login
from .agent import Agent

_LINE = 3 << 16  # bytes; paramiko is slow with one long string
_DD_OPTIONS = "oflag=seek_bytes conv=notrunc status=none"
_FIRST_PIECE, _LARGEST_PIECE = 2 << 20, 24 << 20
_SPARE = 20 << 20  # bytes that a large transfer leaves free, for the records of the run
_NO_ROOM = re.compile("No space left on device|Disk quota exceeded")
_FREE_SPACE = "Free some space, or move ort_prefix."


def ship(
    agent: Agent,
    files: Iterable[Artifact],
    indexes: Iterable[str] = (),
    lasting: bool = False,
    trust_sent: bool = False,
) -> dict[str, str]:
    """Put the files into the prefix, and return each one's path on the host by its hash.

    `indexes` has logins for the files' servers, beyond those in `ort_index_url`. The controller
    itself reads its files where they lie, unless they must be `lasting`. A file that the host
    already has is compared with its hash, unless `trust_sent` spares it that.
    """
    prefix = agent.host.prefix
    wanted = list({file.sha256: file for file in files}.values())
    paths = {file.sha256: _path(agent, file) for file in wanted}
    present = [file for file in wanted if file.sha256 in prefix.shipped]
    damaged = [] if trust_sent else _damaged(agent, present)
    missing = [file for file in wanted if file in damaged or file not in present]
    copying = not agent.remote.is_local or (lasting and prefix.writable)
    for file in damaged:
        agent.remote.log(f"the host's copy of {file.filename} is damaged: sending it again")
        if prefix.writable:
            _shell(agent, f"rm -f {quote(paths[file.sha256])}")
    if copying:
        require_room(agent, missing)
    known = [*(s.index_url for s in agent.settings.stacks if s.index_url), *indexes]
    for file in missing:
        url = with_any_login(file.url, known)
        path = paths[file.sha256]
        if file in damaged and file.local and not file.path.is_file():
            message = f"The host's copy of {file.filename} was damaged, and {file.path} is gone."
            remedy = "Run again. It is then made or fetched anew."
            raise FindingError(error("broken-install", message, remedy))
        if agent.remote.is_local:
            if not (copying and _host_fetches(agent, file, url, path)):
                paths[file.sha256] = str(_on_controller(file, url))
        elif agent.settings.sends(file) or not _host_fetches(agent, file, url, path):
            _send(agent, file, _on_controller(file, url), path.rpartition("/")[0])
    return paths


def require_room(agent: Agent, files: list[Artifact], more: int = 0, folder: str = "") -> None:
    """Raise FindingError unless the prefix, or `folder`, has room for files and `more` bytes."""
    if not files:
        return
    folder = folder or f"{agent.host.prefix.path}/.ort-gpu/files"
    # What has arrived so far, in this run or in one that was interrupted, needs no further room.
    arrived = " ".join(
        quote(f"{file.sha256}/{name}") for file in files for name in (".partial", file.filename)
    )
    answer = _shell(
        agent,
        f'up={quote(folder)}; until [ -d "$up/" ]; do up=${{up%/*}}; done; cd "$up/"'
        f" && echo $(stat -f -c '%b %a %S' .) $(stat -c %s {arrived} 2>/dev/null)",
    )
    blocks, free_blocks, block_size, *sizes = map(int, answer.split())
    needed = sum(file.size for file in files) - sum(sizes) + more
    needed += min(needed, _SPARE)
    free = free_blocks * block_size
    if blocks and needed > free:  # some network file systems report no size at all
        message = (
            f"Sending {_names(files)} needs about {needed >> 20} MB in {folder}, "
            f"which has {free >> 20} MB."
        )
        raise FindingError(error("disk-full", message, _FREE_SPACE))


def _names(files: list[Artifact]) -> str:
    largest = max(files, key=lambda file: file.size)
    name = largest.path.name if largest.local else largest.filename
    return name if len(files) == 1 else f"{name} and {len(files) - 1} more"


@contextmanager
def lent(agent: Agent, files: Iterable[Artifact]) -> Iterator[dict[str, str]]:
    """Put files on a host for the length of a block, and yield their paths by hash.

    Unlike `ship`, it leaves the prefix alone: missing files go into a temporary folder.
    """
    wanted = set(files)
    present = {file for file in wanted if file.sha256 in agent.host.prefix.shipped}
    present -= set(_damaged(agent, list(present)))
    paths = {file.sha256: _path(agent, file) for file in present}
    missing = list(wanted - present)
    if agent.remote.is_local or not missing:
        known = [s.index_url for s in agent.settings.stacks if s.index_url]
        for file in missing:
            paths[file.sha256] = str(_on_controller(file, with_any_login(file.url, known)))
        yield paths
        return
    folder = _shell(agent, "mktemp -d")
    try:
        require_room(agent, missing, folder=folder)
        for file in missing:
            _send(agent, file, file.path, f"{folder}/{file.sha256}")
            paths[file.sha256] = f"{folder}/{file.sha256}/{file.filename}"
        yield paths
    finally:
        _shell(agent, f"rm -rf {quote(folder)}")


def _path(agent: Agent, file: Artifact) -> str:
    return f"{agent.host.prefix.path}/.ort-gpu/files/{file.sha256}/{file.filename}"


def _damaged(agent: Agent, files: list[Artifact]) -> list[Artifact]:
    """Return those of the files in the prefix that no longer have their hashes."""
    if not files:
        return []
    if agent.python:  # it sends signs of life while it reads gigabytes
        paths = agent.call(protocol.FIND_DAMAGED, [_path(agent, file) for file in files])
        return [file for file in files if _path(agent, file) in paths]
    return [
        file
        for file in files
        if file.sha256 not in _shell(agent, f"cat {quote(_path(agent, file))} | sha256sum")
    ]


def unpack_python(agent: Agent, archive: Artifact, interpreter: str) -> None:
    """Upload a standalone Python's archive, and unpack it so that `interpreter` exists."""
    source = quote(ship(agent, [archive])[archive.sha256])
    home = quote(interpreter.removesuffix("/bin/python3"))
    _shell(
        agent,
        f"mkdir -p {home}.$$"
        f" && tar -xzf {source} --no-same-owner --no-same-permissions -C {home}.$$"
        f" && {{ {{ [ -x {quote(interpreter)} ] && [ -s {quote(interpreter)} ]; }}"
        f" || {{ rm -rf {home} && mv {home}.$$ {home}; }}; }};"
        f" status=$?; rm -rf {home}.$$; exit $status",
    )
    agent.python = agent.python or interpreter


def _host_fetches(agent: Agent, file: Artifact, url: str, path: str) -> bool:
    """Have the host download a file itself, which spares the controller's uplink."""
    address, login = split_login(url)
    job = FetchRequest(**agent.site, url=address, login=login, sha256=file.sha256, path=path)
    return bool(agent.python and agent.call(FETCH, job))


@once
def _on_controller(file: Artifact, url: str) -> Path:
    """Return a file's path on the controller, downloading it first if need be."""
    return local_path(url) or fetch(url, file.sha256, file.filename)


def _send(agent: Agent, file: Artifact, source: Path, folder: str) -> None:
    """Upload `source` into the host's `folder` in pieces, and check its hash there."""
    size = source.stat().st_size
    name = quote(f"./{file.filename}")
    enter = f"mkdir -p {quote(folder)} && cd {quote(folder)}"
    enter += " && umask 077"  # a verification opens the models that are not private
    whole = f"if [ -f {name} ]; then rm -f .partial; echo whole; exit; fi"
    check = (
        f"if echo '{file.sha256}  .partial' | sha256sum -c >/dev/null 2>&1;"
        f" then mv .partial {name} && echo whole; else rm .partial && echo 0; fi"
    )
    give_up = (
        f"cat >/dev/null; rm -f {quote(folder)}/.partial; rmdir {quote(folder)} 2>/dev/null; exit 1"
    )
    starts = 0
    piece = _FIRST_PIECE
    # A small file goes at once. For a large one, the first command only asks how much is there.
    answer = (
        "0"
        if size <= piece
        else _shell(agent, f"{enter} && {whole} && : >>.partial && wc -c <.partial")
    )
    with source.open("rb") as stream:
        while answer != "whole":
            offset = int(answer)
            if offset == 0:
                starts += 1
            if starts > 2:
                message = f"{file.filename} does not arrive with the hash that was locked."
                raise FindingError(error("download-failed", message, f"Check or delete {source}."))
            if size > _FIRST_PIECE:
                agent.remote.log(f"sending {file.filename}: {offset >> 20} of {size >> 20} MB")
            stream.seek(offset)
            blocks = [stream.read(_LINE) for _ in range(0, piece, _LINE)]
            # At an offset, so that two runs that send one file write the same bytes.
            write = f"dd of=.partial bs=1M seek={offset} {_DD_OPTIONS}"
            # After a failure the rest is read too, or the connection would seem to have broken.
            receive = f"base64 -d | {{ {enter} && {write} || {{ {give_up}; }}; }}"
            after = check if stream.tell() >= size else "wc -c <.partial"
            lines = [base64.b64encode(block).decode() for block in blocks if block]
            command = f"{receive} && {enter} && {whole} && {after}"
            answer, piece = _timed(agent, command, lines, piece)


def _timed(agent: Agent, command: str, lines: list[str], piece: int) -> tuple[str, int]:
    """Send a piece. Return the host's answer, and a size for the next that will not time out."""
    started = time.monotonic()
    answer = _shell(agent, command, lines)
    rate = piece / max(time.monotonic() - started, 0.001)
    return answer, int(min(_LARGEST_PIECE, max(_LINE, rate * agent.settings.response_timeout / 6)))


def _shell(agent: Agent, command: str, stdin: Iterable[str] = ()) -> str:
    """Run a command and return its last line. Raises FindingError if it fails."""
    silence = agent.settings.response_timeout
    output = agent.remote.run(
        f"umask 022; export LC_ALL=C; {command}", list(stdin), silence=silence
    )
    if not output.ok:
        full = _NO_ROOM.search(output.stderr)
        if full:
            message = f"The host's disk filled up during a transfer ({full[0]})."
            raise FindingError(error("disk-full", message, _FREE_SPACE))
        failure = error(
            "unreachable", "A transfer to the host was interrupted.", "Run again; it resumes."
        )
        raise FindingError(*explain_failure(failure, output.stderr))
    return "".join(output.stdout[-1:]).strip()
