"""Finds out whether fapolicyd would keep a service from the stacks, which no package owns."""

import re
import shlex

from ..model.findings import Finding, warning
from ..model.host import Host

_RULES = "/etc/fapolicyd/rules.d/25-ort-gpu.rules"  # ahead of the stock rules that deny


def fapolicyd_findings(host: Host) -> list[Finding]:
    """Warn if fapolicyd's rules deny access to the prefix.

    The stock rules let root in, so a verification would pass where a service fails.
    """
    folder = f"{host.prefix.path}/"
    if host.fapolicyd is None:
        return []
    # A user who cannot read the rules is subject to them, so a stack of theirs proves access.
    denied = _denies(host.fapolicyd, folder) if host.fapolicyd.strip() else not host.prefix.stacks
    if not denied:
        return []
    rule = shlex.quote(f"allow perm=any all : dir={folder}")
    return [
        warning(
            "permission-denied",
            f"fapolicyd is running, and no rule was found that allows {folder}. A stack there can "
            'pass as root, and fail for a service\'s user with "Operation not permitted".',
            f"echo {rule} | sudo tee -a {_RULES} && sudo systemctl restart fapolicyd",
        )
    ]


def _denies(settings: str, folder: str) -> bool:
    """Say whether the rules for all users deny `folder`. The first rule that matches decides."""
    if re.search(r"^permissive *= *1", settings, re.M):
        return False
    rules = re.findall(r"^(allow|deny)\w* +(?:perm=(\w+) +)?all +: +(.*\S)", settings, re.M)
    for decision, access, files in rules:
        named = re.fullmatch(r"dir=(\S+)", files)
        covers = files == "all" or (named and folder.startswith(tuple(named[1].split(","))))
        if decision == "deny" and (covers or re.search("sharedlib|python|%languages", files)):
            return True
        if decision == "allow" and covers and access == "any":
            return False
    return False
