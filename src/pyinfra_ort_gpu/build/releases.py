"""What each release needs in order to be built from source."""

from collections.abc import Iterable
from dataclasses import dataclass
from functools import cache
from typing import Any

from packaging.version import Version

from ..catalog.platforms import Platform
from ..catalog.tables import table
from ..support.versions import Wanted, python_minors

_CMAKE_FALSE = ("", "0", "OFF", "NO", "FALSE", "N", "IGNORE", "NOTFOUND")


@dataclass(frozen=True)
class BuildRequirements:
    """The versions of CUDA, Python and the build tools that one release can be built with."""

    cuda: Wanted
    cudnn: tuple[int, ...]  # majors, best first
    tensorrt: tuple[int, ...]
    pythons: tuple[Version, ...]
    gcc: int  # the oldest
    cmake: str


@cache
def tags() -> tuple[Version, ...]:
    """List the releases of ONNX Runtime that are known to build from source."""
    return tuple(Version(tag) for row in table("builds")["release"] for tag in row["tags"])


@cache
def build_requirements(version: Version, arch: str) -> BuildRequirements | None:
    """Return what a release needs to be built, or None if it is older than any in the table."""
    for row in reversed(table("builds")["release"]):
        if Version(row.get("from", row["tags"][0])) <= Version(version.base_version):
            return BuildRequirements(
                Wanted(row["cuda"]),
                tuple(row["cudnn"]),
                tuple(row["tensorrt"]),
                python_minors(*row["python"]),
                row.get("arm_gcc", row["gcc"]) if arch == "aarch64" else row["gcc"],
                row["cmake"],
            )
    return None


def repairs(version: Version) -> list[dict[str, str]]:
    """List the edits that a release's source needs before it builds, as rows of builds.toml."""
    return [row for row in table("builds")["repair"] if Wanted(row["versions"]).allows(version)]


def fatal_options(options: Iterable[str]) -> list[str]:
    """Return those CMake definitions, each NAME=VALUE, that would give an unusable wheel."""
    values = {name: value for name, _, value in (option.partition("=") for option in options)}
    return [
        f"{name}={values[name]}"
        for name, fatal in table("builds")["fatal_options"].items()
        if name in values and (values[name].upper() not in _CMAKE_FALSE) == fatal
    ]


@cache
def _nvcc(cuda: Version) -> dict[str, Any]:
    """Return the row of builds.toml that has the limits of this CUDA's nvcc."""
    rows: dict[str, dict[str, Any]] = table("builds")["nvcc"]
    return rows[max((first for first in rows if Version(first) <= cuda), key=Version)]


def gcc_range(needs: BuildRequirements, cuda: Version) -> range:
    """Return the GCC majors that both the release and nvcc accept."""
    return range(needs.gcc, _nvcc(cuda)["gcc"] + 1)


@cache
def compiles_against(cuda: Version, glibc: Version) -> bool:
    """Say whether this CUDA's nvcc can compile against the headers of this glibc."""
    limit = _nvcc(cuda).get("glibc")
    return not limit or glibc < Version(limit)


def compilers(platform: Platform | None) -> dict[int, str]:
    """Map a distribution's GCC majors to their packages, best first. An unknown one has none."""
    return _compilers(f"{platform.id} {platform.version}" if platform else "")


@cache
def _compilers(system: str) -> dict[int, str]:
    return {int(n): package for n, package in table("builds")["compilers"].get(system, {}).items()}
