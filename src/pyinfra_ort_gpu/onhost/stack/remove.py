"""Removes a stack, and the prefix's tools if it was the last one."""

import os

from ..agent import files
from ..agent.channel import TaskError, uninterrupted
from ..service.readers import update_readers
from ..watch.timer import unwatch
from . import attempts, history, protocol
from .cache import files_of
from .generations import OWN_FILES, Stack, release_models, stacks_in, tools
from .lock import lock_prefix
from .pruning import processes_on


@protocol.REMOVE.served_by
def remove(job: protocol.Named) -> bool:
    """Delete a stack's own files and nothing else. Return whether its folder had to stay."""
    stack = Stack(job["prefix"], job["name"])
    with lock_prefix(job), uninterrupted():
        stack.clear_debris()  # it refuses a folder that is someone else's
        numbers = [n for n in stack.numbers() if stack.is_ours(n) or stack.is_debris(n)]
        users = [user for found in processes_on(stack, numbers).values() for user in found]
        if users:
            message = "Stack {} is in use by {}.".format(stack.name, ", ".join(users))
            raise TaskError("old-generation", message, "Stop them, and run again.")
        manifests = [stack.manifest(number) for number in numbers]
        models = [digest for number in numbers for digest in stack.models(number)]
        attempts.record(stack, packages=files_of(manifests))
        try:
            unwatch(stack)
            for number in numbers:
                stack.mark_as_debris(number)
            for name in OWN_FILES:
                files.remove(stack.path(name))
            for number in numbers:
                stack.discard(number)
            files.remove_if_empty(stack.path("generations"), stack.folder)
            attempts.close(stack)
            history.forget(stack)
            release_models(stack.prefix, models)
            update_readers(stack)  # of the files that it shared with other stacks
            if not stacks_in(stack.prefix):
                files.remove(tools(stack.prefix))
                files.remove_if_empty(stack.prefix)
        except OSError as error:
            message = "Stack {} is only partly removed: {}.".format(stack.name, error)
            remedy = "Make that file removable, and run deploys/remove.py again."
            partial = TaskError("permission-denied", message, remedy)
            attempts.record(stack, [partial.finding])
            raise partial from None
    return os.path.exists(stack.folder)
