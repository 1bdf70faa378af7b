"""Inventories from other tools."""

import os
import sys
from pathlib import Path

from pyinfra.api.exceptions import InventoryError

from .fleet.ansible import Groups, read_inventory
from .fleet.exit_status import guard_pyinfra_command
from .settings.folder import fleet_folder

__all__ = ["from_ansible"]

guard_pyinfra_command()


def from_ansible(*sources: str | os.PathLike[str], limit: str | None = None) -> Groups:
    """Give the calling inventory file the groups and hosts of an Ansible inventory.

    Each source is what Ansible takes after `-i`. With none, ansible.cfg names them. `limit` is a
    pattern of Ansible's, such as "gpu:!staging". Each host keeps its connection settings and its
    `ort_*` variables.

    Returns the groups by name, each a list of (host, data). Raises pyinfra's InventoryError.
    """
    caller = sys._getframe(1).f_globals
    file = caller.get("__file__", "")
    groups = read_inventory(tuple(_located(os.fspath(each), file) for each in sources), limit)
    # pyinfra runs an inventory file without a module name, and takes its variables as groups.
    if "__name__" not in caller:
        for name, hosts in groups.items():
            caller[name] = caller[name] + hosts if isinstance(caller.get(name), list) else hosts
    return groups


def _located(source: str, inventory: str) -> str:
    """Return a source's path: in the fleet's folder if it is there, else beside the inventory."""
    folders = dict.fromkeys([fleet_folder(inventory), Path(inventory).parent.resolve()])
    for folder in folders:
        if os.path.exists(folder / source):
            return str(folder / source)
    if "," in source:  # it is a list of hosts
        return source
    raise InventoryError(f"There is no {source} in {' or '.join(map(str, folders))}.")
