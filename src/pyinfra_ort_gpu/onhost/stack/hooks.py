"""Saves a stack's hooks, so that a rollback runs them though its settings may lack them.

Each field of `protocol.Hooks` is saved. A field that an earlier release did not save is absent.
"""

import hashlib
import json
from typing import Any, List, Mapping, cast

from ...model.records import Json
from ..agent import files
from . import protocol
from .generations import Stack

_PRIVATE = "hooks.private.json"  # a command may hold a password
# Any user may read this one. It has a line with their digest, and then one for each unit.
_PUBLIC = "hooks"


def digest(request: Mapping[str, Any]) -> str:
    """Digest the hooks of a request."""
    return hashlib.sha256(_text(request).encode()).hexdigest()


def save(stack: Stack, request: Mapping[str, Any]) -> None:
    """Make the hooks of a request the stack's own."""
    files.update(stack.path(_PRIVATE), _text(request), 0o600)
    files.update(stack.path(_PUBLIC), "\n".join([digest(request), *request["services"], ""]))


def saved(stack: Stack) -> Json:
    """Return the stack's hooks, which are empty if it has none or this user may not read them."""
    return files.read_record(stack.path(_PRIVATE))


def saved_units(stack: Stack) -> List[str]:
    """List the units of the stack's `ort_service`. Any user may ask."""
    return (files.read_text(stack.path(_PUBLIC)) or "").splitlines()[1:]


def take_saved(stack: Stack, job: protocol.SwitchRequest) -> None:
    """Put the saved hooks into a request, unless it is the main job's or overrules them."""
    if job["overruling"] is None:
        return
    for name, value in saved(stack).items():
        if value and name in protocol.Hooks.__annotations__ and name not in job["overruling"]:
            cast(Json, job)[name] = value


def _text(request: Mapping[str, Any]) -> str:
    hooks = {name: request[name] for name in protocol.Hooks.__annotations__}
    return json.dumps(hooks, indent=1, sort_keys=True) + "\n"
