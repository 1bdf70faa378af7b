"""Checks of a generation's files: whether they are intact, safe for root to run, and readable."""

import os
from typing import Iterator, List, Optional

from ...model.records import ManifestRecord
from ..agent import files
from ..agent.channel import finding
from ..agent.protocol import FindingRecord
from ..stack.generations import made_elsewhere, site_packages
from ..stack.model_files import paths_of
from .protocol import Checks, ModelRecord

_MOST_NAMED = 8  # corrupt files in one finding
_REPAIR = "deploys/ort_gpu.py repairs it, in a new generation."


def reason_not_to_run(
    generation: str, manifest: Optional[ManifestRecord]
) -> Optional[FindingRecord]:
    """Return a finding if the manifest is damaged, or the generation was moved or is unsafe."""
    if not isinstance(manifest, dict) or not {"libraries", "needs", "python"} <= set(manifest):
        return finding("broken-install", generation + "/manifest.json is damaged.", _REPAIR)
    if made_elsewhere(generation):
        message = "{} was copied or moved here, and works only where it was made."
        return finding("broken-install", message.format(generation), _REPAIR)
    unsafe = files.unsafe_within(generation)
    for path in paths_used(generation, manifest):
        unsafe = unsafe or files.unsafe_above(path)
    if not unsafe:
        return None
    message = "Another user can change {}, so root does not run this stack.".format(unsafe)
    remedy = "Give it back to root: chown -R root: and chmod -R go-w."
    return finding("permission-denied", message, remedy)


def corrupt_files(
    generation: str, manifest: ManifestRecord, checks: Checks, only: Optional[List[str]]
) -> List[str]:
    """List the files that differ from their hashes, among all or `only` among some."""
    from ..stack import content  # it is slow to import, and most runs hash nothing

    may_write = bool(checks["circumstances"])
    return content.corrupt(generation, site_packages(generation), manifest, only, may_write)


def corruption_findings(corrupt: List[str]) -> Iterator[FindingRecord]:
    """Yield one finding for the stack's own corrupt files, and one for the host's libraries."""
    own = [path.rpartition("site-packages/")[2] for path in corrupt if not os.path.isabs(path)]
    if len(own) > _MOST_NAMED:
        own[_MOST_NAMED:] = ["and {} more".format(len(own) - _MOST_NAMED)]
    others = [path for path in corrupt if os.path.isabs(path)]
    message = "The content of {} differs from its hash."
    if own:
        yield finding("library-corrupt", message.format(", ".join(own)), _REPAIR, kind="stack")
    if others:
        remedy = (
            "Reinstall the package that holds it. With ort_cuda_source=packages or jetpack, "
            "the next run of deploys/ort_gpu.py does that."
        )
        yield finding("library-corrupt", message.format(", ".join(others)), remedy, kind="system")


def damaged_models(models: List[ModelRecord]) -> List[FindingRecord]:
    """Return a finding for each model whose files have changed since the controller sent them."""
    from ..stack.content import find_damaged

    findings = []
    for model in models:
        damaged = find_damaged(paths_of(model))
        if damaged:
            message = "The host's copy of {} is damaged: {} is missing or differs from its hash."
            message = message.format(model["name"], damaged[0])
            findings.append(finding("model-corrupt", message, "deploys/ort_gpu.py sends it again."))
    return findings


def access_warnings(generation: str, manifest: ManifestRecord) -> Iterator[FindingRecord]:
    """Warn if root owns the stack, and other users cannot read a path that it uses."""
    closed = [files.closed_to_others(path) for path in paths_used(generation, manifest)]
    first = next(filter(None, closed), None)
    if first and os.stat(generation).st_uid == 0:
        message = "Only root can run this stack, since {} is closed to other users.".format(first)
        remedy = "Open it with chmod o+rX, or move ort_python or ort_prefix out of it."
        yield finding("permission-denied", message, remedy, "warning")


def paths_used(generation: str, manifest: ManifestRecord) -> List[str]:
    """List what a user must reach to run a generation: its folder, its Python and its libraries."""
    return [generation, manifest["python"]["path"], *manifest["libraries"].values()]
