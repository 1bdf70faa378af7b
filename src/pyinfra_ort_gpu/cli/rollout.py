"""`ort-gpu rollout`: deploy to a few hosts at a time, and stop at a failure."""

import math
import re
import sys
from contextlib import redirect_stdout
from fnmatch import fnmatch

import click

from ..fleet.json_report import ReportFiles
from .batches import Rollout
from .fleet import FleetOptions, fleet_options
from .output import print_json


@click.command()
@click.argument("inventory", type=click.Path())
@click.option("--canary", metavar="GLOB", help="The hosts that go first. Default: the first host.")
@click.option("--batch", default="25%", show_default=True, help="Hosts at a time: N or N%.")
@click.option("--pause", default=0, type=click.IntRange(0), help="Seconds between the batches.")
@click.option("--upgrade", is_flag=True, help="Upgrade to the newest versions that fit each host.")
@click.option("--retry", is_flag=True, help="End the holds of rollbacks, and try the change again.")
@click.option("--dry", is_flag=True, help="Show the batches and their plans, and change nothing.")
@click.option("--json", "as_json", is_flag=True, help="Print JSON. Other output goes to stderr.")
@fleet_options
def rollout(
    inventory: str,
    canary: str | None,
    batch: str,
    pause: int,
    upgrade: bool,
    retry: bool,
    dry: bool,
    as_json: bool,
    fleet: FleetOptions,
) -> None:
    """Deploy ONNX Runtime to the canary hosts first, and then to the others in batches.

    If a host fails, the rollout stops after that batch, and prints the command that rolls back the
    stacks that it has switched.
    """
    stdout = sys.stdout
    text_output = sys.stderr if as_json else stdout
    with redirect_stdout(text_output):
        reports = ReportFiles()
        try:
            named = fleet.visit(inventory, lambda host: None, connect=False)
        finally:  # a mistyped option must not leave an earlier run's success
            reports.claim(fleet.report_paths(inventory))
        progress = Rollout(inventory, fleet, _batches(list(named), canary, batch), dry)

        def conclude(interrupted: bool) -> bool:
            with redirect_stdout(text_output):  # Ctrl-C may come in a visit, which redirects it
                report = progress.conclude(interrupted)
            reports.write(report)
            if as_json:
                with redirect_stdout(stdout):
                    print_json(report)
            return bool(report["ok"])

        from ..fleet.patches import on_interrupt  # only after a visit: see `patch_for_gevent`

        flags = {"ort_upgrade": upgrade, "ort_retry": retry}
        with on_interrupt(lambda: conclude(interrupted=True)):
            progress.run({key: True for key in flags if flags[key]}, pause)
        ok = conclude(interrupted=False)
    sys.exit(0 if ok else 1)


def _batches(names: list[str], canary: str | None, batch: str) -> list[list[str]]:
    """Split the hosts into batches. The first batch holds the canaries.

    >>> _batches(["a", "b", "c", "d"], canary="c", batch="50%")
    [['c'], ['a', 'b'], ['d']]
    """
    if not re.fullmatch(r"[1-9]\d*%?", batch):
        raise click.BadParameter("give a number such as 5, or 25%", param_hint="--batch")
    first = [name for name in names if fnmatch(name, canary)] if canary else names[:1]
    if not first:
        raise click.BadParameter(f"no host matches {canary}", param_hint="--canary")
    rest = [name for name in names if name not in first]
    size = math.ceil(len(names) * int(batch[:-1]) / 100) if batch.endswith("%") else int(batch)
    return [first, *(rest[start : start + size] for start in range(0, len(rest), size))]
