"""Finds the application's account, and starts programs as it.

Only the programs change their user. Judging them and recording the verdict stay with the stack's
owner, which opens no file in the account's folders.
"""

import grp
import json
import os
import pwd
import sys
from typing import List, NamedTuple, Optional, Sequence

from ..checks.protocol import Checks
from .units import PUT_FIRST, NotSetUpError, Unit, existing

# Takes the account as JSON and then a command with a full path. It drops root's login variables.
_BECOME = """\
import json, os, signal, sys
account = json.loads(sys.argv[1])
os.setgroups(account["groups"])
os.setgid(account["gid"])
os.setuid(account["uid"])
login = ("SUDO_", "SSH_", "XDG_", "DBUS_", "MAIL", "TMPDIR", "CACHE_DIRECTORY")
variables = {name: value for name, value in os.environ.items() if not name.startswith(login)}
variables.update(HOME=account["home"], USER=account["name"], LOGNAME=account["name"])
if account["cache"] and os.access(account["cache"], os.W_OK):
    variables["CACHE_DIRECTORY"] = account["cache"]
for ignored_by_python in (signal.SIGPIPE, signal.SIGXFSZ):
    signal.signal(ignored_by_python, signal.SIG_DFL)
os.execve(sys.argv[2], sys.argv[2:], variables)
"""
_NOBODY = 65534
_MAKE_ACCOUNT = PUT_FIRST.format("make it, such as server.user and server.group,") + "."


class Account(NamedTuple):
    """A user with its groups, as a process has them."""

    name: str
    uid: int
    gid: int
    groups: List[int]
    home: str
    cache: str = ""  # the unit's CacheDirectory=, so that the checks warm the service's caches
    stands_in: str = ""  # for this unit's DynamicUser=, which exists only while the unit runs

    @property
    def launcher(self) -> List[str]:
        """The start of a command line with which root runs a program as this account."""
        return [sys.executable, "-I", "-S", "-c", _BECOME, json.dumps(self._asdict())]


def application_account(checks: Checks) -> Optional[Account]:
    """Return the account that runs the checks, or None if that is the present one.

    Raises NotSetUpError if the account, or one of the units, does not exist.
    """
    units = [existing(name) for name in checks.get("services", [])]
    by_unit = [_account_of(unit) for unit in units if unit["User"]]
    named = checks.get("user")
    if named:
        account = _named_account(named, "ort_user names")
        # A unit may give its user further groups.
        account = next((each for each in by_unit if each.uid == account.uid), account)
    elif len({each.uid for each in by_unit}) > 1:
        names = ", ".join(sorted({each.name for each in by_unit}))
        message = "The units of ort_service run as different users: {}.".format(names)
        raise NotSetUpError("bad-setting", message, "Name in ort_user the one to check as.")
    elif by_unit:
        account = by_unit[0]
    else:
        return None
    if account.uid == os.geteuid():
        return None
    if os.geteuid() != 0:
        message = "The checks are to run as {}, and only root can change its user."
        remedy = "Use --sudo, or log in as that user."
        raise NotSetUpError("permission-denied", message.format(account.name), remedy)
    return account


def named_accounts(user: Optional[str], services: Sequence[str]) -> List[Account]:
    """List the accounts of `ort_user` and of each unit of `ort_service`, other than root.

    Raises NotSetUpError if one of them, or one of the units, does not exist.
    """
    accounts = [_account_of(unit) for unit in map(existing, services) if unit["User"]]
    if user:
        accounts.append(_named_account(user, "ort_user names"))
    return [account for account in accounts if account.uid]


def all_accounts() -> List[Account]:
    """List the host's accounts other than root."""
    return [_from_entry(entry) for entry in pwd.getpwall() if entry.pw_uid]


def _account_of(unit: Unit) -> Account:
    """Return the account as systemd sets it up for a unit."""
    source = "{} names".format(unit.name)
    if unit["DynamicUser"] == "yes" and not _is_in_passwd(unit["User"]):
        account = Account("nobody", _NOBODY, _NOBODY, [], "/nonexistent", stands_in=unit.name)
    else:
        account = _named_account(unit["User"], source)
        if unit["Group"]:
            gid = _group_id(unit["Group"], source)
            account = account._replace(gid=gid, groups=os.getgrouplist(account.name, gid))
    further = [_group_id(name, source) for name in unit["SupplementaryGroups"].split()]
    caches = [os.path.join("/var/cache", name) for name in unit["CacheDirectory"].split()]
    return account._replace(groups=[*account.groups, *further], cache=next(iter(caches), ""))


def _is_in_passwd(name: str) -> bool:
    """Say whether an account is a lasting one. systemd also lists a running unit's dynamic one."""
    with open("/etc/passwd", encoding="utf-8", errors="replace") as stream:
        return any(line.startswith(name + ":") for line in stream)


def _named_account(name: str, source: str) -> Account:
    try:
        return _from_entry(pwd.getpwuid(int(name)) if name.isdecimal() else pwd.getpwnam(name))
    except (KeyError, OverflowError):
        message = "{} the account {}, which does not exist.".format(source, name)
        raise NotSetUpError("bad-setting", message, _MAKE_ACCOUNT) from None


def _from_entry(entry: pwd.struct_passwd) -> Account:
    groups = os.getgrouplist(entry.pw_name, entry.pw_gid)
    return Account(entry.pw_name, entry.pw_uid, entry.pw_gid, groups, entry.pw_dir)


def _group_id(name: str, source: str) -> int:
    try:
        return int(name) if name.isdecimal() else grp.getgrnam(name).gr_gid
    except KeyError:
        message = "{} the group {}, which does not exist.".format(source, name)
        raise NotSetUpError("bad-setting", message, _MAKE_ACCOUNT) from None
