"""The options and the connection code that all commands with an INVENTORY share."""

from __future__ import annotations

import json
import os
import re
import shlex
import sys
from collections.abc import Callable, Collection, Iterator, Mapping
from contextlib import redirect_stdout, suppress
from dataclasses import dataclass
from functools import wraps
from pathlib import Path
from typing import TYPE_CHECKING, Any, TypeVar

import click

from ..local.project import find_project
from ..local.table import settings_table
from ..model.findings import FindingError
from ..settings.options import read_option
from ..support.limits import TOO_DEEP
from ..support.secrets import hide, is_secret, learn, redact
from .remedies import for_project

if TYPE_CHECKING:
    from ..fleet.engine import Connection

T = TypeVar("T")
# URL settings whose credentials only serve downloads. A rollback works without them.
_ADDRESSES = ("ort_index_url", "ort_proxy", "ort_repo_url", "ort_wheel_mirror", "ort_wheel")


@dataclass(frozen=True)
class FleetOptions:
    """The options that select hosts and set their data. They mean the same as pyinfra's."""

    data: dict[str, object]
    limit: tuple[str, ...]
    group_data: tuple[str, ...]
    sudo: bool
    parallel: int | None

    @property
    def options(self) -> list[str]:
        """The `--sudo` and `--group-data` options as words, for a command that we suggest."""
        words = ["--sudo"] if self.sudo else []
        return words + [word for folder in self.group_data for word in ("--group-data", folder)]

    def visit(
        self,
        inventory: str | None,
        visit: Callable[[Connection], T],
        connect: bool = True,
        only: Collection[str] = (),
        doing: str = "examining",
        changing: bool = False,
        read_config: bool = True,
    ) -> dict[str, T | FindingError]:
        """Call `visit` for each host, and return its result or its error by the host's name.

        The first call must come before the imports that `patch_for_gevent` names. See
        `visit_inventory` for the other arguments.
        """
        from ..fleet import patch_for_gevent

        patch_for_gevent()
        from ..fleet.patches import exit_on_interrupt
        from ..fleet.visit import visit_inventory

        exit_on_interrupt()
        if inventory is not None:
            _check_inventory(inventory)
        elif self.limit or self.group_data:
            raise click.UsageError("--limit and --group-data need an INVENTORY.")
        try:
            with redirect_stdout(sys.stderr):  # an inventory is a program, and may print
                results = visit_inventory(
                    inventory,
                    visit,
                    connect=connect,
                    only=only,
                    doing=doing,
                    changing=changing,
                    read_config=read_config,
                    **vars(self),
                )
        except ValueError as failure:
            raise click.BadParameter(str(failure), param_hint="INVENTORY") from None
        return results if inventory else {name: for_project(results[name]) for name in results}

    def report_paths(self, inventory: str | None) -> list[Path]:
        """List the files that `ort_report` names, even if the inventory could not be read."""
        from ..fleet.exit_status import named_reports
        from ..fleet.json_report import report_path

        if inventory is not None or "ort_report" in self.data:
            return named_reports(inventory, self.data)
        folder = find_project().folder
        with suppress(FindingError):  # it is reported when the settings are read
            return report_path(settings_table(folder).get("report"), folder)
        return []


def _check_inventory(inventory: str) -> None:
    """Refuse an argument that pyinfra would take for the name of a host."""
    if not inventory:  # as from a variable that is not set
        message = "it is empty"
    elif os.path.isdir(inventory) and (inventory.startswith(".") or "/" in inventory):
        message = f"{inventory} is a folder. For a project, run this there without INVENTORY"
    elif inventory.endswith((".ini", ".yml", ".yaml")) and os.path.isfile(inventory):
        message = (
            "for an inventory of Ansible's, give a Python file with these two lines:\n"
            f"from pyinfra_ort_gpu.inventory import from_ansible\nfrom_ansible({inventory!r})"
        )
    else:
        return
    raise click.BadParameter(message, param_hint="INVENTORY")


def fleet_options(command: Callable[..., None]) -> Callable[..., None]:
    """Add the options that select hosts to a command, which receives them as `fleet`."""

    @click.option(
        "--data", multiple=True, metavar="KEY=VALUE", help="Override a setting or other host data."
    )
    @click.option(
        "--limit", multiple=True, help="Only this group, or the hosts that match this glob."
    )
    @click.option(
        "--group-data", multiple=True, metavar="FOLDER", help="Also read this group data."
    )
    @click.option("--sudo", is_flag=True, help="Use sudo on the hosts.")
    @click.option("--parallel", type=click.IntRange(1), help="How many hosts to work on at once.")
    @wraps(command)
    def with_fleet(data: tuple[str, ...], **options: Any) -> None:
        shared = {name: options.pop(name) for name in ("limit", "group_data", "sudo", "parallel")}
        pairs = dict(map(_parse_data_option, data))
        learn(pairs)
        command(fleet=FleetOptions(pairs, **shared), **options)

    return with_fleet


def _parse_data_option(text: str) -> tuple[str, object]:
    """Parse the KEY=VALUE of one `--data` option."""
    key, equals, value = text.partition("=")
    if not equals:
        raise click.BadParameter(f"{text!r} is not KEY=VALUE", param_hint="--data")
    try:
        return key, read_option(key, value)
    except RecursionError:
        raise click.BadParameter(f"{key} is {TOO_DEEP}", param_hint="--data") from None


def data_options(data: Mapping[str, object]) -> Iterator[str]:
    """Write `--data` options for a shell, with no secret in them.

    A URL loses its login. Any other value with a secret is left to a variable, such as
    ORT_GPU_SSH_PASSWORD, and the shell stops with that name until it is set.

    >>> print(*data_options({"ort_version": "1.26", "ssh_password": "hunter22"}))
    --data ort_version=1.26 --data ssh_password="${ORT_GPU_SSH_PASSWORD:?}"
    """
    for key, value in data.items():
        plain = isinstance(value, str) and _parse_data_option(f"{key}={value}") == (key, value)
        text = f"{key}={value if plain else json.dumps(value, ensure_ascii=False)}"
        if is_secret(key) or (key not in _ADDRESSES and redact(hide(text)) != text):
            variable = "ORT_GPU_" + re.sub(r"\W", "_", key.removeprefix("ort_").strip("_")).upper()
            yield f'--data {shlex.quote(f"{key}=")}"${{{variable}:?}}"'
        else:
            yield f"--data {shlex.quote(redact(hide(text)))}"
