"""Turns a fleet's plans into lock files, and gives each a name that is free."""

import os
from dataclasses import replace
from itertools import count
from pathlib import Path

from ...model.findings import FindingError, error
from ...model.stack import Lock
from ...system.repository import system_versions
from ..choose.model import Plan, StackPlan
from ..host import plan_repair
from ..packages.files import build_tools
from .gather import gather_built
from .locked import lock_folder, portable
from .lockfiles import LockFile, file_name, gpus_of, read_folder, system_of


def locks_for(plans: list[Plan], source: Path | None, everyone: bool) -> list[LockFile]:
    """Return the lock files to write for these plans, one for each distinct result.

    `source` is the inventory or the file of hosts. `everyone` says that the plans cover the whole
    fleet; only then may a new lock take the name of an existing one with other content.
    """
    files: dict[tuple[Path, object], LockFile] = {}
    for plan in plans:
        folder = lock_folder(plan.settings)
        made_for = os.path.relpath(source.resolve(), folder.resolve()) if source else ""
        for stack in plan.stacks:
            assert stack.spec
            kind = (stack.settings.name_in_locks, system_of(plan.host), gpus_of(stack.target))
            spec = replace(stack.spec, own_code=(), files=(), strict=False)
            sources = tuple((each.name, _absolute(each.path)) for each in stack.settings.files)
            file = LockFile(folder, *kind, spec, _pinned(plan, stack), made_for, sources)
            files.setdefault((folder, _content(file)), file)

    existing = {
        (folder, _content(old)): old.path
        for folder in {file.path for file in files.values()}
        for old in read_folder(folder)
    }
    taken = {path for key, path in existing.items() if key in files or not everyone}
    placed = []
    for key, file in files.items():
        paths = (file.path / file_name(*file.kind, number) for number in count(1))
        path = existing.get(key) or next(each for each in paths if each not in taken)
        taken.add(path)
        placed.append(replace(file, path=path, lock=gather_built(file.lock, file.path)))
    return placed


def _absolute(path: Path) -> Path:
    """Resolve a path, but not a link at its end, which may later lead to another model."""
    return Path(os.path.normpath(path.parent.resolve() / path.name))


def _content(file: LockFile) -> object:
    """Return a key that is equal for locks which install the same on the same kind of host."""
    return file.kind, portable(file.spec), file.lock.hashes, file.sources


def _pinned(plan: Plan, stack: StackPlan) -> Lock:
    """Return a stack's files and system packages. One that stays as it is has no lock yet."""
    if not stack.lock:
        stack = plan_repair(plan, stack)
    if stack.action == "refuse":
        raise FindingError(*stack.findings)
    pinned = stack.lock
    if not pinned:
        message = f"Stack {stack.name} of {plan.host.name} has no wheel to lock yet."
        remedy = (
            "Deploy it to one host first, which builds the wheel. For that run, leave out "
            "ort_locks and move any folder named locks aside."
        )
        raise FindingError(error("no-wheel", message, remedy))
    assert stack.spec
    system = pinned.system or system_versions(plan.host, plan.settings, stack.spec)
    # The project's own code is deployed from its folder, so an edit leaves the lock file valid.
    packages = tuple(each for each in pinned.packages if each.name not in pinned.own)
    tools = build_tools(plan.host, stack, pinned.build_tools)
    return replace(pinned, packages=packages, own=(), build_tools=tools, system=system, by_hand=())
