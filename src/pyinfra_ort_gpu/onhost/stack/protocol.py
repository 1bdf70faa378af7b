"""The requests that the controller makes of a host's stacks."""

from typing import Dict, List, Optional

from ...model.records import FindingRecord, Json, PlannedManifest, TypedDict
from ..agent.protocol import Site, Task
from ..checks.protocol import Checks, Outcome
from .listing import TreeRecord


class Named(Site):
    """A request about the stack of this name."""

    name: str


class _PlannedRequest(Named):
    generation: Optional[int]  # the one that was current when the controller planned


class SavedRequest(TypedDict):
    """Asks for the checks that a generation has saved, in place of those of the settings."""

    generation: int
    overruled: List[str]  # the settings, such as "check", for which the request holds after all
    timeout: Optional[int]  # `ort_verify_timeout`, if it is set
    required: bool  # it is a failure if they are lost


class WhichChecks(TypedDict):
    """The checks of the settings, and any saved ones that take their place."""

    verify: Checks
    saved: Optional[SavedRequest]


class CheckRequest(_PlannedRequest, WhichChecks):
    """Verify the current generation."""


class Hooks(TypedDict):
    """What to do after a switch, and as whom the application runs. The stack saves each field."""

    user: Optional[str]
    services: List[str]
    on_switch: Optional[str]
    health: Optional[str]
    health_timeout: int
    keep: int


class SwitchRequest(_PlannedRequest, Hooks):
    """Do what follows a switch."""

    # None for the main job, whose hooks are saved. Otherwise, those that outrank the saved ones.
    overruling: Optional[List[str]]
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


class GenerationRequest(CheckedSwitchRequest, Install):
    """Make a new generation, verify it, and switch to it."""

    origin: Optional[Json]  # the content of origin.json, which hosts only store
    needs: List[str]  # the sonames that must load
    held: bool  # the stack is on hold, and stays so
    hold_seen: bool  # any hold that the stack has was known when the controller planned
    repair: bool  # the current generation is known to be broken
    suspect: bool  # the current generation's files have changed
    why: str  # for the stack's history
    ticket: Optional[str]  # of a generation that an earlier try has made, and could not check


class RollbackRequest(CheckedSwitchRequest):
    """Verify an older generation, and switch to it."""

    to: Optional[int]  # None for the previous one


class NoteRequest(Named):
    """Record on the host what a run of the main job has learnt about a stack."""

    faults: List[FindingRecord]  # why the run failed; the other fields count only if this is empty
    passed: bool  # any earlier failure is over
    origin: Optional[Json]  # the content of origin.json, which hosts only store
    hooks: Optional[Hooks]  # to be saved, if they have changed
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
