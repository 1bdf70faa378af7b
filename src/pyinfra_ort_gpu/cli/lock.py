"""`ort-gpu lock`: write lock files for a fleet."""

import os
import sys
from dataclasses import replace
from pathlib import Path

import click

from ..model.findings import Finding
from ..plan.choose.model import Plan
from ..plan.locks.locked import lock_folder
from ..plan.locks.lockfiles import read_folder, write
from ..support.wording import hosts_heading, line_width
from .fleet import FleetOptions, fleet_options
from .output import print_findings
from .plans import exit_status, hosts_option, plan_fleet

# Only these warnings are printed. They say why a lock differs from what one would expect.
_SHOWN_WARNINGS = ("requirement-adapted", "added-by-hand", "download-failed", "wheel-defect")


@click.command()
@click.argument("inventory", type=click.Path(), required=False)
@hosts_option
@click.option("--upgrade", is_flag=True, help="Choose the newest versions that fit the hosts.")
@fleet_options
def lock(inventory: str | None, hosts: Path | None, upgrade: bool, fleet: FleetOptions) -> None:
    """Write a lock file for each stack and kind of host, in locks/ or in ort_locks.

    Without --upgrade, a lock that still fits its hosts is kept, and an installed stack that has no
    lock is locked at its installed versions. Without INVENTORY, it locks the project in or above
    the working folder for this machine.
    """
    if upgrade and fleet.limit:
        message = "--upgrade cannot take --limit, since other hosts may share these locks."
        raise click.UsageError(f"{message} Give those hosts their own ort_locks and inventory.")
    data = fleet.data | {"ort_bundle": None} | ({"ort_upgrade": True} if upgrade else {})
    plans = plan_fleet(
        inventory, hosts, replace(fleet, data=data), locking=True, use_locks=not upgrade
    )
    alike: dict[tuple[Finding, ...], list[str]] = {}
    for name, result in plans:
        found = [f for f in result.findings if f.severity == "error" or f.code in _SHOWN_WARNINGS]
        if found:
            alike.setdefault(tuple(found), []).append(name)
    for findings, names in alike.items():
        click.echo("\n".join(hosts_heading(names, line_width())), err=True)
        print_findings(findings, indent="  ", err=True)
    status = exit_status(plans)
    if status:
        click.echo(
            "No lock file was written. Fix those hosts, or exclude them with --limit.", err=True
        )
        sys.exit(status)

    source = hosts or (Path(inventory) if inventory and os.path.isfile(inventory) else None)
    _write_all([plan for _, plan in plans if isinstance(plan, Plan)], source, not fleet.limit)


def _write_all(plans: list[Plan], source: Path | None, all_hosts: bool) -> None:
    """Write the plans' lock files. `source` is the inventory or hosts file that they are for.

    If the plans cover `all_hosts`, also delete the lock files that the new ones replace.
    """
    # Not before the hosts were visited: gevent must patch `ssl` before anything imports it.
    from ..plan.locks.gather import drop_unused
    from ..plan.locks.locking import locks_for

    folders = {lock_folder(plan.settings) for plan in plans}
    earlier = {old.path: old for folder in folders for old in read_folder(folder)}
    for path, file in earlier.items():
        owner = file.other_owner(source)
        if owner:
            raise click.UsageError(
                f"{path.parent} holds the locks of {owner}, so nothing was written. Give these "
                "hosts a folder of their own in ort_locks, or delete those lock files."
            )
    files = locks_for(plans, source, all_hosts)
    for file in files:
        click.echo(f"{'wrote' if write(file) else 'kept '} {file.path}: {file.spec}")
        old = earlier.pop(file.path, None)
        if old and str(old.spec) != str(file.spec):
            click.echo(f"  in place of {old.spec}")
    for old in earlier.values():
        if all_hosts and any(old.kind == file.kind for file in files):
            old.path.unlink()
            click.echo(f"removed {old.path}: {old.spec}")
    for folder in folders:
        drop_unused(folder, read_folder(folder))
