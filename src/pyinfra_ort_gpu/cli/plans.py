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
from ..support.progress import step
from ..survey.described import read_hosts
from .fleet import FleetOptions

if TYPE_CHECKING:
    from ..fleet.engine import Connection

Plans = list[tuple[str, Plan | FindingError]]

hosts_option = click.option(
    "--hosts",
    type=click.Path(path_type=Path),
    help="A JSON file that describes hosts, in place of INVENTORY.",
)


def plan_fleet(
    inventory: str | None,
    hosts: Path | None,
    fleet: FleetOptions,
    locking: bool = False,
    use_locks: bool = True,
) -> Plans:
    """Return (name, plan or error) for each host of `inventory`, or of the JSON file `hosts`.

    With neither, the host is this machine, and the settings are those of the project here.
    Set `locking` when the plans will be written as lock files. Without it, hosts from a file get
    only a quick forecast. With `use_locks=False`, existing locks and holds are ignored.
    """
    if inventory is not None and hosts:
        raise click.UsageError("Give either an INVENTORY or --hosts FILE.")

    if inventory and inventory.endswith(".json"):
        raise click.UsageError(f"Give a file that describes hosts as --hosts {inventory}.")

    def connected(connection: Connection) -> Plan:
        from ..remote.connection import survey

        settings = replace(connection.settings(), locking=locking)
        host = survey(connection, settings)
        # `lock --upgrade` ignores holds, since a new lock is one way to end a rollback.
        return plan_host(host if use_locks else host.without_holds(), settings, use_locks=use_locks)

    if not hosts:
        return list(fleet.visit(inventory, connected, doing="planning").items())
    if fleet.group_data:
        raise click.UsageError(
            "--group-data does not apply to --hosts. Give the settings as --data."
        )
    try:
        described = read_hosts(hosts)
    except ValueError as failure:
        raise click.BadParameter(str(failure), param_hint="--hosts") from None
    limit = fleet.limit or ("*",)
    described = [host for host in described if any(fnmatch(host.name, glob) for glob in limit)]
    if not described:
        raise click.BadParameter(f"it matches no host in {hosts}", param_hint="--limit")
    try:
        settings = replace(parse_settings({}, fleet.data), locking=locking)
    except FindingError as refusal:
        return [(host.name, refusal) for host in described]
    kinds: dict[Host, Plan] = {}
    with step("planning", total=len(described), unit="hosts") as planning:
        for host in described:
            kind = replace(host, name="")  # hosts that differ only in name share a plan
            if kind not in kinds:
                kinds[kind] = plan_host(host, settings, locking, use_locks)
            planning.done += 1
    return [(host.name, kinds[replace(host, name="")]) for host in described]


def exit_status(plans: Plans) -> int:
    """Return 2 if a setting is invalid, 1 if any other plan failed, and otherwise 0."""
    if any(isinstance(r, FindingError) and r.findings[0].code == "bad-setting" for _, r in plans):
        return 2
    return 0 if all(isinstance(result, Plan) and result.ok for _, result in plans) else 1
