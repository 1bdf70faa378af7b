"""What a package's name and version say, whichever package manager it comes from."""

import re
from fnmatch import fnmatchcase
from typing import List, Optional

from . import protocol


def is_driver(job: protocol.SystemRequest, name: str) -> bool:
    """Say whether a package is part of NVIDIA's driver, and not of a toolkit."""
    return any(fnmatchcase(name, pattern) for pattern in job["driver_packages"])


def version_key(version: str) -> List[int]:
    """Return a key by which versions of one package, or of kernels, can be sorted.

    >>> version_key("12.9.10-1") > version_key("12.9.9-1")
    True
    """
    return list(map(int, re.findall(r"\d+", version)))


def without_epoch(version: str) -> str:
    """Strip a package's version of its epoch, such as the "3:" of "3:580.65.06-1"."""
    return version.split(":")[-1]


def upstream(version: str) -> str:
    """Strip a package's version of its epoch and its revision.

    >>> upstream("3:580.65.06-1.el9")
    '580.65.06'
    """
    return without_epoch(version).partition("-")[0]


def branch_of(name: str, version: str = "") -> Optional[int]:
    """Return the driver's branch that a package has in its name, or else in its version.

    >>> branch_of("nvidia-utils-580-server"), branch_of("nvidia-driver-cuda", "3:570.172.08-1")
    (580, 570)
    """
    # A kernel's release, as in linux-signatures-nvidia-6.8.0-138-generic, is no branch.
    named = re.search(r"-(\d{3})(-|$)", re.sub(r"-\d+\.\d+\.\d+-\d+.*", "", name))
    found = named or re.match(r"(\d{3})\.", upstream(version))
    return int(found.group(1)) if found else None
