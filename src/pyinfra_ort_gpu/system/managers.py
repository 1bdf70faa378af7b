"""What the controller must know of each package manager.

`platforms.toml` names a distribution's manager. The code that runs it on hosts is in
`onhost/system/managers/`.
"""

import re
from dataclasses import dataclass, replace

from ..catalog.platforms import Platform

REPOMD = "repodata/repomd.xml"  # the index of every rpm repository


@dataclass(frozen=True)
class PackageManager:
    """How a package manager's distributions name things, and how it installs a first Python."""

    index: str  # the path of a repository's index, below the repository's address
    library_folder: str  # where its packages put libraries
    headers_suffix: str  # ends the name of a package of headers
    cuda_separator: str  # precedes "cuda12.9" in the version of a TensorRT or cuDNN package
    distutils: str  # the package that completes the distribution's Pythons before 3.10, if any
    # For a host without Python, where `python.sh` runs them:
    refresh: str  # fetches the indexes
    install: str  # is followed by the names of packages
    python: str  # the packages of a first Python
    busy: str  # a pattern, for `grep -E`, of the output of a command that finds the lock taken

    def spell_version(self, version: str) -> str:
        """Rewrite a package's version, from any manager, as this manager's repository has it.

        >>> MANAGERS["dnf"].spell_version("10.9.0.34-1+cuda12.8")
        '10.9.0.34-1.cuda12.8'
        """
        return re.sub(r"[+.]cuda", f"{self.cuda_separator}cuda", version)


_DNF = PackageManager(
    index=REPOMD,
    library_folder="/usr/lib64",
    headers_suffix="devel",
    cuda_separator=".",
    distutils="",
    refresh="true",  # dnf does that by itself
    install="dnf -y --setopt=exit_on_lock=1 install",
    python="python3",
    busy="already locked by|another copy is running",
)
MANAGERS = {
    "apt": PackageManager(
        index="Packages.gz",
        library_folder="/usr/lib/{arch}-linux-gnu",
        headers_suffix="dev",
        cuda_separator="+",
        distutils="python3-distutils",
        refresh="apt-get -q update",
        install="apt-get -qy --no-remove --no-install-recommends install",
        python="python3 ca-certificates",
        busy="Could not get lock",
    ),
    "dnf": _DNF,
    "yum": replace(_DNF, install="yum -y --setopt=exit_on_lock=1 install"),
}


def manager_of(platform: Platform) -> PackageManager:
    """Return the facts of a distribution's package manager."""
    return MANAGERS[platform.manager]
