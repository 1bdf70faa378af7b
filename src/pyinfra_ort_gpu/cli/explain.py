"""`ort-gpu explain`: the cause of the errors in a log."""

import sys
from typing import IO

import click

from ..explain import explain_stream
from ..model.findings import has_error
from .output import print_findings, print_json


@click.command()
@click.argument("log", type=click.File("rb"), default="-")
@click.option("--json", "as_json", is_flag=True, help="Print the findings as JSON.")
def explain(log: IO[bytes], as_json: bool) -> None:
    """Name the cause of the errors in LOG, or in standard input.

    It knows the errors of ONNX Runtime, CUDA, cuDNN, the loader, the driver, pip, uv, apt and
    dnf. Errors go to standard error, so pipe both:

    \b
        python app.py 2>&1 | ort-gpu explain
    """
    if log.isatty():
        click.echo("Paste the log, then press Ctrl-D on an empty line.", err=True)
    try:
        findings = explain_stream(log)
    except OSError as error:
        raise click.BadParameter(f"{log.name}: {error.strerror}", param_hint="LOG") from error

    if as_json:
        print_json({"findings": [finding.to_json() for finding in findings]})
    else:
        print_findings(findings)
    if not findings:
        click.echo(
            "No known error was recognised in this log. `ort-gpu doctor` examines the host itself.",
            err=as_json,
        )
    sys.exit(1 if has_error(findings) else 0)
