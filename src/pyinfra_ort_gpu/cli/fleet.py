"""What the commands that read an inventory have in common."""

from __future__ import annotations

import json
from collections.abc import Callable, Collection
from contextlib import suppress
from dataclasses import dataclass
from functools import wraps
from pathlib import Path
from typing import TYPE_CHECKING, Any, TypeVar

import click

from ..model.findings import FindingError

if TYPE_CHECKING:
    from ..fleet.engine import Connection

T = TypeVar("T")


@dataclass(frozen=True)
class Fleet:
    """The options that pyinfra would take to reach the same hosts."""

    data: dict[str, object]
    limit: tuple[str, ...]
    group_data: tuple[str, ...]
    sudo: bool
    parallel: int | None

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
        from ..fleet.engine import exit_on_interrupt, visit_inventory

        exit_on_interrupt()
        _check_group_data(Path(inventory).absolute(), self.group_data)
        try:
            return visit_inventory(inventory, visit, connect=connect, only=only, **vars(self))
        except ValueError as fault:
            raise click.BadParameter(str(fault), param_hint="INVENTORY") from None


def _check_group_data(inventory: Path, given: tuple[str, ...]) -> None:
    """Stop if pyinfra would miss the group_data/ that lies above the inventory's folder."""
    above = inventory.parent.parent / "group_data"
    read = {Path(folder).resolve() for folder in ("group_data", *given)}
    if inventory.is_file() and (above / inventory.name).is_file() and above.resolve() not in read:
        message = f"its settings in {above} would be missed. Run this in {above.parent}."
        raise click.BadParameter(message, param_hint="INVENTORY")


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
        command(fleet=Fleet(dict(map(_pair, data)), **shared), **options)

    return gather


def _pair(text: str) -> tuple[str, object]:
    """Read one `--data` option by pyinfra's rules, so that a plan agrees with a deploy."""
    key, equals, value = text.partition("=")
    if not equals:
        raise click.BadParameter(f"{text!r} is not KEY=VALUE", param_hint="--data")
    if value.lower() in ("true", "false"):
        return key, value.lower() == "true"
    for read in (int, json.loads):
        with suppress(ValueError):
            return key, read(value)
    return key, value
