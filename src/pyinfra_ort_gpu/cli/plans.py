"""Plans for the hosts of an inventory or of a file, as `plan` and `lock` need them."""

from __future__ import annotations

from dataclasses import replace
from fnmatch import fnmatch
from pathlib import Path
from typing import TYPE_CHECKING

import click

from ..model.findings import FindingError
from ..model.host import Host
from ..plan.choose.model import Plan
from ..plan.host import plan_host
from ..settings import parse_settings
from ..survey.described import read_hosts
from .fleet import Fleet

if TYPE_CHECKING:
    from ..fleet.engine import Connection

Plans = list[tuple[str, Plan | FindingError]]


def plan_fleet(
    inventory: str | None,
    hosts: Path | None,
    fleet: Fleet,
    locking: bool = False,
    use_locks: bool = True,
) -> Plans:
    """Plan each host. Described hosts get a forecast only, unless `locking` is set."""
    if bool(inventory) == bool(hosts):
        raise click.UsageError("Give either an INVENTORY or --hosts FILE.")

    if inventory and inventory.endswith(".json"):
        raise click.UsageError(f"Give a file that describes hosts as --hosts {inventory}.")

    def connected(connection: Connection) -> Plan:
        from ..remote.connection import survey

        settings = replace(connection.settings(), locking=locking)
        host = survey(connection, settings)
        # A new lock is one of the ways to end a rollback.
        return plan_host(host if use_locks else host.without_holds(), settings, use_locks=use_locks)

    if inventory:
        return list(fleet.visit(inventory, connected).items())
    if fleet.group_data:
        raise click.UsageError("Described hosts are in no group. Give their settings as --data.")
    try:
        described = read_hosts(hosts or Path())
    except ValueError as fault:
        raise click.BadParameter(str(fault), param_hint="--hosts") from None
    limit = fleet.limit or ("*",)
    if not (described := [h for h in described if any(fnmatch(h.name, glob) for glob in limit)]):
        raise click.BadParameter(f"it matches no host in {hosts}", param_hint="--limit")
    try:
        settings = replace(parse_settings({}, fleet.data), locking=locking)
    except FindingError as refusal:
        return [(host.name, refusal) for host in described]
    kinds: dict[Host, Plan] = {}
    for host in described:
        if (kind := replace(host, name="")) not in kinds:
            kinds[kind] = plan_host(host, settings, locking, use_locks)
    return [(host.name, kinds[replace(host, name="")]) for host in described]


def exit_status(plans: Plans) -> int:
    if any(isinstance(r, FindingError) and r.findings[0].code == "bad-setting" for _, r in plans):
        return 2
    return 0 if all(isinstance(result, Plan) and result.ok for _, result in plans) else 1
