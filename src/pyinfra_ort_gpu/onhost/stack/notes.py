"""Small changes to a prefix's records, which the controller asks for around a deploy."""

from ..agent import files
from ..agent.protocol import Site
from ..service.readers import update_readers
from . import attempts, history, hooks, protocol
from .generations import Stack, release_models
from .lock import lock_prefix


@protocol.CLAIM.served_by
def claim(job: Site) -> None:
    """Mark the prefix as this host's."""
    with lock_prefix(job):
        pass


@protocol.NOTE.served_by
def note(job: protocol.NoteRequest) -> None:
    """Record why a run failed, or else clear the last failure and store the settings' origin."""
    stack = Stack(job["prefix"], job["name"])
    with lock_prefix(job):
        if job["faults"]:
            history.fail(stack, job["faults"], explaining=attempts.is_open(stack))
            attempts.record(stack, job["faults"])
            return
        if job["hooks"]:
            hooks.save(stack, job["hooks"])
            update_readers(stack)  # the next check reports a failure
        if job["passed"]:
            attempts.close(stack)
        if job["lift"]:
            files.remove(stack.path("held"))
        origin = stack.path("origin.json")
        if not job["origin"]:
            files.remove(origin)
        elif files.read_json(origin) != job["origin"]:  # the disk may have filled since the switch
            files.write_json(origin, job["origin"])


@protocol.RELEASE.served_by
def release(job: protocol.ReleaseRequest) -> None:
    """Delete these model files, except those that some generation still checks."""
    with lock_prefix(job):
        release_models(job["prefix"], job["models"])
