"""`ort-gpu catalog`: show the measured wheels, and measure new ones."""

import json
from dataclasses import asdict
from pathlib import Path

import click
from packaging.utils import parse_wheel_filename
from rich import box
from rich.console import Console
from rich.table import Table

from ..catalog import store
from ..model.findings import FindingError, error
from ..model.manifest import build_to_json
from ..model.wheels import OrtBuild
from ..support.progress import say


@click.group()
def catalog() -> None:
    """Show or update the catalogue, which says what each ONNX Runtime wheel needs."""


@catalog.command("list")
@click.option("--json", "as_json", is_flag=True, help="Print the whole catalogue as JSON.")
def list_(as_json: bool) -> None:
    """Show each onnxruntime-gpu release and what it needs."""
    known = store.load_catalog()
    if as_json:
        document = asdict(known) | {"ort": [build_to_json(build) for build in known.ort]}
        click.echo(json.dumps(document, indent=2, default=str))
        return
    table = Table(box=box.SIMPLE_HEAD, pad_edge=False, collapse_padding=True, show_edge=False)
    for heading in ("ORT", "Arch", "Python", "CUDA", "cuDNN", "glibc"):
        table.add_column(heading, no_wrap=True)
    table.add_column("Native GPU code")
    table.add_column("PTX")
    for build in known.ort:
        cells = (build.version, build.arch, _pythons(build), build.cuda, build.cudnn_major)
        native_code = " ".join(build.sass) or "none"
        ptx = " ".join(build.ptx) or "none"
        table.add_row(*map(str, cells), str(build.glibc), native_code, ptx)
    Console().print(table)


@catalog.command()
@click.option(
    "--index-url", metavar="URL", help="An index or a folder of wheels. [default: uv's index]"
)
@click.option(
    "--output",
    type=click.Path(file_okay=False, path_type=Path),
    help="Update the catalogue files in this folder, instead of the copy in your cache.",
)
def refresh(index_url: str | None, output: Path | None) -> None:
    """Inspect the wheels on the index that are not in the catalogue yet, and add them."""
    from ..catalog.measure import refresh as measuring  # `list` needs no HTTP client

    before = store.read_catalog(output) if output else store.load_catalog()
    offered = measuring.refresh(before, index_url, lambda filename: say(f"Measuring {filename}"))
    if offered == store.EMPTY:
        message = "The index lists no Linux wheel of onnxruntime-gpu, CUDA or cuDNN."
        remedy = "Check --index-url: it usually ends in /simple. The catalogue is unchanged."
        raise FindingError(error("no-wheel", message, remedy))
    if output:
        # Only the default index can say that a release is gone; a mirror may just lack it.
        after = offered if offered.ort and not index_url else store.merged(before, offered)
        store.save_catalog(after, output)
    else:
        store.remember(offered)
        after = store.load_catalog()
    for label, old, new in (
        ("onnxruntime-gpu builds", before.ort, after.ort),
        ("CUDA releases", before.cuda, after.cuda),
        ("cuDNN releases", before.cudnn, after.cudnn),
    ):
        click.echo(f"{label}: {len(new)} ({len(set(new) - set(old))} new or changed)")
    click.echo(f"Saved in {output or store.user_data()}")


def _pythons(build: OrtBuild) -> str:
    """Return the range of Pythons for which a build has wheels, such as "3.10-3.13"."""
    tags = (tag for file in build.files for tag in parse_wheel_filename(file.filename)[3])
    minors = sorted({int(tag.interpreter[3:]) for tag in tags if tag.interpreter[3:].isdecimal()})
    if not minors:
        return "any"
    return f"3.{minors[0]}" if len(minors) == 1 else f"3.{minors[0]}-3.{minors[-1]}"
