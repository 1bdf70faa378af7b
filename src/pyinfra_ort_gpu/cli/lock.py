"""ort-gpu lock."""

from __future__ import annotations

import sys
from dataclasses import replace
from itertools import count
from pathlib import Path

import click

from ..findings import FindingError, error
from ..lock.files import LockFile, file_name, gpus_of, read_folder, system_of, write
from ..planning import plan_repair
from ..planning.locked import lock_folder, portable
from ..resolve import Plan, StackPlan
from ..stack import Lock
from ..text import printable
from .fleet import Fleet, fleet_options
from .output import print_findings
from .plans import exit_status, plan_fleet


@click.command()
@click.argument("inventory", required=False)
@click.option("--hosts", type=click.Path(path_type=Path), help="A JSON file that describes hosts.")
@click.option("--upgrade", is_flag=True, help="Lock the best fit, not what is locked or installed.")
@fleet_options
def lock(inventory: str | None, hosts: Path | None, upgrade: bool, fleet: Fleet) -> None:
    """Write a lock file for each stack and kind of host, in locks/ or in ort_locks.

    A lock that still fits stays. A stack that is installed and has no lock is locked as it is.
    """
    if upgrade and fleet.limit:
        message = "--upgrade cannot take --limit, since other hosts may share these locks."
        raise click.UsageError(f"{message} Give those hosts their own ort_locks and inventory.")
    data = fleet.data | {"ort_bundle": None} | ({"ort_upgrade": True} if upgrade else {})
    plans = plan_fleet(
        inventory, hosts, replace(fleet, data=data), locking=True, use_locks=not upgrade
    )
    for name, result in plans:
        if errors := [finding for finding in result.findings if finding.severity == "error"]:
            click.secho(printable(name), bold=True, err=True)
            print_findings(errors, indent="  ", err=True)
    if status := exit_status(plans):
        click.echo("No lock file was written. Leave those hosts out with --limit.", err=True)
        sys.exit(status)

    files = _lock_files(
        [result for _, result in plans if isinstance(result, Plan)], not fleet.limit
    )
    folders = {file.path.parent for file in files}
    earlier = {old.path: str(old.spec) for folder in folders for old in read_folder(folder)}
    for file in files:
        click.echo(f"{'wrote' if write(file) else 'kept '} {file.path}: {file.spec}")
        if earlier.get(file.path, str(file.spec)) != str(file.spec):
            click.echo(f"  in place of {earlier[file.path]}")
    _drop_superseded(files, everyone=not fleet.limit)


def _lock_files(plans: list[Plan], everyone: bool) -> list[LockFile]:
    from ..lock.gather import gather_built

    files: dict[tuple[Path, object], LockFile] = {}
    for plan in plans:
        folder = lock_folder(plan.settings)
        for stack in plan.stacks:
            assert stack.spec
            kind = (stack.name, system_of(plan.host), gpus_of(stack.target))
            pinned = _pinned(plan, stack)
            file = LockFile(folder, *kind, stack.spec, pinned)
            files.setdefault((folder, _content(file)), file)

    # A lock keeps its file. With --limit, a new one takes no file that other hosts may need.
    existing = {
        (folder, _content(old)): old.path
        for folder in {file.path for file in files.values()}
        for old in read_folder(folder)
    }
    taken = {path for key, path in existing.items() if key in files or not everyone}
    placed = []
    for key, file in files.items():
        names = (file_name(file.stack, file.system, file.gpus, number) for number in count(1))
        path = existing.get(key) or next(p for n in names if (p := file.path / n) not in taken)
        taken.add(path)
        placed.append(replace(file, path=path, lock=gather_built(file.lock, file.path)))
    return placed


def _content(file: LockFile) -> object:
    return file.stack, file.system, file.gpus, portable(file.spec), file.lock.hashes


def _pinned(plan: Plan, stack: StackPlan) -> Lock:
    from ..planning.repository import system_versions

    assert stack.spec
    if not (pinned := stack.lock or (again := plan_repair(plan, stack)).lock):
        message = f"Stack {stack.name} of {plan.host.name} has no wheel to lock yet."
        raise FindingError(
            *again.findings, error("no-wheel", message, "Deploy it to one host first.")
        )
    system = pinned.system or system_versions(plan.host, plan.settings, stack.spec)
    return replace(pinned, system=system, by_hand=())


def _drop_superseded(files: list[LockFile], everyone: bool) -> None:
    """With --limit, other hosts may still need the other locks of these kinds."""
    from ..lock.gather import drop_unused

    kinds = {(file.stack, file.system, file.gpus) for file in files}
    for folder in {file.path.parent for file in files}:
        for old in read_folder(folder) if everyone else ():
            if (old.stack, old.system, old.gpus) in kinds and old.path not in {
                f.path for f in files
            }:
                old.path.unlink()
                click.echo(f"removed {old.path}: {old.spec}")
        drop_unused(folder, (file.lock for file in read_folder(folder)))
