"""Sends a host those files of `ort_files` that it lacks."""

from pathlib import Path

from ..model.findings import FindingError, error
from ..model.manifest import spec_to_json
from ..model.stack import Artifact
from ..onhost.stack import protocol
from ..onhost.stack.listing import trees_of
from ..onhost.stack.store import UPLOAD
from ..plan.choose.model import StackPlan
from ..remote.agent import Agent
from ..remote.ship import require_room, ship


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

    files = [_artifact(sha256, sources[sha256]) for sha256 in missing]
    size = sum(file.size for file in files)
    agent.remote.log(f"{plan.name}: sending {len(files)} of ort_files, {size >> 20} MB")
    require_room(agent, files, more=reserve)
    if agent.remote.is_local:
        job["sources"] = {sha256: str(sources[sha256].absolute()) for sha256 in missing}
    else:
        job["sources"] = ship(agent, files)

    job.update({"listings": {}, "thorough": False})
    missing = agent.call(protocol.STORE, job)
    if missing:
        message = f"{sources[missing[0]]} is damaged, or changed while it was being sent."
        raise FindingError(error("download-failed", message, "Check it, and run again."))


def _artifact(sha256: str, path: Path) -> Artifact:
    return Artifact("file", "0", UPLOAD, sha256, path.stat().st_size, path.absolute().as_uri())
