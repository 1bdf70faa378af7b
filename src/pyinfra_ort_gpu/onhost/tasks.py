"""What the controller asks of a host's stacks. Whatever fails, `current` stays as it was."""

import contextlib
import os
from typing import ContextManager, List

from . import files, process
from .channel import Json, TaskError, describe, finding, progress, uninterrupted
from .generations import Stack, stacks_in, tools
from .verify import now, verify_generation

_PASSED = ("verified", "staged")
_HOOK_LIMIT = 600  # seconds


def check(job: Json) -> List[Json]:
    """Verify the current generation of each stack."""
    outcomes = []
    for each in job["stacks"]:
        stack = Stack(job["prefix"], each["name"])
        try:
            outcome = verify_generation(stack.generation(each["generation"]), each["verify"])
            outcomes.append(dict(outcome, stragglers=_stragglers(stack)))
        except (OSError, KeyError, TypeError) as fault:
            outcomes.append({"status": "failed", "findings": [describe(fault)["finding"]]})
    return outcomes


def build(job: Json) -> Json:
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
            manifest = dict(
                job["manifest"],
                generation=number,
                created=now(),
                needs=job["needs"],
                libraries=libraries,
            )
            write_watch(generation, manifest)
            files.write_json(os.path.join(generation, "manifest.json"), manifest)
            progress("verifying generation {}".format(number))
            outcome = verify_generation(generation, job["verify"])
            if outcome["status"] not in _PASSED:
                return outcome
            with uninterrupted():
                stack.switch(number, job["repair"])
                if not job["held"]:
                    files.remove(stack.path("held"))
                return _after_switch(stack, job, outcome)
        finally:
            stack.clear_debris()
            _remove_if_empty(stack.path("generations"), stack.folder)


def finish(job: Json) -> Json:
    """Do what a run that was cut off left undone."""
    stack = Stack(job["prefix"], job["name"])
    with _locked(job), uninterrupted():
        stack.clear_debris()
        return _after_switch(stack, job, {"findings": []})


def rollback(job: Json) -> Json:
    stack = Stack(job["prefix"], job["name"])
    with _locked(job):
        previous = stack.linked("previous")
        if previous is None or stack.linked("current") != job["generation"]:
            raise _changed(stack)
        outcome = verify_generation(stack.generation(previous), job["verify"])
        if outcome["status"] not in _PASSED:
            return outcome
        with uninterrupted():
            files.write(stack.path("held"), job["hold"] + "\n")
            stack.switch(previous)
            return _after_switch(stack, job, outcome)


def remove(job: Json) -> Json:
    """Delete what we made and nothing else. Folders that hold anything more stay."""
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
        for name in ("current", "previous", "held", "switched"):
            files.remove(stack.path(name))
        for number in numbers:
            stack.discard(number)
        _remove_if_empty(stack.path("generations"), stack.folder)
        forget(stack.prefix, manifests)
        if not stacks_in(stack.prefix):
            files.remove(tools(stack.prefix))
            _remove_if_empty(stack.prefix)
    return {"left": os.path.exists(stack.folder)}


def _locked(job: Json) -> ContextManager[int]:
    return files.locked(tools(job["prefix"], "lock"), job["lock_timeout"])


def _overtaken(stack: Stack, job: Json) -> Json:
    """Another run switched the stack while this one waited. It may have built the very same."""
    current = stack.linked("current")
    manifest = stack.manifest(current) if current else {}
    if not current or any(manifest.get(key) != value for key, value in job["manifest"].items()):
        raise _changed(stack)
    outcome = verify_generation(stack.generation(current), job["verify"])
    return dict(outcome, generation=current, overtaken=True)


def _changed(stack: Stack) -> TaskError:
    message = "Another run changed stack {} after this one had planned.".format(stack.name)
    return TaskError("host-locked", message, "Run again.")


def _after_switch(stack: Stack, job: Json, outcome: Json) -> Json:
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
    return dict(outcome, generation=current, stragglers=_stragglers(stack))


def _run_hook(stack: Stack, command: str) -> List[Json]:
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


def _stragglers(stack: Stack) -> Json:
    """The processes that still run on an older generation."""
    current = stack.linked("current")
    old = stack.users(number for number in stack.numbers() if number != current)
    return {str(number): users for number, users in old.items()}


def _remove_if_empty(*folders: str) -> None:
    for folder in folders:
        with contextlib.suppress(OSError):
            os.rmdir(folder)
