"""What the commands that read an inventory have in common."""

from __future__ import annotations

import json
import re
import shlex
from collections.abc import Callable, Collection, Iterator, Mapping
from dataclasses import dataclass
from functools import wraps
from pathlib import Path
from typing import TYPE_CHECKING, Any, TypeVar

import click

from ..model.findings import FindingError
from ..settings.options import read_option
from ..support.limits import TOO_DEEP
from ..support.secrets import hide, is_secret, learn, redact

if TYPE_CHECKING:
    from ..fleet.engine import Connection

T = TypeVar("T")
# Settings whose logins serve only to download, which a rollback does not do.
_ADDRESSES = ("ort_index_url", "ort_proxy", "ort_repo_url", "ort_wheel_mirror", "ort_wheel")


@dataclass(frozen=True)
class Fleet:
    """The options that pyinfra would take to reach the same hosts."""

    data: dict[str, object]
    limit: tuple[str, ...]
    group_data: tuple[str, ...]
    sudo: bool
    parallel: int | None

    @property
    def options(self) -> list[str]:
        """The options other than `--data` that reach a host again, with the same settings."""
        words = ["--sudo"] if self.sudo else []
        return words + [word for folder in self.group_data for word in ("--group-data", folder)]

    def visit(
        self,
        inventory: str,
        visit: Callable[[Connection], T],
        connect: bool = True,
        only: Collection[str] = (),
    ) -> dict[str, T | FindingError]:
        """Call `visit` for each host, and return the results. Nothing may have imported `ssl`."""
        from ..fleet import patch_for_gevent

        patch_for_gevent()
        from ..fleet.patches import exit_on_interrupt
        from ..fleet.visit import visit_inventory

        exit_on_interrupt()
        if inventory.endswith((".ini", ".yml", ".yaml")) and Path(inventory).is_file():
            message = (
                "for an inventory of Ansible's, give a Python file with these two lines:\n"
                f"from pyinfra_ort_gpu.inventory import from_ansible\nfrom_ansible({inventory!r})"
            )
            raise click.BadParameter(message, param_hint="INVENTORY")
        try:
            return visit_inventory(inventory, visit, connect=connect, only=only, **vars(self))
        except ValueError as fault:
            raise click.BadParameter(str(fault), param_hint="INVENTORY") from None


def fleet_options(command: Callable[..., None]) -> Callable[..., None]:
    """Add the options that select hosts to a command, which receives them as `fleet`."""

    @click.option(
        "--data", multiple=True, metavar="KEY=VALUE", help="Override host data, as pyinfra does."
    )
    @click.option(
        "--limit", multiple=True, help="Only this group, or the hosts that match this glob."
    )
    @click.option("--group-data", multiple=True, metavar="FOLDER", help="More group data.")
    @click.option("--sudo", is_flag=True, help="Use sudo on the hosts.")
    @click.option("--parallel", type=click.IntRange(1), help="How many hosts to work on at once.")
    @wraps(command)
    def gather(data: tuple[str, ...], **options: Any) -> None:
        shared = {name: options.pop(name) for name in ("limit", "group_data", "sudo", "parallel")}
        learn(pairs := dict(map(_pair, data)))
        command(fleet=Fleet(pairs, **shared), **options)

    return gather


def _pair(text: str) -> tuple[str, object]:
    """Read one `--data` option."""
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
    """
    for key, value in data.items():
        plain = isinstance(value, str) and _pair(f"{key}={value}") == (key, value)
        text = f"{key}={value if plain else json.dumps(value, ensure_ascii=False)}"
        if is_secret(key) or (key not in _ADDRESSES and redact(hide(text)) != text):
            variable = "ORT_GPU_" + re.sub(r"\W", "_", key.removeprefix("ort_").strip("_")).upper()
            yield f'--data {shlex.quote(f"{key}=")}"${{{variable}:?}}"'
        else:
            yield f"--data {shlex.quote(redact(hide(text)))}"
