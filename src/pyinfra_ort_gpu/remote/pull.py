"""Downloads a file from a host into the controller's cache. An interrupted download resumes."""

import base64
import binascii
import os
import time
from pathlib import Path
from shlex import quote

from ..explain.failures import explain_failure
from ..model.findings import FindingError, error
from ..support.downloads import fetch
from ..support.local import cache_dir, locked, sha256_file
from ..support.progress import step
from .agent import Agent

_BLOCK = 1 << 18
_MOST_BLOCKS = 64


def pull(agent: Agent, source: str, sha256: str, size: int) -> Path:
    """Download the host's file `source`, check its hash, and return its path in the cache."""
    name = source.rpartition("/")[2]
    if agent.remote.is_local:
        return fetch(source, sha256, name)
    partial = cache_dir() / "builds" / f"{sha256}.partial"
    with locked(partial.with_suffix(".lock"), lambda _: None):  # another host may have it too
        try:
            _append_rest(agent, source, size, partial)
        except OSError:  # the controller's disk may be full, and must not stay so
            partial.unlink(missing_ok=True)
            raise
        try:
            if sha256_file(partial) != sha256:
                message = f"{source} did not arrive with the hash that it had on the host."
                raise FindingError(error("download-failed", message, "Run again."))
            return fetch(partial, sha256, name)
        finally:
            partial.unlink()


def _append_rest(agent: Agent, source: str, size: int, partial: Path) -> None:
    """Download what `partial` still lacks, in pieces that grow while they arrive quickly."""
    name = source.rpartition("/")[2]
    blocks = 4
    text = f"fetching {name} from the host"
    with (
        partial.open("ab") as stream,
        step(text, agent.remote.name, size, stream.tell()) as progress,
    ):
        agent.remote.log(f"{text}: {progress.done >> 20} of {size >> 20} MB")
        while stream.seek(0, os.SEEK_END) < size:
            offset = stream.tell()
            started = time.monotonic()
            stream.write(_piece(agent, source, offset, blocks))
            progress.done = stream.tell()
            if time.monotonic() - started < agent.settings.response_timeout / 16:
                blocks = min(blocks * 4, _MOST_BLOCKS)


def _piece(agent: Agent, source: str, offset: int, blocks: int) -> bytes:
    """Read up to this many blocks of the host's file, from byte `offset` on."""
    read = f"dd if={quote(source)} bs={_BLOCK} skip={offset} count={blocks} iflag=skip_bytes"
    silence = agent.settings.response_timeout
    output = agent.remote.run(f"{read} status=none | base64 -w 16384", silence=silence)
    try:
        data = base64.b64decode("".join(output.stdout))
        if output.ok and data:
            return data
    except binascii.Error:
        pass
    failure = error(
        "unreachable", "A transfer from the host was interrupted.", "Run again; it resumes."
    )
    raise FindingError(*explain_failure(failure, output.stderr))
