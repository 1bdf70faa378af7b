"""Streams files to a host, any number of them in one command. An interrupted transfer resumes.

They go through the command's standard input, which works with every connector and with sudo, and
leaves nothing in /tmp.
"""

import re
from collections.abc import Iterator, Sequence
from contextlib import contextmanager
from dataclasses import dataclass, replace
from pathlib import Path
from shlex import quote

from ..explain.failures import explain_failure
from ..model.findings import FindingError, error
from ..model.stack import Artifact
from ..onhost.agent.protocol import PARTIAL, RECEIVE, Upload
from ..support.progress import step
from ..support.steps import Step
from ..support.wording import some
from .agent import Agent
from .connection import Payload

FREE_SPACE = "Free some space, or move ort_prefix."
_BLOCK = 255 << 10  # bytes; all that the controller holds for a host, and eight SSH packets
_LARGE = 2 << 20  # bytes; sending a larger file is announced
_NO_ROOM = re.compile("No space left on device|Disk quota exceeded")
_ALIVE = "@@receiving"


@dataclass(frozen=True)
class Transfer:
    """A file to send from `source` to the host's `path`. The host has its first `offset` bytes."""

    file: Artifact
    source: Path
    path: str
    offset: int


def send(agent: Agent, transfers: Sequence[Transfer]) -> None:
    """Send files, which the host compares with their hashes. Raises FindingError if that fails."""
    attempt = _send_to_python if agent.python else _send_to_shell
    for _ in range(2):  # what an earlier run has left may be damaged
        damaged = attempt(agent, transfers) if transfers else set()
        transfers = [replace(each, offset=0) for each in transfers if each.file.sha256 in damaged]
    if transfers:
        raise _damaged(transfers[0])


def _damaged(transfer: Transfer) -> FindingError:
    message = f"{transfer.file.filename} does not arrive with the hash that was locked."
    return FindingError(error("download-failed", message, f"Check or delete {transfer.source}."))


def _send_to_python(agent: Agent, transfers: Sequence[Transfer]) -> set[str]:
    """Send all the files at once. Return the hashes of those that came damaged."""
    uploads = [_upload(each) for each in transfers]
    with _payload(agent, transfers, uploads) as payload:
        return set(agent.call(RECEIVE, uploads, payload=payload))


def _send_to_shell(agent: Agent, transfers: Sequence[Transfer]) -> set[str]:
    """Do the same for a host that is yet to get its Python, with a command for each file."""
    damaged = set()
    for each in transfers:
        upload = _upload(each)
        folder = quote(each.path.rpartition("/")[0])
        # At an offset, so that two runs that send one file write the same bytes.
        script = f"""
            mkdir -p {folder} && cd {folder} && umask 077 || exit
            at={upload["offset"]}
            while [ $at -lt {upload["size"]} ]; do
                dd of={PARTIAL} bs={_BLOCK} count=1 seek=$at iflag=fullblock oflag=seek_bytes \\
                    conv=notrunc status=none || {{ rm -f {PARTIAL}; rmdir {folder}; exit 1; }}
                at=$((at + {_BLOCK}))
                echo {_ALIVE}
            done
            if [ -f {quote(each.path)} ]; then rm -f {PARTIAL}; exit; fi
            [ "$(wc -c <{PARTIAL})" -ge {upload["size"]} ] || exit
            if echo '{each.file.sha256}  {PARTIAL}' | sha256sum -c >/dev/null 2>&1
            then mv {PARTIAL} {quote(each.path)}
            else rm {PARTIAL} && echo damaged
            fi"""
        with _payload(agent, [each], [upload]) as payload:
            if "damaged" in shell(agent, script, payload=payload):
                damaged.add(each.file.sha256)
    return damaged


def _upload(transfer: Transfer) -> Upload:
    size = transfer.source.stat().st_size
    offset = transfer.offset if transfer.offset <= size else 0
    return Upload(path=transfer.path, sha256=transfer.file.sha256, size=size, offset=offset)


@contextmanager
def _payload(
    agent: Agent, transfers: Sequence[Transfer], uploads: Sequence[Upload]
) -> Iterator[Payload]:
    """Yield the bytes that the host lacks as a payload, and show how far they have been read."""
    total = sum(each["size"] for each in uploads)
    arrived = sum(each["offset"] for each in uploads)

    def blocks() -> Iterator[bytes]:
        progress.done = arrived  # a command that sudo refuses at first is run again
        for transfer, upload in zip(transfers, uploads, strict=True):
            try:
                yield from _read(transfer, upload["offset"], upload["size"], progress)
            except OSError as problem:  # it would pass for a lost connection
                message = f"{transfer.source} cannot be read ({problem.strerror})."
                remedy = "Check it, and run again."
                raise FindingError(error("download-failed", message, remedy)) from None

    with step("sending files", agent.remote.name, total, arrived) as progress:
        if any(each["size"] > _LARGE for each in uploads):
            largest_first = sorted(transfers, key=lambda each: -each.file.size)
            names = some([each.source.name for each in largest_first], 1)
            agent.remote.log(f"sending {names}: {arrived >> 20} of {total >> 20} MB")
        yield Payload(total - arrived, blocks)


def _read(transfer: Transfer, offset: int, size: int, progress: Step) -> Iterator[bytes]:
    """Yield a file's bytes from `offset` up to `size`, and count them in `progress`."""
    with transfer.source.open("rb", buffering=0) as stream:
        stream.seek(offset)
        while offset < size:
            block = stream.read(min(_BLOCK, size - offset))
            if not block:  # it has shrunk
                raise _damaged(transfer)
            offset += len(block)
            progress.done += len(block)
            yield block


def shell(
    agent: Agent, command: str, stdin: Sequence[str] = (), payload: Payload | None = None
) -> list[str]:
    """Run a command that belongs to a transfer. Return its lines, or raise FindingError."""
    output = agent.remote.run(
        f"umask 022; export LC_ALL=C; {command}",
        stdin,
        silence=agent.settings.response_timeout,
        listen=(_ALIVE, lambda _: None),
        payload=payload,
    )
    if not output.ok:
        full = _NO_ROOM.search(output.stderr)
        if full:
            message = f"The host's disk filled up during a transfer ({full[0]})."
            raise FindingError(error("disk-full", message, FREE_SPACE))
        failure = error(
            "unreachable", "A transfer to the host was interrupted.", "Run again; it resumes."
        )
        raise FindingError(*explain_failure(failure, output.stderr))
    return output.stdout
