"""Gives a run the fleet's own `group_data/` and `config.py`, whatever folder it starts in.

pyinfra looks for both in the working folder, and goes on without a word if they are not there.
"""

import os
import sys
from collections.abc import Sequence
from fnmatch import fnmatch
from pathlib import Path
from typing import Any

from pyinfra.api import Config, State
from pyinfra.api.host import Host as PyinfraHost
from pyinfra.api.inventory import Inventory
from pyinfra.api.state import BaseStateCallback
from pyinfra.context import ctx_config, ctx_inventory

from ..model.findings import Finding, error
from ..settings.folder import fleet_folder
from ..support.text import shown

GroupData = dict[str, dict[str, Any]]  # by the name of the group
# pyinfra would look for these in the working folder.
_LOGIN_FILES = {"ssh_key", "ssh_config_file", "ssh_known_hosts_file"}


class FleetFiles(BaseStateCallback):
    """The files of one run's fleet. It is a callback only so that pyinfra keeps it for the run."""

    def __init__(self, inventory: str | None, further_folders: Sequence[str]) -> None:
        self.inventory = inventory
        self.folder = fleet_folder(inventory)
        self.further_folders = further_folders  # those of `--group-data`
        self.further_data: GroupData = {}
        self.config: dict[str, Any] = {}  # what the fleet's config.py sets, if pyinfra missed it
        self.problems: list[Finding] = []  # each of these fails every host

    def load(self, state: State, limit: Sequence[str], config_name: str = "config.py") -> None:
        """Read what pyinfra has missed into `state`, which must have its inventory."""
        self.problems += _unmatched_limits(state.inventory, limit)
        try:
            with ctx_inventory.use(state.inventory):
                self.further_data = _read_group_data(*self.further_folders)
                if self.folder != Path.cwd():
                    sys.path.append(str(self.folder))
                    self._load_group_data(state.inventory)
                    self._load_config(config_name)
        except Exception as fault:
            message = f"The files of the fleet in {self.folder} cannot be read: {cause_of(fault)}"
            self.problems.append(error("bad-setting", message, "Correct that file."))
        self._configure(state.config)
        for host in state.inventory:
            if not host.connected and _has_outdated_login(host):
                host.init(state)

    def prepare(self, host: PyinfraHost) -> None:
        """Bring up to date a host to which pyinfra has connected before the files were read."""
        if config := ctx_config.get():  # each host has a copy while the deploy files are read
            self._configure(config)
        if host.connected and not self.problems and _has_outdated_login(host):
            host.disconnect()
            host.connector_data.clear()
            host.init(host.state)
            host.connect()

    def further_keys(self, host: PyinfraHost) -> set[str] | None:
        """Name the host's data that `--group-data` gives. Without that option, return None."""
        if not self.further_folders:
            return None
        groups = (self.further_data.get(name, {}) for name in ("all", *host.groups))
        data = inventory_data(host)
        return {key for group in groups for key, value in group.items() if data.get(key) == value}

    def _load_group_data(self, inventory: Inventory) -> None:
        own = self.folder / "group_data"
        if not self.inventory or not own.is_dir():
            return
        beside = Path(self.inventory).parent.resolve() / "group_data"
        here = Path("group_data").resolve()
        if here not in (own.resolve(), beside, *(Path(f).resolve() for f in self.further_folders)):
            self.problems += _foreign_group_data(inventory, here, own)
        # The folders that pyinfra has read are read again, since they outrank the fleet's.
        folders = dict.fromkeys([own, beside, *map(Path, self.further_folders)])
        for group, data in _read_group_data(*folders).items():
            for key in _LOGIN_FILES & data.keys():
                if data[key] and os.path.isfile(self.folder / data[key]):
                    data[key] = str(self.folder / data[key])
            (inventory.data if group == "all" else inventory.group_data[group]).update(data)

    def _load_config(self, name: str) -> None:
        from pyinfra_cli.util import exec_file

        path = self.folder / name
        if os.path.exists(name) or not path.is_file():  # pyinfra has read the working folder's
            return
        defaults, config = dict(Config().get_current_state()), Config()
        with ctx_config.use(config):
            exec_file(str(path))
        self.config = {k: value for k, value in config.get_current_state() if value != defaults[k]}

    def _configure(self, config: Config) -> None:
        """Apply the fleet's config.py, except where an option or a deploy file has set a value."""
        defaults = Config()
        for key, value in self.config.items():
            if getattr(config, key) == getattr(defaults, key):
                setattr(config, key, value)


def inventory_data(host: PyinfraHost) -> dict[str, Any]:
    """Return a host's data without what `--data` and deploy files add."""
    inventory = host.inventory
    groups = inventory.get_groups_data(host.groups)
    return {**inventory.get_data(), **groups, **inventory.get_host_data(host.name)}


def values_in_group_data(inventory: str | None, key: str) -> list[object]:
    """Look up a key for an inventory that could not be read, in the groups that it always has."""
    data = _read_group_data(fleet_folder(inventory) / "group_data")
    return [data.get(group, {}).get(key) for group in ("all", Path(inventory or "").stem)]


def cause_of(fault: Exception) -> str:
    """Describe a fault in a user's Python file. Its repr would quote a line, with any password."""
    cause = getattr(fault, "exception", fault)
    return shown(f"{type(cause).__name__}: {cause}")


def _read_group_data(*folders: str | Path) -> GroupData:
    """Read folders of group data as pyinfra does. A later one outranks an earlier one."""
    from pyinfra_cli.inventory import _get_group_data

    merged: GroupData = {}
    for folder in folders:
        for group, data in _get_group_data(str(folder)).items():
            merged.setdefault(group, {}).update(data)
    return merged


def _foreign_group_data(inventory: Inventory, here: Path, own: Path) -> list[Finding]:
    """pyinfra has mixed in the working folder's group data, which may be another fleet's."""
    groups = [file.name for file in here.glob("*.py") if file.stem in ("all", *inventory.groups)]
    if not groups:
        return []
    message = f"The fleet's group data is in {own}, but pyinfra has also read {here / groups[0]}."
    remedy = f"Run this in {own.parent}. To use both, add --group-data {here}."
    return [error("bad-setting", message, remedy)]


def _unmatched_limits(inventory: Inventory, limit: Sequence[str]) -> list[Finding]:
    """pyinfra only warns of a mistyped `--limit`, and would report success without those hosts."""
    return [
        error("bad-setting", f"--limit {pattern} matches no host.", "Correct it, or leave it out.")
        for pattern in limit
        if pattern not in inventory.groups
        and not any(fnmatch(host.name, pattern) for host in inventory)
    ]


def _has_outdated_login(host: PyinfraHost) -> bool:
    """Say whether the host's data for its connector, such as `ssh_user`, has changed."""
    return bool(host.connector_cls(host.state, host).data != host.connector.data)
