"""Gets files onto a host: only those that it lacks, and from where it got to.

Those that it cannot download go in pieces through the shell's standard input, which works with
every connector and with sudo, and leaves nothing in /tmp.
"""

import base64
import time
from collections.abc import Iterable, Iterator
from contextlib import contextmanager
from pathlib import Path
from shlex import quote

from ..explain.failures import explain_failure
from ..model.findings import FindingError, error
from ..model.stack import Artifact
from ..onhost import protocol
from ..planning.uv import with_any_login
from ..support.downloads import fetch
from ..support.local import local_path
from ..support.once import once
from ..support.text import split_login
from .agent import Agent

_LINE = 3 << 16  # bytes; paramiko is slow with one long string
_DD_OPTIONS = "oflag=seek_bytes conv=notrunc status=none"
_FIRST_PIECE, _LARGEST_PIECE = 2 << 20, 24 << 20


def ship(
    agent: Agent, files: Iterable[Artifact], indexes: Iterable[str] = (), lasting: bool = False
) -> dict[str, str]:
    """Put the files into the prefix, and return each one's path on the host by its hash.

    `indexes` has logins for the files' servers, beyond those in `ort_index_url`. The controller
    itself reads its files where they lie, unless they must be `lasting`.
    """
    paths = {}
    known = [*(s.index_url for s in agent.settings.stacks if s.index_url), *indexes]
    for file in files:
        folder = f"{agent.host.prefix.path}/.ort-gpu/files/{file.sha256}"
        paths[file.sha256] = f"{folder}/{file.filename}"
        if file.sha256 in agent.host.prefix.shipped:
            continue
        url = with_any_login(file.url, known)
        if agent.remote.is_local:
            copying = lasting and agent.host.prefix.writable
            if not (copying and _host_fetches(agent, file, url, paths[file.sha256])):
                paths[file.sha256] = str(_on_controller(file, url))
        elif agent.settings.sends(file) or not _host_fetches(agent, file, url, paths[file.sha256]):
            _send(agent, file, _on_controller(file, url), folder)
    return paths


@contextmanager
def lent(agent: Agent, files: Iterable[Artifact]) -> Iterator[dict[str, str]]:
    """Like `ship`, but files that the host lacks go into a temporary folder and are removed."""
    wanted = set(files)
    lacking = {
        f for f in wanted if not (agent.remote.is_local or f.sha256 in agent.host.prefix.shipped)
    }
    paths, folder = ship(agent, wanted - lacking), lacking and _shell(agent, "mktemp -d")
    try:
        for file in lacking:
            _send(agent, file, file.path, f"{folder}/{file.sha256}")
            paths[file.sha256] = f"{folder}/{file.sha256}/{file.filename}"
        yield paths
    finally:
        if folder:
            _shell(agent, f"rm -rf {quote(str(folder))}")


def unpack_python(agent: Agent, archive: Artifact, interpreter: str) -> None:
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
    job = protocol.Fetch(**agent.site, url=address, login=login, sha256=file.sha256, path=path)
    return bool(agent.python and agent.call(protocol.FETCH, job))


@once
def _on_controller(file: Artifact, url: str) -> Path:
    return local_path(url) or fetch(url, file.sha256, file.filename)


def _send(agent: Agent, file: Artifact, source: Path, folder: str) -> None:
    size = source.stat().st_size
    name, enter = quote(f"./{file.filename}"), f"mkdir -p {quote(folder)} && cd {quote(folder)}"
    enter += " && umask 077"  # a verification opens the models that are not private
    whole = f"if [ -f {name} ]; then echo whole; exit; fi"
    check = (
        f"if echo '{file.sha256}  .partial' | sha256sum -c >/dev/null 2>&1;"
        f" then mv .partial {name} && echo whole; else rm .partial && echo 0; fi"
    )
    starts, piece = 0, _FIRST_PIECE
    # A small file goes at once. For a large one, the first command only asks how much is there.
    answer = (
        "0"
        if size <= piece
        else _shell(agent, f"{enter} && {whole} && : >>.partial && wc -c <.partial")
    )
    with source.open("rb") as stream:
        while answer != "whole":
            offset = int(answer)
            starts += offset == 0
            if starts > 2:
                message = f"{file.filename} does not arrive with the hash that was locked."
                raise FindingError(error("download-failed", message, f"Check or delete {source}."))
            if size > _FIRST_PIECE:
                agent.remote.log(f"sending {file.filename}: {offset >> 20} of {size >> 20} MB")
            stream.seek(offset)
            blocks = [stream.read(_LINE) for _ in range(0, piece, _LINE)]
            # At an offset, so that two runs that send one file write the same bytes.
            write = f"base64 -d | dd of=.partial bs=1M seek={offset} {_DD_OPTIONS}"
            after = check if stream.tell() >= size else "wc -c <.partial"
            lines = [base64.b64encode(block).decode() for block in blocks if block]
            answer, piece = _timed(agent, f"{enter} && {write} && {whole} && {after}", lines, piece)


def _timed(agent: Agent, command: str, lines: list[str], piece: int) -> tuple[str, int]:
    """Send a piece, and size the next to take well under `ort_response_timeout`."""
    started = time.monotonic()
    answer = _shell(agent, command, lines)
    rate = piece / max(time.monotonic() - started, 0.001)
    return answer, int(min(_LARGEST_PIECE, max(_LINE, rate * agent.settings.response_timeout / 6)))


def _shell(agent: Agent, command: str, stdin: Iterable[str] = ()) -> str:
    silence = agent.settings.response_timeout
    output = agent.remote.run(f"umask 022; {command}", list(stdin), silence=silence)
    if not output.ok:
        failure = error(
            "unreachable", "A transfer to the host broke off.", "Run again; it resumes."
        )
        raise FindingError(*explain_failure(failure, output.stderr))
    return "".join(output.stdout[-1:]).strip()
