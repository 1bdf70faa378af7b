"""Gives a host the files that it lacks or has damaged, by its own download or by a transfer."""

from collections.abc import Iterable, Iterator
from contextlib import contextmanager
from pathlib import Path
from shlex import quote

from ..catalog.logins import with_any_login
from ..model.findings import FindingError, error
from ..model.stack import Artifact
from ..onhost.agent.protocol import FETCH, PARTIAL, FetchRequest
from ..onhost.stack import protocol
from ..support.downloads import fetch
from ..support.local import local_path
from ..support.once import once
from ..support.text import split_login
from .agent import Agent
from .transfer import FREE_SPACE, Transfer, send, shell

_SPARE = 20 << 20  # bytes that a large transfer leaves free, for the records of the run


def ship(
    agent: Agent,
    files: Iterable[Artifact],
    indexes: Iterable[str] = (),
    lasting: bool = False,
    trust_sent: bool = False,
) -> dict[str, str]:
    """Put the files into the prefix, and return each one's path on the host by its hash.

    `indexes` has logins for the files' servers, beyond those in `ort_index_url`. If the host is
    the controller, files are used in place, unless `lasting` asks for a copy in the prefix. A file
    that the host already has is compared with its hash, unless `trust_sent` is set.
    """
    prefix = agent.host.prefix
    wanted = list({file.sha256: file for file in files}.values())
    paths = {file.sha256: _path(agent, file) for file in wanted}
    present = [file for file in wanted if file.sha256 in prefix.shipped]
    damaged = [] if trust_sent else _damaged(agent, present)
    intact = set(present) - set(damaged)
    missing = [file for file in wanted if file not in intact]
    copying = not agent.remote.is_local or (lasting and prefix.writable)
    for file in damaged:
        agent.remote.log(f"the host's copy of {file.filename} is damaged: sending it again")
    if damaged and prefix.writable:
        removal = 'while IFS= read -r path; do rm -f "$path" || exit; done'
        shell(agent, removal, [paths[file.sha256] for file in damaged])
    arrived = require_room(agent, missing) if copying else {}
    transfers = []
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
        elif arrived[file.sha256] is None:  # it was sent after the survey, for another stack
            continue
        elif agent.settings.sends(file) or not _host_fetches(agent, file, url, path):
            offset = arrived[file.sha256] or 0
            transfers.append(Transfer(file, _on_controller(file, url), path, offset))
    send(agent, transfers)
    return paths


def require_room(
    agent: Agent, files: list[Artifact], more: int = 0, folder: str = ""
) -> dict[str, int | None]:
    """Raise FindingError unless the prefix, or `folder`, has room for files and `more` bytes.

    Returns, by hash, how many bytes of each file are there already, or None if it is whole.
    """
    if not files:
        return {}
    folder = folder or f"{agent.host.prefix.path}/.ort-gpu/files"
    script = f"""
        up={quote(folder)}; until [ -d "$up/" ]; do up=${{up%/*}}; done; cd "$up/" || exit
        stat -f -c '%b %a %S' . || exit
        while IFS=/ read -r hash name; do
            if [ -f "$hash/$name" ]; then echo "$hash whole"
            elif [ -f "$hash/{PARTIAL}" ]; then echo "$hash $(stat -c %s "$hash/{PARTIAL}")"; fi
        done"""
    space, *lines = shell(agent, script, [f"{file.sha256}/{file.filename}" for file in files])
    arrived: dict[str, int | None] = {file.sha256: 0 for file in files}
    for sha256, _, size in (line.partition(" ") for line in lines if line):
        arrived[sha256] = None if size == "whole" else int(size or 0)
    blocks, free_blocks, block_size = map(int, space.split())
    sizes = ((file.size, arrived[file.sha256]) for file in files)
    needed = sum(size - there for size, there in sizes if there is not None) + more
    needed += min(needed, _SPARE)
    free = free_blocks * block_size
    if blocks and needed > free:  # some network file systems report no size at all
        message = (
            f"Sending {_names(files)} needs about {needed >> 20} MB in {folder}, "
            f"which has {free >> 20} MB."
        )
        raise FindingError(error("disk-full", message, FREE_SPACE))
    return arrived


def _names(files: list[Artifact]) -> str:
    largest = max(files, key=lambda file: file.size)
    name = largest.path.name if largest.local else largest.filename
    return name if len(files) == 1 else f"{name} and {len(files) - 1} more"


@contextmanager
def temporary_copies(agent: Agent, files: Iterable[Artifact]) -> Iterator[dict[str, str]]:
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
    folder = shell(agent, "mktemp -d")[-1]
    try:
        require_room(agent, missing, folder=folder)
        paths |= {file.sha256: f"{folder}/{file.sha256}/{file.filename}" for file in missing}
        send(agent, [Transfer(file, file.path, paths[file.sha256], 0) for file in missing])
        yield paths
    finally:
        shell(agent, f"rm -rf {quote(folder)}")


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
        if file.sha256 not in shell(agent, f"cat {quote(_path(agent, file))} | sha256sum")[-1]
    ]


def unpack_python(agent: Agent, archive: Artifact, interpreter: str) -> None:
    """Upload a standalone Python's archive, and unpack it so that `interpreter` exists."""
    source = quote(ship(agent, [archive])[archive.sha256])
    home = quote(interpreter.removesuffix("/bin/python3"))
    shell(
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
