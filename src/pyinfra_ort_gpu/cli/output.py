"""Prints findings and JSON for the commands, with secrets hidden, and asks before a change."""

import json
from collections.abc import Iterable
from contextlib import suppress

import click

from ..model.findings import Finding
from ..support.text import without_secrets
from ..support.wording import finding_lines


def print_json(data: object) -> None:
    """Print data as indented JSON on standard output."""
    click.echo(json.dumps(without_secrets(data), indent=2))


def print_findings(findings: Iterable[Finding], indent: str = "", err: bool = False) -> None:
    """Print each finding with its fix, on standard error if `err` is set."""
    for finding in findings:
        for line in finding_lines(finding):
            click.echo(indent + line, err=err)


def confirmed(hosts: int) -> bool:
    """Ask whether to make the changes that were shown for this many hosts."""
    question = "Make these changes" + (f" on {hosts} hosts?" if hosts > 1 else "?")
    with suppress(click.Abort):  # there is nobody to answer
        return click.confirm(question, err=True)
    click.echo(err=True)
    return False
