"""`ort-gpu explain`: the cause of the errors in a log."""

import sys
from typing import IO

import click

from ..explain import explain_stream
from ..model.findings import has_error
from .output import print_findings, print_json


@click.command()
@click.argument("log", type=click.File("rb"), default="-")
@click.option(
    "--for",
    "tool",
    type=click.Choice(
        ["pip", "uv", "conda", "micromamba", "rust", "csharp", "java", "node", "go", "cpp"]
    ),
    help="Write the fixes for this installer or language. By default it is guessed from the log.",
)
@click.option("--json", "as_json", is_flag=True, help="Print the findings as JSON.")
def explain(log: IO[bytes], tool: str | None, as_json: bool) -> None:
    """Explain the errors in LOG or in standard input, and say how to fix them.

    It knows the errors of ONNX Runtime and its bindings, CUDA, cuDNN, TensorRT, the driver,
    containers and installers. Errors go to standard error, so pipe both:

    \b
        python app.py 2>&1 | ort-gpu explain
    """
    if log.isatty():
        click.echo("Paste the log, then press Ctrl-D on an empty line.", err=True)
    try:
        findings = explain_stream(log, tool)
    except OSError as error:
        raise click.BadParameter(f"{log.name}: {error.strerror}", param_hint="LOG") from error

    if as_json:
        print_json({"findings": [finding.to_json() for finding in findings]})
    else:
        print_findings(findings)
    if not findings:
        click.echo(
            "No known error is in this log, nor anything that looks like one. "
            "`ort-gpu doctor` examines the host itself.",
            err=as_json,
        )
    elif not tool and not as_json and any("-m pip" in finding.remedy for finding in findings):
        click.echo("These commands are for pip. --for rewrites them for uv, conda or a language.")
    sys.exit(1 if has_error(findings) else 0)
