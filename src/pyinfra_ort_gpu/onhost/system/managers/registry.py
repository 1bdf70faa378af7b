"""The package managers that hosts can run, by the names that platforms.toml gives them."""

import shutil
from typing import Dict, Type

from ...agent.channel import TaskError
from .. import protocol
from ..record import Record
from .apt import Apt
from .base import Manager
from .dnf import Dnf, Yum

MANAGERS: Dict[str, Type[Manager]] = {"apt": Apt, "dnf": Dnf, "yum": Yum}


def manager_for(job: protocol.SystemRequest, record: Record) -> Manager:
    """Return the package manager that the request names. Fail if the host does not have it."""
    manager = MANAGERS[job["manager"]](job, record)
    if not shutil.which(manager.executable):
        message = "The host has no {}, though its distribution should.".format(manager.executable)
        raise TaskError("unsupported-os", message, "Use ort_cuda_source=wheels.")
    return manager


def guard_hooks(launcher: str) -> Dict[str, str]:
    """Return, by path, the files with which each package manager on this host calls the guard."""
    hooks = {}
    for manager in MANAGERS.values():
        hooks.update(manager.guard_hooks(launcher))
    return hooks
