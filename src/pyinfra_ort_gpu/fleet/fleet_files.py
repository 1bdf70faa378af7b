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

from ..local.project import LocalProject
from ..model.findings import Finding, error
from ..settings.folder import fleet_folder
from ..support.text import shown

GroupData = dict[str, dict[str, Any]]  # by the name of the group
# Host data that names a file. pyinfra would resolve a relative path from the working folder.
_LOGIN_FILES = {"ssh_key", "ssh_config_file", "ssh_known_hosts_file"}


class FleetFiles(BaseStateCallback):
    """The files of one run's fleet. It is a callback only so that pyinfra keeps it for the run."""

    def __init__(
        self,
        inventory: str | None,
        extra_folders: Sequence[str],
        project: LocalProject | None = None,
    ) -> None:
        self.inventory = inventory
        self.project = project  # the run is for this project on this machine, and has no fleet
        self.folder = fleet_folder(inventory)
        self.extra_folders = extra_folders  # those of `--group-data`
        self.extra_data: GroupData = {}
        self.config: dict[str, Any] = {}  # what the fleet's config.py sets, if pyinfra missed it
        self.problems: list[Finding] = []  # each of these fails every host

    def load(self, state: State, limit: Sequence[str], config_name: str = "config.py") -> None:
        """Read the files that pyinfra has missed, and apply them to `state` and its inventory.

        Errors in them, and `--limit` patterns that match nothing, are added to `self.problems`.
        """
        self.problems += _unmatched_limits(state.inventory, limit)
        try:
            with ctx_inventory.use(state.inventory):
                self.extra_data = _read_group_data(*self.extra_folders)
                if self.folder != Path.cwd():
                    sys.path.append(str(self.folder))
                    self._load_group_data(state.inventory)
                    self._load_config(config_name)
        except Exception as failure:
            cause = cause_of(failure)
            message = f"The files of the fleet in {self.folder} cannot be read: {cause}"
            self.problems.append(error("bad-setting", message, "Correct that file."))
        self._configure(state.config)
        for host in state.inventory:
            if not host.connected and _has_outdated_login(host):
                host.init(state)

    def prepare(self, host: PyinfraHost) -> None:
        """Apply the fleet's config to a host, and reconnect if the files have changed its login."""
        config = ctx_config.get()  # each host has a copy while the deploy files are read
        if config:
            self._configure(config)
        if host.connected and not self.problems and _has_outdated_login(host):
            host.disconnect()
            host.connector_data.clear()
            host.init(host.state)
            host.connect()

    def extra_keys(self, host: PyinfraHost) -> set[str] | None:
        """Return the host's keys that come from `--group-data`, or None without that option."""
        if not self.extra_folders:
            return None
        groups = (self.extra_data.get(name, {}) for name in ("all", *host.groups))
        data = inventory_data(host)
        return {key for group in groups for key, value in group.items() if data.get(key) == value}

    def _load_group_data(self, inventory: Inventory) -> None:
        own = self.folder / "group_data"
        if not self.inventory or not own.is_dir():
            return
        beside = Path(self.inventory).parent.resolve() / "group_data"
        here = Path("group_data").resolve()
        if here not in (own.resolve(), beside, *(Path(f).resolve() for f in self.extra_folders)):
            self.problems += _foreign_group_data(inventory, here, own)
        # The folders that pyinfra has read are read again, since they override the fleet's.
        folders = dict.fromkeys([own, beside, *map(Path, self.extra_folders)])
        for group, data in _read_group_data(*folders).items():
            for key in _LOGIN_FILES & data.keys():
                if data[key] and os.path.isfile(self.folder / data[key]):
                    data[key] = str(self.folder / data[key])
            target = inventory.data if group == "all" else inventory.group_data[group]
            target.update(data)

    def _load_config(self, name: str) -> None:
        from pyinfra_cli.util import exec_file

        path = self.folder / name
        if os.path.exists(name) or not path.is_file():  # pyinfra has read the working folder's
            return
        defaults = dict(Config().get_current_state())
        config = Config()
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
    """Return a key's values in `group_data/all.py` and in the file named after the inventory.

    Those two apply to every host, so this works even when the inventory cannot be read.
    """
    data = _read_group_data(fleet_folder(inventory) / "group_data")
    return [data.get(group, {}).get(key) for group in ("all", Path(inventory or "").stem)]


def cause_of(failure: Exception) -> str:
    """Describe an error in a user's Python file. Its repr would quote a line, with any password."""
    cause = getattr(failure, "exception", failure)
    return shown(f"{type(cause).__name__}: {cause}")


def _read_group_data(*folders: str | Path) -> GroupData:
    """Read folders of group data as pyinfra does. A later one overrides an earlier one."""
    if not folders:  # importing pyinfra's command would patch the threads of a program in mid-run
        return {}
    from pyinfra_cli.inventory import _get_group_data

    merged: GroupData = {}
    for folder in folders:
        for group, data in _get_group_data(str(folder)).items():
            merged.setdefault(group, {}).update(data)
    return merged


def _foreign_group_data(inventory: Inventory, here: Path, own: Path) -> list[Finding]:
    """Return an error if pyinfra has mixed in group data from the working folder, `here`.

    That data may belong to another fleet. `own` is this fleet's folder of group data.
    """
    groups = [file.name for file in here.glob("*.py") if file.stem in ("all", *inventory.groups)]
    if not groups:
        return []
    message = f"The fleet's group data is in {own}, but pyinfra has also read {here / groups[0]}."
    remedy = f"Run this in {own.parent}. To use both, add --group-data {here}."
    return [error("bad-setting", message, remedy)]


def _unmatched_limits(inventory: Inventory, limit: Sequence[str]) -> list[Finding]:
    """Return an error for each `--limit` that matches no host or group.

    pyinfra only warns of it, and would report success without the hosts that were meant.
    """
    return [
        error("bad-setting", f"--limit {pattern} matches no host.", "Correct it, or leave it out.")
        for pattern in limit
        if pattern not in inventory.groups
        and not any(fnmatch(host.name, pattern) for host in inventory)
    ]


def _has_outdated_login(host: PyinfraHost) -> bool:
    """Say whether the host's data for its connector, such as `ssh_user`, has changed."""
    return bool(host.connector_cls(host.state, host).data != host.connector.data)
