"""Finds a fleet's folder from its inventory, so that a run means the same from any folder."""

import os
import stat
from pathlib import Path

_FLEET_CONTENTS = ("group_data", "deploys", "locks")
_LEVELS = 2  # how far below the fleet's folder an inventory may lie


def fleet_folder(inventory: str | None) -> Path:
    """Return the folder that holds a fleet's `group_data/` and `locks/`.

    It is the nearest folder, at or above the inventory file, that has `group_data/`, `deploys/` or
    `locks/`. If there is none, it is the file's own folder. Nothing under `inventories/` counts:

        fleet/inventory.py                 -> fleet
        fleet/inventories/fleet.py         -> fleet
        fleet/inventories/prod/hosts.py    -> fleet

    An inventory that is no file, such as "gpu-1,gpu-2", belongs to the working folder.
    """
    if not inventory or not os.path.isfile(inventory):
        return Path.cwd()
    start = Path(inventory).parent.resolve()
    for folder in (start, start.parent):
        if folder.name == "inventories":
            return folder.parent
    for folder in (start, *start.parents[:_LEVELS]):
        # Group data is Python, and anybody could have put it in a folder such as /tmp.
        if folder != start and folder.stat().st_mode & stat.S_IWOTH:
            break
        if any((folder / name).is_dir() for name in _FLEET_CONTENTS):
            return folder
    return start
