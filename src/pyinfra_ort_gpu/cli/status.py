"""`ort-gpu status`: show the state of a fleet."""

import os
import sys
from datetime import datetime, timezone
from pathlib import Path

import click

from ..model.findings import FindingError
from ..status import FleetStatus, HostStatus, visit_host
from .fleet import FleetOptions, fleet_options
from .output import print_json


@click.command()
@click.argument("inventory", type=click.Path(), required=False)
@click.option("--json", "as_json", is_flag=True, help="Print JSON instead of the table.")
@click.option(
    "--html",
    type=click.Path(dir_okay=False, writable=True, readable=False, path_type=Path),
    help="Also write an HTML page that can be sorted and filtered.",
)
@click.option("--strict", is_flag=True, help="Exit 1 on a warning too.")
@fleet_options
def status(
    inventory: str | None, as_json: bool, html: Path | None, strict: bool, fleet: FleetOptions
) -> None:
    """Show every host's GPUs, stacks, drift and upgrades. Changes nothing.

    Without INVENTORY, it shows this machine, and the stack of the project in or above the working
    folder.
    """
    if html:
        _check_target(html, inventory or "")
    results = fleet.visit(inventory, lambda host: visit_host(host, host.data(), host.settings))
    report = FleetStatus(
        tuple(
            HostStatus(name, host_findings=r.findings) if isinstance(r, FindingError) else r
            for name, r in results.items()
        )
    )
    # The page comes first, since a reader such as `head` may cut the output short.
    try:
        if html:
            _write_page(report, inventory or "this machine", html)
    finally:
        _print(report, as_json)
    sys.exit(0 if report.ok and not (strict and report.warns) else 1)


def _print(report: FleetStatus, as_json: bool) -> None:
    if as_json:
        print_json(report.to_json())
    else:
        from ..status.table import print_table

        print_table(report)


def _check_target(path: Path, inventory: str) -> None:
    """Refuse a bad --html path now, rather than after a survey that may take minutes."""
    if not os.path.isdir(path.parent):
        raise click.BadParameter(f"there is no folder {path.parent}", param_hint="--html")
    if os.path.exists(path) and os.path.exists(inventory) and path.samefile(inventory):
        raise click.BadParameter(f"{path} is the inventory", param_hint="--html")


def _write_page(report: FleetStatus, inventory: str, path: Path) -> None:
    from ..status.page import render_page

    page = render_page(report, inventory, datetime.now(timezone.utc))
    try:
        path.write_text(page, "utf-8")
    except OSError as failure:
        message = f"cannot write {path}: {failure.strerror}"
        raise click.BadParameter(message, param_hint="--html") from None
    click.echo(f"Wrote {path}", err=True)
