"""What the controller asks of a host's stacks. Whatever fails, `current` stays as it was."""

import contextlib
import os
from shlex import quote
from typing import Iterator, List, Optional

from ...model.records import PASSED, Json, ManifestRecord
from ..agent import files
from ..agent.channel import TaskError, describe, progress, uninterrupted
from ..agent.protocol import Site
from ..checks.protocol import Outcome
from ..checks.verify import failed, is_sound, now, verify_generation
from . import protocol
from .generations import MANIFESTS, OWN_FILES, Stack, release_models, stacks_in, tools

# Most runs only check, so the modules that the other tasks need are imported by those tasks.


@protocol.CHECK.served_by
def check(jobs: List[protocol.CheckRequest]) -> List[Outcome]:
    """Verify the current generation of each stack."""
    answers = []
    for job in jobs:
        stack = Stack(job["prefix"], job["name"])
        outcome = verify_generation(stack.generation(job["generation"] or 0), job["verify"])
        answers.append(_answer(stack, outcome, job["generation"]))
    return answers


@protocol.BUILD.served_by
def build(job: protocol.GenerationRequest) -> Outcome:
    """Make a generation beside the current one, verify it, and only then switch to it."""
    from ..checks.slowdown import slower_models
    from . import attempts, history
    from .cache import files_of
    from .installer import Installer

    stack = Stack(job["prefix"], job["name"])
    with _locked(job) as lock:
        stack.clear_debris()
        current = stack.linked("current")
        if current != job["generation"]:
            return _overtaken(stack, job)
        number = stack.begin()
        try:
            history.begin(stack, "switch", job["why"], number, dict(job["manifest"]))
            attempts.begin(stack, files_of([dict(job["manifest"])]))
            Installer(job, lock).install(stack.generation(number))
            files.begin_flush(stack.prefix)
            _complete(stack.generation(number), number, job)
            progress("verifying generation {}".format(number))
            outcome = verify_generation(stack.generation(number), job["verify"])
            if outcome["status"] not in PASSED:
                history.end(stack, outcome["findings"])
                return _answer(stack, outcome, current)
            broken = job["repair"] or (
                job["suspect"] and not is_sound(stack.generation(current or 0), job["verify"])
            )
            if current and not broken:
                pair = stack.generation(current), stack.generation(number)
                outcome["findings"] += slower_models(*pair, job["verify"], outcome)
            # A generation is no fallback if it is broken, or its service was never seen healthy.
            pending = stack.pending()
            unproven = bool(job["health"] and pending and pending.undoable and pending.previous)
            with uninterrupted():
                if job["origin"]:  # a run that is cut off after the switch must not lose this
                    files.write_json(stack.path("origin.json"), job["origin"])
                hold = stack.hold() if job["held"] else None
                stack.switch(number, broken or unproven, hold, undoable=not broken)
                history.end(stack, outcome["findings"])
                return _after_switch(stack, job, outcome)
        except Exception as fault:
            history.end(stack, [describe(fault)["finding"]])
            raise
        finally:
            stack.clear_debris()
            _remove_if_empty(stack.path("generations"), stack.folder)


def _complete(generation: str, number: int, job: protocol.GenerationRequest) -> None:
    """Turn an installed environment into a generation: isolate it, and describe it."""
    from .content import note_installed, note_others
    from .isolate import isolate, write_watch
    from .metadata import reconcile

    reconcile(generation, job["manifest"])
    manifest: ManifestRecord = {
        **job["manifest"],
        "generation": number,
        "created": now(),
        "needs": job["needs"],
        "libraries": isolate(generation, job),
    }
    note_installed(generation)
    note_others(generation, manifest)
    for name in MANIFESTS:
        files.write_json(os.path.join(generation, name), manifest)
    write_watch(generation, manifest)


@protocol.FINISH.served_by
def finish(job: protocol.SwitchRequest) -> Outcome:
    """Do what a run that was cut off left undone."""
    stack = Stack(job["prefix"], job["name"])
    with _locked(job), uninterrupted():
        due, numbers = stack.pending(), stack.numbers()
        stack.clear_debris()
        answer = _after_switch(stack, job, {**failed(), "status": "done"})
        return {**answer, "idle": not due and numbers == stack.numbers()}


@protocol.ROLLBACK.served_by
def rollback(job: protocol.RollbackRequest) -> Outcome:
    """Verify the previous generation, then switch to it and hold the stack there."""
    from . import attempts, history

    stack = Stack(job["prefix"], job["name"])
    with _locked(job):
        stack.clear_debris()
        previous = stack.linked("previous")
        if previous is None or stack.linked("current") != job["generation"]:
            raise _changed(stack)
        why = "A rollback was asked for."
        history.begin(stack, "rollback", why, previous, stack.manifest(previous))
        outcome = verify_generation(stack.generation(previous), job["verify"])
        if outcome["status"] not in PASSED:
            history.end(stack, outcome["findings"])
            attempts.record(stack, (f for f in outcome["findings"] if f["severity"] == "error"))
            return _answer(stack, outcome, job["generation"])
        with uninterrupted():
            stack.switch(previous, hold=job["hold"])
            history.end(stack)
            return _after_switch(stack, job, outcome)


@protocol.CLAIM.served_by
def claim(job: Site) -> None:
    with _locked(job):
        pass


@protocol.NOTE.served_by
def note(job: protocol.NoteRequest) -> None:
    from . import attempts, history

    stack = Stack(job["prefix"], job["name"])
    with _locked(job):
        if job["faults"]:
            history.fail(stack, job["faults"], explaining=attempts.is_open(stack))
            attempts.record(stack, job["faults"])
            return
        if job["passed"]:
            attempts.close(stack)
        if job["lift"]:
            files.remove(stack.path("held"))
        if job["origin"]:
            files.write_json(stack.path("origin.json"), job["origin"])
        else:
            files.remove(stack.path("origin.json"))


@protocol.RELEASE.served_by
def release(job: protocol.ReleaseRequest) -> None:
    with _locked(job):
        release_models(job["prefix"], job["models"])


@protocol.REMOVE.served_by
def remove(job: protocol.Named) -> bool:
    """Delete what we made and nothing else. Return whether other files keep the folder there."""
    from ..watch.timer import unwatch
    from . import attempts, history
    from .cache import files_of

    stack = Stack(job["prefix"], job["name"])
    with _locked(job), uninterrupted():
        stack.clear_debris()  # it refuses a folder that is someone else's
        numbers = [n for n in stack.numbers() if stack.is_ours(n) or stack.is_debris(n)]
        users = [user for found in stack.users(numbers).values() for user in found]
        if users:
            message = "Stack {} is in use by {}.".format(stack.name, ", ".join(users))
            raise TaskError("old-generation", message, "Stop them, and run again.")
        manifests = [stack.manifest(number) for number in numbers]
        models = [digest for number in numbers for digest in stack.models(number)]
        attempts.record(stack, packages=files_of(manifests))
        try:
            unwatch(stack)
            for number in numbers:
                stack.condemn(number)
            for name in OWN_FILES:
                files.remove(stack.path(name))
            for number in numbers:
                stack.discard(number)
            _remove_if_empty(stack.path("generations"), stack.folder)
            attempts.close(stack)
            history.forget(stack)
            release_models(stack.prefix, models)
            if not stacks_in(stack.prefix):
                files.remove(tools(stack.prefix))
                _remove_if_empty(stack.prefix)
        except OSError as fault:
            message = "Stack {} is only partly removed: {}.".format(stack.name, fault)
            remedy = "Make that file removable, and run deploys/remove.py again."
            partial = TaskError("permission-denied", message, remedy)
            attempts.record(stack, [partial.finding])
            raise partial from None
    return os.path.exists(stack.folder)


@contextlib.contextmanager
def _locked(job: Site) -> Iterator[int]:
    """Take the prefix's lock, and claim the prefix unless another host has just done so."""
    path = tools(job["prefix"], "owner")
    with files.locked(tools(job["prefix"], "lock"), job["lock_timeout"]) as lock:
        owner = (files.read_text(path) or "").strip()
        if owner not in ("", job["claimed"], job["owner"]):
            message = "{} is shared with the host {}.".format(job["prefix"], owner.split()[0])
            remedy = "Give each host an ort_prefix of its own, or else: rm " + quote(path)
            raise TaskError("shared-prefix", message, remedy)
        if owner != job["owner"]:
            with contextlib.suppress(OSError):  # a full disk must not stop a removal
                files.write(path, job["owner"] + "\n")
        yield lock


def _overtaken(stack: Stack, job: protocol.GenerationRequest) -> Outcome:
    """Accept a switch that another run made while this one waited, if it built the very same."""
    current = stack.linked("current")
    manifest: Json = stack.manifest(current) if current else {}
    if not current or any(manifest.get(key) != value for key, value in job["manifest"].items()):
        raise _changed(stack)
    outcome = verify_generation(stack.generation(current), job["verify"])
    return {**_answer(stack, outcome, current), "overtaken": True}


def _changed(stack: Stack) -> TaskError:
    message = "Another run changed stack {} after this one had planned.".format(stack.name)
    return TaskError("host-locked", message, "Run again.")


def _after_switch(stack: Stack, job: protocol.SwitchRequest, outcome: Outcome) -> Outcome:
    from . import attempts, history
    from .cache import forget
    from .service import follow_switch

    follow_switch(stack, job, outcome)
    # The host keeps the failure itself, since the controller may be gone by now.
    faults = [found for found in outcome["findings"] if found["severity"] == "error"]
    if faults:
        attempts.record(stack, faults)
        history.fail(stack, faults)
    else:
        attempts.close(stack)
    # The generation that a hold has left tells later runs which lock not to follow again.
    gone, warnings = stack.prune(job["keep"] if stack.hold() is None else max(job["keep"], 2))
    outcome["findings"] += warnings
    with contextlib.suppress(OSError):  # it only frees room, and the switch has been made
        forget(stack.prefix, gone)
    return _answer(stack, outcome, stack.linked("current"))


def _answer(stack: Stack, outcome: Outcome, current: Optional[int]) -> Outcome:
    if os.path.exists(stack.path("watch.json")):
        from ..watch.metrics import refresh

        outcome["findings"] += refresh(stack)
    old = stack.users(number for number in stack.numbers() if number != current)
    stragglers = {str(number): users for number, users in old.items()}
    return {**outcome, "generation": current, "stragglers": stragglers}


def _remove_if_empty(*folders: str) -> None:
    for folder in folders:
        with contextlib.suppress(OSError):
            os.rmdir(folder)
