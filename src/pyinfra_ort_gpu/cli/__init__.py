"""The `ort-gpu` command. Each subcommand is imported only when it runs, to start quickly."""

import os
import sys
from collections.abc import Sequence
from importlib import import_module
from typing import Any

import click

from ..model.findings import Finding, findings_in
from ..support.once import Memo
from ..support.secrets import learn
from ..support.text import shown

COMMANDS = {
    "deploy": "Install the stack that fits, and prove it with an inference.",
    "run": "Run a program in this project's stack.",
    "verify": "Run a stack's checks again.",
    "rollback": "Return a stack to an earlier generation.",
    "remove": "Remove a stack.",
    "plan": "Show the stack that each host would get, and why.",
    "doctor": "Diagnose a stack or any Python environment, and repair it with --fix.",
    "status": "Show every host's GPUs, stacks, drift and upgrades.",
    "history": "List each stack's switches, rollbacks and failed attempts.",
    "explain": "Explain the errors in a log, and say how to fix them.",
    "lock": "Write a lock file for each stack and kind of host.",
    "bundle": "Download the locked files, for hosts without a network.",
    "rollout": "Deploy to a canary, then in batches, and stop at the first failure.",
    "init": "Create a fleet folder with starter files.",
    "catalog": "List the known ONNX Runtime wheels, or add newly released ones.",
}
_VERBS = ("deploy", "verify", "rollback", "remove")  # these share a module


class _Commands(click.Group):
    """The group of subcommands. It imports each from the module of the same name, on demand."""

    def list_commands(self, ctx: click.Context) -> list[str]:
        return list(COMMANDS)

    def get_command(self, ctx: click.Context, cmd_name: str) -> click.Command | None:
        if cmd_name not in COMMANDS:
            return None
        module = "verbs" if cmd_name in _VERBS else cmd_name
        command: click.Command = getattr(import_module(f"{__name__}.{module}"), cmd_name)
        return command

    def format_commands(self, ctx: click.Context, formatter: click.HelpFormatter) -> None:
        with formatter.section("Commands"):
            formatter.write_dl(list(COMMANDS.items()))

    def main(self, args: Sequence[str] | None = None, *more: Any, **options: Any) -> Any:
        """Run a command. Whatever stops it is reported as findings, never as a traceback."""
        words = sys.argv[1:] if args is None else list(args)
        with Memo().active():
            learn([words, os.environ])
            try:
                return super().main(words, *more, **options)
            except Exception as failure:
                _report(findings_in(failure), as_json="--json" in words)
                sys.exit(1)

    def invoke(self, ctx: click.Context) -> object:
        """Run a subcommand. Hide secrets in usage errors, and exit 130 on Ctrl-C."""
        try:
            return super().invoke(ctx)
        except click.UsageError as usage_error:
            message = usage_error.format_message()  # it may quote an option or an inventory
            if shown(message) == message:
                raise
            raise click.UsageError(shown(message), usage_error.ctx) from None
        except (KeyboardInterrupt, click.Abort):
            sys.exit(130)


def _report(findings: Sequence[Finding], as_json: bool) -> None:
    from .output import print_findings, print_json

    try:
        if as_json:
            print_json({"findings": [finding.to_json() for finding in findings]})
        sys.stdout.flush()
    except OSError:  # the output itself is what failed, and would again when Python exits
        os.dup2(os.open(os.devnull, os.O_WRONLY), sys.stdout.fileno())
    print_findings(findings, err=True)


@click.group(cls=_Commands, context_settings={"help_option_names": ["-h", "--help"]})
@click.version_option(package_name="pyinfra-ort-gpu")
def main() -> None:
    """Deploy, diagnose and roll out ONNX Runtime GPU stacks.

    A stack is a Python environment with ONNX Runtime and the CUDA and cuDNN that it needs.
    Without an INVENTORY, a command means this machine and the project in or above the working
    folder.

    The exit status is 0 on success, 1 if an error was found or a host was refused, and 2 for
    invalid options or input.
    """
