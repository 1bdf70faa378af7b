"""Makes a new generation and switches to it. Whatever fails, `current` stays as it was."""

import os

from ...model.records import PASSED, Json, ManifestRecord
from ..agent import files
from ..agent.channel import describe, progress, uninterrupted
from ..checks.protocol import Checks, Outcome
from ..checks.verdict import now
from ..checks.verify import verify_generation
from ..service.accounts import application_account
from ..service.room import Room
from . import attempts, history, hooks, installer, protocol, saved
from .cache import files_of
from .check import answer, changed_meanwhile, verify_and_save
from .content import hash_trees, note_installed, note_others
from .generations import MANIFESTS, Stack
from .isolate import isolate, write_watch
from .listing import trees_of
from .lock import lock_prefix
from .metadata import reconcile
from .slowdown import slower_models
from .store import Store, watch_files
from .switch import after_switch


@protocol.BUILD.served_by
def build(job: protocol.GenerationRequest) -> Outcome:
    """Make a generation beside the current one, verify it, and only then switch to it."""
    stack = Stack(job["prefix"], job["name"])
    job["verify"] = saved.resolved(stack, job)
    with lock_prefix(job) as lock, Room(stack, job) as room:
        application_account(job["verify"])  # a missing account or unit should cost no installation
        made = stack.waiting(job["ticket"])
        stack.clear_debris(keeping=made)
        current = stack.linked("current")
        if current != job["generation"]:
            return _overtaken(stack, job)
        if stack.hold() is not None and not job["hold_seen"]:
            raise changed_meanwhile(stack)
        number = made or stack.begin()
        set_aside = None
        try:
            history.begin(stack, "switch", job["why"], number, dict(job["manifest"]))
            attempts.begin(stack, files_of([dict(job["manifest"])]))
            if not made:
                installer.Installer(job, lock).install(stack.generation(number))
                files.begin_flush(stack.prefix)
                _complete(stack.generation(number), number, job)
            progress("verifying generation {}".format(number))
            outcome = room.verify(number)
            if outcome.get("crowded"):  # the controller asks again, when it is this host's turn
                outcome["ticket"] = stack.set_aside(number)
                set_aside = number
                history.withdraw(stack)
                return outcome
            if outcome["status"] not in PASSED:
                history.end(stack, outcome["findings"])
                _drop_corrupt_files(job, outcome)
                return answer(stack, outcome, current)
            old = stack.generation(current or 0)
            broken = job["repair"] or (job["suspect"] and not _works(old, job["verify"]))
            if current and not broken and not room.stopped:  # timing would prolong the pause
                outcome["findings"] += slower_models(stack, current, number, job["verify"], outcome)
            # A generation is no fallback if it is broken, or its service was never seen healthy.
            pending = stack.pending()
            tested = job["health"] or job["services"]
            unproven = bool(tested and pending and pending.undoable and pending.previous)
            if current:
                stack.spares.refill()
            with uninterrupted():
                hooks.save(stack, job)  # a run that is cut off after the switch must not lose these
                if job["origin"]:
                    files.write_json(stack.path("origin.json"), job["origin"])
                hold = stack.hold() if job["held"] else None
                stack.switch(number, broken or unproven, hold, undoable=not broken)
                history.end(stack, outcome["findings"])
                return after_switch(stack, job, outcome)
        except Exception as error:
            history.end(stack, [describe(error)["finding"]])
            raise
        finally:
            stack.clear_debris(keeping=set_aside)
            files.remove_if_empty(stack.path("generations"), stack.folder)


def _complete(generation: str, number: int, job: protocol.GenerationRequest) -> None:
    """Turn an installed environment into a generation: isolate it, and write its manifest."""
    reconcile(generation, job["manifest"])
    manifest: ManifestRecord = {
        **job["manifest"],
        "generation": number,
        "created": now(),
        "needs": job["needs"],
        "libraries": isolate(generation, job),
    }
    hashes = hash_trees([generation])[generation]  # nothing has run in it yet
    linked = Store(job["prefix"]).link_into(generation, trees_of(manifest))
    note_installed(generation, {**hashes, **linked})
    note_others(generation, manifest)
    for name in MANIFESTS:
        files.write_json(os.path.join(generation, name), manifest)
    write_watch(generation, manifest)
    watch_files(generation, linked)


def _drop_corrupt_files(job: protocol.GenerationRequest, outcome: Outcome) -> None:
    """If a new generation is corrupt, make sure that the next does not get the same `ort_files`."""
    if any(found["code"] == "library-corrupt" for found in outcome["findings"]):
        store = Store(job["prefix"])
        for tree in trees_of(job["manifest"]):
            store.drop_damaged(store.listed(tree), thorough=True)


def _works(generation: str, checks: Checks) -> bool:
    """Say whether a generation passes the built-in checks. The user's may be meant for another."""
    own: Checks = {**checks, "models": [], "command": None, "content": True, "circumstances": ""}
    return verify_generation(generation, own)["status"] != "failed"


def _overtaken(stack: Stack, job: protocol.GenerationRequest) -> Outcome:
    """Verify the generation that another run made meanwhile. Raise if it is not the planned one."""
    current = stack.linked("current")
    manifest: Json = stack.manifest(current) if current else {}
    planned: Json = {"files": None, **job["manifest"]}
    if attempts.is_open(stack):  # this run began it by sending its files
        attempts.close(stack)
    different = any(manifest.get(key) != value for key, value in planned.items())
    # A switch that is still pending is one that its service has not followed.
    if not current or different or stack.pending():
        raise changed_meanwhile(stack)
    outcome = verify_and_save(stack, current, job["verify"])
    return {**answer(stack, outcome, current), "overtaken": True}
