"""The arguments of the running `pyinfra` command. It forgets some, so they are parsed again."""

import sys
from contextlib import suppress
from dataclasses import dataclass
from functools import cache
from pathlib import Path

import pyinfra

from ..settings.options import read_option

_PACKAGE = "pyinfra_ort_gpu"


@dataclass(frozen=True)
class CommandLine:
    """The arguments and options of `pyinfra` that this package needs."""

    inventory: str | None = None
    operations: tuple[str, ...] = ()
    data: tuple[str, ...] = ()  # each `--data KEY=VALUE`, as typed
    group_data: tuple[str, ...] = ()
    limit: tuple[str, ...] = ()
    config: str = "config.py"
    dry: bool = False

    @property
    def names_function(self) -> bool:
        """Whether the command names one of our deploys, as in `pyinfra_ort_gpu.deploys.verify`."""
        return bool(self.operations) and self.operations[0].startswith(f"{_PACKAGE}.deploys")

    @property
    def gathers_facts(self) -> bool:
        """Whether the command is `pyinfra INVENTORY fact ...`."""
        return self.operations[:1] == ("fact",)

    @property
    def deploy_files(self) -> tuple[str, ...]:
        """The deploy files that the command runs. There are none if it runs something else."""
        return self.operations if all(word.endswith(".py") for word in self.operations) else ()

    def runs_our_deploy(self) -> bool:
        """Say whether the command names one of our deploys, or a file that uses this package."""
        for file in self.deploy_files:
            with suppress(OSError):
                if _PACKAGE.encode() in Path(file).read_bytes():
                    return True
        return self.names_function

    def settings(self) -> dict[str, object]:
        """Return the `ort_*` values given with `--data`, or after the name of a deploy function.

        >>> CommandLine(data=("ort_version=1.20", "ssh_user=me")).settings()
        {'ort_version': '1.20'}
        """
        words = self.data + (self.operations[1:] if self.names_function else ())
        pairs = (word.partition("=") for word in words if word.startswith("ort_"))
        return {key: read_option(key, text) for key, equals, text in pairs if equals}


def in_pyinfra_command() -> bool:
    """Say whether this process is the `pyinfra` command, and not `ort-gpu` or another program."""
    return bool(pyinfra.is_cli)


def command_line() -> CommandLine:
    """Return pyinfra's arguments. In any other program, such as `ort-gpu`, there are none."""
    return _parse(*sys.argv[1:]) if in_pyinfra_command() else CommandLine()


@cache
def _parse(*words: str) -> CommandLine:
    from pyinfra_cli.cli import cli

    given = cli.make_context("", list(words), resilient_parsing=True).params
    return CommandLine(
        inventory=given["inventory"],
        operations=tuple(given["operations"] or ()),
        data=tuple(given["data"] or ()),
        group_data=tuple(given["group_data"] or ()),
        limit=tuple(given["limit"] or ()),
        config=given["config_filename"] or CommandLine.config,
        dry=bool(given["dry"]),
    )
