"""Turns an Ansible inventory into pyinfra's groups. Ansible's own programs read it."""

from collections.abc import Iterator
from typing import Any

from pyinfra.api.exceptions import InventoryError

from .hosts import is_imported, pyinfra_host
from .programs import Variables, evaluate_templates, listing_and_defaults

Groups = dict[str, list[tuple[str, Variables]]]
# pyinfra ignores a group whose name starts with "_", and one named "all" would hide the hosts
# that the inventory file adds.
_EVERY_HOST = "ansible_all"


def read_inventory(sources: tuple[str, ...], limit: str | None) -> Groups:
    """Return the groups of Ansible inventories, each as a list of pyinfra's (host, data) pairs.

    `sources` and `limit` are what Ansible takes after `-i` and `--limit`. Raises InventoryError.
    """
    options = tuple(f"--inventory={source}" for source in sources)
    options += (f"--limit={limit}",) if limit else ()
    listing, defaults = listing_and_defaults(options)
    members = {
        group: list(dict.fromkeys(_members(listing, group))) for group in listing.keys() - {"_meta"}
    }
    if not members.get("all"):
        raise InventoryError(f"Ansible finds no host in {', '.join(sources) or 'its inventory'}.")
    given = listing["_meta"]["hostvars"]
    imported = {
        name: {key: value for key, value in given.get(name, {}).items() if is_imported(key)}
        for name in members["all"]
    }
    hosts = {
        name: pyinfra_host(name, variables, defaults)
        for name, variables in evaluate_templates(options, imported).items()
    }
    local = [name for name in hosts if hosts[name][0] == "@local"]
    if len(local) > 1:
        raise InventoryError(f"{' and '.join(local)} are all this machine. Keep one, with limit=.")
    members = {_EVERY_HOST: members.pop("all"), **dict(sorted(members.items()))}
    return {group: [hosts[name] for name in names] for group, names in members.items() if names}


def _members(listing: dict[str, Any], group: str) -> Iterator[str]:
    """Yield the hosts of a group and of its children, in the inventory's order."""
    yield from listing.get(group, {}).get("hosts", ())
    for child in listing.get(group, {}).get("children", ()):
        yield from _members(listing, child)
