"""Reads `ort_check`: the user's own command, which joins the verification."""

from collections.abc import Mapping
from dataclasses import dataclass

from . import values


@dataclass(frozen=True)
class UserCheck:
    """The value of `ort_check`."""

    command: str
    gpu: bool = True  # if it runs a model, it must use the GPU


def user_check(value: object) -> UserCheck:
    """Read a shell command, or a mapping that holds one.

    >>> user_check({"command": "selftest", "gpu": False})
    UserCheck(command='selftest', gpu=False)
    """
    if not isinstance(value, Mapping):
        return UserCheck(values.text(value))
    gpu = value.get("gpu", True)
    if "command" not in value or set(value) - {"command", "gpu"} or not isinstance(gpu, bool):
        raise ValueError('a shell command, or a mapping such as {"command": "...", "gpu": False}')
    return UserCheck(values.text(value["command"]), gpu)
