"""Distributions: their package managers, Pythons and NVIDIA repositories."""

from dataclasses import dataclass
from functools import cache
from typing import Any

from packaging.version import Version

from ..model import nvidia
from ..support.versions import Wanted, find_version
from .cuda import cuda_minors
from .tables import table


@dataclass(frozen=True)
class DistroPython:
    """A further Python that a distribution packages."""

    version: Version
    package: str


@dataclass(frozen=True)
class Source:
    """What apt or dnf must be told in order to use a repository."""

    url: str
    suite: str  # "" unless it is an apt repository with suites
    key_url: str
    fingerprint: str
    suffix: str  # how the address of any copy of it ends


@dataclass(frozen=True)
class Repository:
    """NVIDIA's repository for one distribution and architecture."""

    name: str  # such as "ubuntu2204"
    arch: str  # "x86_64" or "sbsa"
    key_file: str
    fingerprint: str
    cuda: tuple[Version, ...]  # the minors that it was seen to carry

    def url(self, mirror: str | None = None) -> str:
        """Return the repository's URL, below `mirror` if one is given."""
        base = mirror or table("platforms")["repository"]
        return f"{base.rstrip('/')}/{self.name}/{self.arch}/"

    def source(self, mirror: str | None = None) -> Source:
        """Return the repository's URL and signing key, for a package manager."""
        url = self.url(mirror)
        return Source(url, "", url + self.key_file, self.fingerprint, f"/{self.name}/{self.arch}")


@dataclass(frozen=True)
class Platform:
    """One release of a distribution, on one architecture."""

    id: str  # of the distribution that this one is or derives from
    version: str
    manager: str  # a key of `system.managers.MANAGERS`
    glibc: Version
    python: Version
    pythons: tuple[DistroPython, ...]
    repository: Repository | None


@cache
def find_platform(
    os_id: str, version: str, like: tuple[str, ...], codename: str, arch: str, release: str = ""
) -> Platform | None:
    """Look up a distribution by the fields of its os-release, or return None if it is unknown.

    On an unknown one, CUDA can come only from `wheels` or `existing`. `release` is the point
    release, if that is known.
    """
    data = table("platforms")
    base = next((name for name, ids in data["same_as"].items() if os_id in ids), os_id)
    if base not in {row["id"] for row in data["platform"]} and "rhel" in like:
        base = "rhel"
    for row in data["platform"]:
        same = row["id"] == base and f"{version}.".startswith(f"{row['version']}.")
        derived = codename and row.get("codename") == codename and row["id"] in (os_id, *like)
        if same or derived:
            return _platform(row, release or version, arch)
    return None


def _platform(row: dict[str, Any], release: str, arch: str) -> Platform:
    point_release = find_version(release)  # a rolling or unknown one is taken to have every package
    pythons = tuple(
        DistroPython(Version(python["version"]), python["package"])
        for python in row.get("pythons", ())
        if not point_release or point_release >= Version(python.get("since", "0"))
    )
    repository = None
    if "repo" in row and arch in row.get("arches", ("x86_64", "aarch64")):
        repository = Repository(
            row["repo"],
            "sbsa" if arch == "aarch64" else arch,
            row["key"],
            table("platforms")["keys"][row["key"]],
            tuple(filter(Wanted(row["cuda"]).allows, cuda_minors())),
        )
    return Platform(
        row["id"],
        row["version"],
        row["manager"],
        Version(row["glibc"]),
        Version(row["python"]),
        pythons,
        repository,
    )


def cuda_package(soname: str, cuda: Version) -> str:
    """Name NVIDIA's deb or rpm that holds this library of a CUDA minor.

    >>> cuda_package("libcudart.so.12", Version("12.8"))
    'cuda-cudart-12-8'
    """
    # CUDA 10's single packages differ in name between JetPacks, but its metapackage does not.
    library = nvidia.BY_STEM.get(nvidia.stem(soname)) if cuda.major > 10 else None
    return f"{library.package if library else 'cuda-libraries'}-{cuda.major}-{cuda.minor}"


def companion_libraries(cuda: Version) -> tuple[str, ...]:
    """Return the sonames that cuDNN and cuFFT open at run time, even if ORT names neither."""
    if cuda.major >= 12:
        return (nvidia.RTC.soname(cuda.major), nvidia.JIT_LINK.soname(cuda.major))
    return (f"{nvidia.RTC.stem}.so.{min(cuda, Version('11.2'))}",)


def driver_packages() -> list[str]:
    """Return patterns for the names of a driver's packages, whoever packaged it."""
    return list(table("platforms")["driver_packages"])
