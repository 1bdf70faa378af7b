"""Sends a host those files of `ort_files` that it lacks."""

import tarfile
from collections.abc import Iterator
from pathlib import Path

from ..model.findings import FindingError, error
from ..model.manifest import spec_to_json
from ..model.stack import Artifact
from ..onhost.stack import protocol
from ..onhost.stack.listing import trees_of
from ..onhost.stack.store import UPLOADS
from ..plan.choose.model import StackPlan
from ..remote.agent import Agent
from ..remote.ship import require_room, ship
from ..support.local import scratch_dir, sha256_uncached

_SMALL = 2 << 20  # bytes; smaller files travel in archives, since each transfer takes a command
_ARCHIVE = 32 << 20  # bytes
_RESUMABLE = 20  # of this many of the largest files, a part that has arrived needs no more room


def send_files(agent: Agent, plan: StackPlan, suspect: bool, reserve: int) -> None:
    """Have the host store the files of a planned generation. Raises FindingError if it cannot.

    With `suspect`, the host hashes the copies that it has. `reserve` is the room in bytes that the
    generation's packages need.
    """
    assert plan.spec
    digests = {digest for _, digest in plan.spec.files}
    job = protocol.StoreRequest(
        **agent.site,
        name=plan.name,
        trees=trees_of(spec_to_json(plan.spec)),
        # A stack that was rolled back has other files than the settings, and the host lists them.
        listings={tree.digest: tree.listing for tree in plan.files if tree.digest in digests},
        thorough=suspect,
        sources={},
        packs=[],
    )
    missing = agent.call(protocol.STORE, job)
    if not missing:
        return
    sources = {sha256: path for tree in plan.files for sha256, path in tree.sources.items()}
    if not sources.keys() >= set(missing):
        message = (
            f"Stack {plan.name} was rolled back, and one of its ort_files is damaged on the host. "
            "The controller no longer has that file."
        )
        remedy = "Put the files of that release in ort_files, or deploy another release."
        raise FindingError(error("broken-install", message, remedy))

    files = [_artifact(UPLOADS[0], sha256, sources[sha256]) for sha256 in missing]
    files.sort(key=lambda file: file.size, reverse=True)
    size = sum(file.size for file in files)
    agent.remote.log(f"{plan.name}: sending {len(files)} of ort_files, {size >> 20} MB")
    others = sum(file.size for file in files[_RESUMABLE:])
    require_room(agent, files[:_RESUMABLE], more=others + reserve)
    if agent.remote.is_local:
        job["sources"] = {sha256: str(sources[sha256].absolute()) for sha256 in missing}
    else:
        job["sources"] = ship(agent, [file for file in files if file.size >= _SMALL])
        small = [file for file in files if file.size < _SMALL]
        job["packs"] = [_send_archive(agent, batch) for batch in _batches(small)]

    job.update({"listings": {}, "thorough": False})
    missing = agent.call(protocol.STORE, job)
    if missing:
        message = f"{sources[missing[0]]} is damaged, or changed while it was being sent."
        raise FindingError(error("download-failed", message, "Check it, and run again."))


def _artifact(name: str, sha256: str, path: Path) -> Artifact:
    return Artifact("file", "0", name, sha256, path.stat().st_size, path.absolute().as_uri())


def _batches(files: list[Artifact]) -> Iterator[list[Artifact]]:
    batch: list[Artifact] = []
    size = 0
    for file in files:
        if batch and size + file.size > _ARCHIVE:
            yield batch
            batch = []
            size = 0
        batch.append(file)
        size += file.size + 2 * tarfile.BLOCKSIZE
    if batch:
        yield batch


def _send_archive(agent: Agent, files: list[Artifact]) -> str:
    """Send files in one archive, in which their hashes name them. Return its path on the host."""
    with scratch_dir() as folder:
        path = folder / UPLOADS[1]
        with tarfile.open(path, "w") as archive:
            for file in files:
                member = tarfile.TarInfo(file.sha256)
                member.size = file.path.stat().st_size
                with file.path.open("rb") as content:
                    archive.addfile(member, content)
        packed = _artifact(UPLOADS[1], sha256_uncached(path), path)
        return ship(agent, [packed])[packed.sha256]
