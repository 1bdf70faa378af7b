"""`ort-gpu init`: copy the files of `starter/` into a new fleet folder."""

from pathlib import Path

import click

_STARTER = Path(__file__).parent.parent / "starter"


@click.command()
@click.argument("folder", default=".", type=click.Path(file_okay=False, path_type=Path))
def init(folder: Path) -> None:
    """Create a fleet folder with starter inventories, settings, deploys, facts and alert rules.

    FOLDER is the current folder by default. A file that already exists is never changed.
    """
    for template in sorted(_STARTER.rglob("*.txt")):
        target = folder / template.relative_to(_STARTER).with_suffix("")
        try:
            target.parent.mkdir(parents=True, exist_ok=True)
            if target.exists():
                click.echo(f"kept  {target}")
                continue
            target.write_bytes(template.read_bytes())
        except OSError as failure:
            raise click.BadParameter(f"cannot write {target}: {failure.strerror}") from None
        click.echo(f"wrote {target}")
    click.echo(
        f"\nTo set up this machine, run in {folder}: pyinfra inventory.py deploys/ort_gpu.py"
    )
    click.echo("For a fleet, use inventories/fleet.py, or replace the host in inventory.py.")
