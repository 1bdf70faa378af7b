"""The `ort-gpu` command. Each subcommand is imported only when it runs, to start quickly."""

import sys
from importlib import import_module

import click

from ..model.findings import FindingError
from ..support.once import Memo

COMMANDS = {
    "plan": "Show the stack that each host would get, and why.",
    "doctor": "Examine a stack or any Python environment, and name what is wrong.",
    "status": "Show every host's GPUs, stacks, drift and upgrades.",
    "explain": "Name the cause of the errors in a log.",
    "lock": "Write a lock file for each stack and kind of host.",
    "bundle": "Gather all that a locked fleet needs, for use without a network.",
    "rollout": "Deploy to a canary, then in batches, and halt at the first failure.",
    "init": "Write a starter fleet folder.",
    "catalog": "List the known wheels, or measure new ones.",
}


class _Commands(click.Group):
    def list_commands(self, ctx: click.Context) -> list[str]:
        return list(COMMANDS)

    def get_command(self, ctx: click.Context, cmd_name: str) -> click.Command | None:
        if cmd_name not in COMMANDS:
            return None
        command: click.Command = getattr(import_module(f"{__name__}.{cmd_name}"), cmd_name)
        return command

    def format_commands(self, ctx: click.Context, formatter: click.HelpFormatter) -> None:
        with formatter.section("Commands"):
            formatter.write_dl(list(COMMANDS.items()))

    def invoke(self, ctx: click.Context) -> object:
        wants_json = "--json" in ctx.args
        try:
            with Memo().active():
                return super().invoke(ctx)
        except FindingError as refusal:
            from .output import print_findings, print_json

            if wants_json:
                print_json({"findings": [finding.to_json() for finding in refusal.findings]})
            print_findings(refusal.findings, err=True)
            sys.exit(1)
        except (KeyboardInterrupt, click.Abort):
            sys.exit(130)


@click.group(cls=_Commands, context_settings={"help_option_names": ["-h", "--help"]})
@click.version_option(package_name="pyinfra-ort-gpu")
def main() -> None:
    """Plan, examine and roll out ONNX Runtime GPU stacks.

    Exits 0 when all is well, 1 on a refusal or an error finding, 2 on bad usage or input.
    """
