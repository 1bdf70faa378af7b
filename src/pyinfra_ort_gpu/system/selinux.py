"""Finds out whether SELinux would keep a service from starting a stack's programs."""

import re
import shlex

from ..model.findings import Finding, warning
from ..model.host import Host

_PROGRAM_TYPES = ("usr_t", "bin_t")  # from which systemd starts a service; /opt has the first


def selinux_findings(host: Host) -> list[Finding]:
    """Warn if root's prefix has a label from which no service starts, as one in /srv has.

    A login is not confined in that way, so a verification would pass where a service fails.
    """
    label = host.prefix.selinux_type
    if not host.root or not label or label in _PROGRAM_TYPES:
        return []
    folder = shlex.quote(host.prefix.path)
    pattern = shlex.quote(re.escape(host.prefix.path) + "(/.*)?")
    return [
        warning(
            "permission-denied",
            f"SELinux is enforcing, and {host.prefix.path} gets the type {label}. A stack there "
            "can pass its verification, and fail to start as a service with status 203/EXEC.",
            f"sudo semanage fcontext -a -t usr_t {pattern} && sudo restorecon -R {folder}"
            "  # or choose an ort_prefix in /opt",
        )
    ]
