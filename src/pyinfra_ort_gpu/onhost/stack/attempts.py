"""A record of each stack's last change that did not succeed, which `status` shows."""

import contextlib
import os
from typing import Iterable, List

from ...model.records import AttemptRecord, FileRecord
from ..agent import files
from ..agent.protocol import FindingRecord
from ..checks.verdict import brief
from .cache import forget
from .generations import Stack, tools


def record(
    stack: Stack, faults: Iterable[FindingRecord] = (), packages: Iterable[FileRecord] = ()
) -> None:
    """Record why a change failed, and which packages it may have left in the cache."""
    kept = {package["sha256"]: package for package in [*_packages(stack), *packages]}
    attempt = AttemptRecord(findings=list(map(brief, faults)), packages=list(kept.values()))
    with contextlib.suppress(OSError):  # a full disk must not hide the failure itself
        os.makedirs(os.path.dirname(_path(stack)), exist_ok=True)
        files.write_json(_path(stack), attempt)


def begin(stack: Stack, packages: List[FileRecord]) -> None:
    """Record that a change begins, and delete earlier attempts' downloads that it does not need."""
    wanted = {package["sha256"] for package in packages}
    unwanted = [package for package in _packages(stack) if package["sha256"] not in wanted]
    if unwanted:
        with contextlib.suppress(OSError):
            forget(stack.prefix, [{"packages": unwanted}])
            files.write_json(_path(stack), AttemptRecord(findings=[], packages=packages))
    record(stack, packages=packages)


def is_open(stack: Stack) -> bool:
    """Say whether a change has begun, and neither its success nor its failure is on record."""
    attempt = files.read_json(_path(stack))
    return isinstance(attempt, dict) and not attempt.get("findings")


def close(stack: Stack) -> None:
    """Delete the record after a success, with the downloads that no generation uses."""
    with contextlib.suppress(OSError):
        forget(stack.prefix, [{"packages": _packages(stack)}])
    files.remove(_path(stack))


def _path(stack: Stack) -> str:
    return tools(stack.prefix, "attempts", stack.name + ".json")


def _packages(stack: Stack) -> List[FileRecord]:
    return list(files.read_record(_path(stack)).get("packages", []))
