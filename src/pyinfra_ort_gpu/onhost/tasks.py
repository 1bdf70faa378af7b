"""What the controller asks of a host's stacks. Whatever fails, `current` stays as it was."""

import contextlib
import os
from typing import ContextManager, List, Optional

from ..model.records import PASSED, Json, ManifestRecord
from . import files, process, protocol
from .channel import TaskError, describe, finding, progress, uninterrupted
from .generations import Stack, stacks_in, tools
from .protocol import Fault, Outcome
from .verify import failed, now, verify_generation

_HOOK_LIMIT = 600  # seconds


@protocol.CHECK.served_by
def check(jobs: List[protocol.Check]) -> List[Outcome]:
    """Verify the current generation of each stack."""
    answers = []
    for job in jobs:
        stack = Stack(job["prefix"], job["name"])
        try:
            outcome = verify_generation(stack.generation(job["generation"] or 0), job["verify"])
        except (OSError, KeyError, TypeError) as fault:
            outcome = failed(describe(fault)["finding"])
        answers.append(_answer(stack, outcome, job["generation"]))
    return answers


@protocol.BUILD.served_by
def build(job: protocol.Build) -> Outcome:
    """Make a generation beside the current one, verify it, and only then switch to it."""
    from .installer import Installer
    from .isolate import isolate, write_watch

    stack = Stack(job["prefix"], job["name"])
    with _locked(job) as lock:
        stack.clear_debris()
        current = stack.linked("current")
        if current != job["generation"]:
            return _overtaken(stack, job)
        installer = Installer(job, lock)
        number = stack.begin()
        generation = stack.generation(number)
        try:
            installer.install(generation)
            files.begin_flush(stack.prefix)
            libraries = isolate(generation, job)
            manifest: ManifestRecord = {
                **job["manifest"],
                "generation": number,
                "created": now(),
                "needs": job["needs"],
                "libraries": libraries,
            }
            write_watch(generation, manifest)
            files.write_json(os.path.join(generation, "manifest.json"), manifest)
            progress("verifying generation {}".format(number))
            outcome = verify_generation(generation, job["verify"])
            if outcome["status"] not in PASSED:
                return _answer(stack, outcome, current)
            with uninterrupted():
                stack.switch(number, job["repair"])
                if not job["held"]:
                    files.remove(stack.path("held"))
                return _after_switch(stack, job, outcome)
        finally:
            stack.clear_debris()
            _remove_if_empty(stack.path("generations"), stack.folder)


@protocol.FINISH.served_by
def finish(job: protocol.Switch) -> Outcome:
    """Do what a run that was cut off left undone."""
    stack = Stack(job["prefix"], job["name"])
    with _locked(job), uninterrupted():
        stack.clear_debris()
        return _after_switch(stack, job, {**failed(), "status": "done"})


@protocol.ROLLBACK.served_by
def rollback(job: protocol.Rollback) -> Outcome:
    """Verify the previous generation, then switch to it and hold the stack there."""
    stack = Stack(job["prefix"], job["name"])
    with _locked(job):
        previous = stack.linked("previous")
        if previous is None or stack.linked("current") != job["generation"]:
            raise _changed(stack)
        outcome = verify_generation(stack.generation(previous), job["verify"])
        if outcome["status"] not in PASSED:
            return _answer(stack, outcome, job["generation"])
        with uninterrupted():
            files.write(stack.path("held"), job["hold"] + "\n")
            stack.switch(previous)
            return _after_switch(stack, job, outcome)


@protocol.NOTE_ORIGIN.served_by
def note_origin(job: protocol.NoteOrigin) -> None:
    """Record which of the stack's settings did not come from the inventory."""
    path = Stack(job["prefix"], job["name"]).path("origin.json")
    with _locked(job):
        if job["origin"]:
            files.write_json(path, job["origin"])
        else:
            files.remove(path)


@protocol.REMOVE.served_by
def remove(job: protocol.Named) -> bool:
    """Delete what we made and nothing else. Return whether other files keep the folder there."""
    from .installer import forget

    stack = Stack(job["prefix"], job["name"])
    with _locked(job), uninterrupted():
        stack.clear_debris()
        numbers = [number for number in stack.numbers() if stack.is_ours(number)]
        users = [user for found in stack.users(numbers).values() for user in found]
        if users:
            message = "Stack {} is in use by {}.".format(stack.name, ", ".join(users))
            raise TaskError("old-generation", message, "Stop them, and run again.")
        manifests = [stack.manifest(number) for number in numbers]
        stack.linked("current")  # refuses a folder that is someone else's
        for name in ("current", "previous", "held", "switched", "origin.json"):
            files.remove(stack.path(name))
        for number in numbers:
            stack.discard(number)
        _remove_if_empty(stack.path("generations"), stack.folder)
        forget(stack.prefix, manifests)
        if not stacks_in(stack.prefix):
            files.remove(tools(stack.prefix))
            _remove_if_empty(stack.prefix)
    return os.path.exists(stack.folder)


def _locked(job: protocol.Site) -> ContextManager[int]:
    return files.locked(tools(job["prefix"], "lock"), job["lock_timeout"])


def _overtaken(stack: Stack, job: protocol.Build) -> Outcome:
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


def _after_switch(stack: Stack, job: protocol.Switch, outcome: Outcome) -> Outcome:
    from .installer import forget

    current = stack.linked("current")
    if os.path.exists(stack.path("switched")):
        failure = _run_hook(stack, job["on_switch"]) if job["on_switch"] and current else []
        outcome["findings"] += failure
        if not failure:
            files.remove(stack.path("switched"))
    gone, warnings = stack.prune(job["keep"])
    outcome["findings"] += warnings
    with contextlib.suppress(OSError):  # it only frees room, and the switch has been made
        forget(stack.prefix, gone)
    return _answer(stack, outcome, current)


def _run_hook(stack: Stack, command: str) -> List[Fault]:
    progress("running ort_on_switch")
    environment = {"ORT_GPU_STACK": stack.name, "ORT_GPU_CURRENT": stack.path("current")}
    result = process.run(["sh", "-c", command], _HOOK_LIMIT, environment)
    if result.status == 0:
        return []
    how = "outran its time" if result.status is None else "ended with {}".format(result.status)
    message = "The stack was switched, but ort_on_switch {}.\n{}".format(how, result.output[-1000:])
    return [
        finding("hook-failed", message.strip(), "Mend the command; the next run tries it again.")
    ]


def _answer(stack: Stack, outcome: Outcome, current: Optional[int]) -> Outcome:
    old = stack.users(number for number in stack.numbers() if number != current)
    stragglers = {str(number): users for number, users in old.items()}
    return {**outcome, "generation": current, "stragglers": stragglers, "overtaken": False}


def _remove_if_empty(*folders: str) -> None:
    for folder in folders:
        with contextlib.suppress(OSError):
            os.rmdir(folder)
