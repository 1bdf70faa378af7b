"""The requests that the controller makes of a host's stacks."""

from typing import Dict, List, Optional

from ...model.records import Fault, Json, PlannedManifest
from ..agent.protocol import Site, Task
from ..checks.protocol import Checks, Outcome
from .listing import TreeRecord


class Named(Site):
    """A request about the stack of this name."""

    name: str


class _PlannedRequest(Named):
    generation: Optional[int]  # the one that was current when the controller planned


class CheckRequest(_PlannedRequest):
    """Verify the current generation."""

    verify: Checks


class SwitchRequest(_PlannedRequest):
    """What to do after a switch: the user's hooks, and how many generations to keep."""

    services: List[str]
    on_switch: Optional[str]
    health: Optional[str]
    health_timeout: int
    keep: int
    hold: List[str]  # the digests of the settings under which a rollback would hold


class CheckedSwitchRequest(SwitchRequest, CheckRequest):
    """Verify a generation, and switch to it."""

    may_stop: bool  # the `services` may be stopped, if they leave the checks no room on the GPU


class Install(Site):
    """The packages to install, and where to get them."""

    manifest: PlannedManifest
    files: Dict[str, str]  # by hash, the path of each file that the controller has sent
    indexes: Dict[str, str]  # uv's variables, which may hold logins


class StoreRequest(Named):
    """Store the files of `ort_files` for a new generation, as far as the host can find them."""

    trees: List[TreeRecord]
    listings: Dict[str, str]  # the text of each, by its hash
    thorough: bool  # hash the stored copies, even those that seem unchanged
    sources: Dict[str, str]  # by hash, the path on the host of each file that is to be taken
    packs: List[str]  # the paths of archives that hold more of them


class GenerationRequest(CheckedSwitchRequest, Install):
    """Make a new generation, verify it, and switch to it."""

    origin: Optional[Json]  # the content of origin.json, which hosts only store
    needs: List[str]  # the sonames that must load
    held: bool  # the stack is on hold, and stays so
    hold_seen: bool  # any hold that the stack has was known when the controller planned
    repair: bool  # the current generation is known to be broken
    suspect: bool  # the current generation's files have changed
    why: str  # for the stack's history


class RollbackRequest(CheckedSwitchRequest):
    """Verify the previous generation, and switch to it."""


class NoteRequest(Named):
    """Record on the host what a run of the main job has learnt about a stack."""

    faults: List[Fault]  # why the run failed; the other fields count only if this is empty
    passed: bool  # any earlier failure is over
    origin: Optional[Json]  # the content of origin.json, which hosts only store
    lift: bool  # the settings have changed since the rollback, so its hold ends


class ReleaseRequest(Site):
    """Delete the files of models that no generation checks any more."""

    models: List[str]  # the hashes of files that the settings no longer name


CHECK: Task[List[CheckRequest], List[Outcome]] = Task("stack.check.check")
STORE: Task[StoreRequest, List[str]] = Task("stack.uploads.store_files")
BUILD: Task[GenerationRequest, Outcome] = Task("stack.create.build")
FINISH: Task[SwitchRequest, Outcome] = Task("stack.switch.finish")
ROLLBACK: Task[RollbackRequest, Outcome] = Task("stack.switch.rollback")
CLAIM: Task[Site, None] = Task("stack.notes.claim")
NOTE: Task[NoteRequest, None] = Task("stack.notes.note")
REMOVE: Task[Named, bool] = Task("stack.remove.remove")
RELEASE: Task[ReleaseRequest, None] = Task("stack.notes.release")
FIND_DAMAGED: Task[List[str], List[str]] = Task("stack.content.find_damaged")
