"""ort-gpu lock."""

import os
import sys
from dataclasses import replace
from pathlib import Path

import click

from ..plan.choose.model import Plan
from ..plan.locks.locked import lock_folder
from ..plan.locks.lockfiles import read_folder, write
from ..support.text import printable
from .fleet import Fleet, fleet_options
from .output import print_findings
from .plans import exit_status, plan_fleet

_ADAPTED = ("requirement-adapted", "added-by-hand", "download-failed", "wheel-defect")


@click.command()
@click.argument("inventory", type=click.Path(), required=False)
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
        # Of the warnings, only those that say how the lock differs from what one would expect.
        if found := [f for f in result.findings if f.severity == "error" or f.code in _ADAPTED]:
            click.secho(printable(name), bold=True, err=True)
            print_findings(found, indent="  ", err=True)
    if status := exit_status(plans):
        click.echo("No lock file was written. Leave those hosts out with --limit.", err=True)
        sys.exit(status)

    source = hosts or (Path(inventory) if inventory and os.path.isfile(inventory) else None)
    _write_all([plan for _, plan in plans if isinstance(plan, Plan)], source, not fleet.limit)


def _write_all(plans: list[Plan], source: Path | None, everyone: bool) -> None:
    # Not before the hosts were visited: gevent must patch `ssl` before anything imports it.
    from ..plan.locks.gather import drop_unused
    from ..plan.locks.locking import locks_for

    folders = {lock_folder(plan.settings) for plan in plans}
    earlier = {old.path: old for folder in folders for old in read_folder(folder)}
    for path, file in earlier.items():
        if owner := file.other_owner(source):
            raise click.UsageError(
                f"{path.parent} holds the locks of {owner}, so nothing was written. Give these "
                "hosts a folder of their own in ort_locks, or delete those lock files."
            )
    files = locks_for(plans, source, everyone)
    for file in files:
        click.echo(f"{'wrote' if write(file) else 'kept '} {file.path}: {file.spec}")
        if (old := earlier.pop(file.path, None)) and str(old.spec) != str(file.spec):
            click.echo(f"  in place of {old.spec}")
    for old in earlier.values():
        if everyone and any(old.kind == file.kind for file in files):
            old.path.unlink()
            click.echo(f"removed {old.path}: {old.spec}")
    for folder in folders:
        drop_unused(folder, (file.lock for file in read_folder(folder)))
